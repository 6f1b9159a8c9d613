// Runs a pipeline for Python, which may cancel the run from another thread.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>

#include "bindings.hpp"
#include "errors.hpp"
#include "io/pt2/pt2.hpp"
#include "refreeze/outcomes.hpp"
#include "targets.hpp"
#include "weft/exec/executor.hpp"
#include "weft/io/config.hpp"
#include "weft/optimize.hpp"
#include "weft/pass/explain.hpp"
#include "weft/pass/observer.hpp"

namespace nb = nanobind;

namespace weft::python {
namespace {

/// Ends a run at its next pass, edit or parallel kernel, by an exception. The run works on its own copy of the graph,
/// so no half-made change is ever seen.
class Cancellation final : public Observer {
 public:
  void cancel() { is_cancelled_ = true; }

  void check() const {
    if (is_cancelled_) throw Failure("the run was cancelled");
  }

  Status before_pass(const Pass& /*pass*/, const Graph& /*graph*/) override {
    check();
    return {};
  }

  void after_edit(const Pass& /*pass*/, const Edit& /*edit*/) override { check(); }

 private:
  std::atomic<bool> is_cancelled_ = false;
};

/// Verification spends its time in kernels, which tell no observer, but which do ask for threads.
class CancellablePool final : public Parallel {
 public:
  CancellablePool(int threads, const Cancellation& cancellation) : pool_(threads), cancellation_(cancellation) {}

  int concurrency() const override { return pool_.concurrency(); }

  void parallel_for(std::size_t count, FunctionRef<void(std::size_t)> task) override {
    // An exception must not leave one of the pool's tasks.
    if (depth_ == 0) cancellation_.check();
    ++depth_;
    pool_.parallel_for(count, task);
    --depth_;
  }

 private:
  ThreadPool pool_;
  const Cancellation& cancellation_;
  std::atomic<int> depth_ = 0;
};

/// Returns the options that the configs set, each overriding those before it, and notes on what was ignored.
std::pair<Request, std::vector<std::string>> parse_request(Mode mode, const std::vector<std::string>& configs) {
  Options options{.contract = {.mode = mode}, .keeps_recipe = true};
  std::vector<std::string> notes;
  for (const std::string& config : configs) options = must(parse_config(package_context(), config, options, &notes));
  return {Request{std::move(options)}, std::move(notes)};
}

void set_target(Request& request, std::string_view name, bool has_custom_ops, bool is_functional, int threads) {
  Options& options = request.options;
  if (name.ends_with("cpu")) options.cost_model.try_emplace("threads", threads);
  options.target = must(standard_target(name, options.cost_model));
  if (has_custom_ops) {
    const bool is_gpu = name.ends_with("cuda");
    // A custom op gets no packed weights, so it saves calls, but does its arithmetic no faster than PyTorch does.
    const CostModel& torch = dynamic_cast<const ModelledTarget&>(*options.target).cost_model();
    CostConstants constants = options.cost_model;
    constants.insert({{"flops_per_ns", torch.flops_per_ns}, {"bytes_per_ns", torch.bytes_per_ns}});
    const auto kernels = must(standard_target(is_gpu ? "cuda" : "cpu", constants));
    request.with_custom_ops = std::make_shared<CustomOpTarget>(options.target, kernels, is_gpu);
  }
  if (is_functional) options.target = without_writes(options.target);
}

/// What Python learns about a run.
struct Outcome {
  Graph graph;
  Verification verification;
};

/// The threads, the evaluator and the observer of one run.
class RunResources {
 public:
  RunResources(Options& options, int threads, Cancellation& cancellation)
      : pool_(threads, cancellation), evaluator_(threaded_evaluator(pool_)) {
    options.evaluator = evaluator_.get();
    options.verify.parallel = &pool_;
    options.observers.push_back(&cancellation);
  }

 private:
  CancellablePool pool_;
  std::unique_ptr<Evaluator> evaluator_;
};

/// Rewrites the outcome's graph, and adds what happened to the outcome.
void run_once(Outcome& outcome, const Options& options, const std::vector<std::string>& passes, bool verifies) {
  Verification run = verifies ? must(optimize_verified(outcome.graph, options, passes))
                              : Verification{.report = must(optimize(outcome.graph, options, passes))};
  if (run.culprit) fail(invalid("{}", detail::describe_culprit(run)));
  detail::append_outcome(outcome.verification, std::move(run));
}

Outcome run_pipeline(Graph graph, Request request, const std::vector<std::string>& passes, bool verifies, int threads,
                     Cancellation& cancellation) {
  auto& [options, with_custom_ops] = request;
  const RunResources resources(options, threads, cancellation);
  Outcome outcome{std::move(graph), {}};
  if (!with_custom_ops || passes.empty()) run_once(outcome, options, passes, verifies);
  options.target = with_custom_ops;
  if (with_custom_ops) run_once(outcome, options, passes, verifies);
  return outcome;
}

/// A tensor of a checkpoint: the code that an archive has for its dtype, its sizes, and its elements.
using GivenTensor = std::tuple<std::int64_t, std::vector<std::int64_t>, Bytes>;

Outcome run_refreeze(Graph graph, const std::map<std::string, GivenTensor>& given, Request request, int threads,
                     Cancellation& cancellation) {
  auto& [options, with_custom_ops] = request;
  const RunResources resources(options, threads, cancellation);
  StoredTensors checkpoint;
  for (const auto& [name, tensor] : given) {
    const auto& [code, sizes, data] = tensor;
    checkpoint[name] = {detail::pt2::dtype_of(code), sizes, data};
  }
  options.target = nullptr;
  Report report = must(refreeze(graph, checkpoint, options));
  Outcome outcome{std::move(graph), {.report = std::move(report)}};
  options.target = with_custom_ops;
  if (with_custom_ops) run_once(outcome, options, {}, false);
  return outcome;
}

}  // namespace

void bind_optimizer(nb::module_& module) {
  nb::enum_<Mode>(module, "Mode")
      .value("training", Mode::training)
      .value("inference", Mode::inference)
      .value("frozen", Mode::frozen);

  nb::class_<Request>(module, "Options")
      .def_static("parse", parse_request)
      .def("set_target", set_target)
      .def_prop_ro("mode", [](const Request& self) { return self.options.contract.mode; })
      .def("list_parallel_work", [](Request& self) { self.options.lists_parallel_work = true; });

  nb::class_<Cancellation>(module, "Cancellation").def(nb::init<>()).def("cancel", &Cancellation::cancel);

  nb::class_<Outcome>(module, "Outcome")
      .def_ro("graph", &Outcome::graph)
      .def_prop_ro("counters", [](const Outcome& self) { return self.verification.report.counters; })
      .def_prop_ro("verdict", [](const Outcome& self) { return to_string(self.verification.verdict); })
      .def_prop_ro("reason", [](const Outcome& self) { return self.verification.reason; })
      .def("explain", [](const Outcome& self) { return explain(self.verification.report); });

  module.def("optimize", run_pipeline, nb::call_guard<nb::gil_scoped_release>());
  module.def("refreeze", run_refreeze, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace weft::python
