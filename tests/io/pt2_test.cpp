// Tests on archives that PyTorch wrote, both unchanged and edited.
#include "io/pt2/pt2.hpp"

#include "io/archives.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::test {
namespace {

/// Returns the archive's files for `graph`. The graph is first saved as text, since everything in an archive must
/// survive that too.
Files written(const Graph& graph) {
  const TempDir folder;
  must(save_model(graph, folder / "m.weft"));
  must(save_model(must(load_model(context(), folder / "m.weft")), folder / "m.pt2"));
  return files_of(folder / "m.pt2");
}

void expect_pytorchs_results(const Graph& graph) {
  const StoredTensors calls = must(load_safetensors(data_path("features.calls.safetensors")));
  const auto stored = [&](const std::string& name) {
    const auto& [dtype, sizes, data] = calls.at(name);
    return must(Tensor::copy_of(contiguous_tensor(dtype, {sizes.begin(), sizes.end()}), data));
  };
  Executor executor = must(Executor::create(graph));
  for (const std::string call : {"0", "1"}) {
    const std::vector<double> got = must(must(executor.run(std::vector{stored("x_" + call)}))[0].values());
    EXPECT_THAT(got, ::testing::Pointwise(::testing::DoubleNear(1e-5), must(stored("y_" + call).values())));
  }
}

class EachForm : public ::testing::TestWithParam<std::string> {
 protected:
  std::filesystem::path path = data_path("features." + GetParam() + ".pt2");
  std::vector<std::string> warnings;
  Graph graph = must(load_model(context(), path, &warnings));
};

TEST_P(EachForm, ComputesWhatPyTorchDoes) {
  EXPECT_THAT(warnings, IsEmpty());
  must(verify(graph));
  expect_pytorchs_results(graph);
}

TEST_P(EachForm, RoundTrips) {
  const Files original = files_of(path), again = written(graph);
  EXPECT_EQ(to_string(must(read(again))), to_string(graph));
  expect_pytorchs_results(must(read(again)));
  for (const char* part : {"/graph_module/signature", "/graph_module/module_call_graph", "/range_constraints",
                           "/verifiers", "/guards_code", "/graph_module/graph/inputs", "/graph_module/graph/outputs",
                           "/graph_module/graph/sym_int_values"}) {
    EXPECT_EQ(json_in(again).at(Json::json_pointer(part)), json_in(original).at(Json::json_pointer(part))) << part;
  }
  EXPECT_EQ(json_in(again, weights_config), json_in(original, weights_config));
  EXPECT_EQ(again.at("data/sample_inputs/model.pt").text(), original.at("data/sample_inputs/model.pt").text());
}

TEST_P(EachForm, FreezesAndStillComputesIt) {
  must(optimize(graph, {{Mode::frozen}}));
  expect_pytorchs_results(must(read(written(graph))));
}

INSTANTIATE_TEST_SUITE_P(Pt2, EachForm, ::testing::Values("default", "functional", "core"),
                         [](const auto& given) { return given.param; });

TEST(Pt2, ReadsWeightsSymbolsAndLocations) {
  const Bytes archive = Bytes::own(zipped(files_of(data_path("features.default.pt2"))));
  const Graph graph = must(read_pt2(context(), archive));
  const Input &first = *value_named(graph, "p_first_weight").input(),
              &tied = *value_named(graph, "p_tied_weight").input();
  EXPECT_EQ(first.data.data(), tied.data.data());
  EXPECT_TRUE(first.data.data() > archive.data() && first.data.data() < archive.data() + archive.size())
      << "it was copied";
  EXPECT_EQ((first.data.data() - archive.data()) % 64, 0);
  EXPECT_EQ(to_string(value_named(graph, "p_transposed").type()), "f32[4, 4]{1, 4}");
  const Symbol& rows = *value_named(graph, "x").size(0).symbol();
  EXPECT_TRUE(rows.range == (Range{3, 64}) && rows.hint == 3);
  const Source source = value_named(graph, "linear").producer().location().at(0);
  EXPECT_TRUE(source.file == "make_archives.py" && source.line > 0 && source.module == "first") << to_string(source);
}

TEST(Pt2, ALocationIsTheInnermostFrameThatIsNoWrapper) {
  // Each frame's line number is its depth.
  const auto line_of = [](std::initializer_list<std::string_view> files) {
    std::string trace;
    int line = 0;
    for (const std::string_view file : files)
      trace += fmt::format("  File \"{}\", line {}, in forward\n    return f(x)\n", file, ++line);
    const Graph graph = must(read(edited("/graph_module/graph/nodes/0/metadata/stack_trace", trace)));
    return graph.first_node().location().at(0).line;
  };
  for (const std::string_view wrapper :
       {"/env/site-packages/torch/nn/modules/container.py", "/src/pytorch/torch/nn/functional.py",
        "torch/utils/_contextlib.py", "/usr/lib/python3.12/contextlib.py", "<eval_with_key>.3",
        "/env/site-packages/transformers/utils/generic.py", "/env/site-packages/transformers/activations.py",
        "/env/site-packages/einops/layers/torch.py", R"(C:\env\Lib\site-packages\torch\nn\modules\linear.py)"}) {
    EXPECT_EQ(line_of({"main.py", wrapper, "block.py", wrapper, wrapper}), 3) << wrapper;
    EXPECT_EQ(line_of({wrapper, wrapper}), 2) << wrapper;
  }
  for (const std::string_view own : {"/home/ada/torch/model.py", "/env/transformers/models/llama/modeling_llama.py"})
    EXPECT_EQ(line_of({"main.py", own, "torch/nn/modules/linear.py"}), 2) << own;
}

TEST(Pt2, UnknownOpsAreWrittenAsTheyWereRead) {
  const Graph graph = must(load_model(context(), data_path("unknown.pt2")));
  const Json::json_pointer nodes("/graph_module/graph/nodes");
  const Json before = json_in(files_of(data_path("unknown.pt2"))).at(nodes), after = json_in(written(graph)).at(nodes);
  std::size_t unknown = 0;
  for (std::size_t i = 0; i < graph.node_count(); ++i) {
    if (graph.nodes()[i].op().is_known()) continue;
    ++unknown;
    EXPECT_FALSE(graph.nodes()[i].effects().writes);
    for (const char* part : {"target", "inputs", "outputs", "metadata"}) EXPECT_EQ(after[i][part], before[i][part]);
  }
  EXPECT_EQ(unknown, 2);
}

TEST(Pt2, UnknownFieldsSurvive) {
  const std::string pointers[] = {"/new",
                                  "/graph_module/new",
                                  "/graph_module/signature/new",
                                  "/graph_module/graph/new",
                                  "/graph_module/signature/input_specs/0/parameter/new",
                                  "/graph_module/signature/output_specs/0/user_output/new",
                                  "/graph_module/graph/tensor_values/linear/new",
                                  "/graph_module/graph/nodes/1/new",
                                  "/graph_module/graph/nodes/1/inputs/0/new",
                                  "/graph_module/graph/nodes/1/metadata/new"};
  Files files = edited("/config/calls/new", "kept", weights_config);
  for (const std::string& pointer : pointers) files = edited(pointer, "kept", program_file, files);
  files["extra/notes.txt"] = Bytes::own("kept");
  const Files again = written(must(read(files)));
  for (const std::string& pointer : pointers) EXPECT_EQ(json_in(again)[Json::json_pointer(pointer)], "kept") << pointer;
  EXPECT_EQ(json_in(again, weights_config)["config"]["calls"]["new"], "kept");
  EXPECT_EQ(again.at("extra/notes.txt").text(), "kept");
}

TEST(Pt2, WhatAnUnknownOpMayWrite) {
  const Graph graph = graph_of("input %x: f32[2]");
  const auto writes = [&](std::string_view name, std::string_view kind = "1") {
    return detail::pt2::assumed_effects(name, {{"self", graph.inputs()[0]}}, kind).writes;
  };
  EXPECT_FALSE(writes("aten.topk") || writes("aten.dropout") || writes("prims.sin"));
  EXPECT_TRUE(writes("aten.squeeze_.dim") && writes("aten.add.out") && writes("aten.max.dim_max", "2") &&
              writes("aten.instance_norm") && writes("mine.pure") && writes("python._operator.setitem"));
}

TEST(Pt2, AnExpressionWithoutAlgebraIsCarried) {
  const std::string pointer = "/graph_module/graph/tensor_values/linear/sizes/0/as_expr/expr_str";
  const std::string expression = "TruncToInt(Mul(Float('1.5', precision=53), ToFloat(Symbol('s1', integer=True))))";
  EXPECT_EQ(json_in(written(must(read(edited(pointer, expression)))))[Json::json_pointer(pointer)], expression);
}

TEST(Pt2, RecordedMetadataIsChecked) {
  const std::string linear = "/graph_module/graph/tensor_values/linear/";
  EXPECT_THAT(error_of(read(edited(linear + "dtype", 8))),
              ::testing::ContainsRegex("node [0-9]+ \"linear\": aten.linear: result 0 is declared as f64"));
  EXPECT_THAT(error_of(read(edited(linear + "sizes/1/as_int", 5))), HasSubstr(", 5]{4, 1}, but is f32["));
  std::vector<std::string> warnings;
  must(read(edited(linear + "strides/1/as_int", 7), &warnings));
  EXPECT_THAT(warnings.at(0), HasSubstr("other strides for aten.linear"));
}

TEST(Pt2, WarnsOfASqueezeThatCouldChangeTheRank) {
  const auto warnings_for = [](const std::string& call) {
    std::vector<std::string> warnings;
    must(read(written(graph_of("symbol n in [2, ?] hint 3 input %x: f32[n, 1] %y = " + call + " output %y")),
              &warnings));
    return warnings;
  };
  EXPECT_THAT(warnings_for("aten.squeeze(%x)"), ElementsAre(HasSubstr("never to be 1")));
  EXPECT_THAT(warnings_for("aten.squeeze.dim(%x, 1)"), IsEmpty());
}

TEST(Pt2, RegionsNestedAsDeepAsATextAllowsAreReadBack) {
  std::string body = "input %x: f32[2] %y = aten.sin(%x) output %y";
  for (int depth = 0; depth < 99; ++depth)
    body = fmt::format("input %x: f32[2] %y = higher_order.wrap_with_set_grad_enabled(false, {{{}}}, [%x]) output %y",
                       body);
  const Graph graph = graph_of(body);
  EXPECT_EQ(contract_violation(graph, must(read(written(graph)))), "");
}

TEST(Pt2, OldAndPickledFilesSayHowToExportAgain) {
  const Bytes anything = Bytes::own("x");
  const Files cases[] = {{{"serialized_exported_program.json", anything}},
                         {{"data.pkl", anything}},
                         {{"archive_format", Bytes::own("pt2")}, {"data/weights/model.pt", anything}},

                         edited("/schema_version/major", 7)};
  for (const Files& files : cases)
    EXPECT_THAT(error_of(read(files)), HasSubstr("export it again with PyTorch 2.10 or later"));
  EXPECT_THAT(error_of(read(edited("/config/calls/use_pickle", true, weights_config))),
              HasSubstr("unwrap_tensor_subclass"));
}

TEST(Pt2, BadArchivesNameTheCause) {
  const std::string calls = "/config/calls/", node = "/graph_module/graph/nodes/1/";
  const std::pair<Files, std::string> cases[] = {
      {edited("/schema_version/major", 9), "schema version 9 is newer"},
      {edited(calls + "path_name", "gone", weights_config),
       "weight \"calls\": its payload \"data/weights/gone\" is missing"},
      {edited(calls + "tensor_meta/storage_offset/as_int", 1, weights_config), "needs 20 bytes, but its data has 16"},
      {edited(node + "inputs/0/arg", {{"as_tensor", {{"name", "later"}}}}), "\"later\" is used before it is defined"},
      {edited(node + "inputs", 3), "node 1"},
      {edited(node + "target", nullptr), "a field has the wrong type"},
      {edited("/graph_module/signature/output_specs", Json::array()), "the graph has 3 outputs, but the signature 0"},
      {{{"archive_format", Bytes::own("pt2")}}, "the archive has no models/model.json"}};
  for (const auto& [files, message] : cases) EXPECT_THAT(error_of(read(files)), HasSubstr(message));

  std::string archive = read_file(data_path("features.default.pt2"));
  const auto error = [](const std::string& content) { return error_of(read_pt2(context(), Bytes::own(content))); };
  EXPECT_THAT(error(archive.substr(0, archive.size() / 2)), HasSubstr("truncated"));
  EXPECT_THAT(error("version https://git-lfs.github.com/spec/v1"), HasSubstr("Git LFS pointer"));
  archive[archive.find("graph_module")] = 'G';
  EXPECT_THAT(error(archive), HasSubstr("model.json\": its CRC does not match"));
}

TEST(Pt2, ReadsAnArchiveThatWasDeflated) {
  const TempDir folder;
  const std::string command =
      fmt::format("cd '{1}' && '{0}' -E tar xf '{2}' && '{0}' -E tar cf again.pt2 --format=zip features.core",
                  WEFT_CMAKE, folder.path().string(), data_path("features.core.pt2").string());
  ASSERT_EQ(std::system(command.c_str()), 0);
  ASSERT_LT(file_size(folder / "again.pt2"), file_size(data_path("features.core.pt2")) / 2);
  expect_pytorchs_results(must(load_model(context(), folder / "again.pt2")));
}

TEST(Pt2, FusedOpsAreLoweredAndInPlaceOpsChangeTheDialect) {
  Graph graph = must(load_model(context(), data_path("features.core.pt2")));
  Builder b(graph);
  const Value x = value_named(graph, "x");
  b("aten.relu_", {b("weft.grouped_linear", {Values{x}, Values{x}, Values(1)})});
  const Json program = json_in(written(graph));
  EXPECT_THAT(program.dump(), Not(HasSubstr("weft.")));
  EXPECT_THAT(program.dump(), HasSubstr("torch.ops.aten.linear.default"));
  EXPECT_EQ(program["verifiers"], Json::array({"TRAINING"}));
}

TEST(Pt2, ReadsAStaleViewBeforeItIsWritten) {
  const auto aliases = [](const std::string& statements) {
    const Graph graph =
        graph_of("buffer %s: f32[2, 2] input %v: f32[2] %row = aten.select.int(%s, 0, 0) " + statements);
    const Graph again = must(read(written(must(read(written(graph))))));
    return std::ranges::count_if(again.nodes(), [](Node node) { return node.is("aten.alias"); });
  };
  EXPECT_EQ(aliases("%a = aten.copy_(%row, %v) %b = aten.cos_(%row)"), 0);
  EXPECT_EQ(aliases("%a = aten.copy_(%row, %v) %b = aten.cos_(%s) %c = aten.sin_(%s)"), 1);
  EXPECT_EQ(aliases("%a = aten.copy_(%row, %v) %z = aten.zeros([2, 2]) mutate %s = %z"), 1);
}

TEST(Pt2, HoldsMoreEntriesThanAPlainZipCounts) {
  for (const std::size_t count : {65'535, 66'000}) {
    Files files;
    while (files.size() < count) files[std::to_string(files.size())] = Bytes::own("x");
    EXPECT_EQ(must(detail::read_zip(Bytes::own(zipped(files)))).size(), count);
  }
}

TEST(Pt2, RefusesToUntieWeightsThatAreWritten) {
  const auto error = [](const std::string& statements) {
    return error_of(detail::pt2::write_files(graph_of("buffer %w: f32[2] " + statements)));
  };
  for (const std::string apart : {R"(buffer %v: f32[2] in "w" transient )", R"(buffer %v: i32[2] in "w" )"}) {
    EXPECT_EQ(error(apart), "(no error)");
    EXPECT_THAT(error(apart + "%a = aten.neg_(%w)"), HasSubstr("%w and %v share memory that is written"));
    EXPECT_THAT(error(apart + "%a = aten.neg(%v) mutate %v = %a"), HasSubstr("share memory that is written"));
  }
  EXPECT_EQ(error(R"(buffer %v: f32[2] in "w" %a = aten.neg_(%w))"), "(no error)");
}

TEST(Pt2, KeepsWritesThatOnlyATextDeclared) {
  const Graph graph = must(read(written(graph_of(R"(
      input %x: f32[2, 2] input %a: f32[2] input %b: i64[2] attribute %w: f32[2]
      %m: f32[2], %i: i64[2] = unknown aten.max.dim_max(%x, 0, max=%a, max_values=%b)
      %n = aten.neg(%w) mutate %w = %n)"))));
  EXPECT_TRUE(graph.first_node().effects().writes);
  const Input& state = *graph.output(0).target.input();
  EXPECT_TRUE(state.kind == InputKind::buffer && !state.persistent);
}

TEST(Pt2, GivesNoKeywordsToAnOpWhoseNameSaysThatItWrites) {
  // Python allows no keyword argument named `from`.
  const Json model =
      json_in(written(graph_of("input %x: f32[2] %y: f32[2] = unknown aten.uniform_(self=%x, from=0.5)")));
  for (const Json& input : model.at(Json::json_pointer("/graph_module/graph/nodes/0/inputs")))
    EXPECT_FALSE(input.contains("kind"));
}

TEST(Pt2, KnowsWhatSomeUnknownOpsCannotDo) {
  const auto effects = [](std::string_view name, bool is_functional) {
    const UnknownEffects declared = detail::pt2::assumed_effects(name, {}, "", is_functional);
    return std::pair(declared.writes, declared.aliases);
  };
  EXPECT_EQ(effects("aten.roll", false), std::pair(false, false));
  EXPECT_EQ(effects("aten.ravel", false), std::pair(false, true));
  EXPECT_EQ(effects("aten.triu_", false), std::pair(true, true));
  EXPECT_EQ(effects("lib.op", false), std::pair(true, true));
  EXPECT_EQ(effects("lib.op", true), std::pair(false, true));
  EXPECT_EQ(effects("higher_order.auto_functionalized_v2", true), std::pair(false, false));
}

}  // namespace
}  // namespace weft::test
