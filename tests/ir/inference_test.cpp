// What ATen returns for each call. tests/pytorch checks many more calls against PyTorch itself.
#include "support/support.hpp"

namespace weft::test {
namespace {

const std::string declarations = R"(
  symbol n in [2, ?] hint 5
  input %x: f32[2, 3, 4]   input %t: f32[2, 3, 4]{1, 8, 2}   input %gaps: f32[2, 3, 4]{24, 8, 1; 4}
  input %nhwc: f32[2, 3, 4, 4]{48, 1, 12, 3}   input %nchw: f32[2, 3, 4, 4]   input %w: f32[6, 3, 2, 2]
  input %i: i32[4]   input %u: u8[4]   input %h: f16[4]   input %d: f64[]   input %fp8: f8e5m2[2, 2]
  input %s: f32[n, 3, 4]   input %free: f32[2, 3, 4]{?}   input %m: f32[4, 5]   input %gpu: f32[4] on "cuda:0"
  %rows = aten.sym_size.int(%s, 0)
)";

/// The type of the result and how it aliases, or the error.
std::string outcome(const std::string& call) {
  const Result<Graph> graph = try_graph(declarations + "%y = aten." + call);
  if (!graph) return graph.error().message;
  const Value y = value_named(*graph, "y");
  const char* aliasing[] = {"", " view", " maybe view", " anything"};
  return to_string(y.type()) + aliasing[static_cast<int>(y.aliasing())];
}

void expect_outcomes(std::initializer_list<std::pair<const char*, const char*>> cases) {
  for (const auto& [call, wanted] : cases) EXPECT_THAT(outcome(call), ::testing::EndsWith(wanted)) << call;
}

TEST(Inference, Promotion) {
  expect_outcomes({{"add.Tensor(%i, %u)", "i32[4]"},
                   {"add.Tensor(%i, 1.5)", "f32[4]"},
                   {"add.Tensor(%u, 1)", "u8[4]"},
                   {"mul.Tensor(%h, %d)", "f16[4]"},
                   {"mul.Tensor(%i, %d)", "f64[4]"},
                   {"div.Tensor(%i, %i)", "f32[4]"},
                   {"div.Tensor_mode(%i, %i, \"floor\")", "i32[4]"},
                   {"sin(%i)", "f32[4]"},
                   {"lt.Scalar(%h, 1)", "bool[4]"},
                   {"sum(%u)", "i64[]"},
                   {"cat([%i, %h])", "f16[8]"},
                   {"add.Tensor(%d, %gpu)", "f32[4] on \"cuda:0\""}});
}

TEST(Inference, StridesOfNewTensors) {
  expect_outcomes({{"relu(%t)", "f32[2, 3, 4]{1, 8, 2}"},
                   {"relu(%gaps)", "f32[2, 3, 4]"},
                   {"add.Tensor(%t, %x)", "{1, 8, 2}"},
                   {"add.Tensor(%x, %t)", "f32[2, 3, 4]"},
                   {"add.Tensor(%h, %t)", "{1, 8, 2}"},
                   {"pow.Scalar(2, %t)", "f32[2, 3, 4]"},
                   {"rsub.Tensor(%x, %t)", "{1, 8, 2}"},
                   {"rsub.Tensor(%t, %x)", "f32[2, 3, 4]"},
                   {"clone(%t)", "{1, 8, 2}"},
                   {"clone(%t, contiguous)", "f32[2, 3, 4]"},
                   {"cat([%nhwc, %nhwc], 1)", "f32[2, 6, 4, 4]{96, 1, 24, 6}"},
                   {"cat([%nhwc, %nchw], 1)", "f32[2, 6, 4, 4]"},
                   {"matmul(%t, %m)", "f32[2, 3, 5]"},
                   {"conv2d(%nchw, %w, none, 2, 1)", "f32[2, 6, 3, 3]"},
                   {"conv2d(%nhwc, %w)", "f32[2, 6, 3, 3]{?}"},
                   {"max_pool2d(%nhwc, 3, 2, ceil_mode=true)", "f32[2, 3, 2, 2]{12, 1, 6, 3}"}});
}

TEST(Inference, AnExpandedOperandThatIsConvertedHasASayInTheStrides) {
  const auto strides = [](const std::string& call, const std::string& place = "") {
    const Graph graph = graph_of(
        fmt::format("input %i: i64[3, 4]{{0, 1}}{0} input %f: f32[3, 4]{{0, 1}}{0} input %t: f32[3, 4]{{1, 3}}{0} "
                    "input %c: bool[3, 4]{{0, 1}}{0} %y = aten.{1}",
                    place, call));
    return to_string(graph.first_node().result().meta().layout->strides);
  };
  EXPECT_EQ(strides("add.Tensor(%f, %t)"), "[1, 3]");
  EXPECT_EQ(strides("add.Tensor(%i, %t)"), "[4, 1]");
  EXPECT_EQ(strides("gt.Tensor(%i, %t)"), "[4, 1]");
  EXPECT_EQ(strides("where.self(%c, %f, %t)"), "[1, 3]");
  EXPECT_EQ(strides("add.Tensor(%i, %t)", R"( on "cuda:0")"), "[1, 3]");
  EXPECT_EQ(strides("where.self(%c, %i, %t)", R"( on "cuda:0")"), "[4, 1]");
}

TEST(Inference, OneChannelStaysChannelsLastBesideANumberAtAnyBatchSize) {
  for (const char* rows : {"3", "n"}) {
    const Graph graph =
        graph_of(fmt::format("symbol n in [2, 64] input %x: f32[{}, 1, 2, 2]{{4, 1, 2, 1}} "
                             "%y = aten.gt.Scalar(%x, 0) %z = aten.cat([%y, %y], 1)",
                             rows));
    EXPECT_EQ(to_string(graph.last_node().result().meta().layout->strides), "[8, 1, 4, 2]") << rows;
  }
}

TEST(Inference, RefusesSizesThatMakeNoSense) {
  EXPECT_THAT(error_of(try_graph("symbol n in [1, 8] input %x: f32[1 - n] input %k: int(n) "
                                 "%a = aten.split.Tensor(%x, %k)")),
              HasSubstr("cannot tell how -n + 1 is cut"));
  EXPECT_THAT(error_of(try_graph("input %x: f32[0, 4]{1, 4611686018427387904} %a = aten.unsqueeze(%x, 1)")),
              HasSubstr("overflows"));
}

TEST(Inference, ViewsAndWhatOnlySometimesIsOne) {
  expect_outcomes({{"reshape(%x, [6, -1])", "f32[6, 4] view"},
                   {"reshape(%t, [6, 4])", "f32[6, 4]"},
                   {"view(%gaps, [6, 2, 2])", "f32[6, 2, 2]{8, 2, 1; 4} view"},
                   {"view(%gaps, [24])", "allow no view of shape [24]"},
                   {"slice.Tensor(%x, -1, -3, 9223372036854775807, 2)", "f32[2, 3, 2]{12, 4, 2; 1} view"},
                   {"select.int(%x, 1, -1)", "f32[2, 4]{12, 1; 8} view"},
                   {"expand(%i, [2, -1])", "i32[2, 4]{0, 1} view"},
                   {"diagonal(%m, 2)", "f32[3]{6; 2} view"},
                   {"to.dtype(%x, f32)", " view"},
                   {"to.dtype(%x, f32, copy=true)", "f32[2, 3, 4]"},
                   {"contiguous(%x)", " view"},
                   {"contiguous(%t)", "f32[2, 3, 4]"},
                   {"dropout(%x, 0.5, false)", " view"},
                   {"dropout(%gaps, 0.5, false)", "{?} maybe view"},
                   {"relu_(%t)", "{1, 8, 2} view"}});
}

TEST(Inference, SymbolicSizes) {
  expect_outcomes({{"flatten.using_ints(%s, 0, 1)", "f32[3*n, 4] view"},
                   {"view(%s, [%rows, -1])", "f32[n, 12] view"},
                   {"slice.Tensor(%s, 0, 1)", "f32[n - 1, 3, 4]{12, 4, 1; 12} view"},
                   {"cat([%s, %x])", "f32[n + 2, 3, 4]"},
                   {"arange(%rows)", "i64[n]"},
                   {"unbind.int(%s)", "the number of pieces, n, is not constant"}});
}

TEST(Inference, UnspecifiedLayoutsStayUnspecified) {
  expect_outcomes({{"add.Tensor(%x, %free)", "{?}"},
                   {"matmul(%free, %m)", "{?}"},
                   {"transpose.int(%free, 0, 1)", "{?} view"},
                   {"reshape(%free, [24])", "f32[24]{?} maybe view"}});
}

TEST(Inference, CarriedDTypesMoveButDoNotCompute) {
  expect_outcomes({{"t(%fp8)", "f8e5m2[2, 2]{1, 2} view"},
                   {"stack([%fp8])", "f8e5m2[1, 2, 2]"},
                   {"relu(%fp8)", "does not compute with f8e5m2"}});
}

TEST(Inference, RefusesWhatATenRefuses) {
  expect_outcomes({{"add.Tensor(%x, %m)", "do not broadcast"},
                   {"add_.Tensor(%h, %x)", "cannot be written to self"},
                   {"permute(%x, [0, 1, 1])", "named twice"},
                   {"select.int(%x, 3, 0)", "out of range for rank 3"},
                   {"select.int(%x, 0, 2)", "out of range for size 2"},
                   {"view(%x, [0, -1])", "do not fit the shape [0, -1]"},
                   {"view(%x, [5, -1])", "do not fit the shape [5, -1]"},
                   {"split_with_sizes(%x, [1, 2])", "add up to 3, not 2"},
                   {"cat([])", "nothing to join"},
                   {"mm(%x, %m)", "too many dimensions"},
                   {"linear(%x, %m)", "cannot be multiplied with [5, 4]"},
                   {"stack([%i, %m])", "differ"}});
}

TEST(Inference, FusedOpsCheckTheirMembers) {
  const std::pair<std::string, std::string> cases[] = {
      {"linear.fused([%x], [%x, %x], [none])", "the lists differ in length"},
      {R"(linear.fused([%x], [%x], [none], ["swish"]))", "there is no activation"},
      {R"(linear.fused([%x], [%x], [none], ["relu", none]))", "one activation for each member"},
      {"linear.fused([], [], [], [], 0)", "nothing to join"},
      {"linear.fused([%x], [%x], [none], [], 2)", "out of range"},
      {R"(pointwise("aten.relu_", [[%x]]))", "not a functional pointwise op"},
      {R"(pointwise("aten.neg", [%x]))", "is missing"},
      {R"(pointwise("aten.neg", [[%i]], ["relu"]))", "needs a floating result"},
      {R"(pointwise("aten.neg", [[%x], [%i]], [], 0))", "cannot be joined"}};
  for (const auto& [call, message] : cases)
    EXPECT_THAT(error_of(try_graph("input %x: f32[2, 2] input %i: i64[2, 2] %y = weft.grouped_" + call)),
                HasSubstr(message));
}

TEST(Inference, EffectsThatDependOnArguments) {
  const auto effects = [](const std::string& call) {
    const Graph graph = graph_of("input %x: f32[2, 3] input %mean: f32[3] %y = " + call);
    return graph.first_node().effects();
  };
  EXPECT_EQ(effects("aten.batch_norm(%x, none, none, %mean, %mean, true, 0.1, 0.1, false)"), (Effects{.writes = true}));
  EXPECT_EQ(effects("aten.batch_norm(%x, none, none, %mean, %mean, false, 0.1, 0.1, false)"), Effects{});
  EXPECT_EQ(effects("aten.dropout(%x, 0.5, true)"), (Effects{.ordered = true}));
  const std::string region = "higher_order.wrap_with_set_grad_enabled(false, { input %a: f32[2, 3] ";
  EXPECT_EQ(effects(region + "%b = aten.t(%a) %c = aten.neg_(%b) output %c }, [%x])"), (Effects{.writes = true}));
  EXPECT_EQ(effects(region + "%b = aten.sin(%a) %c = aten.neg_(%b) output %c }, [%x])"), Effects{});
}

TEST(OpTable, TwinsNameEachOther) {
  for (const std::string_view name : context().op_names()) {
    const OpDef& op = *context().find_op(name);
    for (const auto& [there, back] :
         {std::pair{&OpDef::in_place_twin, &OpDef::functional_twin}, {&OpDef::scatter_twin, &OpDef::view_twin}}) {
      // `_unsafe_index_put` shares the in-place twin of `index_put`, so that twin does not lead back to it.
      if ((op.*there).empty() || name == "aten._unsafe_index_put") continue;
      EXPECT_EQ(must(context().op(op.*there))->*back, op.name);
    }
  }
}

}  // namespace
}  // namespace weft::test
