// The commands `run` and `bench`.
#include <algorithm>
#include <chrono>
#include <ranges>

#include "cli/commands.hpp"
#include "cli/runner.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/exec/executor.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::cli {
namespace {

/// Returns a layout for a tensor of these sizes that is as close as possible to the layout of `traced`.
Layout traced_layout(const TensorMeta& traced, const Sizes& sizes) {
  if (traced.layout && is_static(traced) && detail::has_distinct_elements(traced)) return *traced.layout;
  const std::optional<pass_helpers::Dims> order = detail::dense_order(traced);
  return order && !is_contiguous(traced) ? detail::dense_layout(sizes, *order) : contiguous_layout(sizes);
}

Result<std::vector<Tensor>> read_inputs(const Graph& graph, const std::string& path) {
  WEFT_ASSIGN(const StoredTensors stored, load_safetensors(path));
  std::vector<Tensor> inputs;
  for (const Value input : tensor_inputs(graph)) {
    const auto found = stored.find(input.name());
    if (found == stored.end())
      return invalid("{}: there is no tensor {}; it has: {}", path, detail::quote(input.name()),
                     detail::join(std::views::keys(stored)));
    const auto& [dtype, sizes, data] = found->second;
    WEFT_ASSIGN(Tensor tensor, Tensor::copy_of(contiguous_tensor(dtype, {sizes.begin(), sizes.end()}), data));
    const TensorMeta& meta = input.meta();
    // Symbolic sizes are left for the executor to check, since it knows which values outside their ranges PyTorch
    // allows.
    const auto may_be = [](Size wanted, Size given) { return !wanted.is_constant() || wanted == given; };
    if (meta.dtype != dtype || !std::ranges::equal(meta.sizes, tensor.meta().sizes, may_be)) {
      return invalid("{}: tensor {} is {}, but the model takes {}{}", path, detail::quote(input.name()),
                     to_string(tensor.meta()), to_string(meta.dtype), to_string(meta.sizes));
    }
    // The file has no strides, and the model's views may rely on the strides that the model was traced with.
    if (const Layout layout = traced_layout(meta, tensor.meta().sizes); layout != tensor.meta().layout) {
      WEFT_ASSIGN(tensor, tensor.clone(layout));
    }
    inputs.push_back(std::move(tensor));
  }
  return inputs;
}

class CpuRunner final : public Runner {
 public:
  CpuRunner(std::unique_ptr<ThreadPool> pool, Executor executor, std::vector<Tensor> inputs)
      : pool_(std::move(pool)), executor_(std::move(executor)), inputs_(std::move(inputs)) {}

  Result<std::vector<Tensor>> run() override { return executor_.run(inputs_); }

  Result<double> time() override {
    if (!std::exchange(has_plan_, true)) WEFT_TRY(run());
    return microseconds_of([&]() -> Status {
      WEFT_TRY(run());
      return {};
    });
  }

  std::size_t allocated_bytes() const override { return executor_.allocated_bytes(); }
  int threads() const override { return pool_->concurrency(); }
  std::string device() const override { return "cpu"; }

 private:
  std::unique_ptr<ThreadPool> pool_;
  Executor executor_;
  std::vector<Tensor> inputs_;
  bool has_plan_ = false;
};

Result<std::unique_ptr<Runner>> cpu_runner(Graph graph, std::vector<Tensor> inputs, const RunArguments& arguments) {
  auto pool = std::make_unique<ThreadPool>(arguments.threads);
  WEFT_ASSIGN(
      Executor executor,
      Executor::create(std::move(graph), {arguments.reference ? Kernels::reference : Kernels::tuned, pool.get()}));
  return std::make_unique<CpuRunner>(std::move(pool), std::move(executor), std::move(inputs));
}

template <class T>
Result<T> in_model(Result<T> result, const RunArguments& arguments) {
  return result ? std::move(result) : result.error().at(arguments.model);
}

Result<std::unique_ptr<Runner>> runner_for(const Context& context, const RunArguments& arguments) {
  const bool on_gpu = arguments.device == "cuda";
  if (on_gpu && arguments.reference) return invalid("the reference kernels run only on the CPU");
  WEFT_ASSIGN(const Options options, configured(context, arguments.config));
  WEFT_ASSIGN(Graph graph, load(context, arguments.model));
  WEFT_ASSIGN(std::vector<Tensor> inputs, arguments.inputs.empty()
                                              ? in_model(random_inputs(graph, arguments.seed), arguments)
                                              : read_inputs(graph, arguments.inputs));
  return in_model(on_gpu ? cuda_runner(std::move(graph), std::move(inputs), {options.allow_tf32, options.allow_cublas})
                         : cpu_runner(std::move(graph), std::move(inputs), arguments),
                  arguments);
}

std::string preview(const Tensor& tensor) {
  constexpr std::size_t max_shown = 6;
  Result<std::vector<double>> values = tensor.values();
  if (!values) return "";
  const bool cut = values->size() > max_shown;
  values->resize(std::min(values->size(), max_shown));
  const auto text_of = [&](double x) {
    return is_floating(tensor.meta().dtype) ? fmt::format("{:.6g}", x) : fmt::format("{:.0f}", x);
  };
  return fmt::format(" = [{}{}]", detail::join(*values, text_of), cut ? ", ..." : "");
}

}  // namespace

Status run(const Context& context, const RunArguments& arguments) {
  WEFT_TRY(check_distinct(arguments.output, {arguments.model, arguments.inputs, arguments.config}));
  WEFT_ASSIGN(const std::unique_ptr<Runner> runner, runner_for(context, arguments));
  WEFT_ASSIGN(const std::vector<Tensor> outputs, in_model(runner->run(), arguments));
  StoredTensors stored;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    WEFT_ASSIGN(const Tensor flat, outputs[i].clone());
    const std::string name = fmt::format("output_{}", i);
    if (arguments.output.empty()) fmt::print("{}: {}{}\n", name, printable(to_string(flat.meta())), preview(flat));
    stored[name] = {flat.meta().dtype, {}, flat.bytes()};
    for (const Size size : flat.meta().sizes) stored[name].sizes.push_back(size.constant());
  }
  return arguments.output.empty() ? Status() : save_safetensors(stored, arguments.output);
}

Status bench(const Context& context, const RunArguments& arguments) {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t min_runs = 5;
  WEFT_ASSIGN(const std::unique_ptr<Runner> runner, runner_for(context, arguments));
  std::vector<double> times;
  for (Clock::time_point start;
       times.size() < min_runs || Clock::now() - start < std::chrono::duration<double>(arguments.seconds);) {
    WEFT_ASSIGN(times.emplace_back(), in_model(runner->time(), arguments));
    if (times.size() == 1) start = Clock::now();
  }
  std::ranges::sort(times);
  const double median = times[times.size() / 2];
  if (arguments.json) {
    fmt::print(
        "{{\"median_us\": {:.3f}, \"min_us\": {:.3f}, \"runs\": {}, \"threads\": {}, \"allocated_bytes\": {}, "
        "\"device\": {}}}\n",
        median, times[0], times.size(), runner->threads(), runner->allocated_bytes(), detail::quote(runner->device()));
  } else {
    fmt::print("median {:.1f} µs, fastest {:.1f} µs, over {} runs; {}\n", median, times[0], times.size(),
               arguments.device == "cpu" ? fmt::format("threads: {}", runner->threads()) : runner->device());
  }
  return {};
}

}  // namespace weft::cli
