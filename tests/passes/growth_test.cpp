// Freezing keeps a model's size, whatever the model repeats or shares.
#include "weft/detail/pass/growth.hpp"
#include "support/support.hpp"

namespace weft::test {
namespace {

/// Freezes for each kind of target, and holds the result to the contract and to the default budget.
void expect_stays_small(const std::string& statements) {
  const Graph before = graph_of(statements);
  for (const char* target : {"torch-cpu", "cpu"}) {
    Graph after = before;
    must(optimize(after, {{Mode::frozen}, must(standard_target(target))}));
    EXPECT_LE(pass_helpers::stored_bytes(after), pass_helpers::stored_bytes(before) * 17 / 16 + 65536)
        << target << "\n"
        << text_of(after);
    EXPECT_EQ(contract_violation(before, after, {Mode::frozen}), "") << target;
  }
}

/// `step` for each i from 1 to `count`, with i as {0} and i - 1 as {1}.
std::string steps(int count, std::string_view step) {
  std::string text;
  for (int i = 1; i <= count; ++i) text += fmt::format(fmt::runtime(step), i, i - 1) + "\n";
  return text;
}

TEST(Growth, SmallStepsDoNotCompound) {
  const std::string end = "input %x: f32[] %y = aten.mul.Tensor(%w{}, %x) output %y";
  expect_stays_small("parameter %w0: f32[4096]" + steps(4, "%w{0} = aten.repeat(%w{1}, [3])") +
                     fmt::format(fmt::runtime(end), 4));
  expect_stays_small("parameter %w0: f32[16]" + steps(13, "%w{0} = aten.cat([%w{1}, %w{1}])") +
                     fmt::format(fmt::runtime(end), 13));
}

TEST(Growth, ManySmallTablesShareOneBudget) {
  expect_stays_small("input %y0: f32[8192]" +
                     steps(12, "%t{0} = aten.full([8192], {0}.5) %y{0} = aten.add.Tensor(%y{1}, %t{0})") +
                     "output %y12");
}

TEST(Growth, QuantisedWeightsStayNarrow) {
  const std::string product =
      "input %x: f32[1, 256] parameter %scale: f32[256, 1] %w = aten.mul.Tensor(%wide, %scale) %y = aten.linear(%x, "
      "%w) output %y";
  expect_stays_small("buffer %q: i8[256, 256] %wide = aten.to.dtype(%q, f32)" + product);
  expect_stays_small(
      R"(buffer %q: u8[256, 128] %low = aten.bitwise_and.Scalar(%q, 15) %high = aten.div.Scalar_mode(%q, 16, "floor")
                        %both = aten.cat([%low, %high], 1) %wide = aten.to.dtype(%both, f32))" +
      product);
}

TEST(Growth, ATiedEmbeddingIsStoredOnce) {
  expect_stays_small(R"(input %ids: i64[3] parameter %table: f32[1024, 64] parameter %head: f32[1024, 64] in "table"
                        %h = aten.embedding(%table, %ids) %logits = aten.linear(%h, %head) %y = aten.mul.Tensor(%logits, 0.125)
                        %scaled = aten.mul.Tensor(%head, 2) %z = aten.linear(%h, %scaled) output %y output %z)");
}

TEST(Growth, TheStepsOfALoopShareTheirWeights) {
  expect_stays_small(
      "input %h0: f32[1, 128] parameter %a: f32[128, 128] parameter %b: f32[128, 128] parameter %c: f32[128, 128]" +
      steps(12, R"(%p{0} = aten.linear(%h{1}, %a) %q{0} = aten.linear(%h{1}, %b) %g{0} = aten.add.Tensor(%p{0}, %q{0})
                                 %r{0} = aten.linear(%g{0}, %c) %s{0} = aten.mul.Tensor(%r{0}, 0.00{0}) %h{0} = aten.tanh(%s{0}))") +
      "output %h12");
}

TEST(Growth, ALargeStepIsFoldedOnlyOnTheWayToAResultThatFits) {
  const std::string factors = R"(input %x: f32[1, 256] parameter %base: f32[256, 256] parameter %up: f32[256, 2]
                                 parameter %down: f32[2, 256] %delta = aten.mm(%up, %down) %half = aten.mul.Tensor(%delta, 0.5)
                                 %merged = aten.add.Tensor(%base, %half) %y = aten.linear(%x, %merged) output %y )";
  const auto nodes_left = [](const std::string& statements) {
    Graph graph = graph_of(statements);
    must(optimize(graph, {.contract = {Mode::frozen}, .max_weight_growth = 9}, {"constant_fold"}));
    EXPECT_EQ(contract_violation(graph_of(statements), graph, {Mode::frozen}), "");
    return graph.node_count();
  };
  EXPECT_EQ(nodes_left(factors), 1);
  EXPECT_EQ(nodes_left(factors + "%z = aten.linear(%x, %half) output %z"), 5);
}

TEST(Growth, StepsOverTheBudgetAreNotFoldedIfTheOneThatShrinksThemCannotBe) {
  expect_stays_small("input %x: i8[] parameter %w: f32[16] %w0 = aten.mul.Tensor(%w, 1e9)" +
                     steps(11, "%w{0} = aten.cat([%w{1}, %w{1}])") +
                     "%c = aten.to.dtype(%w11, i8) %s = aten.amax(%c) %y = aten.add.Tensor(%x, %s) output %y");
}

TEST(Growth, TheBudgetIsAnOption) {
  Graph graph = graph_of(
      "input %x: f32[] parameter %w: f32[65536] %r = aten.repeat(%w, [3]) %y = aten.mul.Tensor(%r, %x) output %y");
  Options options{{Mode::frozen}};
  const Report report = must(optimize(graph, options, {"constant_fold"}));
  ASSERT_EQ(graph.node_count(), 2);
  EXPECT_THAT(report.remarks.at(0).message, HasSubstr("max_weight_growth"));
  options.pass_options["constant_fold"]["max_growth"] = 100;
  options.max_weight_growth = 1;
  must(optimize(graph, options, {"constant_fold"}));
  EXPECT_EQ(graph.node_count(), 2);
  options.max_weight_growth = 2;
  must(optimize(graph, options, {"constant_fold"}));
  EXPECT_EQ(graph.node_count(), 1);
}

TEST(Growth, AFoldThatRunsOutOfMemoryIsAnError) {
  struct : Evaluator {
    Result<std::vector<Bytes>> evaluate(Node /*node*/, std::span<const Bytes> /*operands*/) const override {
      return Error{"out of memory", Error::Kind::out_of_memory};
    }
  } const starved;
  const std::string weights = "input %x: f32[3, 4] parameter %w: f32[4, 4] parameter %s: f32[4] ";
  for (const char* nodes :
       {"%e = aten.exp(%w) %y = aten.mm(%x, %e)", "%l = aten.linear(%x, %w) %y = aten.mul.Tensor(%l, %s)"}) {
    Graph graph = graph_of(weights + nodes + " output %y");
    const Result<Report> report = optimize(graph, {.contract = {Mode::frozen}, .evaluator = &starved});
    ASSERT_FALSE(report) << nodes;
    EXPECT_EQ(report.error().kind, Error::Kind::out_of_memory);
  }
}

}  // namespace
}  // namespace weft::test
