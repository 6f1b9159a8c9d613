// The main job, end to end: read a torch.export archive, optimise it, run both versions, and write it back.
//
//     weft_demo MODEL.pt2 OUT.pt2
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "weft/exec/executor.hpp"
#include "weft/optimize.hpp"

namespace {

using namespace weft;

Status optimise_for(std::string_view target, Graph& graph) {
  Options options{.contract = {.mode = Mode::frozen}};
  WEFT_ASSIGN(options.target, standard_target(target));
  const std::size_t nodes = graph.node_count();
  WEFT_ASSIGN(const Report report, optimize(graph, options));
  fmt::print("For {}: {} nodes became {}\n", target, nodes, graph.node_count());
  for (const Remark& remark : report.remarks) {
    if (remark.rewritten && remark.pass != "constant_fold")
      fmt::print("  {}: {} {}\n", remark.pass, remark.subject, remark.message);
  }
  if (const std::size_t folds = report.counters.at("constant_fold"))
    fmt::print("  constant_fold: {} nodes on weights\n", folds);
  return {};
}

Status compare_results(Executor& original, Executor& optimised, const std::vector<Tensor>& inputs) {
  WEFT_ASSIGN(const std::vector<Tensor> wanted, original.run(inputs));
  WEFT_ASSIGN(const std::vector<Tensor> got, optimised.run(inputs));
  double largest = 0, scale = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    WEFT_ASSIGN(const std::vector<double> a, wanted[i].values());
    WEFT_ASSIGN(const std::vector<double> b, got[i].values());
    for (std::size_t j = 0; j < a.size(); ++j) {
      if (std::isnan(a[j]) != std::isnan(b[j])) return invalid("only one version gives NaN");
      largest = std::max(largest, std::abs(a[j] - b[j]));
      scale = std::max(scale, std::abs(a[j]));
    }
  }
  fmt::print("Largest difference: {:.2g}, in outputs of up to {:.2g}\n", largest, scale);
  return largest <= 1e-4 * scale ? Status() : invalid("the results differ");
}

/// Times the two executors alternately, so that a busy machine slows both equally.
Status compare_speed(Executor& original, Executor& optimised, const std::vector<Tensor>& inputs, int threads) {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t turns = 10, runs_per_turn = 30;
  std::array<std::vector<double>, 2> times;
  for (std::size_t run = 0; run < turns * runs_per_turn; ++run) {
    const std::size_t version = run / runs_per_turn % 2;
    const Clock::time_point start = Clock::now();
    WEFT_TRY((version == 0 ? original : optimised).run(inputs));
    times[version].push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  for (std::vector<double>& each : times) std::ranges::sort(each);
  const double before = times[0][times[0].size() / 2], after = times[1][times[1].size() / 2];
  fmt::print("Speed-up: {:.2f}× ({:.0f} µs, then {:.0f} µs; threads: {})\n", before / after, before, after, threads);
  return {};
}

Status demo(const char* model_path, const char* output_path) {
  const std::unique_ptr<Context> context = standard_context();
  WEFT_ASSIGN(const Graph model, load_model(*context, model_path));

  Graph for_weft = model;
  WEFT_TRY(optimise_for("cpu", for_weft));
  ThreadPool pool;
  WEFT_ASSIGN(Executor original, Executor::create(model, {.parallel = &pool}));
  WEFT_ASSIGN(Executor optimised, Executor::create(for_weft, {.parallel = &pool}));
  WEFT_ASSIGN(const std::vector<Tensor> inputs, random_inputs(model));
  WEFT_TRY(compare_results(original, optimised, inputs));
  WEFT_TRY(compare_speed(original, optimised, inputs, pool.concurrency()));

  fmt::print("\n");
  Graph for_torch = model;
  WEFT_TRY(optimise_for("torch-cpu", for_torch));
  WEFT_TRY(save_model(for_torch, output_path));
  fmt::print("Wrote {}, which torch.export.load reads\n", output_path);
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  const Status status = argc == 3 ? demo(argv[1], argv[2]) : invalid("usage: weft_demo MODEL.pt2 OUT.pt2");
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
