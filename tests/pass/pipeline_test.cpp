#include "support/support.hpp"
#include "weft/detail/pass/pass_run.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/io/config.hpp"
#include "weft/ir/parse.hpp"
#include "weft/passes/standard.hpp"

namespace weft::test {
namespace {

const std::string foldable =
    "input %x: f32[2] parameter %w: f32[2] %e = aten.exp(%w) %y = aten.add.Tensor(%x, %e) output %y";

Pass idle(const std::string& name, Stage stage) {
  return {name, stage, "", [](PassContext&) { return Status(); }};
}

std::vector<std::string> names_of(const Report& report) {
  std::vector<std::string> names;
  names.reserve(report.passes.size());
  for (const PassTime& pass : report.passes) names.push_back(pass.name);
  return names;
}

TEST(Pipeline, HostPassesJoinBeforeAndAfterEachStage) {
  Pipeline pipeline = standard_pipeline(Mode::frozen);
  pipeline.add_first_in_stage(idle("before_post_grad", Stage::post_grad));
  pipeline.add_last_in_stage(idle("after_pre_grad", Stage::pre_grad));
  pipeline.add_last_in_stage(idle("last", Stage::freezing));
  Graph graph = graph_of(foldable);
  const std::string names = detail::join(names_of(must(pipeline.run(graph))));
  EXPECT_THAT(names, HasSubstr("batch_pointwise, after_pre_grad, before_post_grad, batch_linear_post_grad"));
  EXPECT_THAT(names, ::testing::EndsWith("prepack_weights, last"));
}

TEST(Pipeline, AHostsFusionChainsWithTheOthers) {
  const auto key = [](Node node) {
    return node.is("aten.cumsum") ? std::optional(Key(node.result().sizes())) : std::nullopt;
  };
  const auto fuse = [](std::span<const Node> members, Rewrite& rw) {
    rw.replace(members, rw.unbind(rw("aten.cumsum", {rw.stack(operands_of(members, "self")), 1}), members.size()));
  };
  std::string text = "input %x: f32[3, 4] %p0, %p1, %p2 = aten.unbind.int(%x)";
  for (int i = 0; i < 3; ++i) text += fmt::format(" %c{0} = aten.cumsum(%p{0}, 0) %y{0} = aten.relu(%c{0})", i);
  const Graph before = graph_of(text + " %out = aten.stack([%y0, %y1, %y2]) output %out");
  Graph after = before;
  Pipeline pipeline = standard_pipeline(Mode::inference);
  pipeline.add_last_in_stage(fusion_pass("batch_cumsum", Stage::pre_grad, "", {key, fuse}));
  must(pipeline.run(after));
  EXPECT_EQ(detail::describe_ops(after.nodes()), "aten.cumsum, aten.relu");
  EXPECT_EQ(contract_violation(before, after), "");
}

TEST(Pipeline, FusionsSeeWhatAHostsPassMadeBetweenThem) {
  const auto as_mm = [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw("aten.mm", {m["a"], m["a"]})); };
  std::string text;
  for (int i = 0; i < 8; ++i) text += fmt::format("input %x{0}: f32[2, 2] %y{0} = aten.cumsum(%x{0}, 0) ", i);
  Graph graph = graph_of(text + "%out = aten.stack([%y0, %y1, %y2, %y3, %y4, %y5, %y6, %y7]) output %out");
  Pipeline pipeline = standard_pipeline(Mode::inference);
  pipeline.add_first_in_stage(rule_pass("host", Stage::post_grad, "", {{pattern::op("aten.cumsum", {"a"}), as_mm}}));
  EXPECT_EQ(must(pipeline.run(graph)).counters.at("batch_linear_post_grad"), 1);
}

TEST(Pipeline, RepeatsUntilItSettlesOnlyIfEveryPassMay) {
  const auto rule = [](const char* from, const char* to) {
    const auto rewrite = [to](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw(to, {m["x"]})); };
    Pass pass = rule_pass(from, Stage::pre_grad, "", {{pattern::op(from, {"x"}), rewrite}});
    pass.repeatable = true;
    return pass;
  };
  const auto outcome = [](const Pipeline& pipeline, Options options = {}) {
    Graph graph = graph_of("input %x: f32[2] %y = aten.sin(%x) output %y");
    const Report report = must(pipeline.run(graph, std::move(options)));
    EXPECT_EQ(report.passes.size(), pipeline.passes.size());
    return fmt::format("{} after {}", graph.first_node().op().name, report.remarks.size());
  };
  Pipeline pipeline{{rule("aten.cos", "aten.tanh"), rule("aten.sin", "aten.cos")}};
  EXPECT_EQ(outcome(pipeline), "aten.tanh after 2");
  EXPECT_EQ(outcome(pipeline, {.max_rewrites = 1}), "aten.cos after 1");
  pipeline.passes[0].repeatable = false;
  EXPECT_EQ(outcome(pipeline), "aten.cos after 1");
  EXPECT_EQ(outcome({{rule("aten.sin", "aten.cos"), rule("aten.cos", "aten.sin")}}), "aten.sin after 16");
}

TEST(Pipeline, APassMayApplyAFusionItself) {
  const auto key = [](Node node) { return node.is("aten.sin") ? std::optional(Key()) : std::nullopt; };
  const auto fuse = [](std::span<const Node> members, Rewrite& rw) { rw.replace(members.back(), members[0].result()); };
  const Pass pass{.name = "merge",
                  .run = [&](PassContext& given) { return apply_fusion(given.rewriter, {key, fuse}); }};
  Graph graph = graph_of("input %x: f32[2] %a = aten.sin(%x) %b = aten.sin(%x) %y = aten.add.Tensor(%a, %b) output %y");
  must(Pipeline{{pass}}.run(graph));
  EXPECT_THAT(text_of(graph), HasSubstr("aten.add.Tensor(%a, %a)"));
}

TEST(Pipeline, ItsResultIsTheSameWhenReadAgain) {
  const std::pair<const char*, const char*> cases[] = {
      // The rewrite moves the scatter's base into the middle of another tensor's storage.
      {"reinplace", R"(input %x: f32[2, 3] input %v: f32[] %a, %b = aten.unbind.int(%x) %s = aten.sin(%x)
          %r = aten.select.int(%s, 0, 1) %c = aten.clone(%r) %n = aten.select_scatter(%c, %v, 0, 1)
          %y = aten.add.Tensor(%n, %c) output %y)"},
      {"permute_matmul_fusion",
       "input %x: f32[2, 3, 3] %t = aten.permute(%x, [0, 2, 1]) %y = aten.bmm(%t, %x) output %y"}};
  for (const auto& [pass, statements] : cases) {
    Graph graph = graph_of(statements);
    EXPECT_GT(must(optimize(graph, {}, {pass})).counters.at(pass), 0);
    Graph again = must(parse(context(), to_string(graph)));
    EXPECT_EQ(must(optimize(again, {}, {pass})).counters.at(pass), 0);
    EXPECT_EQ(to_string(again), to_string(graph));
  }
}

TEST(Pipeline, LearnsThatAReshapeCopiesOnceItsBaseHasALayout) {
  Graph graph = graph_of(R"(input %x: f32[2, 3]{1, 2} %s = aten.sin(%x) %a: f32[2, 3]{?} = aten.alias(%s)
      %f = aten.flatten.using_ints(%a) %c = aten.clone(%f) output %c output %s)");
  ASSERT_EQ(value_named(graph, "f").aliasing(), Aliasing::maybe_view);
  must(optimize(graph));
  // Without the new aliasing, only a second run on the saved result would remove the clone.
  EXPECT_EQ(detail::describe_ops(graph.nodes()), "aten.sin, aten.flatten.using_ints");
}

TEST(Pipeline, WhatItBuildsInANestOfCatsGrowsLinearly) {
  struct Tally final : Observer {
    void after_edit(const Pass& /*pass*/, const Edit& edit) override {
      for (const Node node : edit.added) operands += node.operand_count();
    }
    std::size_t operands = 0;
  };
  const auto operands_built = [](const char* pass, const std::string& between, int depth) {
    std::string text = "input %x: f32[1] input %v0: f32[1] ";
    for (int i = 0; i < depth; ++i)
      text +=
          fmt::format("%c{0} = aten.cat([%v{0}, %x]) %v{1} = {2} ", i, i + 1, fmt::format(fmt::runtime(between), i));
    Graph graph = graph_of(text + fmt::format("output %v{}", depth));
    Tally describe_ops;
    must(optimize(graph, {.observers = {&describe_ops}}, {pass}));
    return describe_ops.operands;
  };
  for (const auto& [pass, between] :
       {std::pair("split_cat", "aten.chunk(%c{}, 1)"), std::pair("sink_cat_after_pointwise", "aten.relu(%c{})")}) {
    const std::size_t shallow = operands_built(pass, between, 40), deep = operands_built(pass, between, 80);
    EXPECT_GT(shallow, 0U) << pass;
    EXPECT_LT(deep, shallow * 5 / 2) << pass;
  }
}

TEST(Pipeline, TrainingSkipsPassesThatLoseGradients) {
  Pass unsafe = idle("unsafe", Stage::pre_grad);
  unsafe.autograd_safe = false;
  Graph graph = graph_of(foldable);
  EXPECT_THAT(names_of(must(Pipeline{{unsafe}}.run(graph, {{Mode::training}}))), IsEmpty());
  EXPECT_THAT(names_of(must(Pipeline{{unsafe}}.run(graph))), ElementsAre("unsafe"));
}

TEST(Pipeline, WithoutAnEvaluatorArithmeticStays) {
  Graph graph = graph_of(foldable);
  const Report report = must(standard_pipeline(Mode::frozen).run(graph, {{Mode::frozen}}));
  EXPECT_EQ(graph.node_count(), 2);
  EXPECT_EQ(report.remarks.at(0).message, "there is no evaluator");
}

TEST(Pipeline, WithoutAnEvaluatorAFoldIsLeftToTheHostInATen) {
  const Graph before = graph_of(
      "input %x: f32[2, 2] parameter %w: f32[2, 2] %y = aten.linear(%x, %w) %z = aten.mul.Tensor(%y, 3) output %z");
  Graph after = before;
  must(Pipeline{{passes::binary_folding()}}.run(after, {{Mode::frozen}}));
  EXPECT_EQ(detail::describe_ops(after.nodes()), "aten.full, 2 × aten._to_copy, aten.mul.Tensor, aten.linear");
  EXPECT_EQ(contract_violation(before, after, {Mode::frozen}), "");
}

TEST(Pipeline, FoldingRoundsOnceOnAnyNumberOfThreadsAndCopiesNoOtherWeight) {
  const Graph before =
      graph_of(R"(input %x: f32[1, 500] parameter %w: f32[301, 500] parameter %c: f32[301] parameter %kept: f32[2, 301]
      %y = aten.linear(%x, %w) %a = aten.mul.Tensor(%y, %c) %b = aten.div.Tensor(%a, 3) %z = aten.linear(%b, %kept) output %z)");
  ThreadPool threads(3);
  const std::unique_ptr<Evaluator> evaluator = threaded_evaluator(threads);
  Graph after = before;
  must(optimize(after, {.contract = {Mode::frozen}, .evaluator = evaluator.get()}));
  const auto data = [](const Graph& graph, std::string_view name) {
    return reinterpret_cast<const float*>(value_named(graph, name).input()->data.data());
  };
  const float *w = data(before, "w"), *c = data(before, "c"), *folded = data(after, "w.folded");
  for (int i = 0; i < 301 * 500; ++i) {
    const double factor = c[i / 500] * (1.0 / 3);
    ASSERT_EQ(folded[i], static_cast<float>(w[i] * factor)) << i;
  }
  EXPECT_EQ(data(after, "kept"), data(before, "kept"));
}

TEST(Pipeline, AConstantThatManyLayersShareIsNotEvaluatedForEach) {
  struct Counting : Evaluator {
    Result<std::vector<Bytes>> evaluate(Node node, std::span<const Bytes> operands) const override {
      exps += node.is("aten.exp") ? 1 : 0;
      return real->evaluate(node, operands);
    }
    ThreadPool thread{1};
    std::unique_ptr<Evaluator> real = threaded_evaluator(thread);
    mutable int exps = 0;
  } evaluator;
  std::string text = "input %x: f32[2, 2] parameter %all: f32[20, 2, 2] %e = aten.exp(%all)";
  for (int i = 0; i < 20; ++i) {
    text += fmt::format(" %w{0} = aten.select.int(%e, 0, {0}) %y{0} = aten.linear(%x, %w{0})", i);
    text += fmt::format(" %z{0} = aten.mul.Tensor(%y{0}, 3) output %z{0}", i);
  }
  const Graph before = graph_of(text);
  Graph after = before;
  const Pipeline folding{{passes::binary_folding()}};
  EXPECT_EQ(
      must(folding.run(after, {.contract = {Mode::frozen}, .evaluator = &evaluator})).counters.at("binary_folding"),
      20);
  EXPECT_LE(evaluator.exps, 3);
  EXPECT_EQ(contract_violation(before, after, {Mode::frozen}), "");
}

TEST(Pipeline, SelectsOfAWideStackAreCancelledBesideAWrite) {
  constexpr int parts = 5000;
  std::string text = "input %other: f32[1] %n = aten.neg_(%other) input %x: f32[1]", all = "%x";
  for (int i = 1; i < parts; ++i) all += ", %x";
  Graph graph =
      graph_of(text + " %s = aten.stack([" + all + "]) %p = aten.select.int(%s, 0, 7) %y = aten.sin(%p) output %y");
  must(Pipeline{{passes::split_cat()}}.run(graph));
  EXPECT_EQ(detail::describe_ops(graph.nodes()), "aten.neg_, aten.sin");
}

TEST(Pipeline, ObserversSeeEachPassAndEdit) {
  struct Log : Observer {
    std::vector<std::string> lines;
    Status before_pass(const Pass& pass, const Graph&) override {
      lines.push_back(pass.name);
      return {};
    }
    void after_edit(const Pass&, const Edit& edit) override {
      lines.push_back("removed " + describe(edit.removed.at(0)));
    }
  } log;
  OnChange dump([&](const Pass&, const Graph& graph) {
    log.lines.push_back(fmt::format("{} left", graph.node_count()));
    return Status();
  });
  Graph graph = graph_of(foldable);
  must(optimize(graph, {.contract = {Mode::frozen}, .observers = {&log, &dump}}, {"batch_linear", "constant_fold"}));
  EXPECT_THAT(log.lines, ElementsAre("batch_linear", "constant_fold", "removed %e = aten.exp", "1 left"));
}

TEST(Pipeline, VerifyEachNamesThePass) {
  Graph graph = graph_of(foldable);
  OnChange spoiler([&](const Pass&, const Graph&) {
    graph.set_type(value_named(graph, "y"), contiguous_tensor(DType::i8, {2}));
    return Status();
  });
  VerifyEach verifier;
  EXPECT_THAT(error_of(optimize(graph, {.contract = {Mode::frozen}, .observers = {&spoiler, &verifier}})),
              HasSubstr("constant_fold: %y = aten.add"));
}

TEST(Pipeline, AHostsTargetDecides) {
  struct LikesLinears : Target {
    bool can_lower(const OpDef&) const override { return true; }
    double cost(Node node) const override { return node.is("aten.linear") ? 1000 : 9000; }
  };
  Graph graph = graph_of(
      "input %a: f32[2, 2] input %b: f32[2, 2] %c = aten.linear(%a, %a) %d = aten.linear(%b, %b) output %c output %d");
  const Report report = must(optimize(graph, {.target = std::make_shared<LikesLinears>()}));
  EXPECT_EQ(report.remarks.at(0).message, "it would take about 9 µs instead of 2");
}

TEST(Registry, TakesAHostsPassAndSuggestsNames) {
  const std::unique_ptr<Context> own = standard_context();
  must(own->registry<PassRegistry>().add(idle("mine", Stage::pre_grad)));
  EXPECT_THAT(error_of(own->registry<PassRegistry>().add(idle("mine", Stage::pre_grad))),
              HasSubstr("already registered"));
  EXPECT_EQ(must(Pipeline::of(*own, {"mine", "batch_linear"})).passes.size(), 2);
  EXPECT_THAT(error_of(Pipeline::of(*own, {"batch_liner"})), HasSubstr("did you mean \"batch_linear\"?"));
  EXPECT_FALSE(Pipeline::of(context(), {"mine"}));
}

TEST(Options, HaveTheKindOfTheirDefault) {
  Pass pass = idle("mine", Stage::pre_grad);
  pass.options = {{"flag", false}, {"ratio", 0.5}, {"label", "a"}};
  EXPECT_EQ(must(resolve_options(pass, {{"flag", true}, {"ratio", 2}})),
            (OptionValues{{"flag", true}, {"ratio", 2.0}, {"label", "a"}}));
  EXPECT_EQ(error_of(resolve_options(pass, {{"flag", 1}})), "mine: flag must be true or false");
}

TEST(Config, SetsOptionsAndSwitches) {
  const Options options =
      must(parse_config(context(),
                        "\xEF\xBB\xBF{\"freezing\": true, \"inputs_may_overlap\": true,\r\n"
                        R"("pre_grad_fusion_options": {"batch_linear": {"max_fuse_set_size": 7}}})"));
  EXPECT_TRUE(options.contract.mode == Mode::frozen && options.contract.inputs_may_overlap);
  EXPECT_EQ(options.pass_options.at("batch_linear").at("max_fuse_set_size"), Arg(7));
}

TEST(Config, TakesInductorsNames) {
  const Options options = must(parse_config(context(), R"({"permute_fusion": true,
      "pre_grad_fusion_options": {"normalization_pass": {}, "merge_getitem_cat_pass": {}, "unbind_stack_pass": {},
                                  "batch_linear": {"max_fuse_search_depth": null}},
      "post_grad_fusion_options": {"normalization_aten_pass": {}, "group_linear": {"require_fbgemm": true},
                                   "batch_aten_relu": {"min_fuse_set_size": 9}}})"));
  EXPECT_TRUE(options.permute_fusion);
  EXPECT_THAT(options.pass_options,
              ElementsAre(::testing::Key("batch_aten_relu"), ::testing::Key("batch_linear"),
                          ::testing::Key("batch_relu"), ::testing::Key("group_linear"), ::testing::Key("split_cat")));
  EXPECT_EQ(options.pass_options.at("batch_relu").at("min_fuse_set_size"), Arg(9));
}

TEST(Config, HoldsTheSwitchesOfTheGpu) {
  const Options usual = must(parse_config(context(), "{}"));
  EXPECT_TRUE(!usual.allow_tf32 && usual.allow_cublas);
  const Options turned = must(parse_config(context(), R"({"allow_tf32": true, "allow_cublas": false})"));
  EXPECT_TRUE(turned.allow_tf32 && !turned.allow_cublas);
}

TEST(Config, InductorsOtherPassesAreAcceptedWithANote) {
  std::vector<std::string> notes;
  must(parse_config(context(),
                    R"({"post_grad_fusion_options": {"decompose_mm_pass": {"min_first_dimension_decomposition": 9}}})",
                    {}, &notes));
  EXPECT_THAT(notes, ElementsAre("decompose_mm_pass has no effect: weft has no such pass"));
}

TEST(Config, AWholeNumberMayBeWrittenWithAPoint) {
  const Options options = must(parse_config(context(), R"({"served_sizes": {"n": [32.0, 1e3]}})"));
  EXPECT_THAT(options.served_sizes.at("n"), ::testing::ElementsAre(32, 1000));
  for (const char* wrong : {R"({"served_sizes": {"n": 32.5}})", R"({"served_sizes": {"n": 1e30}})"})
    EXPECT_THAT(error_of(parse_config(context(), wrong)), HasSubstr("expected a whole number"));
}

TEST(Config, ErrorsNameTheKey) {
  const std::string of_pass = R"({"pre_grad_fusion_options": {"batch_linear": )";
  const std::pair<std::string, std::string> cases[] = {
      {R"({"freezin": true})", "\"freezin\": there is no such key; did you mean \"freezing\"?"},
      {R"({"freezing": "yes"})", "expected true or false"},
      {R"({"freezing": true})", "cannot be frozen for training"},
      {of_pass + R"({"min_fuse_size": 2}}})", "did you mean \"min_fuse_set_size\"?"},
      {of_pass + R"({"max_fuse_set_size": 0}}})", "must be at least 1"},
      {of_pass + R"({"max_fuse_set_size": 2.5}}})", "must be a whole number"},
      {"{\n\"a\": }", "line 2, column 6"},
      {R"({"pre_grad_fusion_options": {"batch_lineer": {}}})", "there is no pass"},
      {R"({"pre_grad_fusion_options": {"normalization_pass": {"x": 1}}})", "has no option"},
      {R"({"freezing": false, "freezing": false})", "the key \"freezing\" appears twice"},
      {of_pass + R"({}, "batch_linear": {}}})", "the key \"batch_linear\" appears twice"},
      {R"({"freezing": false,})", "no trailing comma"},
      {R"({"freezing": False})", "a Python dict"},
      {R"({'freezing': false})", "a Python dict"},
      {R"(config = {"freezing": false})", "a Python dict"},
      {"{} // a note", "no comments"},
      {"[]", "expected a JSON object"}};
  for (const auto& [json, message] : cases)
    EXPECT_THAT(error_of(parse_config(context(), json, {{Mode::training}})), HasSubstr(message));
}

}  // namespace
}  // namespace weft::test
