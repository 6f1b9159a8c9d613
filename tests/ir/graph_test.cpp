#include <random>

#include "support/support.hpp"
#include "weft/ir/dot.hpp"

namespace weft::test {
namespace {

const TensorMeta matrix = contiguous_tensor(DType::f32, {3, 4});

TEST(Graph, ArgumentsHaveOneSpelling) {
  Graph graph(context());
  Builder b(graph);
  const Value x = b.input("x", matrix);
  const Node first = b.node("aten.concat", {{"dim", -1}, {"tensors", Values{x, x}}});
  const Node second = b.node("aten.cat", {Values{x, x}, 1});
  EXPECT_TRUE(first.is("aten.cat"));
  EXPECT_EQ(first.args(), second.args());
  EXPECT_EQ(b.node("aten.add.Tensor", {x, x}).arg("alpha"), Arg(1));
  EXPECT_EQ(b.node("aten.sum.dim_IntList", {x, -2}).arg("dim"), Arg::list({0}));
}

TEST(Graph, BuilderKeepsItsFirstError) {
  Graph graph(context());
  Builder b(graph);
  const Value x = b.input("x", matrix);
  const Value y = b.relu(b("aten.mm", {x, x}));
  b.output(b("aten.no_such_op", {b.size(y, 1)}));
  EXPECT_FALSE(y);
  EXPECT_EQ(error_of(b.status()), "aten.mm: [3, 4] cannot be multiplied with [3, 4]");
  EXPECT_EQ(graph.node_count(), 0);
}

TEST(Graph, RefusesValuesOfAnotherGraph) {
  Graph one(context()), other(context());
  Builder b(other);
  b.relu(must(one.add_input("x", matrix)));
  EXPECT_THAT(error_of(b.status()), HasSubstr("another graph"));
}

TEST(Graph, UseListsFollowEdits) {
  Graph graph = graph_of(
      "input %x: f32[2] %a = aten.sin(%x) %b = aten.add.Tensor(%a, %a) %n = aten.sym_size.int(%a, 0) output %a");
  const Value x = value_named(graph, "x"), a = value_named(graph, "a");
  EXPECT_EQ(a.use_count(), 4);
  EXPECT_EQ(a.data_use_count(), 3);
  graph.replace_uses(a, x);
  graph.erase(a.producer());
  EXPECT_EQ(x.use_count(), 4);
  EXPECT_EQ(graph.outputs()[0].value, Arg(x));
  must(verify(graph));
}

TEST(Graph, CopiesAreIndependentAndHandlesSurviveAMove) {
  Graph graph = graph_of("input %x: f32[2] %a = aten.sin(%x) output %a");
  const Value a = value_named(graph, "a");
  const Graph copy = graph;
  Graph moved = std::move(graph);
  moved.set_name(a, "renamed");
  EXPECT_EQ(a.name(), "renamed");
  EXPECT_EQ(copy[a.id()].name(), "a");
}

TEST(Graph, OrderHoldsWhereverNodesAreInserted) {
  Graph graph(context());
  const Value x = must(graph.add_input("x", matrix));
  std::vector<Node> order;
  std::mt19937 random(1);
  for (std::size_t i = 0; i < 3000; ++i) {
    // Insert at one spot first, which uses up the gaps between order labels, and then anywhere.
    const std::size_t at = i < 2000 ? std::min<std::size_t>(i, i % 2 + 1) : random() % order.size();
    const Node node = must(graph.create(*context().find_op("aten.relu"), {x}));
    graph.insert(node, at < order.size() ? order[at] : Node());
    order.insert(order.begin() + static_cast<std::ptrdiff_t>(at), node);
  }
  EXPECT_EQ(graph.nodes(), order);
  for (std::size_t i = 1; i < order.size(); ++i) ASSERT_TRUE(order[i - 1].is_before(order[i]));
}

TEST(Graph, ConstantsBorrowTheirBytes) {
  const std::array<float, 12> data{};
  Graph graph(context());
  Builder b(graph);
  EXPECT_EQ(static_cast<const void*>(b.constant("c", matrix, {data.data(), sizeof data}).input()->data.data()),
            data.data());
  EXPECT_FALSE(b.constant("without data", matrix).input()->data);
  b.constant("short", matrix, {data.data(), 47});
  EXPECT_THAT(error_of(b.status()), HasSubstr("needs 48 bytes, but its data has 47"));
}

TEST(Verifier, FindsWhatRawEditsBreak) {
  const Graph sound = graph_of("input %x: f32[2, 3] %a = aten.sin(%x) %b = aten.t(%a) output %b");
  const ValueId a = value_named(sound, "a"), b = value_named(sound, "b");
  const auto after = [&](FunctionRef<void(Graph&)> edit) {
    Graph graph = sound;
    edit(graph);
    return error_of(verify(graph));
  };
  EXPECT_EQ(after([](Graph&) {}), "(no error)");
  EXPECT_THAT(after([&](Graph& g) { g.reorder(std::vector{g[b].producer(), g[a].producer()}); }),
              HasSubstr("%a is used before"));
  EXPECT_THAT(after([&](Graph& g) { g.erase(g[b].producer()); }), HasSubstr("output: %b is used before"));
  EXPECT_THAT(after([&](Graph& g) { g.set_type(g[a], contiguous_tensor(DType::f64, {2, 3})); }),
              HasSubstr("recorded as f64[2, 3]"));
  EXPECT_THAT(after([&](Graph& g) { g.set_type(g[b], contiguous_tensor(DType::f32, {3, 2})); }),
              HasSubstr("but is f32[3, 2]{1, 3}"));
}

TEST(Context, TakesAHostsOpButNotTwice) {
  Context own;
  const OpDef op{.infer = [](Call& call) { return call.result(DType::i32, call.self().sizes); }};
  must(own.add_op("host.count(Tensor x, int[2] window=3, str? label=None)", op));
  EXPECT_THAT(error_of(own.add_op("host.count(Tensor x)", op)), HasSubstr("already registered"));
  EXPECT_THAT(error_of(own.add_op("host.other(Tensor x)", {})), HasSubstr("no inference"));
  EXPECT_THAT(error_of(own.add_op("host.other(Tenser x)", op)), HasSubstr("unknown parameter type"));
  Graph graph(own);
  Builder b(graph);
  const Value counted = b("host.count", {b.input("x", matrix)});
  EXPECT_EQ(counted.dtype(), DType::i32);
  EXPECT_EQ(counted.producer().arg("window"), Arg::list({3, 3}));
}

TEST(Dot, NamesStayText) {
  const std::string dot =
      to_dot(graph_of(R"(input %"a\"]; b -> c [x=\"&lt;\\N": f32[2] output %"a\"]; b -> c [x=\"&lt;\\N")"));
  EXPECT_THAT(dot, HasSubstr(R"(i0 [label="a\"]; b -> c [x=\"&amp;lt;\\N\nf32[2]", shape=ellipse];)"));
  EXPECT_THAT(dot, HasSubstr("i0 -> o0;"));
}

}  // namespace
}  // namespace weft::test
