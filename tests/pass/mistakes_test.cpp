// A host's mistake must give an error value. It must never crash or go unreported.
#include "support/support.hpp"
#include "weft/exec/verification.hpp"
#include "weft/ops/standard.hpp"
#include "weft/passes/standard.hpp"

namespace weft::test {
namespace {

const TensorMeta four_floats = contiguous_tensor(DType::f32, {4});

/// Returns the builder's error for a call of an op whose inference function is `infer`.
std::string error_of_inference(std::function<Status(Call&)> infer) {
  Context host;
  must(host.add_op("host.op(Tensor x, Tensor? y=None, int n=1)", {.infer = std::move(infer)}));
  Graph graph(host);
  Builder b(graph);
  b("host.op", {b.input("x", four_floats)});
  return error_of(b.status());
}

TEST(HostMistake, InferenceAsksForWhatTheCallLacks) {
  EXPECT_EQ(error_of_inference([](Call& call) { return call.result(call.tensor("x")); }), "(no error)");
  EXPECT_THAT(error_of_inference([](Call& call) { return call.result(call.tensor("typo")); }),
              HasSubstr("\"typo\", which is not a parameter"));
  for (const char* name : {"y", "n"}) {
    EXPECT_THAT(error_of_inference([&](Call& call) { return call.result(call.tensor(name)); }),
                HasSubstr("as a tensor, but it is not one"));
  }
  EXPECT_THAT(error_of_inference([](Call& call) {
                call.set_written("z");
                return call.result(call.self());
              }),
              HasSubstr("\"z\", which is not a parameter"));
}

TEST(HostMistake, ABuildersNullNodeCanBeUsedUntilTheErrorIsRead) {
  Graph graph(context());
  Builder b(graph);
  const Node node = b.node("aten.reluu", {b.input("x", four_floats)});
  EXPECT_FALSE(node.result() || node.operand(0) || node.next() || node.is("aten.relu"));
  EXPECT_THAT(node.results(), IsEmpty());
  EXPECT_TRUE(node.arg("self").is_none());
  b.output(b.mul(b.transpose(node.result(), 0, node.result().rank() - 1), b.size(node.result(), 0)));
  EXPECT_THAT(error_of(b.status()), HasSubstr("did you mean \"aten.relu\"?"));
  EXPECT_TRUE(graph.output(graph.output_count()).value.is_none());
  graph.set_tag(node, 1);
  EXPECT_THAT(error_of(graph.status()), HasSubstr("set_tag: a handle is null"));
}

TEST(HostMistake, AnOpWithoutItsOverloadGetsTheOverloads) {
  EXPECT_THAT(error_of(context().op("aten.add")), HasSubstr("name an overload: aten.add.Scalar, aten.add.Tensor"));
  EXPECT_THAT(error_of(context().op("torch.ops.aten.relu.default")), HasSubstr("did you mean \"aten.relu\"?"));
}

const std::string two_steps = "symbol n in [1, 9] input %x: f32[n] %dead = aten.cos(%x) %y = aten.sin(%x) output %y";

TEST(HostMistake, AValueOrSymbolOfAnotherGraphIsRefused) {
  const Graph other = graph_of(two_steps);
  const Value foreign = value_named(other, "x");
  const std::function<void(Graph&)> edits[] = {
      [&](Graph& graph) { graph.set_operand(graph.last_node(), 0, foreign); },
      [&](Graph& graph) { graph.replace_uses(value_named(graph, "x"), foreign); },
      [&](Graph& graph) { graph.set_output(0, foreign); },
      [&](Graph& graph) { graph.set_type(value_named(graph, "x"), foreign.type()); },
      [&](Graph& graph) { graph.erase(other.first_node()); }};
  for (const auto& edit : edits) {
    Graph graph = graph_of(two_steps);
    edit(graph);
    EXPECT_EQ(text_of(graph), text_of(other));
    EXPECT_THAT(error_of(optimize(graph)), HasSubstr("another graph"));
  }
  Graph graph = graph_of(two_steps);
  EXPECT_THAT(error_of(graph.add_input("z", foreign.type())), HasSubstr("a symbol of another graph"));
}

TEST(HostMistake, AnErasedValueIsRefused) {
  Graph graph = graph_of(two_steps);
  const Value dead = value_named(graph, "dead");
  graph.erase(dead.producer());
  EXPECT_THAT(error_of(graph.add_output({dead})), HasSubstr("has been erased"));
  Builder b(graph);
  b.relu(dead);
  EXPECT_THAT(error_of(b.status()), HasSubstr("has been erased"));
  graph.set_operand(graph.last_node(), 0, dead);
  EXPECT_THAT(error_of(verify(graph)), HasSubstr("has been erased"));
}

TEST(HostMistake, AMalformedGraphIsNotOptimisedRunOrSaved) {
  Graph graph = graph_of(two_steps);
  graph.set_operand(graph.first_node(), 0, value_named(graph, "y"));
  const TempDir folder;
  for (const std::string& error : {error_of(optimize(graph)), error_of(optimize_verified(graph)),
                                   error_of(Executor::create(graph)), error_of(save_model(graph, folder / "m.weft"))})
    EXPECT_THAT(error, HasSubstr("malformed"));
}

TEST(HostMistake, APatternHasTooManyOperands) {
  Graph graph = graph_of(two_steps);
  const Rule rule{pattern::op("aten.sin", {"x", "y"}), [](const Match&, Rewrite&) {}};
  EXPECT_THAT(error_of(Pipeline{{rule_pass("mine", Stage::pre_grad, "", {rule})}}.run(graph)),
              HasSubstr("a pattern gives 2 operands to aten.sin, which takes 1"));
}

TEST(HostMistake, AnOpNamesATwinThatIsNotThere) {
  const std::unique_ptr<Context> host = standard_context();
  must(host->add_op("host.op(Tensor x)",
                    {.infer = [](Call& call) { return call.result(call.self()); }, .in_place_twin = "host.po_"}));
  Graph graph(*host);
  Builder b(graph);
  b.output(b("host.op", {b.input("x", four_floats)}));
  EXPECT_THAT(error_of(optimize(graph)), HasSubstr("in_place_twin: there is no op \"host.po_\""));
}

TEST(Host, HandlesOutliveAVerifiedRun) {
  Graph graph = graph_of("input %x: f32[4] %a = aten.clone(%x) %y = aten.sin(%a) output %y");
  const Value x = value_named(graph, "x"), y = value_named(graph, "y");
  EXPECT_EQ(must(optimize_verified(graph)).verdict, Verdict::verified);
  EXPECT_TRUE(graph.owns(x) && graph.owns(y));
  EXPECT_EQ(y.producer().operand(0), x);
}

TEST(Host, AWeightWithDataAndNoLayoutIsRowMajor) {
  Graph graph(context());
  Builder b(graph);
  const Value weight = b.parameter("w", {DType::u8, {2, 2}}, Bytes::own("abcd"));
  must(b.status());
  EXPECT_EQ(weight.meta(), contiguous_tensor(DType::u8, {2, 2}));
}

TEST(Host, ReplacementNodesKeepTagsAndMetadata) {
  Graph graph = graph_of(R"(input %x: f32[3, 4] parameter %v: f32[2, 4] parameter %w: f32[2, 4]
                            %a = aten.linear(%x, %v) %b = aten.linear(%x, %w) %y = aten.mul.Tensor(%a, %b) output %y)");
  for (const char* name : {"a", "b"}) {
    graph.set_tag(value_named(graph, name).producer(), 7);
    graph.set_metadata(value_named(graph, name).producer(), {{"host.unit", "matrix"}});
  }
  ASSERT_EQ(
      must(optimize(graph, {.pass_options = {{"batch_linear_lhs", {{"min_fuse_set_size", 2}}}}}, {"batch_linear_lhs"}))
          .counters.at("batch_linear_lhs"),
      1);
  for (const Node node : graph.nodes()) {
    const bool is_new = node != graph.last_node();
    EXPECT_EQ(node.tag(), is_new ? 7 : 0) << node.op().name;
    EXPECT_EQ(node.metadata().contains("host.unit"), is_new) << node.op().name;
  }
}

}  // namespace
}  // namespace weft::test
