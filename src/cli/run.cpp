// The commands `run` and `bench`.
#include <algorithm>
#include <ranges>

#include "cli/commands.hpp"
#include "cli/runner.hpp"
#include "weft/detail/analysis/replaceable.hpp"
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

/// Returns the user inputs that the file holds. A weight that a caller may replace gets the file's data, if there is
/// any.
Result<std::vector<Tensor>> read_inputs(Graph& graph, const std::string& path) {
  WEFT_ASSIGN(const StoredTensors stored, load_safetensors(path));
  Values wanted_inputs = tensor_inputs(graph);
  for (const Value weight : graph.inputs()) {
    if (weight.input()->metadata.contains(detail::replaceable_mark) && stored.contains(weight.name()))
      wanted_inputs.push_back(weight);
  }
  std::vector<Tensor> inputs;
  for (const Value input : wanted_inputs) {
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
    if (input.input()->kind == InputKind::user) {
      inputs.push_back(std::move(tensor));
    } else {
      WEFT_TRY(graph.set_data(input, tensor.bytes()));
    }
  }
  return inputs;
}

Result<Executor> cpu_executor(Graph graph, ThreadPool& pool, const RunArguments& arguments) {
  return Executor::create(std::move(graph), {arguments.reference ? Kernels::reference : Kernels::tuned, &pool});
}

Result<std::vector<Tensor>> run_job(Job job, const RunArguments& arguments) {
  if (arguments.device == "cuda") return run_on_gpu(std::move(job));
  ThreadPool pool(arguments.threads);
  WEFT_ASSIGN(Executor executor, cpu_executor(std::move(job.graph), pool, arguments));
  return executor.run(job.inputs);
}

Result<std::vector<StepTime>> median_profile(Executor& executor, std::span<const Tensor> inputs, double seconds) {
  std::vector<StepTime> steps;
  std::vector<std::vector<double>> samples;
  WEFT_TRY(measure_for(seconds, [&]() -> Result<double> {
    WEFT_ASSIGN(steps, executor.profile(inputs));
    samples.resize(steps.size());
    for (std::size_t i = 0; i < steps.size(); ++i) samples[i].push_back(steps[i].microseconds);
    return 0.0;
  }));
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::ranges::sort(samples[i]);
    steps[i].microseconds = samples[i][samples[i].size() / 2];
  }
  return steps;
}

void print_profile(const std::vector<StepTime>& steps) {
  double total = 0, on_reference = 0;
  for (const StepTime& step : steps) {
    total += step.microseconds;
    on_reference += step.is_reference ? step.microseconds : 0;
  }
  const auto percent = [&](double part) { return total > 0 ? 100 * part / total : 0; };
  for (const auto& [description, microseconds, is_reference] : steps) {
    fmt::print("{:10.1f} µs {:5.1f}%  {}{}\n", microseconds, percent(microseconds), printable(description),
               is_reference ? "  [reference]" : "");
  }
  fmt::print("reference kernels take {:.1f}% of the time\n", percent(on_reference));
}

Result<Timings> time_job(Job job, const RunArguments& arguments) {
  if (arguments.device == "cuda") return time_on_gpu(std::move(job), arguments.seconds);
  ThreadPool pool(arguments.threads);
  WEFT_ASSIGN(Executor executor, cpu_executor(std::move(job.graph), pool, arguments));
  const auto run_once = [&] { return executor.run(job.inputs); };
  WEFT_TRY(run_once());  // The first run prepares the plan.
  WEFT_ASSIGN(std::vector<double> times, measure_for(arguments.seconds, [&] { return microseconds_of(run_once); }));
  Timings timings{std::move(times), executor.allocated_bytes(), pool.concurrency(), "cpu"};
  if (arguments.profile) {
    WEFT_ASSIGN(timings.steps, median_profile(executor, job.inputs, arguments.seconds));
  }
  return timings;
}

template <class T>
Result<T> in_model(Result<T> result, const RunArguments& arguments) {
  return result ? std::move(result) : result.error().at(arguments.model);
}

Result<Job> job_for(const Context& context, const RunArguments& arguments) {
  if (arguments.device == "cuda" && arguments.reference) return invalid("the reference kernels run only on the CPU");
  if (arguments.device == "cuda" && arguments.profile) return invalid("--profile works only on the CPU");
  WEFT_ASSIGN(const Options options, configured(context, arguments.config));
  WEFT_ASSIGN(Graph graph, load(context, arguments.model));
  WEFT_ASSIGN(std::vector<Tensor> inputs, arguments.inputs.empty()
                                              ? in_model(random_inputs(graph, arguments.seed), arguments)
                                              : read_inputs(graph, arguments.inputs));
  return Job{std::move(graph), std::move(inputs), {options.allow_tf32, options.allow_cublas}};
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
  WEFT_ASSIGN(Job job, job_for(context, arguments));
  WEFT_TRY(check_distinct(arguments.output, external_files(job.graph, arguments.model)));
  WEFT_ASSIGN(const std::vector<Tensor> outputs, in_model(run_job(std::move(job), arguments), arguments));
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

Result<std::vector<double>> measure_for(double seconds, FunctionRef<Result<double>()> measure) {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t min_runs = 5;
  std::vector<double> times;
  for (Clock::time_point start;
       times.size() < min_runs || Clock::now() - start < std::chrono::duration<double>(seconds);) {
    WEFT_ASSIGN(times.emplace_back(), measure());
    if (times.size() == 1) start = Clock::now();
  }
  return times;
}

Status bench(const Context& context, const RunArguments& arguments) {
  WEFT_ASSIGN(Job job, job_for(context, arguments));
  WEFT_ASSIGN(Timings timings, in_model(time_job(std::move(job), arguments), arguments));
  auto& [times, allocated_bytes, threads, device, steps] = timings;
  std::ranges::sort(times);
  const double median = times[times.size() / 2];
  if (arguments.json) {
    const auto as_json = [](const StepTime& step) {
      return fmt::format(R"({{"description": {}, "median_us": {:.3f}, "reference": {}}})",
                         detail::quote(step.description), step.microseconds, step.is_reference);
    };
    fmt::print(
        "{{\"median_us\": {:.3f}, \"min_us\": {:.3f}, \"runs\": {}, \"threads\": {}, \"allocated_bytes\": {}, "
        "\"device\": {}{}}}\n",
        median, times[0], times.size(), threads, allocated_bytes, detail::quote(device),
        arguments.profile ? fmt::format(R"(, "steps": [{}])", detail::join(steps, as_json)) : "");
  } else {
    if (arguments.profile) print_profile(steps);
    fmt::print("median {:.1f} µs, fastest {:.1f} µs, over {} runs; {}\n", median, times[0], times.size(),
               device == "cpu" ? fmt::format("threads: {}", threads) : device);
  }
  return {};
}

}  // namespace weft::cli
