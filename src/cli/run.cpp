// `run` and `bench`.
#include <algorithm>
#include <chrono>

#include "cli/commands.hpp"
#include "weft/exec/executor.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::cli {
namespace {

Result<std::vector<Tensor>> read_inputs(const Graph& graph, const std::string& path) {
  WEFT_ASSIGN(const StoredTensors stored, load_safetensors(path));
  std::vector<std::string_view> names;
  for (const auto& [name, tensor] : stored) names.emplace_back(name);
  std::vector<Tensor> inputs;
  for (const Value input : tensor_inputs(graph)) {
    const auto found = stored.find(input.name());
    if (found == stored.end())
      return invalid("{}: there is no tensor {}; it has: {}", path, detail::quote(input.name()), detail::join(names));
    const auto& [dtype, sizes, data] = found->second;
    WEFT_ASSIGN(Tensor tensor, Tensor::copy_of(contiguous_tensor(dtype, {sizes.begin(), sizes.end()}), data));
    // The file has no strides, and the model's views may count on those that it was traced with.
    const std::optional<detail::Dims> order = detail::dense_order(input.meta());
    if (order && order->size() == sizes.size() && !is_contiguous(input.meta())) {
      WEFT_ASSIGN(tensor, tensor.clone(detail::dense_layout(tensor.meta().sizes, *order)));
    }
    inputs.push_back(std::move(tensor));
  }
  return inputs;
}

/// Calls `body` with a function that runs the model once.
Status with_model(const Context& context, const RunArguments& arguments,
                  FunctionRef<Status(FunctionRef<Result<std::vector<Tensor>>()>, const Executor&, int threads)> body) {
  if (arguments.device != "cpu") return unsupported("this weft has no CUDA executor; use --device cpu");
  WEFT_ASSIGN(Graph graph, load(context, arguments.model));
  WEFT_ASSIGN(const std::vector<Tensor> inputs,
              arguments.inputs.empty() ? random_inputs(graph, arguments.seed) : read_inputs(graph, arguments.inputs));
  ThreadPool pool(arguments.threads);
  Result<Executor> executor =
      Executor::create(std::move(graph), {arguments.reference ? Kernels::reference : Kernels::tuned, &pool});
  if (!executor) return executor.error().at(arguments.model);
  return body(
      [&]() -> Result<std::vector<Tensor>> {
        Result<std::vector<Tensor>> outputs = executor->run(inputs);
        return outputs ? std::move(outputs) : outputs.error().at(arguments.model);
      },
      *executor, pool.concurrency());
}

std::string preview(const Tensor& tensor) {
  constexpr std::size_t most_shown = 6;
  Result<std::vector<double>> values = tensor.values();
  if (!values) return "";
  const bool cut = values->size() > most_shown;
  values->resize(std::min(values->size(), most_shown));
  return fmt::format(" = [{}{}]", detail::join(*values, [](double x) { return fmt::format("{:.6g}", x); }),
                     cut ? ", ..." : "");
}

}  // namespace

Status run(const Context& context, const RunArguments& arguments) {
  WEFT_TRY(check_distinct(arguments.output, {arguments.model, arguments.inputs}));
  return with_model(context, arguments, [&](auto run_once, const Executor&, int) -> Status {
    WEFT_ASSIGN(const std::vector<Tensor> outputs, run_once());
    StoredTensors stored;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      WEFT_ASSIGN(const Tensor flat, outputs[i].clone());
      const std::string name = fmt::format("output_{}", i);
      if (arguments.output.empty()) fmt::print("{}: {}{}\n", name, printable(to_string(flat.meta())), preview(flat));
      stored[name] = {flat.meta().dtype, {}, flat.bytes()};
      for (const Size size : flat.meta().sizes) stored[name].sizes.push_back(size.constant());
    }
    return arguments.output.empty() ? Status() : save_safetensors(stored, arguments.output);
  });
}

Status bench(const Context& context, const RunArguments& arguments) {
  return with_model(context, arguments, [&](auto run_once, const Executor& executor, int threads) -> Status {
    using Clock = std::chrono::steady_clock;
    constexpr std::size_t least_runs = 5;
    WEFT_TRY(run_once());  // Prepares the plan.
    std::vector<double> times;
    for (double spent = 0; times.size() < least_runs || spent < arguments.seconds * 1e6; spent += times.back()) {
      const Clock::time_point start = Clock::now();
      WEFT_TRY(run_once());
      times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
    std::ranges::sort(times);
    const double median = times[times.size() / 2];
    if (arguments.json) {
      fmt::print(
          "{{\"median_us\": {:.3f}, \"min_us\": {:.3f}, \"runs\": {}, \"threads\": {}, \"allocated_bytes\": {}}}\n",
          median, times[0], times.size(), threads, executor.allocated_bytes());
    } else {
      fmt::print("median {:.1f} µs, fastest {:.1f} µs, over {} runs; threads: {}\n", median, times[0], times.size(),
                 threads);
    }
    return {};
  });
}

}  // namespace weft::cli
