// The API for ONNX, and damaged files. tests/onnx has the tests that need ONNX Runtime as a judge.
#include "../../fuzz/readers.hpp"
#include "support/support.hpp"
#include "weft/optimize.hpp"

namespace weft::test {
namespace {

std::string onnx_features() { return read_file(source_path("tests/data/features.onnx")); }

Graph through_onnx(const Graph& graph) { return must(read_onnx(context(), Bytes::own(must(write_onnx(graph))))); }

void expect_same_results(const Graph& before, const Graph& after) {
  const std::vector<Tensor> inputs = must(random_inputs(before));
  const std::vector<Tensor> wanted = must(must(Executor::create(before)).run(inputs));
  const std::vector<Tensor> got = must(must(Executor::create(after)).run(inputs));
  ASSERT_EQ(got.size(), wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) EXPECT_EQ(difference(wanted[i], got[i]), "") << i;
}

TEST(Onnx, NodesAreFollowedMappedOrCarried) {
  const Graph graph = must(read_onnx(context(), Bytes::own(onnx_features())));
  const std::string text = text_of(graph);
  EXPECT_THAT(text, Not(HasSubstr("Shape")));
  EXPECT_EQ(to_string(value_named(graph, "O").sizes()), "[n, 4]");
  EXPECT_TRUE(value_named(graph, "F").producer().is("aten.silu"));
  EXPECT_EQ(value_named(graph, "y").producer().op().name, "onnx.If");
  EXPECT_EQ(to_string(value_named(graph, "s").sizes()), "[n, 1, 6, 8]");
  EXPECT_EQ(text_of(through_onnx(graph)), text);
  const TempDir folder;
  EXPECT_THAT(error_of(save_model(graph, folder / "m.pt2")), HasSubstr("is an ONNX op that PyTorch lacks"));
}

TEST(Onnx, AnyGraphIsWrittenWithDecompositionsForWhatOnnxLacks) {
  Graph graph = graph_of(R"(
    symbol n in [1, 9] hint 3
    input %x: f32[n, 2, 4]
    parameter %w: f32[4, 4]
    parameter %v: f32[4, 4]
    %a, %b = aten.unbind.int(%x, 1)
    %c = aten.linear(%a, %w)
    %d = aten.linear(%b, %v)
    %e = aten.addcmul(%c, %d, %a, value=2)
    %f = aten.relu_(%e)
    %g = aten.glu(%f)
    %h = aten.stack([%g, %g], 1)
    %i = aten.flatten.using_ints(%h, 0, 1)
    output %i)");
  const Graph original = graph;
  expect_same_results(original, through_onnx(graph));
  must(optimize(graph, {{Mode::frozen}, must(standard_target("cpu"))}));
  ASSERT_THAT(text_of(graph), HasSubstr("weft."));
  expect_same_results(original, through_onnx(graph));
}

TEST(Onnx, AnErrorNamesAllThatCannotBeWritten) {
  const Graph graph = graph_of("input %x: f32[4] %a = aten.lgamma(%x) %b = aten.mul_.Tensor(%x, %a) output %b");
  EXPECT_THAT(error_of(write_onnx(graph)), HasSubstr("aten.lgamma, aten.mul_.Tensor have no ONNX form"));
  EXPECT_THAT(error_of(write_onnx(graph_of("buffer %s: f32[4] %a = aten.neg(%s) mutate %s = %a"))),
              HasSubstr("an ONNX model has no state"));
}

TEST(Onnx, NewDataOfAWeightOrAConstantIsWritten) {
  Graph graph =
      through_onnx(graph_of("input %x: f32[2] parameter %w: f32[2] constant %c: f32[] %a = aten.mul.Tensor(%x, %w) "
                            "%y = aten.maximum(%a, %c) output %y"));
  for (const Value input : graph.inputs()) {
    if (input.input()->data) must(graph.set_data(input, must(Tensor::random(input.meta(), 7)).bytes()));
  }
  expect_same_results(graph, through_onnx(graph));
}

TEST(Onnx, AFileThatIsCutAnywhereGetsAnError) {
  const std::string whole = onnx_features();
  for (std::size_t size = 1; size < whole.size(); ++size)
    EXPECT_THAT(error_of(read_onnx(context(), {whole.data(), size})), HasSubstr("cut short")) << size;
}

TEST(Onnx, AFileOfAnotherKindIsNamed) {
  const TempDir folder;
  const std::pair<std::string, std::string> cases[] = {{"", "the file is empty"},
                                                       {"<!DOCTYPE html>", "not an ONNX model"},
                                                       {"version https://git-lfs.github.com/spec/v1\n", "LFS"},
                                                       {read_file(source_path("tests/data/unknown.pt2")), "zip"}};
  for (const auto& [content, message] : cases) {
    write_file(folder / "m.onnx", content);
    EXPECT_THAT(error_of(load_model(context(), folder / "m.onnx")), HasSubstr(message));
  }
  write_file(folder / "download", onnx_features());
  must(load_model(context(), folder / "download"));
}

TEST(Onnx, AChangedByteGivesAnErrorOrASoundGraph) {
  const std::string whole = onnx_features();
  must(fuzz::onnx(whole));
  fuzz::Dice dice(1);
  int accepted = 0;
  for (int i = 0; i < 200; ++i) {
    std::string changed = whole;
    char& byte = changed[dice.below(changed.size())];
    byte = static_cast<char>(byte + dice.pick<int>({1, -1, 2, 64, 127}));
    EXPECT_EQ(error_of(fuzz::onnx(changed)), "(no error)") << i;
    accepted += read_onnx(context(), {changed.data(), changed.size()}) ? 1 : 0;
  }
  EXPECT_GT(accepted, 10);
}

}  // namespace
}  // namespace weft::test
