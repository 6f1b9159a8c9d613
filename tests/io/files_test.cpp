#include "support/support.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::test {
namespace {

Bytes safetensors_file(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size());
  return Bytes::own(length + header + data);
}

TEST(Safetensors, RoundTripsWithEveryTensorAligned) {
  const TempDir folder;
  must(save_safetensors({{"a \"b\"", {DType::u8, {3}, Bytes::own("abc")}},
                         {"empty", {DType::f16, {0, 2}, Bytes::own("")}},
                         {"wide", {DType::f64, {}, Bytes::own("12345678")}}},
                        folder / "t"));
  EXPECT_THAT(read_file(folder / "t"), ::testing::EndsWith("12345678abc"));
  EXPECT_EQ(file_size(folder / "t") % 64, 11);
  const StoredTensors tensors = must(load_safetensors(folder / "t"));
  EXPECT_EQ(tensors.at("a \"b\"").data.text(), "abc");
  EXPECT_THAT(tensors.at("empty").sizes, ElementsAre(0, 2));
  EXPECT_EQ(tensors.at("wide").dtype, DType::f64);
}

TEST(Safetensors, BadFilesNameTheTensor) {
  const auto error = [](const std::string& entry) {
    return error_of(read_safetensors(safetensors_file("{\"t\":{" + entry + "}}", "1234")));
  };
  EXPECT_EQ(error(R"("dtype":"F32","shape":[1],"data_offsets":[0,4])"), "(no error)");
  EXPECT_THAT(error(R"("dtype":"F32","shape":[2],"data_offsets":[0,8])"),
              HasSubstr("tensor \"t\": its bytes lie outside"));
  EXPECT_THAT(error(R"("dtype":"F32","shape":[2],"data_offsets":[0,4])"), HasSubstr("needs 8 bytes, but has 4"));
  EXPECT_THAT(error(R"("dtype":"F31","shape":[1],"data_offsets":[0,4])"), HasSubstr("unknown dtype"));
  EXPECT_THAT(error(R"("dtype":"F32","data_offsets":[0,4])"), HasSubstr("'shape' not found"));
  EXPECT_THAT(error_of(read_safetensors(Bytes::own("short"))), HasSubstr("not a safetensors file"));
}

TEST(Safetensors, EveryByteBelongsToOneTensor) {
  const auto error = [](int first_end, int second_begin, const std::string& data) {
    return error_of(read_safetensors(safetensors_file(
        fmt::format(
            R"({{"a":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}},"b":{{"dtype":"U8","shape":[2],"data_offsets":[{1},{2}]}}}})",
            first_end, second_begin, second_begin + 2),
        data)));
  };
  EXPECT_EQ(error(2, 2, "1234"), "(no error)");
  EXPECT_THAT(error(1, 2, "1234"), HasSubstr("tensor \"b\": a hole of 1 bytes"));
  EXPECT_THAT(error(3, 2, "1234"), HasSubstr("overlap"));
  EXPECT_THAT(error(2, 2, "12345"), HasSubstr("1 bytes at the end belong to no tensor"));
}

TEST(Safetensors, HoldsComplexAndEightBitFloats) {
  const TempDir folder;
  const std::pair<DType, std::string> dtypes[] = {{DType::c64, "C64"},
                                                  {DType::f8e8m0fnu, "F8_E8M0"},
                                                  {DType::f8e4m3fnuz, "F8_E4M3FNUZ"},
                                                  {DType::f8e5m2fnuz, "F8_E5M2FNUZ"}};
  for (const auto& [dtype, name] : dtypes) {
    must(save_safetensors({{"t", {dtype, {8 / item_size(dtype)}, Bytes::own("12345678")}}}, folder / "t"));
    EXPECT_THAT(read_file(folder / "t"), HasSubstr('"' + name + '"'));
    EXPECT_EQ(must(load_safetensors(folder / "t")).at("t").dtype, dtype);
  }
}

const std::string mixed_weights =
    R"(parameter %w: f32[2, 3] buffer %column: f32[2]{3; 1} in "w" parameter %t: f16[2, 3]{1, 2}
                               constant %packed: custom<1, 4>[6] constant %absent: f32[2] nodata attach "a" in "attachment/a")";

TEST(TextFiles, WeightsRoundTripBesideTheText) {
  const TempDir folder;
  const Graph graph = graph_of(mixed_weights);
  must(save_model(graph, folder / "m.weft"));
  EXPECT_THAT(folder.names(), ElementsAre("m.weft", "m.weft.safetensors"));
  EXPECT_THAT(must(load_safetensors(folder / "m.weft.safetensors")).at("w").sizes, ElementsAre(2, 3));

  const Graph again = must(load_model(context(), folder / "m.weft"));
  must(save_model(graph_of("parameter %other: f32[9]"), folder / "m.weft"));  // What was loaded must outlive its file.
  EXPECT_EQ(to_string(again), to_string(graph));
  for (const Value input : graph.inputs())
    EXPECT_EQ(again[input.id()].input()->data.text(), input.input()->data.text());
  EXPECT_EQ(again.attachments().at("a").text(), graph.attachments().at("a").text());
}

TEST(TextFiles, SmallWeightsSurviveTheTruncationOfTheirFile) {
  const TempDir folder;
  const Graph graph = graph_of("parameter %w: f32[65536]");
  must(save_model(graph, folder / "m.weft"));
  const Graph again = must(load_model(context(), folder / "m.weft"));
  resize_file(folder / "m.weft.safetensors", 0);
  EXPECT_TRUE(again.inputs()[0].input()->data.text() == graph.inputs()[0].input()->data.text());
}

TEST(TextFiles, TheWrongWeightsFileIsNoticed) {
  const TempDir folder;
  must(save_model(graph_of(mixed_weights), folder / "m.weft"));
  const auto error = [&](const std::string& statement) {
    write_file(folder / "m.weft", "weft 1\n" + statement);
    return error_of(load_model(context(), folder / "m.weft"));
  };
  EXPECT_THAT(error("parameter %w: f32[3, 2]"),
              HasSubstr("m.weft:2:1: the text has f32[3, 2], but the weights file has f32[2, 3]"));
  EXPECT_THAT(error("parameter %v: f32[2]"), HasSubstr("m.weft.safetensors has no tensor \"v\""));
  std::filesystem::remove(folder / "m.weft.safetensors");
  EXPECT_THAT(error("parameter %w: f32[2, 3]"), HasSubstr("m.weft.safetensors: cannot read it: No such file"));
}

}  // namespace
}  // namespace weft::test
