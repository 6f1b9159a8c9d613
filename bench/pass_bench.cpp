// Measures the time and memory of passes, on graph shapes that tend to make a pass quadratic. The time per node should
// stay constant as the graph grows.
#include <benchmark/benchmark.h>

#include "graph_shapes.hpp"
#include "peak_memory.hpp"
#include "weft/weft.hpp"

namespace {

using namespace weft;
using namespace weft::bench;

struct Job {
  const char* name;
  Mode mode;
  const char* target;
  /// An empty list means the standard pipeline.
  std::vector<std::string> passes{};
};

void time_job(benchmark::State& state, Shape shape, const Job& job) {
  const std::unique_ptr<Context> context = standard_context();
  const Options options{{job.mode}, *standard_target(job.target)};
  std::optional<Graph> graph;
  std::size_t nodes = 0;
  forget_peak_memory();
  for ([[maybe_unused]] const auto iteration : state) {
    state.PauseTiming();
    Model model(graph.emplace(*context), state.range(0));
    model.output(shape(model, model.input("x", square), state.range(0)));
    nodes = graph->node_count();
    state.ResumeTiming();
    const Result<Report> report = model.ok() ? optimize(*graph, options, job.passes) : model.status().error();
    if (!report) return state.SkipWithError(report.error().message.c_str());
  }
  state.counters["per_node"] = {static_cast<double>(nodes),
                                benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
  state.counters["nodes_left"] = static_cast<double>(graph->node_count());
  state.counters["peak_MB"] = peak_megabytes();
}

}  // namespace

int main(int argc, char** argv) {
  const Job jobs[] = {{"inference", Mode::inference, "torch-cpu"},
                      {"training", Mode::training, "torch-cpu"},
                      {"frozen", Mode::frozen, "torch-cpu"},
                      {"frozen_for_cpu", Mode::frozen, "cpu"}};
  const Job alone{"batch_linear", Mode::inference, "torch-cpu", {"batch_linear"}};
  benchmark::RegisterBenchmark("levels/batch_linear", time_job, levels, alone)
      ->Arg(8000)
      ->Unit(benchmark::kMillisecond);
  for (const auto& [name, shape] : pass_shapes) {
    for (const Job& job : jobs) {
      benchmark::RegisterBenchmark((name + "/" + job.name).c_str(), time_job, shape, job)
          ->RangeMultiplier(10)
          ->Range(10'000, 1'000'000)
          ->Iterations(1)  // A second iteration would reuse the heap at small sizes, but not at the largest.
          ->Unit(benchmark::kMillisecond);
    }
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
