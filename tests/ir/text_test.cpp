#include "weft/detail/support/text.hpp"
#include "support/support.hpp"
#include "weft/ir/parse.hpp"

namespace weft::test {
namespace {

/// Version 1 of the text form, with every construct in it. It must parse in every later release.
const std::string every_construct = R"weft(symbol "odd name" in [?, ?] from "Pow(2, x)"
symbol rows in [2, 64] hint 8
input %x: f32[rows, 4] tag 7 grad with ("note"="a \"b\"\n\x01")
input %"two words": custom<7, 4>[2*rows + 1, floor_div(rows, 2)]{?} on "cuda:1"
input %count: int("odd name")
parameter %w: f32[4, 4]{1, 4} as "layer.weight" grad
buffer %row: f32[4]{1; 4} in "layer.weight" transient
attribute %scale: f8e5m2[] nodata
constant %c: bool[0]
%y: f32[rows, 4] = aten.linear(%x, %w) tag 9 @"model.py":3 in "layer" @"model.py":4 with ("k"="v")
%a: f32[rows, 2]{4, 1}, %b: f32[rows, 2]{4, 1; 2} = aten.split.Tensor(%y, 2, dim=1)
%z: f32[rows, 2] = aten.clamp(%a, max=-inf)
%f: float from "zuf0", %o: object = unknown<writes, aliases, ordered> host.op(%z, [[1, none], []], x=-0.0, "a b"=[1e+100, nan, true, "s", bf16, device("cpu"), channels_last, foreign("{}")])
unknown<> "no name"()
%big: flag = python._operator.gt(%count, 9223372036854775807)
%r: f32[4] = higher_order.cond(%big, {
  input %x: f32[4]{1; 4}
  %y: f32[4] = aten.sin(%x)
  output %y
}, {
  input %x: f32[4]{1; 4}
  %y: f32[4] = aten.cos(%x)
  output %y
}, [%row])
mutate %row = %r
output %b with ("k"="v")
output none
keep %y
meta "key" = "value"
attach "notes.txt" in "attachment/notes.txt"
)weft";

TEST(Text, EveryConstructRoundTrips) {
  EXPECT_EQ(to_string(graph_of(every_construct)), "weft 1\n" + every_construct + "end\n");
}

TEST(Text, TiedWeightsAreOnePayload) {
  const Graph graph = graph_of(every_construct);
  EXPECT_EQ(value_named(graph, "w").input()->data.data(), value_named(graph, "row").input()->data.data());
  std::vector<std::string> keys;
  for (const Payload& payload : print(graph).payloads) keys.push_back(payload.key);
  EXPECT_THAT(keys, ElementsAre("layer.weight", "c", "attachment/notes.txt"));
}

TEST(Text, ReadsWhatEditorsSave) {
  const Graph graph = must(
      parse(context(), "\xEF\xBB\xBF# a comment\r\nweft 1\r\n\r\n\tinput %x : f32[ 2 ]  # more\routput %x\r\nend"));
  EXPECT_EQ(text_of(graph), "input %x: f32[2]\noutput %x\n");
}

TEST(Text, MissingAndRepeatedNamesBecomeDistinct) {
  Graph graph(context());
  Builder b(graph);
  const Value x = b.input("relu", contiguous_tensor(DType::f32, {})), y = b.input("relu", x.type());
  b.output(b.add(b.relu(x), y));
  EXPECT_THAT(text_of(graph),
              HasSubstr("%relu_2: f32[] = aten.relu(%relu)\n%add: f32[] = aten.add.Tensor(%relu_2, %relu_1)"));
}

TEST(Text, ErrorsNameThePlaceAndTheCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"%y = aten.rulu(%x)", "3:1: there is no op \"aten.rulu\"; did you mean \"aten.relu\"?"},
      {"%y = aten.relu(%z)", "3:16: %z is used before it is defined"},
      {"%x = aten.relu(%x)", "3:1: %x is defined twice"},
      {"%y: f32[3] = aten.relu(%x)", "3:1: aten.relu: result 0 is declared as f32[3], but is f32[2]"},
      {"%a, %b = aten.relu(%x)", "3:1: aten.relu has 1 results, but 2 are named"},
      {"%y = aten.relu(%x, 1)", "too many arguments"},
      {"%y = aten.relu(1)", "\"self\" must be Tensor"},
      {"%y = aten.relu()", "the argument \"self\" is missing"},
      {"%y = unknown host.op(%x)", "every result needs a type"},
      {"%y = aten.relu(%x", "expected \")\", found the end"},
      {"%y = aten.relu(%x 一二三四五六七八)", "found \"一二三四五六七\""},
      {"input %y: f32[n]", "3:15: the symbol \"n\" is not declared"},
      {"input %y: f32[-1]", "negative size"},
      {"input %y: f32[2]{1, 1}", "needs a stride for each size"},
      {"input %y: f32[4000000000, 4000000000]", "overflows"},
      {"input %y: f32[99999999999999999999]", "out of range"},
      {"input %y: f33[2]", "expected a type"},
      {"input %\"y: f32[2]", "the string is not closed"},
      {"symbol n in [3, 2]", "is empty"},
      {"input %y: f32[3] mutate %x = %y", "cannot be written back"},
      {"output " + std::string(100000, '['), "nested more than"},
      {"%a: f32[2], %m: f32[9], %s: f32[1] = aten.native_layer_norm(%x, [2], none, none, 0.1)", "declared as f32[9]"},
      {"%y = higher_order.wrap_with_set_grad_enabled(true, { input %a: f32[2]{3} output %a }, [%x])",
       "does not have the strides"},
      {"}", "expected a statement"},
      {"output %x", "it may be truncated"},
      {"end output %x", "expected nothing after"}};
  for (const auto& [statement, message] : cases) {
    EXPECT_THAT(error_of(parse(context(), "weft 1\ninput %x: f32[2]\n" + statement)), HasSubstr(message));
  }
  EXPECT_THAT(error_of(parse(context(), "weft 2")), HasSubstr("format version 2, and this weft reads 1"));
  EXPECT_THAT(error_of(parse(context(), "")), HasSubstr("not a .weft file"));
}

TEST(Text, AnyTruncationIsAnError) {
  const std::string text = "weft 1\n" + every_construct + "end";
  must(parse(context(), text));
  for (std::size_t length = 0; length < text.size(); ++length) {
    ASSERT_THAT(error_of(parse(context(), text.substr(0, length))), ::testing::ContainsRegex("^[0-9]+:[0-9]+: "));
  }
}

TEST(Text, RepeatedNamesGetSuffixesThatNoOtherValueHas) {
  Graph graph(context());
  for (const char* name : {"a", "a", "a_2", "a", "a_2", "a_01", "a_2_1"})
    must(graph.add_input(name, contiguous_tensor(DType::f32, {1})));
  std::vector<std::string> names;
  for (const Graph parsed = graph_of(text_of(graph)); const Value input : parsed.inputs())
    names.emplace_back(input.name());
  EXPECT_THAT(names, ElementsAre("a", "a_1", "a_2", "a_3", "a_2_2", "a_01", "a_2_1"));

  detail::UniqueNames taken;
  EXPECT_THAT((std::array{taken.make("b"), taken.make("b"), taken.make("b_1")}), ElementsAre("b", "b_1", "b_1_1"));
  EXPECT_FALSE(taken.reserve("b_1_1"));
  for (const char* name : {"b_0", "b_01", "b_2", "b_"}) EXPECT_TRUE(taken.reserve(name));
}

}  // namespace
}  // namespace weft::test
