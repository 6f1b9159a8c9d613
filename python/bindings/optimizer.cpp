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
std::pair<Options, std::vector<std::string>> parse_options(Mode mode, const std::vector<std::string>& configs) {
  Options options{.contract = {.mode = mode}};
  std::vector<std::string> notes;
  for (const std::string& config : configs) options = must(parse_config(package_context(), config, options, &notes));
  return {std::move(options), std::move(notes)};
}

void set_target(Options& options, std::string_view name, bool has_custom_ops, bool is_functional, int threads) {
  if (name.ends_with("cpu")) options.cost_model.try_emplace("threads", threads);
  options.target = must(standard_target(name, options.cost_model));
  if (has_custom_ops) {
    const bool is_gpu = name.ends_with("cuda");
    const auto kernels = must(standard_target(is_gpu ? "cuda" : "cpu", options.cost_model));
    options.target = std::make_shared<CustomOpTarget>(options.target, kernels, is_gpu);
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

Outcome run_pipeline(Graph graph, Options options, const std::vector<std::string>& passes, bool verifies, int threads,
                     Cancellation& cancellation) {
  const RunResources resources(options, threads, cancellation);
  Verification verification = verifies ? must(optimize_verified(graph, options, passes))
                                       : Verification{.report = must(optimize(graph, options, passes))};
  if (verification.culprit) {
    const auto& [number, remark, reproducer] = *verification.culprit;
    fail(invalid("verification failed at rewrite {}, in the pass {}{}: {} {}, and then {}", number, remark.pass,
                 remark.location.empty() ? "" : " at " + to_string(remark.location[0]), remark.subject, remark.message,
                 verification.reason));
  }
  return {std::move(graph), std::move(verification)};
}

/// A tensor of a checkpoint: the code that an archive has for its dtype, its sizes, and its elements.
using GivenTensor = std::tuple<std::int64_t, std::vector<std::int64_t>, Bytes>;

Outcome run_refreeze(Graph graph, const std::map<std::string, GivenTensor>& given, Options options, int threads,
                     Cancellation& cancellation) {
  const RunResources resources(options, threads, cancellation);
  StoredTensors checkpoint;
  for (const auto& [name, tensor] : given) {
    const auto& [code, sizes, data] = tensor;
    checkpoint[name] = {detail::pt2::dtype_of(code), sizes, data};
  }
  Report report = must(refreeze(graph, checkpoint, options));
  return {std::move(graph), {.report = std::move(report)}};
}

}  // namespace

void bind_optimizer(nb::module_& module) {
  nb::enum_<Mode>(module, "Mode")
      .value("training", Mode::training)
      .value("inference", Mode::inference)
      .value("frozen", Mode::frozen);

  nb::class_<Options>(module, "Options")
      .def_static("parse", parse_options)
      .def("set_target", set_target)
      .def_prop_ro("mode", [](const Options& self) { return self.contract.mode; })
      .def_rw("lists_parallel_work", &Options::lists_parallel_work);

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
