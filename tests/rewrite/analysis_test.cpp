#include "support/support.hpp"
#include "weft/analysis/constness.hpp"
#include "weft/analysis/dependencies.hpp"

namespace weft::test {
namespace {

TEST(Storage, ViewsTiedWeightsAndUnknownOpsShare) {
  const Graph graph = graph_of(R"(
    input %x: f32[4] input %y: f32[4] input %z: f32[4]
    parameter %w: f32[4] parameter %tied: f32[2] in "w" parameter %other: f32[4]
    %view = aten.unsqueeze(%x, 0)
    %copy = aten.clone(%x)
    %mystery: f32[4] = unknown host.op(%y, %copy)
    %declared: f32[4] = unknown<> host.op(%z))");
  const auto share = [&](const char* a, const char* b, bool inputs_overlap = false) {
    return StorageAnalysis(graph, inputs_overlap).may_alias(value_named(graph, a), value_named(graph, b));
  };
  EXPECT_TRUE(share("x", "view") && share("w", "tied") && share("mystery", "y") && share("mystery", "copy"));
  EXPECT_FALSE(share("x", "copy") || share("w", "other") || share("declared", "z") || share("x", "z"));
  EXPECT_TRUE(share("view", "z", true));
}

TEST(Storage, OverlapIsJudgedOnByteRanges) {
  const Graph graph = graph_of(R"(
    input %x: f32[4, 4]
    %top, %bottom = aten.split.Tensor(%x, 2)
    %left, %right = aten.split.Tensor(%x, 2, 1)
    %row = aten.select.int(%x, 0, 1)
    %none = aten.slice.Tensor(%x, 0, 1, 1)
    %other = aten.clone(%x)
    %first, %second = aten.split.Tensor(%other, 2)
    %mystery: f32[2] = unknown host.op(%other))");
  const StorageAnalysis storage(graph);
  const auto overlap = [&](const char* a, const char* b) {
    return storage.overlap(value_named(graph, a), value_named(graph, b));
  };
  EXPECT_EQ(overlap("top", "bottom"), Truth::no);
  EXPECT_EQ(overlap("row", "bottom"), Truth::no);
  EXPECT_EQ(overlap("none", "x"), Truth::no);
  EXPECT_EQ(overlap("x", "other"), Truth::no);
  EXPECT_EQ(overlap("row", "top"), Truth::yes);
  EXPECT_EQ(overlap("left", "right"), Truth::unknown);
  EXPECT_EQ(overlap("mystery", "second"), Truth::unknown);
}

TEST(Storage, FindsTheNextWriter) {
  const Graph graph =
      graph_of("input %x: f32[4] %a = aten.neg_(%x) %b = aten.sin(%x) %c = aten.neg_(%a) %d = aten.sin(%x)");
  const std::vector<Node> nodes = graph.nodes();
  const StorageAnalysis storage(graph);
  const Value x = graph.inputs()[0];
  EXPECT_EQ(storage.first_writer(x, nodes[0]), nodes[0]);
  EXPECT_EQ(storage.first_writer(x, nodes[1]), nodes[2]);
  EXPECT_FALSE(storage.first_writer(x, nodes[1], nodes[2]));
  EXPECT_FALSE(storage.first_writer(x, nodes[3]));
}

TEST(Storage, KeepsWritersInOrderThroughEdits) {
  const Graph graph = graph_of(R"(
    input %x: f32[4] input %y: f32[4]
    %a = aten.neg_(%x) %b = aten.neg_(%y) %c = aten.neg_(%a) %d = aten.neg_(%c))");
  const std::vector<Node> nodes = graph.nodes();
  const Value x = graph.inputs()[0], y = graph.inputs()[1];
  StorageAnalysis storage(graph);
  EXPECT_THAT(storage.writers(x), ElementsAre(nodes[0], nodes[2], nodes[3]));

  storage.remove_node(nodes[2]);
  EXPECT_EQ(storage.first_writer(x, nodes[1]), nodes[3]);
  storage.add_replacement(x, y);
  EXPECT_THAT(storage.writers(x), ElementsAre(nodes[0], nodes[1], nodes[3]));

  storage.remove_node(nodes[0]);
  storage.add_node(nodes[2]);
  EXPECT_THAT(storage.writers(y), ElementsAre(nodes[1], nodes[2], nodes[3]));
}

TEST(Constness, NeedsFreezingAndNoWriter) {
  const Graph graph = graph_of(R"(
    input %x: f32[4] parameter %w: f32[4] buffer %state: f32[4] constant %c: f32[4]
    %from_w = aten.sin(%w) %from_c = aten.sin(%c) %mixed = aten.add.Tensor(%x, %c)
    %scratch = aten.cos(%c) %written = aten.add_.Tensor(%scratch, %x) %from_scratch = aten.sin(%scratch)
    mutate %state = %mixed)");
  const StorageAnalysis storage(graph);
  const auto constants = [&](bool frozen) {
    std::vector<std::string> names;
    for (const char* name : {"x", "w", "state", "c", "from_w", "from_c", "mixed", "scratch", "from_scratch"}) {
      if (Constness(graph, storage, frozen).is_constant(value_named(graph, name))) names.emplace_back(name);
    }
    return names;
  };
  EXPECT_THAT(constants(false), ElementsAre("c", "from_c"));
  EXPECT_THAT(constants(true), ElementsAre("w", "c", "from_w", "from_c"));
}

TEST(Dependencies, OrderReadsWritesAndRandomOps) {
  const Graph graph = graph_of(R"(
    input %x: f32[4] input %y: f32[4]
    %read = aten.sin(%x) %also_read = aten.cos(%x) %write = aten.neg_(%x) %later = aten.exp(%x)
    %random = aten.dropout(%y, 0.5, true) %free = aten.sin(%y) %also_random = aten.dropout(%y, 0.5, true))");
  const Dag dag = dependencies(graph.nodes(), StorageAnalysis(graph));
  std::vector<std::string> edges;
  for (std::size_t v = 0; v < dag.size(); ++v) {
    for (const std::uint32_t next : dag.successors(v)) edges.push_back(fmt::format("{}>{}", v, next));
  }
  EXPECT_THAT(edges, ElementsAre("0>2", "1>2", "2>3", "4>6"));
}

}  // namespace
}  // namespace weft::test
