#include "support/support.hpp"
#include "weft/detail/pass/cost_fields.hpp"
#include "weft/detail/pass/priced_sizes.hpp"
#include "weft/io/config.hpp"

namespace weft::test {
namespace {

constexpr double no_limit = std::numeric_limits<double>::infinity();
// Each of these models charges for one thing, at a nanosecond apiece.
constexpr CostModel per_byte{.flops_per_ns = no_limit};
constexpr CostModel per_flop{.bytes_per_ns = no_limit};
constexpr CostModel for_nothing{.bytes_per_ns = no_limit, .flops_per_ns = no_limit};

CostModel changed(CostModel model, const CostConstants& constants) {
  for (const auto& [name, value] : constants) must(detail::set_constant(model, name, value));
  return model;
}

/// Returns the cost of the last node of a graph whose output is `%y`.
double last_cost(const CostModel& model, const std::string& statements) {
  return ModelledTarget(model, true).cost(graph_of(statements + " output %y").last_node());
}

/// Returns the priced sizes of a graph as text, with each setting in brackets.
std::string priced(const std::string& statements, std::string_view config = "{}") {
  const Graph graph = graph_of(statements + " output %x");
  const auto settings = detail::priced_sizes(graph, must(parse_config(context(), config)));
  if (!settings) return settings.error().message;
  std::string text;
  for (const SymbolValues& values : *settings) {
    std::vector<std::string> parts;
    for (const Symbol* symbol : graph.symbols()->symbols()) {
      if (values.contains(symbol)) parts.push_back(std::to_string(values.at(symbol)));
    }
    text += "[" + detail::join(parts) + "]";
  }
  return text;
}

TEST(PricedSizes, SpanEachRange) {
  EXPECT_EQ(priced("input %x: f32[4]"), "[]");
  EXPECT_EQ(priced("symbol n in [2, 9] hint 3 input %x: f32[4]"), "[]");
  EXPECT_EQ(priced("symbol n in [2, 2048] hint 32 input %x: f32[n, 4]"), "[][2][2048][64]");
  EXPECT_EQ(priced("symbol n in [2, 3] hint 2 input %x: f32[n, 4]"), "[][3]");
  EXPECT_EQ(priced("symbol n in [0, ?] hint 5 input %x: f32[n, 4]"), "[][1][4096][64]");
  EXPECT_EQ(priced("symbol n in [1, ?] hint 10000 input %x: f32[n]"), "[][1][40000][200]");
}

TEST(PricedSizes, StopBeforeATensorIsAbsurd) {
  const Graph graph = graph_of("symbol b in [1, ?] hint 8 symbol t in [1, ?] hint 64 input %x: f32[b, t, t] output %x");
  const double bytes = pass_helpers::estimated_bytes(graph.inputs()[0], must(detail::priced_sizes(graph, {})).at(2));
  EXPECT_LE(bytes, 1 << 30);
  EXPECT_GE(bytes, 1 << 29);
}

TEST(PricedSizes, ServedSizesReplaceTheRangeAndTheHint) {
  const std::string graph = "symbol n in [2, 4096] hint 32 symbol m in [1, 9] hint 4 input %x: f32[n, 4] ";
  const auto served = [&](const std::string& sizes, const std::string& more = "") {
    return priced(graph + more, "{\"served_sizes\": {" + sizes + "}}");
  };
  EXPECT_EQ(served(R"("n": 32)"), "[]");
  EXPECT_EQ(served(R"("x[0]": 1)"), "[1]");
  EXPECT_EQ(served(R"("x[-2]": [8, 1024, 4, 50, 900])"), "[8][4][1024][50]");
  EXPECT_EQ(served(R"("n": 8, "z[0]": [7, 19])", "input %z: f32[2*m + 1]"), "[3, 8][9, 8]");
  EXPECT_EQ(served(R"("n": 8)", "input %z: f32[m]"), "[4, 8][1, 8][9, 8][3, 8]");

  EXPECT_THAT(served(R"("xx[0]": 8)"), HasSubstr("served_sizes: \"xx[0]\": there is no input or symbol \"xx\""));
  EXPECT_THAT(served(R"("": 8)"), HasSubstr("there is no input or symbol"));
  EXPECT_THAT(served(R"("x": 8)"), HasSubstr("as in x[0]"));
  EXPECT_THAT(served(R"("x[]": 8)"), HasSubstr("expected the number of a dimension"));
  EXPECT_THAT(served(R"("x[2]": 8)"), HasSubstr("no dimension 2"));
  EXPECT_THAT(served(R"("x[1]": 4)"), HasSubstr("static: it is always 4"));
  EXPECT_THAT(served(R"("x[0]": 5000)"), HasSubstr("5000 is out of range: the size is at most 4096"));
  EXPECT_THAT(served(R"("x[0]": 0)"), HasSubstr("0 is out of range: the size is at least 2"));
  EXPECT_THAT(served(R"("x[0]": 4, "n": 8)"), HasSubstr("the same symbol"));
  EXPECT_THAT(served(R"("z[0]": 8)", "input %z: f32[2*m + 1]"), HasSubstr("never 8"));
  EXPECT_THAT(served(R"("z[0]": 8)", "input %z: f32[m + n]"), HasSubstr("give the values of its symbols"));
}

TEST(Costs, AreAskedAtOtherSizes) {
  struct Doubled : ModelledTarget {
    using ModelledTarget::ModelledTarget;
    double cost(Node node) const override { return 2 * ModelledTarget::cost(node); }
  };
  const Graph graph = graph_of("symbol n in [1, 99] hint 2 input %x: f32[n, 4]{8, 1} %y = aten.relu(%x) output %y");
  const Node node = graph.last_node();
  const SymbolValues ten{{graph.symbols()->symbols()[0], 10}};
  const RestrictedTarget doubled(std::make_shared<Doubled>(per_byte, false), [](const OpDef&) { return true; });
  EXPECT_EQ(doubled.cost_at(node, {}), 128);
  EXPECT_EQ(doubled.cost_at(node, ten), 640);
  const RestrictedTarget rows(
      must(standard_target("inductor-cpu", {{"row_ns", 1}, {"cache_bytes", 9}, {"threads", 2}})),
      [](const OpDef&) { return true; });
  EXPECT_EQ(rows.reading_cost(node, node.operand(0).meta()), 1);
  EXPECT_EQ(rows.reading_cost_at(node, node.operand(0).meta(), ten), 9);
  EXPECT_GT(rows.cost_at(node, ten), rows.cost(node));
  EXPECT_EQ(rows.cache_bytes(), 18);
  EXPECT_TRUE(rows.fuses_pointwise() && !doubled.fuses_pointwise());
}

TEST(Costs, ArithmeticDependsOnTheDtype) {
  const CostModel model = changed(per_flop, {{"f64_speed", 0.5}, {"half_speed", 4}, {"integer_speed", 0.25}});
  for (const auto& [dtype, ns] : {std::pair{"f32", 128}, {"f64", 256}, {"f16", 32}, {"bf16", 32}, {"i64", 512}})
    EXPECT_EQ(last_cost(model, fmt::format("input %x: {}[4, 4] %y = aten.mm(%x, %x)", dtype)), ns) << dtype;
}

TEST(Costs, OnlyLargeNodesUseThreads) {
  const CostModel model = changed(per_byte, {{"threads", 4}, {"parallel_ns", 7}, {"cache_bytes", 1 << 20}});
  const auto relu = [&](int size) {
    return last_cost(model, fmt::format("input %x: f32[{}] %y = aten.relu(%x)", size));
  };
  EXPECT_EQ(relu(32768), 8 * 32768);
  EXPECT_EQ(relu(65536), 8 * 65536 / 2 + 7);
  EXPECT_EQ(relu(1 << 20), (8 << 20) / 4 + 7);
  EXPECT_DOUBLE_EQ(relu(2 << 20), ((16 << 20) + (4 << 20) / 3.0) / 4 + 7);
}

TEST(Costs, CountTheArithmeticOfEachKindOfProduct) {
  const std::string inputs = "input %a: f32[2, 3, 5] input %b: f32[2, 5, 7] input %c: f32[7, 11] ";
  const auto flops = [&](const std::string& call) { return last_cost(per_flop, inputs + call); };
  EXPECT_EQ(flops(R"(%y = aten.einsum("bij,bjk->bik", [%a, %b]))"), flops("%y = aten.bmm(%a, %b)"));
  EXPECT_EQ(flops(R"(%y = aten.einsum("bij,bjk,kl->bil", [%a, %b, %c]))"), 2 * 6 * (5 * 7 + 7 * 11));
  EXPECT_EQ(flops(R"(%y = aten.einsum("bij,bij->bij", [%a, %a]))"), 0);
  EXPECT_EQ(flops("%y = aten.tensordot(%b, %c, [2], [0])"), 2 * 10 * 7 * 11);
  EXPECT_EQ(flops("input %k: f32[2, 9, 5] input %v: f32[2, 9, 4] %y = aten.scaled_dot_product_attention(%a, %k, %v)"),
            2 * 6 * 9 * (5 + 4));
  EXPECT_EQ(flops("input %w: f32[3, 4, 2] %y = aten.conv_transpose1d(%a, %w, stride=[2])"), 2 * 30 * 4 * 2);
}

TEST(Costs, CountOnlyTheBytesThatAreRead) {
  const auto bytes = [](const std::string& call) {
    return last_cost(per_byte, "input %t: f32[1000, 8] input %i: i64[3] " + call);
  };
  EXPECT_EQ(bytes("%y = aten.embedding(%t, %i)"), 24 + 2 * 96);
  EXPECT_EQ(bytes("%y = aten.index_select(%t, 0, %i)"), 24 + 2 * 96);
  EXPECT_EQ(bytes("input %j: i64[3, 8] %y = aten.gather(%t, 0, %j)"), 192 + 2 * 96);
  EXPECT_EQ(bytes("input %s: f32[3, 8] %y = aten.index_copy(%t, 0, %i, %s)"), 24 + 96 + 2 * 32000);
  EXPECT_EQ(bytes("input %e: f32[1000, 8]{0, 1} %y = aten.relu(%e)"), 32 + 32000);
  EXPECT_EQ(bytes("%y = aten.zeros_like(%t)"), 32000);
}

TEST(Costs, AnUnknownLayoutIsCopiedUnlessAnyStridesAllowAView) {
  const auto cost = [](const std::string& call) {
    return last_cost(changed(per_byte, {{"row_ns", 1}}), "input %x: f32[6, 4]{?} %y = " + call);
  };
  EXPECT_EQ(cost("aten.reshape(%x, [2, 3, 1, 4])"), 0);
  EXPECT_EQ(cost("aten.reshape(%x, [24])"), 192 + 5);
  EXPECT_EQ(cost("aten.contiguous(%x)"), 192 + 5);
}

TEST(Costs, NormsPayForPassesRowsAndCopies) {
  const CostModel model = changed(per_byte, {{"norm_passes", 3}, {"norm_row_ns", 1000}, {"copies_strided_inputs", 1}});
  for (const std::string call : {"%y = aten.layer_norm(%x, [4])", "%y = aten.softmax.int(%x, 1)"}) {
    EXPECT_EQ(last_cost(model, "input %x: f32[6, 4] " + call), 4 * 96 + 6000);
    EXPECT_EQ(last_cost(model, "input %x: f32[6, 4]{8, 1} " + call), 6 * 96 + 6000);
    const Graph graph = graph_of("input %x: f32[6, 4]{8, 1} " + call + " output %y");
    EXPECT_EQ(ModelledTarget(model, false).reading_cost(graph.last_node(), graph.inputs()[0].meta()), 2 * 96);
  }
  EXPECT_EQ(last_cost(model, "input %x: f32[6, 4]{8, 1} %y = aten.sum.dim_IntList(%x, [1])"), 96 + 24);
}

TEST(Costs, ConvolutionsPayForGroupsUnlessDepthwise) {
  const auto cost = [](int groups) {
    return last_cost(changed(for_nothing, {{"convolution_ns", 100}, {"group_ns", 1}}),
                     fmt::format("input %x: f32[1, 8, 5] input %w: f32[8, {}, 3] %y = aten.conv1d(%x, %w, groups={})",
                                 8 / groups, groups));
  };
  EXPECT_THAT((std::array{cost(1), cost(4), cost(8)}), ElementsAre(100, 103, 100));
}

TEST(Costs, InductorPaysForLaunches) {
  const std::string inputs = "input %x: f32[4, 4] input %i: i64[2] %r = aten.relu(%x) %p = aten.mm(%x, %x) ";
  const CostModel model =
      changed(for_nothing, {{"kernel_ns", 1}, {"view_ns", 9}, {"bias_ns", 1}, {"fuses_pointwise", 1}});
  const std::pair<const char*, int> cases[] = {
      {"%y = aten.t(%x)", 0},
      {"%y = aten.tanh(%x)", 1},
      {"%y = aten.tanh(%p)", 1},
      {"%t = aten.t(%r) %y = aten.add.Tensor(%p, %t)", 0},
      {"%y = aten.softmax.int(%r, 1)", 0},
      {"%y = aten.embedding(%r, %i)", 0},
      {"%e = aten.embedding(%x, %i) %y = aten.cat([%r, %e])", 0},
      {"%y = aten.cat([%r, %p])", 1},
      {"input %l: f32[2, 4096] %s = aten.relu(%l) %y = aten.sum.dim_IntList(%s, [1])", 1},
      {"%y = aten.mm(%r, %x)", 1},
      {"%y = aten.addmm(%x, %r, %x)", 2}};
  for (const auto& [call, launches] : cases) EXPECT_EQ(last_cost(model, inputs + call), launches) << call;

  // The relu is charged for one read and one write, which is all that the fused kernel does.
  const CostModel traffic = changed(per_byte, {{"fuses_pointwise", 1}});
  EXPECT_EQ(last_cost(traffic, inputs + "%y = aten.tanh(%r)"), 0);
  EXPECT_EQ(last_cost(traffic, inputs + "%z = aten.neg(%r) %y = aten.tanh(%r)"), 64);

  const Graph graph = graph_of(inputs + "output %p");
  for (const char* name : {"inductor-cpu", "inductor-cuda"}) {
    const auto target = must(standard_target(name));
    EXPECT_FALSE(target->in_place_pays(graph.last_node()));
    EXPECT_FALSE(target->can_lower(*must(context().op("weft.grouped_linear"))));
  }
}

TEST(Costs, AConfigSetsConstants) {
  const Options options =
      must(parse_config(context(), R"({"cost_model": {"uncertainty": 0.25, "fuses_pointwise": true}})"));
  const auto target = must(standard_target("torch-cpu", options.cost_model));
  EXPECT_TRUE(target->uncertainty() == 0.25 && target->fuses_pointwise() && target->cache_bytes() == 1e6);
  EXPECT_THAT(error_of(standard_target("cpu", {{"kernel", 1}})), HasSubstr("no such constant"));

  const std::pair<const char*, const char*> mistakes[] = {
      {R"("cost_model": {"kernel_ns": -1})", "\"kernel_ns\": expected a number of at least 0"},
      {R"("cost_model": {"kernel_ns": true})", "expected a number"},
      {R"("cost_model": {"bytes_per_ns": 0})", "greater than 0"},
      {R"("cost_model": {"threads": 1.5})", "whole number of at least 1"},
      {R"("cost_model": {"uncertainty": 1})", "less than 1"},
      {R"("cost_model": {"fuses_pointwise": 1})", "true or false"},
      {R"("cost_model": {"kernal_ns": 1})", "kernel_ns"},
      {R"("served_sizes": [1])", "expected an object"},
      {R"("served_sizes": {"n": []})", "at least one size"},
      {R"("served_sizes": {"n": [1, -2]})", "\"n\": expected a whole number"}};
  for (const auto& [entry, message] : mistakes)
    EXPECT_THAT(error_of(parse_config(context(), fmt::format("{{{}}}", entry))), HasSubstr(message));
}

TEST(Costs, EachConstantHasAKeyAndIsDocumented) {
  const std::string header = read_file(source_path("include/weft/pass/cost_model.hpp"));
  const std::string manual = read_file(source_path("docs/costs.md"));
  std::size_t declared = 0;
  for (const char* start : {"\n  double ", "\n  bool "}) {
    for (std::size_t at = header.find(start); at != std::string::npos; at = header.find(start, at + 1)) ++declared;
  }
  EXPECT_EQ(std::size(detail::cost_fields), declared);
  for (const detail::CostField& field : detail::cost_fields)
    EXPECT_THAT(manual, HasSubstr(fmt::format("`{}`", field.name)));
}

}  // namespace
}  // namespace weft::test
