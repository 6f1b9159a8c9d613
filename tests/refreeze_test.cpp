// Refreezing must give what the original graph gives once the checkpoint is loaded into it.
#include <set>

#include "support/support.hpp"
#include "weft/io/config.hpp"

namespace weft::test {
namespace {

constexpr const char* recipe_attachment = "weft.recipe";

/// `a` and `b` are folded, `kept` is not, and `table` is folded although no checkpoint holds it.
constexpr std::string_view small_model = R"(
  input %x: f32[2, 16]
  parameter %a: f32[16, 16] as "layer.a"
  buffer %b: f32[16, 16] as "layer.b"
  parameter %kept: f32[16]
  buffer %table: f32[16, 16] transient
  %ab = aten.mul.Tensor(%a, %b)
  %w = aten.add.Tensor(%ab, %table)
  %y = aten.linear(%x, %w, %kept)
  output %y)";

StoredTensor random_entry(DType dtype, std::vector<std::int64_t> sizes, std::uint64_t seed) {
  const Tensor tensor = must(Tensor::random(contiguous_tensor(dtype, {sizes.begin(), sizes.end()}), seed));
  return {dtype, std::move(sizes), tensor.bytes()};
}

/// Gives the state of `graph`, which must have no tied weights, random values, and returns them as a checkpoint.
StoredTensors draw_checkpoint(Graph& graph, std::uint64_t seed = 1) {
  StoredTensors checkpoint;
  for (const Value weight : graph.inputs()) {
    const Input& input = *weight.input();
    if (input.kind != InputKind::parameter && !(input.kind == InputKind::buffer && input.persistent)) continue;
    std::vector<std::int64_t> sizes;
    for (const Size size : weight.sizes()) sizes.push_back(size.constant());
    const StoredTensor& entry = checkpoint[input.target] = random_entry(weight.dtype(), sizes, ++seed);
    const Tensor values = must(Tensor::copy_of(contiguous_tensor(weight.dtype(), weight.sizes()), entry.data));
    must(graph.set_data(weight, must(values.clone(weight.meta().layout)).bytes()));
  }
  return checkpoint;
}

Graph frozen_copy(Graph graph, Options options = {}, const std::vector<std::string>& passes = {}) {
  options.keeps_recipe = true;
  options.contract.mode = Mode::frozen;
  must(optimize(graph, std::move(options), passes));
  return graph;
}

Graph through_file(const Graph& graph, std::string_view name) {
  const TempDir folder;
  must(save_model(graph, folder / name));
  return must(load_model(context(), folder / name));
}

/// Runs both graphs on their own weights, and describes how their first outputs differ.
std::string result_difference(const Graph& wanted, const Graph& got) {
  const std::vector<Tensor> inputs{must(Tensor::random(value_named(wanted, "x").meta(), 0))};
  return difference(must(must(Executor::create(wanted)).run(inputs))[0],
                    must(must(Executor::create(got)).run(inputs))[0]);
}

TEST(Refreeze, SurvivesFilesAndLaterRuns) {
  Graph original = graph_of(small_model);
  Graph graph = original;
  EXPECT_EQ(must(optimize_verified(graph, {.contract = {Mode::frozen}, .keeps_recipe = true})).verdict,
            Verdict::verified);
  ASSERT_EQ(graph.node_count(), 1U);
  std::uint64_t seed = 0;
  for (const char* name : {"m.weft", "m.pt2", "m.weft"}) {
    for (const Mode mode : {Mode::inference, Mode::frozen}) {
      graph = through_file(graph, name);
      must(optimize(graph, {{mode}}));
      const StoredTensors checkpoint = draw_checkpoint(original, seed += 10);
      EXPECT_NE(result_difference(original, graph), "");
      must(refreeze(graph, checkpoint));
      EXPECT_EQ(result_difference(original, graph), "");
      EXPECT_EQ(graph.node_count(), 1U);
      EXPECT_EQ(value_named(graph, "kept").input()->data.data(), checkpoint.at("kept").data.data());
    }
  }
}

TEST(Refreeze, DecidesAgainWhatDependsOnValues) {
  Graph original = graph_of(R"(
    input %x: f16[2, 4]
    parameter %w: f16[4, 4]
    parameter %scale: f16[4]
    %y = aten.linear(%x, %w)
    %z = aten.mul.Tensor(%y, %scale)
    output %z)");
  Graph graph = frozen_copy(original);
  ASSERT_EQ(graph.node_count(), 1U);
  const auto filled = [](std::vector<std::int64_t> sizes, double value) {
    const TensorMeta meta = contiguous_tensor(DType::f16, {sizes.begin(), sizes.end()});
    const std::vector<double> values(meta.numel().constant(), value);
    return StoredTensor{DType::f16, std::move(sizes), must(Tensor::from_values(meta, values)).bytes()};
  };
  must(refreeze(graph, {{"w", filled({4, 4}, 1000)}, {"scale", filled({4}, 1000)}}));
  EXPECT_EQ(graph.node_count(), 2U) << "the folded weight would overflow";
  must(refreeze(graph, draw_checkpoint(original)));
  EXPECT_EQ(graph.node_count(), 1U);
  EXPECT_EQ(result_difference(original, graph), "");
}

TEST(Refreeze, CopiesOnlyTheDataThatTheModelWouldLose) {
  constexpr std::size_t matrix_bytes = sizeof(float) * 64 * 64;
  Graph original = graph_of(R"(
    input %x: f32[2, 64]
    parameter %w: f32[64, 64]
    buffer %plain: f32[64, 64] transient
    attribute %viewed: f32[64, 64]
    %wt = aten.neg(%w)
    %vt = aten.t(%viewed)
    %a = aten.mm(%x, %wt)
    %b = aten.mm(%a, %plain)
    %scaled = aten.neg(%vt)
    %c = aten.mm(%b, %scaled)
    output %c)");
  // The first two rewrites fold `w`, and make a constant that views `viewed`.
  Graph graph = through_file(frozen_copy(original, {.max_rewrites = 2}, {"constant_fold"}), "m.pt2");
  ASSERT_EQ(graph.node_count(), 4U);
  EXPECT_LT(graph.attachments().at(recipe_attachment).size(), matrix_bytes / 10);
  Graph refolded = through_file(frozen_copy(graph), "m.pt2");
  EXPECT_GT(refolded.attachments().at(recipe_attachment).size(), matrix_bytes / 2);
  EXPECT_LT(refolded.attachments().at(recipe_attachment).size(), matrix_bytes * 3 / 2);

  const StoredTensors checkpoint = draw_checkpoint(original);
  for (Graph* each : {&graph, &refolded}) {
    const std::size_t nodes = each->node_count();
    must(refreeze(*each, checkpoint));
    EXPECT_EQ(each->node_count(), nodes);
    EXPECT_EQ(result_difference(original, *each), "");
  }
  must(graph.set_data(value_named(graph, "plain"), {}));
  EXPECT_THAT(error_of(refreeze(graph, checkpoint)), HasSubstr("no longer has \"plain\""));
}

TEST(Refreeze, RepeatsTheTargetAndTheOptions) {
  const Graph towers = must(load_model(context(), source_path("examples/towers.pt2")));
  const auto configured = [](std::string_view json) { return must(parse_config(context(), json)); };
  const CostConstants free_calls{
      {"kernel_ns", 0}, {"product_ns", 0}, {"bias_ns", 0}, {"tensor_ns", 0}, {"uncertainty", 0.99}};
  const Options choices[] = {
      {},
      {.target = must(standard_target("cpu"))},
      {.target = must(standard_target("inductor-cuda", free_calls))},
      configured(R"({"freezing_options": {"constant_fold": {"max_growth": 0, "small_bytes": 0}}})")};
  std::set<std::string> texts;
  for (const Options& options : choices) {
    Graph original = towers, graph = frozen_copy(towers, options);
    const std::string text = text_of(graph);
    EXPECT_TRUE(texts.insert(text).second);
    must(refreeze(graph, draw_checkpoint(original)));
    EXPECT_EQ(text_of(graph), text);
  }
}

TEST(Refreeze, AsksForAHostsTarget) {
  Graph original = graph_of(small_model);
  const Options options{.target = std::make_shared<ModelledTarget>(CostModel{}, false)};
  Graph graph = frozen_copy(original, options);
  const StoredTensors checkpoint = draw_checkpoint(original);
  EXPECT_THAT(error_of(refreeze(graph, checkpoint)), HasSubstr("the options must give a target"));
  must(refreeze(graph, checkpoint, options));
  EXPECT_EQ(result_difference(original, graph), "");
}

TEST(Refreeze, KeepsLayoutsAndDevices) {
  Graph original = graph_of(R"(
    input %x: f32[2, 4] on "cuda:0"
    parameter %w: f32[4, 3]{1, 5; 2} on "cuda:0"
    %y = aten.mm(%x, %w)
    output %y)");
  Graph graph = frozen_copy(original);
  must(refreeze(graph, draw_checkpoint(original)));
  EXPECT_EQ(text_of(graph), text_of(original));
  EXPECT_EQ(value_named(graph, "w").input()->data.text(), value_named(original, "w").input()->data.text());
}

TEST(Refreeze, KeepsTiesAsTheModelHasThem) {
  Graph graph = frozen_copy(graph_of(R"(
    input %x: f32[4]
    buffer %a: f32[4] in "shared"
    buffer %b: f32[4] in "shared"
    buffer %c: f32[4]
    %a1 = aten.add_.Tensor(%a, %x)
    %y = aten.add.Tensor(%b, %x)
    %z = aten.mul.Tensor(%y, %c)
    output %z)"));
  const StoredTensor one = random_entry(DType::f32, {4}, 1), other = random_entry(DType::f32, {4}, 2);
  const auto data = [&](const char* name) { return value_named(graph, name).input()->data; };
  for (const StoredTensors& checkpoint :
       {StoredTensors{{"b", one}, {"c", one}}, {{"a", one}, {"b", random_entry(DType::f32, {4}, 1)}, {"c", one}}}) {
    must(refreeze(graph, checkpoint));
    EXPECT_EQ(data("a").data(), data("b").data());
    EXPECT_NE(data("a").data(), data("c").data());
    EXPECT_EQ(data("a").text(), one.data.text());
  }
  EXPECT_THAT(error_of(refreeze(graph, {{"a", one}, {"b", other}, {"c", one}})),
              HasSubstr("\"b\" shares memory with \"a\" in the model, but the checkpoint has different values"));
}

TEST(Refreeze, RefusesToInventTheGapsOfAStorage) {
  Graph graph = frozen_copy(graph_of(R"(
    input %x: f32[4]
    parameter %w: f32[4]{2}
    %v = aten.as_strided(%w, [4], [1], 0)
    %y = aten.mul.Tensor(%x, %v)
    output %y)"));
  EXPECT_THAT(error_of(refreeze(graph, {{"w", random_entry(DType::f32, {4}, 1)}})),
              HasSubstr("may read the storage of \"w\" outside"));
}

TEST(Refreeze, NamesWhatIsWrongWithACheckpoint) {
  Graph original = graph_of(small_model);
  Graph graph = frozen_copy(original);
  const Graph before = graph;
  const StoredTensors good = draw_checkpoint(original);
  const auto with = [&](const std::string& name, StoredTensor tensor) {
    StoredTensors changed = good;
    changed[name] = std::move(tensor);
    return error_of(refreeze(graph, changed));
  };
  EXPECT_EQ(with("extra", good.at("kept")), "the checkpoint has \"extra\", which the model lacks");
  EXPECT_EQ(with("kept", random_entry(DType::f32, {4, 4}, 1)),
            "\"kept\" is f32[4, 4] in the checkpoint, but f32[16] in the model");
  EXPECT_THAT(with("kept", random_entry(DType::bf16, {16}, 1)), HasSubstr("but f32[16] in the model; convert"));
  EXPECT_THAT(with("kept", {DType::f32, {16}, Bytes::own("short")}), HasSubstr("\"kept\" needs 64 bytes"));
  EXPECT_EQ(error_of(refreeze(graph, {{"kept", good.at("kept")}})), "the checkpoint lacks \"layer.a\" and 1 more");
  StoredTensors wrapped;
  for (const auto& [name, tensor] : good) wrapped["_orig_mod." + name] = tensor;
  EXPECT_THAT(error_of(refreeze(graph, wrapped)), HasSubstr("remove the prefix \"_orig_mod.\""));
  EXPECT_THAT(error_of(refreeze(graph, {{"a", good.at("layer.a")}})), HasSubstr("add the prefix \"layer.\""));
  EXPECT_EQ(to_string(graph), to_string(before));
  EXPECT_EQ(result_difference(before, graph), "");
}

TEST(Refreeze, SaysWhyAModelCannotBeRefrozen) {
  Graph original = graph_of(small_model);
  const StoredTensors checkpoint = draw_checkpoint(original);
  const auto error_for = [&](Graph graph) { return error_of(refreeze(graph, checkpoint)); };
  EXPECT_THAT(error_for(original), HasSubstr("the model has no recipe"));

  Graph without_recipe = original;
  must(optimize(without_recipe, {{Mode::frozen}}));
  const Graph bare = through_file(without_recipe, "m.pt2");
  EXPECT_THAT(error_for(frozen_copy(bare)), HasSubstr("frozen without a recipe"));

  Graph unmarked = frozen_copy(original);
  unmarked.attachments().clear();
  for (const char* name : {"m.weft", "m.pt2"})
    EXPECT_THAT(error_for(frozen_copy(through_file(unmarked, name))), HasSubstr("has folded weights, such as"));

  Graph converted = frozen_copy(original);
  converted.set_type(value_named(converted, "x"), contiguous_tensor(DType::f64, {2, 16}));
  EXPECT_THAT(error_for(converted), HasSubstr("was f32[2, 16], and is now f64[2, 16]"));
}

TEST(Refreeze, ADamagedRecipeIsAnErrorThatStopsNothingElse) {
  Graph original = graph_of(small_model);
  const Graph frozen = frozen_copy(original);
  const StoredTensors checkpoint = draw_checkpoint(original);
  const std::string recipe(frozen.attachments().at(recipe_attachment).text());
  for (std::size_t at = 1; at < recipe.size(); at += 37) {
    std::string flipped = recipe;
    flipped[at] = static_cast<char>(~flipped[at]);
    for (const std::string& damaged : {flipped, recipe.substr(0, at)}) {
      Graph graph = frozen;
      graph.attachments()[recipe_attachment] = Bytes::own(damaged);
      must(optimize(graph, {}, {"remove_unused"}));
      EXPECT_THAT(error_of(refreeze(graph, checkpoint)), HasSubstr("the model's recipe cannot be used")) << at;
    }
  }
}

}  // namespace
}  // namespace weft::test
