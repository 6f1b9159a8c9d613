// The time that the batching passes take, on shapes that tend to make a pass quadratic. The time per node should stay
// level as the graph grows.
#include <benchmark/benchmark.h>

#include "weft/ir/builder.hpp"
#include "weft/weft.hpp"

namespace {

using namespace weft;

const TensorMeta square = contiguous_tensor(DType::f32, {8, 8});

Value layer(Builder& b, Value x) { return b.linear(x, b.parameter("w", square)); }

/// Levels of 32 parallel linears and relus, stacked and summed.
Value levels(Builder& b, Value x, std::int64_t nodes) {
  for (; nodes > 0; nodes -= 66) {
    Values parts(32);
    for (Value& part : parts) part = b.relu(layer(b, x));
    x = b("aten.sum.dim_IntList", {b.stack(parts), 0});
  }
  return x;
}

/// Eight deep towers, each laid out whole before the next, so that every group is spread over the graph.
Value deep_towers(Builder& b, Value x, std::int64_t nodes) {
  Values tops(8, x);
  for (Value& top : tops) {
    for (std::int64_t depth = 0; depth < nodes / 16; ++depth) top = layer(b, b.relu(top));
  }
  return b.cat(tops);
}

/// One value with all the users, and one node with all the operands.
Value fan(Builder& b, Value x, std::int64_t nodes) {
  Values parts(nodes);
  for (Value& part : parts) part = layer(b, x);
  return b.cat(parts);
}

/// Pairs of linears between writes to the one storage that they read.
Value writes(Builder& b, Value x, std::int64_t nodes) {
  for (; nodes > 0; nodes -= 4) x = b("aten.add_.Tensor", {x, b.mul(layer(b, x), layer(b, x))});
  return x;
}

void time_passes(benchmark::State& state, Value (*shape)(Builder&, Value, std::int64_t)) {
  const std::unique_ptr<Context> context = standard_context();
  Graph graph(*context);
  Builder b(graph);
  b.output(shape(b, b.input("x", square), state.range(0)));
  const std::vector<std::string> passes = {"batch_linear_lhs", "batch_linear"};
  Options options;
  for (const std::string& pass : passes) options.pass_options[pass] = {{"min_fuse_set_size", 2}};

  for ([[maybe_unused]] const auto iteration : state) {
    state.PauseTiming();
    Graph copy = graph;
    state.ResumeTiming();
    const Result<Report> report = optimize(copy, options, passes);
    if (!b.ok() || !report || report->counters.at(passes[0]) + report->counters.at(passes[1]) == 0) {
      return state.SkipWithError("nothing was fused");
    }
  }
  state.counters["per_node"] = {static_cast<double>(graph.node_count()),
                                benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
}

void sizes(benchmark::internal::Benchmark* each) {
  each->RangeMultiplier(10)->Range(10'000, 1'000'000)->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(time_passes, levels, levels)->Apply(sizes);
BENCHMARK_CAPTURE(time_passes, deep_towers, deep_towers)->Apply(sizes);
BENCHMARK_CAPTURE(time_passes, fan, fan)->Apply(sizes);
BENCHMARK_CAPTURE(time_passes, writes, writes)->Apply(sizes);

}  // namespace
