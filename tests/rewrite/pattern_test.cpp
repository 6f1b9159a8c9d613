// Patterns whose operands may change places, and patterns of unknown ops.
#include "support/support.hpp"
#include "weft/pass/pipeline.hpp"

namespace weft::test {
namespace {

/// Returns what each match at the last node captures as "a" and "b", and whether it is a near miss.
std::vector<std::string> captures_of(const Pattern& wanted, const std::string& statements) {
  const Graph graph = graph_of("input %x: f32[2] input %y: f32[2] constant %c: f32[2] " + statements);
  const StorageAnalysis storage(graph);
  std::vector<std::string> found;
  for (const Match& m : Match::all(wanted, graph.last_node(), Constness(graph, storage, false)))
    found.push_back(m["a"].name() + m["b"].name() + (m.objection().empty() ? "" : "?"));
  return found;
}

TEST(Patterns, SwapOperandsOnlyOnRequestAndOnlyInACommutativeCall) {
  using namespace pattern;
  const Pattern plain = one_of({"aten.add.Tensor", "aten.add_.Tensor", "aten.sub.Tensor"}, {"a", "b"});
  EXPECT_THAT(captures_of(plain, "%r = aten.add.Tensor(%x, %y)"), ElementsAre("xy"));
  EXPECT_THAT(captures_of(either_order(plain), "%r = aten.add.Tensor(%x, %y)"), ElementsAre("xy", "yx"));
  for (const std::string call : {"add.Tensor(%x, %y, 2)", "add_.Tensor(%x, %y)", "sub.Tensor(%x, %y)"})
    EXPECT_THAT(captures_of(either_order(plain), "%r = aten." + call), ElementsAre("xy")) << call;
  EXPECT_THAT(captures_of(either_order(plain), "%r = aten.add.Tensor(%x, 2)"), ElementsAre("x"));
}

TEST(Patterns, PreferAFullMatchInTheOtherOrderToANearMiss) {
  using namespace pattern;
  const Pattern scaled = either_order(op("aten.mul.Tensor", {"a", constant("b")}));
  EXPECT_THAT(captures_of(scaled, "%r = aten.mul.Tensor(%c, %x)"), ElementsAre("xc"));
  EXPECT_THAT(captures_of(scaled, "%r = aten.mul.Tensor(%y, %x)"), ElementsAre("yx?"));
}

TEST(Patterns, ReviseAnInnerOrderForALaterCapture) {
  using namespace pattern;
  const Pattern sum = either_order(op("aten.add.Tensor", {either_order(op("aten.mul.Tensor", {"a", "b"})), "a"}));
  EXPECT_THAT(captures_of(sum, "%p = aten.mul.Tensor(%x, %y) %r = aten.add.Tensor(%y, %p)"), ElementsAre("yx"));
}

TEST(Patterns, ARuleGetsTheOtherOrderIfItSkipsTheFirst) {
  using namespace pattern;
  const auto rewrite = [](const Match& m, Rewrite& rw) {
    if (m.node("b").is("aten.neg")) rw.replace(m.root(), rw.sub(m["a"], m.node("b").operand(0)));
  };
  Graph graph = graph_of("input %x: f32[2] input %y: f32[2] %n = aten.neg(%x) %r = aten.add.Tensor(%n, %y) output %r");
  const Rule rule{either_order(op("aten.add.Tensor", {"a", "b"})), rewrite};
  must(Pipeline{{rule_pass("subtract", Stage::pre_grad, "", {rule})}}.run(graph));
  EXPECT_THAT(text_of(graph), HasSubstr("aten.sub.Tensor(%y, %x)"));
}

TEST(Patterns, MatchUnknownOpsByName) {
  using namespace pattern;
  Graph graph(context());
  Builder b(graph);
  const Value x = b.input("x", contiguous_tensor(DType::f32, {2}));
  const auto call = [&](const std::string& name, CallArgs args) {
    return b.unknown(name, std::move(args), {x.type()}, {.writes = false, .aliases = false, .ordered = false}).result();
  };
  for (const char* inner : {"onnx.Sigmoid", "onnx.Tanh"}) b.output(call("onnx.Mul", {call(inner, {x}), x}));
  b.output(b("aten.sigmoid", {x}));
  const auto use_silu = [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw("aten.silu", {m["x"]})); };
  const Rules rules{{either_order(unknown("onnx.Mul", {"x", unknown("onnx.Sigmoid", {"x"})})), use_silu},
                    {unknown("aten.sigmoid", {"x"}), use_silu}};
  EXPECT_EQ(must(Pipeline{{rule_pass("silu", Stage::pre_grad, "", rules)}}.run(graph)).counters.at("silu"), 1U);
  EXPECT_TRUE(graph.first_node().is("aten.silu"));
}

}  // namespace
}  // namespace weft::test
