// A host's ops and passes can do all that the shipped ones can, through the public API alone.
#include "support/support.hpp"
#include "weft/ir/batch.hpp"
#include "weft/ir/parse.hpp"
#include "weft/ops/standard.hpp"
#include "weft/passes/helpers.hpp"
#include "weft/passes/reinplace/in_place.hpp"
#include "weft/passes/standard.hpp"

namespace host_with_own_helpers {

using namespace weft;

// A host had to write this for itself before weft published a helper of the same name.
inline int sole_user(Value /*value*/) { return 1; }
static_assert(std::is_same_v<decltype(sole_user(Value())), int>);

}  // namespace host_with_own_helpers

namespace weft::test {
namespace {

class HostOps : public testing::Test {
 protected:
  /// Adds an op that infers as the ATen op `model` does, but has only the given traits.
  void add(std::string_view schema, std::string_view model, OpDef traits) {
    traits.infer = host_->find_op(model)->infer;
    traits.family = host_->find_op(model)->family;
    must(host_->add_op(schema, std::move(traits)));
  }

  Graph graph(const std::string& statements) const { return must(parse(*host_, "weft 1 " + statements + " end")); }

  std::string after(const std::string& pass, const std::string& statements, Mode mode = Mode::inference) const {
    Graph rewritten = graph(statements);
    must(optimize(rewritten, {.contract = {mode}}, {pass}));
    return text_of(rewritten);
  }

  std::unique_ptr<Context> host_ = standard_context();
};

TEST_F(HostOps, AJoinCancelsAgainstASplitOnlyIfBothHaveTheirRoles) {
  const std::string cut = "(Tensor self, int split_size, int dim=0)", join = "(Tensor[] tensors, int dim=0)";
  add("host.cut" + cut, "aten.split.Tensor", {.returns_list = true, .role = OpRole::split});
  add("host.join" + join, "aten.cat", {.role = OpRole::cat});
  add("host.plain_cut" + cut, "aten.split.Tensor", {.returns_list = true});
  add("host.plain_join" + join, "aten.cat", {});
  const auto cancelled = [&](std::string_view cut_op, std::string_view join_op) {
    return after("split_cat",
                 fmt::format("input %x: f32[4] %a, %b = {}(%x, 2) %y = {}([%a, %b]) %z = aten.sin(%y) output %z",
                             cut_op, join_op));
  };
  EXPECT_THAT(cancelled("host.cut", "host.join"), HasSubstr("aten.sin(%x)"));
  EXPECT_THAT(cancelled("host.plain_cut", "host.join"), HasSubstr("aten.sin(%y)"));
  EXPECT_THAT(cancelled("host.cut", "host.plain_join"), HasSubstr("aten.sin(%y)"));
}

TEST_F(HostOps, ASizeQueryDoesNotKeepADeadNodeAlive) {
  add("host.extent(Like self, int dim)", "aten.sym_size.int", {.role = OpRole::size_query});
  const std::string text = after(
      "remove_unused", "symbol n in [2, 9] input %x: f32[n] %dead = aten.sin(%x) %n = host.extent(%dead, 0) output %n");
  EXPECT_THAT(text, HasSubstr("host.extent(%x, 0)"));
  EXPECT_THAT(text, Not(HasSubstr("aten.sin")));
}

TEST_F(HostOps, ABatchNormFoldsIntoAConvolutionAlongItsOutputChannels) {
  const std::string params = "(Tensor input, Tensor weight, Tensor? bias=None, int groups=1)";
  add("host.conv" + params, "aten.conv1d", {.role = OpRole::convolution});
  add("host.deconv" + params, "aten.conv_transpose1d", {.role = OpRole::transposed_convolution});
  add("host.norm(Tensor input, Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var, float eps)",
      "aten.batch_norm", {.role = OpRole::batch_norm});
  for (const auto& [op, scale] : {std::pair{"host.conv", "f32[3, 1, 1]"}, {"host.deconv", "f32[3, 1]"}}) {
    const std::string text =
        after("efficient_conv_bn_eval",
              fmt::format("input %x: f32[2, 3, 5] parameter %w: f32[3, 3, 2] buffer %mean: f32[3] buffer %var: f32[3] "
                          "%y = {}(%x, %w) %z = host.norm(%y, none, none, %mean, %var, 1e-5) output %z",
                          op));
    EXPECT_THAT(text, HasSubstr(fmt::format("{} = aten.reshape", scale)));
    EXPECT_THAT(text, HasSubstr(fmt::format("{}(%x, %mul", op)));
    EXPECT_THAT(text, Not(HasSubstr("host.norm")));
  }
}

TEST_F(HostOps, ABatchedOpThatPyTorchLacksCanStillBeVerifiedAndSaved) {
  add("host.relu(Tensor self)", "aten.relu",
      {.lower = [](Builder& b, Node node) { return Values{b.relu(node.operand(0))}; }});
  std::string statements;
  for (int i = 0; i < 5; ++i) statements += fmt::format("input %x{0}: f32[4] %y{0} = host.relu(%x{0}) ", i);
  Graph model = graph(statements + "%z = aten.cat([%y0, %y1, %y2, %y3, %y4]) output %z");
  const Verification outcome =
      must(optimize_verified(model, {.target = must(standard_target("cpu"))}, {"batch_pointwise"}));
  EXPECT_EQ(outcome.verdict, Verdict::verified);
  EXPECT_EQ(outcome.report.counters.at("batch_pointwise"), 1);
  EXPECT_EQ(error_of(save_model(model, TempDir() / "model.pt2")), "(no error)");
}

TEST_F(HostOps, AnOpThatHandsOnItsGradientKeepsTheGradientsOfItsInputsApart) {
  add("host.plus(Tensor self, Tensor other)", "aten.add.Tensor",
      {.gradient_flow = [](Node, std::size_t) { return GradientFlow::same; }, .finite_derivative = true});
  add("host.times(Tensor self, Tensor other)", "aten.mul.Tensor", {.finite_derivative = true});
  const auto batched = [&](std::string_view op) {
    std::string statements;
    for (int i = 0; i < 5; ++i)
      statements += fmt::format("input %a{0}: f32[4] input %b{0}: f32[4] %y{0} = {1}(%a{0}, %b{0}) ", i, op);
    return after("batch_pointwise", statements + "%z = aten.cat([%y0, %y1, %y2, %y3, %y4]) output %z", Mode::training);
  };
  EXPECT_THAT(batched("host.plus"), HasSubstr("host.plus(%stack, %mul)"));
  EXPECT_THAT(batched("host.times"), HasSubstr("host.times(%stack, %stack_1)"));
}

TEST_F(HostOps, NoRewriteSpansABarrier) {
  must(host_->add_op("host.fence()", {.infer = [](Call&) { return Status(); }, .barrier = true}));
  const std::string halves = "input %x: f32[4] %a, %b = aten.split.Tensor(%x, 2) ",
                    join = "%y = aten.cat([%a, %b]) %z = aten.sin(%y) output %z";
  EXPECT_THAT(after("split_cat", halves + join), Not(HasSubstr("aten.cat")));
  EXPECT_THAT(after("split_cat", halves + "host.fence() " + join), HasSubstr("aten.cat"));
}

TEST_F(HostOps, ARoleNeedsItsParameters) {
  const auto infer = [](Call& call) { return call.view(call.self()); };
  EXPECT_THAT(
      error_of(host_->add_op("host.pick(Tensor self, int dim, int at)", {.infer = infer, .role = OpRole::select})),
      HasSubstr("\"index\""));
  EXPECT_THAT(error_of(host_->add_op("host.cut(int dim, Tensor self)", {.infer = infer, .role = OpRole::split})),
              HasSubstr("first parameter"));
  EXPECT_THAT(error_of(host_->add_op("host.many(Tensor self)", {.infer = infer, .role = OpRole::grouped})),
              HasSubstr("reserved"));
}

// (x · wᵀ + b) * c = x · (w * c)ᵀ + b * c, however the graph writes the product
Pass scale_the_weight() {
  using namespace pattern;
  using namespace pass_helpers;
  const auto rewrite = [](const Match& m, Rewrite& rw) {
    const std::optional<MatrixProduct> product = matrix_product(before_reshapes(m["y"]).producer());
    if (!product || product->is_scaled() || !m.arg("c").number()) return;
    if (const Status may = rw.may_reassociate(m.root().result()); !may) return rw.decline(may.error());
    const Value weight = rw.mul(product->as_weight(rw), m.arg("c"));
    const Value bias = product->bias ? rw.mul(product->bias, m.arg("c")) : Value();
    rw.replace(m.root(), reshape_to(rw, rw.linear(product->input, weight, bias), m["y"].sizes()));
  };
  return rule_pass("scale_the_weight", Stage::pre_grad, "a factor moves into the weight before it",
                   {{op("aten.mul.Tensor", {single_use("y"), "c"}), rewrite}});
}

TEST(HostPass, IsWrittenWithThePublishedHelpers) {
  const Graph before = graph_of(
      "input %x: f32[6, 4] parameter %w: f32[4, 4] parameter %b: f32[4] %p = aten.addmm(%b, %x, %w) "
      "%y = aten.view(%p, [2, 3, 4]) %z = aten.mul.Tensor(%y, 0.5) output %z");
  Graph graph = before;
  EXPECT_EQ(must(Pipeline{{scale_the_weight()}}.run(graph)).counters["scale_the_weight"], 1);
  EXPECT_THAT(text_of(graph), HasSubstr("aten.linear"));
  EXPECT_EQ(contract_violation(before, graph), "");
}

TEST(HostPass, ANewNodeMustBeAsExactAsTheValueThatItHelpsToReplace) {
  std::vector<std::string> answers;
  const auto ask = [&](const Match& m, Rewrite& rw) {
    answers.push_back(error_of(rw.may_reassociate(m.root().result())));
  };
  const auto expand = [&](const Match& m, Rewrite& rw) {
    ask(m, rw);
    rw.replace(m.root(), rw("aten.neg", {rw.mul(m["x"], -2)}));
  };
  const Rules rules{{pattern::op("aten.add.Tensor", {"x", "x"}), expand}, {pattern::op("aten.mul.Tensor"), ask}};
  Graph graph = graph_of("input %x: f32[4] %y = aten.add.Tensor(%x, %x) %z = aten.floor(%y) output %z");
  must(Pipeline{{rule_pass("two_steps", Stage::pre_grad, "", rules)}}.run(graph));
  EXPECT_THAT(answers, ElementsAre(HasSubstr("aten.floor"), HasSubstr("aten.floor")));
}

TEST(HostPass, OnlyATrueSoftplusLetsItsInputBeRoundedDifferently) {
  const auto answer = [](int divisor) {
    Graph graph = graph_of(fmt::format(
        "input %x: f32[4] %a = aten.sin(%x) %s = aten.mul.Tensor(%a, 2) %e = aten.exp(%s) %l = aten.log1p(%e) "
        "%d = aten.div.Tensor(%l, {}) %t = aten.gt.Scalar(%s, 20) %y = aten.where.self(%t, %a, %d) output %y",
        divisor));
    std::string found;
    const auto ask = [&](const Match& m, Rewrite& rw) { found = error_of(rw.may_reassociate(m.root().result())); };
    must(Pipeline{{rule_pass("ask", Stage::pre_grad, "", {{pattern::op("aten.sin"), ask}})}}.run(graph));
    return found;
  };
  EXPECT_EQ(answer(2), "(no error)");
  EXPECT_THAT(answer(3), HasSubstr("aten.gt"));
}

TEST(HostPass, ANameThatIsCapturedTwiceCannotBeNoneOnlyOnce) {
  const Pattern same_bounds = pattern::op("aten.clamp", {"x", pattern::maybe("bound"), pattern::maybe("bound")});
  const auto matches = [&](const std::string& bounds) {
    const Graph graph = graph_of("input %x: f32[4] %y = aten.clamp(%x, " + bounds + ") output %y");
    const StorageAnalysis storage(graph);
    return Match::of(same_bounds, graph.first_node(), Constness(graph, storage, false)).has_value();
  };
  EXPECT_TRUE(matches("1, 1"));
  EXPECT_FALSE(matches("none, 1") || matches("1, none"));
}

TEST(HostPass, WritesInPlaceOnlyWhatNothingElseReads) {
  const auto run = [](PassContext& pass) -> Status {
    pass_helpers::InPlaceRewriter in_place(pass.rewriter);
    for (const Node node : pass.rewriter.graph().nodes()) {
      const pass_helpers::InPlaceUpdate update{0, node.result()};
      if (!node.is("aten.relu") || !in_place.check(node, update)) continue;
      WEFT_TRY(in_place.attempt(node, {update},
                                [&](Rewrite& rw) { rw.replace(node, rw("aten.relu_", {node.operand(0)})); }));
    }
    return {};
  };
  const Graph before = graph_of(
      "input %x: f32[4] %a = aten.sin(%x) %b = aten.relu(%a) %c = aten.mul.Tensor(%a, %b) "
      "%d = aten.relu(%c) %e = aten.relu(%x) output %d output %e");
  Graph graph = before;
  must(Pipeline{{Pass{.name = "relu_in_place", .run = run}}}.run(graph));
  EXPECT_THAT(text_of(graph),
              testing::AllOf(HasSubstr("aten.relu(%a)"), HasSubstr("aten.relu_(%c)"), HasSubstr("aten.relu(%x)")));
  EXPECT_EQ(contract_violation(before, graph), "");
}

TEST(HostPass, KeepsItsNameAndItsOptionsWhenWeftAddsAPassOfThatName) {
  for (const bool is_added_first : {true, false}) {
    std::int64_t seen = 0;
    Pass own{"merge_sums", Stage::pre_grad, "the host's", [&](PassContext& pass) {
               seen = pass.option<std::int64_t>("level");
               return Status();
             }};
    own.options = {{"level", 1}};
    Context host;
    PassRegistry& registry = host.registry<PassRegistry>();
    must(register_standard_ops(host));
    if (is_added_first) must(registry.add(own));
    must(register_standard_passes(host));
    if (!is_added_first) must(registry.add(own));
    EXPECT_FALSE(registry.add(own));
    EXPECT_EQ(std::ranges::count(registry.passes(), own.name, &Pass::name), 1);

    Graph graph = must(parse(host, "weft 1 input %x: f32[2] output %x end"));
    const Options options{.pass_options = {{"merge_sums", {{"level", 7}}}}};
    must(must(Pipeline::of(host, {"merge_sums"})).run(graph, options));
    EXPECT_EQ(std::exchange(seen, 0), 7);
    Pipeline standard = standard_pipeline(Mode::inference);
    must(standard.run(graph, options));
    EXPECT_EQ(seen, 0);
    standard.add_last_in_stage(own);
    must(standard.run(graph, options));
    EXPECT_EQ(seen, 7);
    EXPECT_FALSE(standard.run(graph, {.pass_options = {{"merge_sums", {{"levle", 7}}}}}));
  }
}

/// row_norm(x_i) = row_norm(stack(x))[i], for an op that works on the last dimension of a tensor of any rank
inline BatchRule row_norm_rule() {
  return {
      [](Batch& batch) { batch.result({batch.builder()("npu.row_norm", {batch.stacked(batch.operands("x"))}), 0}); }};
}

TEST_F(HostOps, AnOpBringsItsBatchRule) {
  const auto infer = [](Call& call) { return call.result(call.self().dtype, call.self().sizes); };
  const auto lower = [](Builder& b, Node node) { return Values{b("aten.softmax.int", {node.operand(0), -1})}; };
  must(host_->add_op("npu.row_norm(Tensor x)", {.infer = infer, .lower = lower, .batch = row_norm_rule()}));
  std::string text = "input %x: f32[2, 3, 4] %p0, %p1, %p2 = aten.unbind.int(%x, 1)";
  for (int i = 0; i < 3; ++i) text += fmt::format(" %n{0} = npu.row_norm(%p{0}) %y{0} = aten.tanh(%n{0})", i);
  const Graph before = graph(text + " %out = aten.stack([%y0, %y1, %y2]) output %out");
  Graph batched = before;
  const auto target = std::make_shared<const RestrictedTarget>(
      must(standard_target("torch-cpu")), [](const OpDef& op) { return !op.name.starts_with("weft."); });
  EXPECT_EQ(must(optimize(batched, {.target = target})).counters.at("batch_ops"), 1U);
  EXPECT_EQ(batched.node_count(), 3U) << text_of(batched);
  EXPECT_EQ(contract_violation(before, batched), "");
}

TEST(HostPass, TheStandardPipelineIsTheRegisteredPassesWithOtherDefaults) {
  Graph before(context());
  Builder b(before);
  // Stacking the inputs costs as much as the stack at the end, so the group pays only if that stack is cancelled.
  Values towers;
  for (const char* name : {"x", "y", "z"})
    towers.push_back(b("aten.sin", {b.input(name, contiguous_tensor(DType::f32, {2, 4}))}));
  b.output(b.stack(towers));
  const auto result_of = [&](Pipeline pipeline) {
    pipeline.passes[0].repeatable = false;  // A second round would find a chain one group at a time.
    Graph graph = before;
    must(pipeline.run(graph));
    return text_of(graph);
  };

  // The driver sees only what the passes declare, so a host may rebuild the pipeline under names of its own.
  const Pipeline standard = standard_pipeline(Mode::inference);
  Pipeline rebuilt = standard;
  for (Pass& pass : rebuilt.passes) {
    pass.run = must(context().registry<PassRegistry>().find(pass.name)).run;
    pass.name = "host_" + std::to_string(&pass - rebuilt.passes.data());
  }
  EXPECT_THAT(result_of(standard), HasSubstr("f32[3, 2, 4] = aten.sin"));
  EXPECT_EQ(result_of(rebuilt), result_of(standard));
  for (Pass& pass : rebuilt.passes) pass.cancel_join = nullptr;
  EXPECT_NE(result_of(rebuilt), result_of(standard));
}

}  // namespace
}  // namespace weft::test
