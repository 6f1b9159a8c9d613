// A target with limits: no pass leaves it a node that it cannot run, and `legalize` removes those that a graph has.
#include "support/support.hpp"
#include "weft/passes/standard.hpp"

namespace weft::test {
namespace {

using ::testing::AllOf;

template <class Predicate>
std::shared_ptr<const Target> target_of(Predicate can_lower) {
  return std::make_shared<RestrictedTarget>(must(standard_target("torch-cpu")), can_lower);
}

std::shared_ptr<const Target> lacking(std::set<std::string> names) {
  // A generic lambda is given the op.
  return target_of([names = std::move(names)](const auto& op) { return !op.is_fused() && !names.contains(op.name); });
}

/// Six independent layers, which `batch_linear` makes one `baddbmm` of.
std::string six_layers(int width = 8) {
  std::string text;
  for (int i = 0; i < 6; ++i) {
    text += fmt::format("input %x{0}: f32[2, {1}] parameter %w{0}: f32[{1}, {1}] parameter %b{0}: f32[{1}] ", i, width);
  }
  for (int i = 0; i < 6; ++i)
    text += fmt::format("%y{0} = aten.linear(%x{0}, %w{0}, %b{0}) %z{0} = aten.cumsum(%y{0}, 0) output %z{0} ", i);
  return text;
}

class Legal : public testing::Test {
 protected:
  /// Runs the passes, and checks the contract and that every new node is legal.
  void run(const std::string& statements, const Options& options, const std::vector<std::string>& passes) {
    const Graph before = graph_of(statements);
    Graph after = before;
    const Result<Report> report = optimize(after, options, passes);
    error = report ? "" : report.error().message;
    reasons.clear();
    for (const Remark& remark : report ? report->remarks : std::vector<Remark>())
      reasons += remark.rewritten ? "" : remark.message + "\n";
    text = text_of(after);
    for (const Node node : after.nodes())
      EXPECT_TRUE(node.id().index < before.checkpoint().nodes || options.target->can_lower(node)) << text;
    EXPECT_EQ(contract_violation(before, after, options.contract), "") << text;
  }

  std::string text, reasons, error;
};

TEST_F(Legal, ARewriteUsesDecompositionsOfDecompositions) {
  run(six_layers(), {.target = lacking({"aten.baddbmm", "aten.unbind.int", "aten.select.int", "aten.stack"})},
      {"batch_linear"});
  EXPECT_THAT(text, AllOf(HasSubstr("aten.bmm"), HasSubstr("aten.slice"), Not(HasSubstr("aten.linear"))));
}

TEST_F(Legal, ARewriteIsDeclinedIfDecompositionsFormACycle) {
  run(six_layers(), {.target = lacking({"aten.baddbmm", "aten.bmm", "aten.matmul"})}, {"batch_linear"});
  EXPECT_THAT(reasons, HasSubstr("has no aten.baddbmm, and its decomposition fails: the target has no aten.bmm"));
}

TEST_F(Legal, ATargetJudgesEachNode) {
  for (const std::int64_t most : {2, 3}) {
    run(six_layers(), {.target = target_of([=](Node node) { return node.result().rank() <= most; })}, {"batch_linear"});
    EXPECT_EQ(text.find("aten.baddbmm") != std::string::npos, most == 3) << reasons;
  }
}

TEST_F(Legal, ARuleThatItsDecompositionWouldUndoIsDeclined) {
  using namespace pattern;
  const Rule use_silu{op("aten.mul.Tensor", {"x", op("aten.sigmoid", {"x"})}),
                      [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw("aten.silu", {m["x"]})); }};
  Graph graph = graph_of("input %x: f32[4] %s = aten.sigmoid(%x) %y = aten.mul.Tensor(%x, %s) output %y");
  const Pipeline pipeline{{rule_pass("use_silu", Stage::pre_grad, "", {use_silu})}};
  const Report report = must(pipeline.run(graph, {.target = lacking({"aten.silu"})}));
  EXPECT_THAT(report.remarks.at(0).message, HasSubstr("brings back the old nodes"));
}

TEST_F(Legal, ARewriteIsNotDecomposedIfItsRoundingDecidesSomething) {
  const Rule use_silu{pattern::op("aten.mish", {"x"}),
                      [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw("aten.silu", {m["x"]})); }};
  const Pipeline pipeline{{rule_pass("use_silu", Stage::pre_grad, "", {use_silu})}};
  for (const std::string user : {"floor", "sin"}) {
    Graph graph = graph_of("input %x: f32[4] %y = aten.mish(%x) %z = aten." + user + "(%y) output %z");
    EXPECT_EQ(must(pipeline.run(graph, {.target = lacking({"aten.silu"})})).counters.at("use_silu"), user == "sin");
  }
}

TEST_F(Legal, ANodeOnConstantsNeedsNoKernelOnlyIfWeftFoldsIt) {
  const auto stacks_only_inputs = [](Node node) {
    const Input* first = node.operand(0).input();
    return node.op().family != OpFamily::copy || (first && first->kind == InputKind::user);
  };
  const Options frozen{.contract = {Mode::frozen}, .target = target_of(stacks_only_inputs)};
  run(six_layers(), frozen, {"batch_linear", "constant_fold"});
  EXPECT_THAT(text, HasSubstr("aten.baddbmm"));
  run(six_layers(), frozen, {});
  EXPECT_THAT(text, HasSubstr("aten.baddbmm"));
  run(six_layers(), frozen, {"batch_linear"});
  EXPECT_THAT(text, Not(HasSubstr("aten.baddbmm")));

  Graph graph = graph_of(six_layers());
  must(standard_pipeline(Mode::frozen).run(graph, frozen));  // Without an evaluator.
  EXPECT_THAT(text_of(graph), Not(HasSubstr("aten.stack")));
}

TEST_F(Legal, FoldingForTheTargetKeepsToTheBudgetForWeights) {
  const std::string statements = "%c = aten.ones([20000]) %y = aten.add.Tensor(%x, %c) output %y";
  run("input %x: f32[20000] " + statements, {.target = lacking({"aten.ones"})}, {"legalize"});
  EXPECT_THAT(error, HasSubstr("max_weight_growth"));
  run("parameter %x: f32[20000] " + statements, {.target = lacking({"aten.ones"}), .max_weight_growth = 1},
      {"legalize"});
  EXPECT_EQ(error, "");
}

TEST_F(Legal, AFusionIsPricedInItsDecomposedForm) {
  struct NoBaddbmm : Target {
    explicit NoBaddbmm(double ns) : add_ns(ns) {}
    bool can_lower(const OpDef& op) const override { return op.name != "aten.baddbmm" && !op.is_fused(); }
    double cost(Node node) const override {
      return node.op().family == OpFamily::gemm ? 1000 : node.op().family == OpFamily::pointwise ? add_ns : 1;
    }
    double add_ns;
  };
  for (const double add_ns : {1.0, 1e6}) {
    run(six_layers(), {.target = std::make_shared<NoBaddbmm>(add_ns)}, {});
    EXPECT_EQ(text.find("aten.bmm") != std::string::npos, add_ns == 1) << text;
  }
}

TEST_F(Legal, AnOldNodeKeepsTheStridesThatItNeeds) {
  const std::string statements =
      "input %x: f32[4, 4] %t = aten.t(%x) %c = aten.clone(%t, contiguous) %y = aten.mm(%c, %x) output %y";
  const Rule drop{pattern::op("aten.clone", {"x"}), [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m["x"]); }};
  for (const bool is_picky : {false, true}) {
    const auto can_lower = [=](Node node) { return !is_picky || is_contiguous(node.operand(0).meta()); };
    Graph graph = graph_of(statements);
    must(Pipeline{{rule_pass("drop", Stage::pre_grad, "", {drop})}}.run(graph, {.target = target_of(can_lower)}));
    EXPECT_EQ(graph.node_count(), is_picky ? 3U : 2U);
  }
}

TEST_F(Legal, AnInPlaceOpDoesNotBecomeATwinThatTheTargetLacks) {
  const std::string statements =
      "input %x: f32[4] %c = aten.cos(%x) %s = aten.sin(%c) %y = aten.relu_(%s) %z = aten.add.Tensor(%y, %c) output %z";
  const Rule same_again{pattern::op("aten.sin", {"x"}),
                        [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw("aten.tanh", {m["x"]})); }};
  Pass pass = rule_pass("same_again", Stage::pre_grad, "", {same_again});
  pass.hides_private_writes = true;
  Graph graph = graph_of(statements);
  must(Pipeline{{pass}}.run(graph, {.contract = {Mode::training}, .target = lacking({"aten.relu"})}));
  EXPECT_THAT(text_of(graph), HasSubstr("aten.relu_"));
}

TEST_F(Legal, LegalizeReplacesInPlaceOps) {
  const std::string statements =
      "input %x: f32[4] %s = aten.sin(%x) %y = aten.silu_(%s) %z = aten.silu_(%x) output %y output %z";
  run(statements, {.target = lacking({"aten.silu_", "aten.silu"})}, {"legalize"});
  EXPECT_EQ(error, "");
  EXPECT_THAT(text, AllOf(HasSubstr("aten.copy_(%x"), Not(HasSubstr("aten.copy_(%s"))));
  run(statements, {.contract = {Mode::training}, .target = lacking({"aten.silu_"})}, {"legalize"});
  EXPECT_THAT(error, HasSubstr("1 × aten.silu_ (the gradient may need %x"));
}

TEST_F(Legal, LegalizeFoldsBeforeItDecomposes) {
  const auto target = lacking({"aten.linear", "aten.transpose.int", "aten.permute", "aten.cumsum"});
  const std::string statements =
      "input %x: f32[4, 4] parameter %w: f32[4, 4] %c = aten.cumsum(%w, 0) %y = aten.linear(%x, %c) output %y";
  run(statements, {.contract = {Mode::frozen}, .target = target}, {"legalize"});
  EXPECT_EQ(error, "");
  run(statements, {.target = target}, {"legalize"});
  EXPECT_THAT(error, AllOf(HasSubstr("1 × aten.cumsum"), HasSubstr("1 × aten.linear")));
}

TEST(Legalize, NamesAllThatAreLeftInAllSubgraphsUnlessItIsPartial) {
  Graph body = graph_of("input %x: f32[4] %y = aten.silu(%x) %z = aten.cumsum(%y, 0) output %z");
  Graph graph(context(), body.symbols());
  Builder b(graph);
  const Value x = b.input("x", contiguous_tensor(DType::f32, {4}));
  const Subgraph branch = std::make_shared<const Graph>(std::move(body));
  const Value y =
      b("higher_order.cond", {b.input("p", contiguous_tensor(DType::boolean, {})), branch, branch, Values{x}});
  const UnknownEffects pure{.writes = false, .aliases = false, .ordered = false};
  b.output(
      b.unknown("onnx.Gather", {b.unknown("onnx.Fine", {y}, {x.type()}, pure).result()}, {x.type()}, pure).result());
  must(b.status());

  Options options{.target = lacking({"aten.silu", "aten.cumsum", "onnx.Gather"})};
  EXPECT_EQ(
      error_of(optimize(graph, options, {"legalize"})),
      "legalize: the target cannot run 2 × aten.cumsum (it is in a subgraph), 1 × onnx.Gather (onnx.Gather has no "
      "decomposition)");
  options.pass_options["legalize"] = {{"partial", true}};
  EXPECT_EQ(must(optimize(graph, options, {"legalize"})).remarks.size(), 3U);
}

}  // namespace
}  // namespace weft::test
