// The order of tasks, their chains and their tiles must not show in any result.
#include <cmath>
#include <cstdlib>
#include <random>

#include "exec/dispatch/cpu_backend.hpp"
#include "exec/plan/plan.hpp"
#include "exec/running.hpp"

namespace weft::test {
namespace {

/// All tensors are 96 by 96, so that any two can be combined, and a tile along the wrong axis still has a valid shape.
/// $y is the new value, and $a and $b are earlier ones. No step makes values much larger.
constexpr std::string_view tiled_steps[] = {
    "$y_l = aten.linear($a, %w, %v) $y = aten.mul.Tensor($y_l, 0.2)",
    "$y_l = aten.linear($a, %w) $y = aten.tanh($y_l)",
    "$y_m = aten.mm($a, $b) $y = aten.div.Tensor($y_m, 96)",
    "$y = aten.sin($a)",
    "$y = aten.mish($a)",
    "$y = aten.lerp.Scalar($a, $b, 0.25)",
    "$y = aten.mul.Tensor($a, %v)",
    "$y = aten.t($a)",
    "$y = aten.contiguous($a)",
    "$y = aten.cos_($a)",
    "$y_c = aten.clone($b) $y = aten.mul_.Tensor($a, $y_c)",
    "$y_r = aten.slice.Tensor($a, 0, 5, 53) $y_w = aten.cos_($y_r) $y = aten.sin($b)",
    "$y_r = aten.slice.Tensor($a, 1, 5, 53) $y_w = aten.neg_($y_r) $y = aten.sin($a)",
    "$y_c = aten.cat([$a, $b], 1) $y_s = aten.slice.Tensor($y_c, 1, 40, 136) $y = aten.sin($y_s)",
    "$y_c = aten.cat([$a, $b]) $y_s = aten.slice.Tensor($y_c, 0, 48, 144) $y = aten.sin($y_s)",
    "$y_0, $y_1 = aten.chunk($a, 2, 1) $y_2 = aten.tanh($y_0) $y_3 = aten.sin($y_1) $y = aten.cat([$y_3, $y_2], 1)",
    "$y_0, $y_1 = aten.chunk($a, 2) $y_2 = aten.tanh($y_0) $y_3 = aten.sin($y_1) $y = aten.cat([$y_3, $y_2])",
    "$y_s = aten.stack([$a, $b], 1) $y = aten.mean.dim($y_s, [1])",
    "$y_s = aten.stack([$a, $b]) $y = aten.amax($y_s, [0])",
    "$y_m = aten.mean.dim($a, [1], true) $y = aten.sub.Tensor($b, $y_m)",
    "$y_m = aten.mean.dim($a, [0], true) $y = aten.sub.Tensor($b, $y_m)",
    "$y = aten.layer_norm($a, [96], %v, none, 0.5)",
    "$y = aten.softmax.int($a, 0)",
    "$y = aten.softmax.int($a, 1)",
    "$y = aten.group_norm($a, 4, %v, %v, 0.5)",
    "$y = aten.index_select($a, 0, %back)",
    "$y = aten.index_select($a, 1, %back)",
    "$y = aten.flip($a, [0])",
    "$y_c = aten.sin($b) $y = aten.index_copy_($a, 0, %back, $y_c)",
    "$y = aten.index_add($a, 1, %back, $b, alpha=-0.5)",
    "$y = aten.slice_scatter($a, %half, 1, 0, 48)",
    "$y_v = aten.reshape($a, [8, 12, 96]) $y_t = aten.transpose.int($y_v, 0, 1) $y = aten.reshape($y_t, [96, 96])",
    "$y_v = aten.reshape($a, [96, 8, 12]) $y_t = aten.transpose.int($y_v, 1, 2) $y = aten.reshape($y_t, [96, 96])",
    ("$y_q = aten.reshape($a, [8, 12, 96]) $y_k = aten.reshape($b, [8, 12, 96]) "
     "$y_o = aten.scaled_dot_product_attention($y_q, $y_k, $y_k) $y = aten.reshape($y_o, [96, 96])"),
    R"($y_0, $y_1 = weft.grouped_pointwise("aten.sin", [[$a], [$b]], ["tanh", none]) $y = aten.mul.Tensor($y_0, $y_1))",
    ("$y = higher_order.cond(%flag, { input %p: f32[96, 96] %q = aten.sin(%p) %r = aten.cos(%q) output %r }, "
     "{ input %p: f32[96, 96] %q = aten.cos(%p) %r = aten.sin(%q) output %r }, [$a])")};

Graph draw_tiled_program(std::uint32_t seed) {
  std::mt19937 random(seed);
  std::string text =
      "input %v0: f32[96, 96] input %v1: f32[96, 96]{1, 96} parameter %w: f32[96, 96] with (\"prepack\"=\"true\") "
      "input %v: f32[96] input %half: "
      "f32[96, 48] input %flag: bool[] %back = aten.arange.start_step(95, -1, -1)\n";
  std::size_t count = 2;
  for (; count < 16; ++count) {
    // Mostly recent values are read, so that there are chains.
    const std::size_t a = count - 1 - random() % 2, b = random() % count;
    std::string step(tiled_steps[random() % std::size(tiled_steps)]);
    for (std::size_t at = step.find('$'); at != std::string::npos; at = step.find('$'))
      step.replace(at, 2, fmt::format("%v{}", step[at + 1] == 'y' ? count : step[at + 1] == 'a' ? a : b));
    text += (try_graph(text + step) ? step : fmt::format("%v{} = aten.neg(%v{})", count, a)) + "\n";
  }
  return graph_of(text + fmt::format("output %v{} output %v{} output %v{}", count - 1, count - 2, random() % count));
}

struct PlanOutcome {
  /// The outputs, followed by the inputs as the run has left them.
  std::vector<Tensor> tensors;
  std::size_t steps = 0;
};

PlanOutcome run_with_cache(const Graph& graph, const ExecutorOptions& options, std::int64_t cache_bytes,
                           std::uint32_t seed) {
  detail::PackedWeights packed;
  const std::vector<Tensor> inputs = must(random_inputs(graph, seed));
  const Value w = value_named(graph, "w");
  const std::span data(const_cast<std::byte*>(w.input()->data.data()), w.input()->data.size());
  const auto plan = must(detail::Plan::prepare(graph, {{w, must(Tensor::borrow(w.meta(), data))}}, inputs,
                                               std::make_unique<detail::CpuBackend>(options, packed, cache_bytes)));
  PlanOutcome outcome;
  outcome.tensors = must(plan->run(inputs, [&](const detail::Steps& steps) {
    outcome.steps = steps.size();
    return detail::run_steps(steps);
  }));
  outcome.tensors.insert(outcome.tensors.end(), inputs.begin(), inputs.end());
  return outcome;
}

/// The error is absolute, since a norm of nearly equal values is small but keeps their rounding errors.
double largest_error(const Tensor& wanted, const Tensor& got) {
  const Numbers a = must(wanted.values()), b = must(got.values());
  double largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) largest = std::isnan(b[i]) ? 1 : std::max(largest, std::abs(a[i] - b[i]));
  return largest;
}

TEST(Schedule, KeepsTheResultsOfRandomPrograms) {
  ThreadPool pool(3);
  const char* wanted_count = std::getenv("WEFT_PROGRAMS");
  const auto count = static_cast<std::uint32_t>(wanted_count ? std::strtoul(wanted_count, nullptr, 10) / 4 : 60);
  std::size_t apart = 0, chained = 0;
  for (std::uint32_t seed = 0; seed < count; ++seed) {
    const Graph graph = draw_tiled_program(seed);
    const PlanOutcome wanted = run_with_cache(graph, {Kernels::reference}, 1 << 30, seed);
    const PlanOutcome whole = run_with_cache(graph, {}, 1 << 30, seed),
                      tiled = run_with_cache(graph, {}, 1 << 16, seed);
    const PlanOutcome shared = run_with_cache(graph, {.parallel = &pool}, 1 << 16, seed);
    for (std::size_t i = 0; i < wanted.tensors.size(); ++i) {
      ASSERT_LT(largest_error(wanted.tensors[i], whole.tensors[i]), 1e-4) << seed << text_of(graph);
      ASSERT_LT(largest_error(wanted.tensors[i], tiled.tensors[i]), 1e-4) << seed << text_of(graph);
      ASSERT_TRUE(must(tiled.tensors[i].values()) == must(shared.tensors[i].values())) << seed << text_of(graph);
    }
    apart += whole.steps;
    chained += tiled.steps;
  }
  EXPECT_LT(chained, apart);
}

/// Returns the bytes that a run needs besides its outputs.
std::size_t temporary_bytes(const std::string& statements) {
  const Graph graph = graph_of(statements);
  Executor executor = must(Executor::create(graph));
  std::size_t returned = 0;
  for (const Tensor& output : must(executor.run(must(random_inputs(graph))))) returned += output.storage().size();
  return executor.allocated_bytes() - returned;
}

TEST(Schedule, AChainOfPointwiseOpsNeverHoldsAWholeTemporary) {
  EXPECT_LT(temporary_bytes("input %x: f32[1024, 1024] input %row: f32[1024] %a = aten.mul.Tensor(%x, %row) %b = "
                            "aten.neg(%a) %c = aten.add.Tensor(%a, %b) %y = aten.abs(%c) output %y"),
            std::size_t{1} << 20);
}

TEST(Schedule, TowersRunOneAfterAnotherAndTileByTile) {
  std::string inputs =
      "input %x: f32[4096, 8] parameter %up: f32[64, 8] with (\"prepack\"=\"true\") parameter %down: "
      "f32[1, 64] with (\"prepack\"=\"true\") ";
  // Each hidden layer takes 1 MiB, and the graph computes all four of them before it reads any.
  EXPECT_LT(temporary_bytes(inputs + R"(
      %a, %b, %c, %d = weft.grouped_linear([%x, %x, %x, %x], [%up, %up, %up, %up], [none, none, none, none])
      %e, %f, %g, %h = weft.grouped_pointwise("aten.abs", [[%a], [%b], [%c], [%d]])
      %y = weft.grouped_linear.fused([%e, %f, %g, %h], [%down, %down, %down, %down], [none, none, none, none], cat_dim=1)
      output %y)"),
            std::size_t{1} << 20);
}

TEST(Schedule, DoesNotKeepEveryLayerAliveForALateReader) {
  // The last layer is needed first, so an order by need alone would hold all 24 layers until their sums are taken.
  std::string text = "input %h0: f32[512, 512] ", sums;
  for (int i = 1; i <= 24; ++i) {
    text +=
        fmt::format("%t{0} = aten.t(%h{1}) %h{0} = aten.add.Tensor(%h{1}, %t{0}) %s{0} = aten.sum(%h{0}) ", i, i - 1);
    sums += fmt::format("{}%s{}", i > 1 ? ", " : "", i);
  }
  EXPECT_LT(temporary_bytes(text + "%last = aten.neg(%h24) %all = aten.stack([" + sums + "]) output %last output %all"),
            std::size_t{6} << 20);
}

TEST(Schedule, AFailureOnAnyThreadNamesItsNodeAndLeavesTheExecutorUsable) {
  ThreadPool pool(2);
  Executor executor = must(Executor::create(graph_of("input %ids: i64[4096] parameter %table: f32[2, 64] %rows = "
                                                     "aten.embedding(%table, %ids) %y = aten.sin(%rows) output %y"),
                                            {.parallel = &pool}));
  for (const std::size_t position : {0, 2000, 4095}) {
    Numbers ids(4096);
    must(executor.run(std::vector{tensor({4096}, ids, DType::i64)}));
    ids[position] = 2;
    const std::string error = error_of(executor.run(std::vector{tensor({4096}, ids, DType::i64)}));
    EXPECT_THAT(error, HasSubstr("aten.embedding"));
    EXPECT_THAT(error, HasSubstr("the index 2 is out of range"));
  }
}

TEST(Schedule, AWriteToAnInputKeepsItsPlaceAmongReadsOfAnAliasedInput) {
  const Tensor x = must(Tensor::random(contiguous_tensor(DType::f32, {1024, 1024}), 1));
  const Tensor before = must(x.clone());
  const auto outputs =
      must(run("input %a: f32[1024, 1024] input %b: f32[1024, 1024] %t = aten.neg(%b) %w = aten.zero_(%a) "
               "%y = aten.neg(%t) output %y",
               {x, x}));
  EXPECT_EQ(difference(before, outputs[0]), "");
}

}  // namespace
}  // namespace weft::test
