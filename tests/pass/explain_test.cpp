// What weft tells its user: remarks, the summary, the drawing, and the log of edits.
#include "weft/pass/explain.hpp"

#include <list>

#include "../../fuzz/random_graph.hpp"
#include "support/support.hpp"
#include "weft/analysis/summary.hpp"
#include "weft/detail/ir/printer.hpp"
#include "weft/ir/dot.hpp"
#include "weft/ir/edit_log.hpp"

namespace weft::test {
namespace {

/// Each block has a convolution and a batch norm. The convolution's result is also returned, so the batch norm cannot
/// be folded into the convolution.
Graph blocks_with_two_readers(int count) {
  std::string text = "input %x: f32[1, 2, 3] parameter %w: f32[2, 2, 1] buffer %s: f32[2]\n";
  for (int i = 0; i < count; ++i) {
    text += fmt::format(R"(%c{0} = aten.conv1d(%x, %w) @"net.py":8 in "blocks.{0}.conv"
        %n{0} = aten.batch_norm(%c{0}, none, none, %s, %s, false, 0.1, 2.0, false) @"net.py":9 in "blocks.{0}.norm"
        output %c{0} output %n{0} )",
                        i);
  }
  return graph_of(text);
}

TEST(Explain, ThreeHundredLikeRemarksReadAsOne) {
  Graph graph = blocks_with_two_readers(300);
  const Report report = must(optimize(graph, {{Mode::frozen}}, {"fuse_conv_bn"}));
  ASSERT_EQ(report.remarks.size(), 300);
  EXPECT_THAT(
      explain(report),
      ElementsAre(::testing::MatchesRegex(
                      "fuse_conv_bn: aten.conv1d stayed: %c0 .*other users.*[(]300 times, counting similar remarks[)]"),
                  "    at net.py:8, blocks.*.conv"));
}

TEST(Explain, ListsTheParallelWorkThatIsLeftApartLargestFirst) {
  const Graph before = graph_of(R"(
      input %a: f32[2, 3] input %b: f32[2, 5] input %c: f32[8, 128, 128] input %d: f32[8, 128, 128]
      input %e: f32[2048, 2048] input %f: f32[2048, 2048]
      %sa = aten.softmax.int(%a, 1) %sb = aten.softmax.int(%b, 1)
      %pc = aten.pixel_shuffle(%c, 2) %pd = aten.pixel_shuffle(%d, 2)
      %te = aten.tanh(%e) %tf = aten.tanh(%f)
      output %sa output %sb output %pc output %pd output %te output %tf)");
  Graph graph = before;
  Options options{.target = must(standard_target("torch-cpu"))};
  EXPECT_THAT(must(optimize(graph, options)).left_apart, IsEmpty());
  options.lists_parallel_work = true;
  const Report report = must(optimize(graph, options));
  EXPECT_EQ(text_of(graph), text_of(before));
  const auto work = [](const char* subject, const char* reason) {
    return ::testing::AllOf(::testing::Field(&Remark::subject, ::testing::StartsWith(subject)),
                            ::testing::Field(&Remark::message, HasSubstr(reason)));
  };
  EXPECT_THAT(report.left_apart, ElementsAre(work("2 × aten.tanh, about", "it would take about"),
                                             work("2 × aten.pixel_shuffle, about", "the op has no batch rule"),
                                             work("2 × aten.softmax.int, about", "differ, as [2, 3] and [2, 5] do")));
  EXPECT_THAT(explain(report), ::testing::Contains("Parallel work that was left apart, largest first:"));
}

TEST(Explain, KeepsOtherReasonsApartAndListsAFewPlaces) {
  Report report;
  for (int line = 1; line <= 5; ++line) {
    report.remarks.push_back({"p",
                              false,
                              fmt::format("{} × aten.mm", line + 1),
                              fmt::format(R"(%"a {0}" = aten.mm (m.py:{0}) takes {0}.5 µs)", line),
                              {{"m.py", line}}});
    report.remarks.push_back({"p", false, "aten.conv1d", "it is f16", {}});
  }
  report.remarks.push_back({"p", false, "aten.conv2d", "it is f16", {}});
  report.remarks.push_back({"p", false, "aten.conv2d", "it is f32", {}});
  EXPECT_THAT(explain(report),
              ElementsAre(HasSubstr("(5 times, counting similar remarks)"), "    at m.py:1", "    at m.py:2",
                          "    at m.py:3, and 2 more", "p: aten.conv1d stayed: it is f16 (5 times)",
                          "p: aten.conv2d stayed: it is f16", "p: aten.conv2d stayed: it is f32"));
}

TEST(Summary, CountsProductsCopiesAndEachStorageOnce) {
  const Summary summary =
      summarize(graph_of(R"(input %x: f32[2, 2] parameter %w: f32[2, 2] parameter %tied: f32[2, 2] in "w"
      buffer %b: f16[2, 2] nodata %y = aten.linear(%x, %w) %t = aten.t(%y) %copied = aten.reshape(%t, [4])
      %viewed = aten.reshape(%y, [4]) %joined = aten.cat([%copied, %viewed]) %written = aten.copy_(%x, %y) mutate %b = %y)"));
  EXPECT_THAT((std::vector{summary.nodes, summary.gemms, summary.copies, summary.weight_bytes}),
              ElementsAre(6, 1, 4, 24));
}

Graph towers_of_many_widths(int count) {
  std::string text = fmt::format("input %x: f32[2, {}]\n", count), parts;
  for (int i = 0; i < count; ++i) {
    text +=
        fmt::format(R"(parameter %w{0}: f32[{2}, 1] as "towers.{0}.weight" %s{0} = aten.slice.Tensor(%x, 1, {0}, {1})
        %l{0} = aten.linear(%s{0}, %w{0}) %r{0} = aten.relu(%l{0}) )",
                    i, i + 1, 2 + i % 2);
    parts += fmt::format("{}%r{}", i > 0 ? ", " : "", i);
  }
  return graph_of(text + "%y = aten.cat([" + parts + "], 1) output %y");
}

TEST(Dot, SiblingsAreOneBox) {
  const auto lines = [](const std::string& text) { return std::ranges::count(text, '\n'); };
  const Graph graph = towers_of_many_widths(300);
  const std::string dot = to_dot(graph);
  EXPECT_THAT(dot, HasSubstr(R"(300 × aten.linear\nf32[2, 2], or other shapes\ntowers.*.weight")"));
  EXPECT_EQ(lines(dot), lines(to_dot(towers_of_many_widths(1))));
  EXPECT_GT(lines(to_dot(graph, {.collapses_siblings = false})), 1800);
}

TEST(Dot, MarksFusedNodesInEitherFormat) {
  for (const auto& [target, file, box] :
       {std::tuple("torch-cpu", "m.pt2", "aten.bmm (5 fused)"), std::tuple("cpu", "m.weft", "(5 fused)")}) {
    Graph graph = towers_of_many_widths(10);
    EXPECT_THAT(to_dot(graph), Not(HasSubstr("filled")));
    must(optimize(graph, {.target = must(standard_target(target))}, {"batch_linear"}));
    const TempDir folder;
    must(save_model(graph, folder / file));
    EXPECT_THAT(to_dot(must(load_model(context(), folder / file))),
                ::testing::AllOf(HasSubstr(box), HasSubstr("filled")));
  }
}

/// A minimal host IR, in which each instruction is a line of text.
class Listing {
 public:
  explicit Listing(const Graph& graph) {
    for (const Value input : graph.inputs()) inputs_.insert(input);
    for (const Node node : graph.nodes()) code_.emplace_back(node, text(node));
    take_outputs(graph);
  }

  void patch(const EditLog& log, const Graph& after) {
    const auto find = [&](NodeId id) { return std::ranges::find(code_, id, &Line::first); };
    inputs_.insert(log.added_inputs.begin(), log.added_inputs.end());
    for (const auto& [node, is_new] : log.placed) {
      const auto place = node.previous() ? std::next(find(node.previous())) : code_.begin();
      is_new ? static_cast<void>(code_.emplace(place, node, text(node))) : code_.splice(place, code_, find(node));
    }
    for (const Node node : log.updated) find(node)->second = text(node);
    if (log.outputs_differ) take_outputs(after);
    for (const Node node : log.removed) code_.erase(find(node));
    for (const Value input : log.removed_inputs) inputs_.erase(input);
  }

  bool operator==(const Listing&) const = default;

 private:
  using Line = std::pair<NodeId, std::string>;

  static std::string text(Node node) {
    std::string out = node.op().name;
    for (const Arg& arg : node.args()) {
      arg.for_each_leaf([&](const Arg& leaf) {
        out += " " + (leaf.get<Value>()      ? fmt::format("%{}", leaf.get<Value>()->id().index)
                      : leaf.get<Subgraph>() ? text_of(**leaf.get<Subgraph>())
                                             : detail::literal_text(leaf));
      });
    }
    for (const Value result : node.results()) out += to_string(result.type());
    return out;
  }

  void take_outputs(const Graph& graph) {
    outputs_.clear();
    for (const Output& output : graph.outputs()) outputs_.emplace_back(*output.value.get<Value>());
  }

  std::set<ValueId> inputs_;
  std::list<Line> code_;
  std::vector<ValueId> outputs_;
};

TEST(EditLog, PatchesTheOldGraphIntoTheNew) {
  std::size_t moved = 0, untouched = 0;
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const Graph before = fuzz::random_graph(context(), seed);
    Graph after = before;
    must(
        optimize(after, {{static_cast<Mode>(seed % 3)}, must(standard_target(seed % 2 == 0 ? "cuda" : "torch-cuda"))}));
    const EditLog log = edit_log(before, after);
    Listing host(before);
    host.patch(log, after);
    ASSERT_TRUE(host == Listing(after)) << "seed " << seed;
    moved += std::ranges::count(log.placed, false, &EditLog::Placement::is_new);
    untouched += after.node_count() - std::min(after.node_count(), log.placed.size() + log.updated.size());
  }
  EXPECT_GT(moved, 0);
  EXPECT_GT(untouched, moved);
}

}  // namespace
}  // namespace weft::test
