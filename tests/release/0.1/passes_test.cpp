// analysis/, rewrite/, pass/ and passes/.
#include "common.hpp"
#include "weft/analysis/constness.hpp"
#include "weft/analysis/dependencies.hpp"
#include "weft/analysis/gradients.hpp"
#include "weft/analysis/storage.hpp"
#include "weft/analysis/summary.hpp"
#include "weft/pass/cost_model.hpp"
#include "weft/pass/definition.hpp"
#include "weft/pass/evaluator.hpp"
#include "weft/pass/explain.hpp"
#include "weft/pass/fusion_pass.hpp"
#include "weft/pass/observer.hpp"
#include "weft/pass/options.hpp"
#include "weft/pass/pass.hpp"
#include "weft/pass/pipeline.hpp"
#include "weft/pass/report.hpp"
#include "weft/pass/settings.hpp"
#include "weft/pass/target.hpp"
#include "weft/passes/cleanup.hpp"
#include "weft/passes/freezing/binary_folding.hpp"
#include "weft/passes/freezing/concat_linear.hpp"
#include "weft/passes/freezing/constant_fold.hpp"
#include "weft/passes/freezing/prepack_weights.hpp"
#include "weft/passes/fusion/batch_conv_lhs.hpp"
#include "weft/passes/fusion/batch_layernorm.hpp"
#include "weft/passes/fusion/batch_linear.hpp"
#include "weft/passes/fusion/batch_linear_lhs.hpp"
#include "weft/passes/fusion/batch_pointwise.hpp"
#include "weft/passes/fusion/group_linear.hpp"
#include "weft/passes/pre_grad/across_views.hpp"
#include "weft/passes/pre_grad/efficient_conv_bn_eval.hpp"
#include "weft/passes/pre_grad/fuse_split_linear_add.hpp"
#include "weft/passes/pre_grad/identities.hpp"
#include "weft/passes/pre_grad/permute_fusion.hpp"
#include "weft/passes/pre_grad/remove_reshape.hpp"
#include "weft/passes/pre_grad/split_cat.hpp"
#include "weft/passes/reinplace/reinplace.hpp"
#include "weft/passes/standard.hpp"
#include "weft/rewrite/contract.hpp"
#include "weft/rewrite/dead_code.hpp"
#include "weft/rewrite/fusion.hpp"
#include "weft/rewrite/groups.hpp"
#include "weft/rewrite/pattern.hpp"
#include "weft/rewrite/planner.hpp"
#include "weft/rewrite/rewrite.hpp"
#include "weft/rewrite/rewriter.hpp"
#include "weft/rewrite/rules.hpp"
#include "weft/weft.hpp"

namespace release {
namespace {

constexpr const char* two_tanhs = R"(
  input %x: f32[4]
  input %y: f32[4]
  %a = aten.tanh(%x)
  %b = aten.tanh(%y)
  %c = aten.add.Tensor(%a, %b)
  output %c)";

constexpr const char* negated_twice = R"(
  input %x: f32[4]
  %a = aten.neg(%x) @"net.py":7
  %b = aten.neg(%a) @"net.py":8
  %c = aten.exp(%b)
  output %c)";

Fusion tanh_fusion() {
  return {
      .key = [](Node node) { return node.is("aten.tanh") ? std::optional(Key(node.result().sizes())) : std::nullopt; },
      .fuse =
          [](std::span<const Node> members, Rewrite& rw) {
            rw.replace(members, rw.unbind(rw("aten.tanh", {rw.stack(operands_of(members, "self"))}), members.size()));
          },
      .mixes_ops = false};
}

Rules double_negation() {
  using namespace pattern;
  return {Rule{.pattern = op("aten.neg", {single_use(one_of({"aten.neg"}, {"x"}).as("inner"))}),
               .rewrite = [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m["x"]); }}};
}

TEST(Release01, Analyses) {
  Graph graph = graph_of(R"(
    input %x: f32[4]
    parameter %w: f32[4] nodata grad
    %head = aten.slice.Tensor(%x, 0, 0, 2)
    %e = aten.exp(%w)
    %written = aten.relu_(%head)
    unknown host.switch()
    output %written)");
  const Value x = graph.inputs()[0], w = graph.inputs()[1];
  const std::vector<Node> nodes = graph.nodes();
  const Value head = nodes[0].result();
  StorageAnalysis storage(graph, false);
  const StorageAnalysis::Facts facts = storage.facts(x);
  EXPECT_TRUE(facts.external && facts.returned && !facts.written_back && !facts.addressed);
  EXPECT_TRUE(!facts.inexact && !facts.reshaped);
  EXPECT_TRUE(storage.may_alias(x, head) && storage.storage_of(x) != storage.storage_of(w) && storage.has_writers());
  EXPECT_TRUE(storage.is_written(x) && storage.writers(x) == std::vector{nodes[2]} && storage.is_located(head));
  EXPECT_TRUE(storage.first_writer(x, nodes[0]) == nodes[2] && storage.origin_of(head) == x.id());
  EXPECT_TRUE(is_barrier(nodes[3]) && storage.first_barrier(nodes[0]) == nodes[3]);
  EXPECT_TRUE(surely(storage.overlap(x, head)) && storage.coincide(head, nodes[2].result()));
  EXPECT_TRUE(storage.is_output(nodes[2].result(), OutputKind::user));
  EXPECT_THAT(stable_topological_order(dependencies(nodes, storage)), ElementsAre(0, 1, 2, 3));

  Constness constness(graph, storage, true);
  constness.add_node(nodes[1]);
  EXPECT_TRUE(constness.is_constant(w) && constness.is_constant(nodes[1]) && !constness.is_constant(x));
  const SideTable<ValueId, Tracked> tracked = gradient_tracking(graph, storage, false);
  EXPECT_TRUE(tracked.get(w) == Tracked::always && tracked.get(x) == Tracked::if_inputs_are);
  EXPECT_EQ(gradient_tracking(graph, storage, true).get(w), Tracked::never);

  storage.remove_node(nodes[2]);
  EXPECT_FALSE(storage.is_written(x));
  storage.add_node(nodes[2]);
  storage.add_input(nodes[1].result());
  storage.add_replacement(nodes[1].result(), x);
  EXPECT_TRUE(storage.is_written(nodes[1].result()));

  const auto [count, gemms, copies, weight_bytes] = Summary(summarize(graph));
  EXPECT_TRUE(count == 4 && gemms == 0 && copies == 0 && weight_bytes == 16);
  EXPECT_EQ(remove_dead_code(graph), std::vector{nodes[1]});
}

TEST(Release01, ThePlanner) {
  const std::vector<Dag::Edge> edges{{0, 1}};
  const Dag dag(3, edges);
  const std::vector<Candidate> candidates{{.key = 0, .bytes = 8, .light = false}, {Candidate::no_key}, {0}};
  const std::vector<Group> groups =
      must(plan_groups(dag, candidates, GroupLimits{.min_size = 2, .max_size = 9, .max_bytes = 99}));
  EXPECT_THAT(groups, ElementsAre(Group{0, 2}));
  EXPECT_THAT(order_for_groups(dag, groups), ElementsAre(0, 2, 1));
  EXPECT_TRUE(Key(1, Sizes{2}) == Key(1).add(Sizes{2}) && Key(1).hash() == Key().add(1).hash());
}

TEST(Release01, Patterns) {
  const Graph graph = graph_of("input %x: f32[2, 2]\ninput %w: f32[2, 2]\n%y = aten.linear(%x, %w)");
  const StorageAnalysis storage(graph);
  const Constness constness(graph, storage, false);
  const Pattern linear =
      pattern::op("aten.linear", {pattern::any(), pattern::constant("w"), pattern::maybe("b")}).as("y");
  EXPECT_TRUE(linear.name == "y" && linear.ops.size() == 1 && !linear.needs_single_use);
  EXPECT_TRUE(linear.operands[1].needs_constant && linear.operands[1].needs_value && linear.operands[2].allows_none);
  const std::optional<Match> match = Match::of(linear, graph.first_node(), constness);
  ASSERT_TRUE(match);
  EXPECT_TRUE(match->node("y") == match->root() && match->arg("b").is_none());
  EXPECT_EQ(match->objection(), "%w is not constant");
}

TEST(Release01, ARewriterOfTheHosts) {
  struct Policy : RewritePolicy {
    bool can_emit(const OpDef& op) const override { return op.name != "aten.sin"; }
    Status approve(const Edit& edit, const Rewriter&) override {
      return edit.added.size() < 9 ? Status() : unsupported("too large");
    }
    void committed(const Edit& edit) override { edits.push_back(edit); }
    void declined(std::span<const Node>, std::string_view reason) override { reasons.emplace_back(reason); }
    std::vector<Edit> edits;
    std::vector<std::string> reasons;
  } policy;
  Graph graph = graph_of(two_tanhs);
  const Contract contract{
      .mode = Mode::inference, .inputs_may_overlap = false, .free_outputs = false, .may_reassociate = true};
  Rewriter rewriter(graph, contract, policy, false);
  const Value x = graph.inputs()[0];
  const Node sum = graph.last_node();
  EXPECT_TRUE(&rewriter.graph() == &graph && &rewriter.policy() == &policy && !rewriter.is_subgraph());
  EXPECT_TRUE(rewriter.contract().may_reassociate && !rewriter.can_emit("aten.sin"));
  EXPECT_TRUE(!rewriter.storage().has_writers() && !rewriter.constness().is_constant(x));
  EXPECT_EQ(rewriter.tracked(x), Tracked::if_inputs_are);

  const auto swap = [&](Rewrite& rw) {
    EXPECT_TRUE(rw.can_emit("aten.add.Tensor") && !rw.is_constant(x) && !rw.is_constant(sum) && !rw.data(x));
    EXPECT_TRUE(!rw.is_staged(x) && !rw.storage().is_written(x) && rw.contract().mode == Mode::inference);
    rw.replace(sum.result(), rw.with_gradients_apart(rw.repeat(sum, {sum.operand(1), sum.operand(0)})));
  };
  must(rewriter.preview(swap, [](const Edit& edit, Rewrite&) { EXPECT_EQ(edit.added.size(), 1U); }));
  EXPECT_FALSE(rewriter.attempt({&sum, 1}, [](Rewrite& rw) { rw.decline("not {}", "now"); }));
  const Edit edit = rewriter.attempt({&sum, 1}, swap).value_or(Edit{});
  const auto [from, to] = Replacement(edit.replaced.at(0));
  EXPECT_TRUE(from == sum.result() && to == edit.added[0].result() && edit.removed == std::vector{sum});
  EXPECT_TRUE(edit.redirected.empty() && edit.no_longer_written_back.empty());
  EXPECT_THAT(policy.reasons, ElementsAre("not now"));

  rewriter.annotate(edit.added[0], "by", "host");
  rewriter.mark({x}, "seen");
  EXPECT_TRUE(policy.edits.back().marked == Values{x} && edit.added[0].metadata().contains("by"));
  rewriter.reorder(graph.nodes());
  rewriter.remove_idle_write_backs();
  must(apply_rules(rewriter, double_negation()));
  must(apply_fusion(rewriter, tanh_fusion(), {.min_size = 2}));
  EXPECT_FALSE(rewriter.remove_unused());
  EXPECT_THAT(op_names(graph), ElementsAre("aten.stack", "aten.tanh", "aten.unbind.int", "aten.add.Tensor"));
}

TEST(Release01, PassesOfTheHosts) {
  struct Watcher : Observer {
    Status before_pass(const Pass& pass, const Graph&) override { return note("<" + pass.name); }
    void before_edit(const Pass&, const Edit&, const Rewriter&) override { seen += "("; }
    void after_edit(const Pass&, const Edit&) override { seen += ")"; }
    Status after_pass(const Pass&, const Graph&, std::size_t rewrites) override {
      return note(fmt::format("{}>", rewrites));
    }
    Status note(const std::string& text) {
      seen += text;
      return {};
    }
    std::string seen;
  } watcher;
  int changes = 0;
  OnChange on_change([&](const Pass&, const Graph&) { return ++changes > 0 ? Status() : invalid("never"); });
  VerifyEach verify_each;

  const Pass look{.name = "look",
                  .stage = Stage::freezing,
                  .description = "changes nothing",
                  .run =
                      [](PassContext& pass) {
                        EXPECT_TRUE(pass.option<std::int64_t>("depth") == 3 && pass.options.size() == 1);
                        EXPECT_TRUE(!pass.evaluator && !pass.uses_cost_model && pass.permute_fusion && pass.target);
                        return verify(pass.rewriter.graph());
                      },
                  .options = {OptionDef{.name = "depth", .fallback = 1, .description = "", .min = 1}},
                  .autograd_safe = true,
                  .may_not_pay = false,
                  .hides_private_writes = false,
                  .repeatable = false};
  EXPECT_FALSE(resolve_options(look, OptionValues{{"depth", 0}}));
  Pipeline pipeline{.passes = {}, .uses_cost_model = false};
  pipeline.add_last_in_stage(look);
  pipeline.add_first_in_stage(rule_pass("negation", Stage::pre_grad, "-(-x) = x", double_negation()));
  pipeline.add_last_in_stage(fusion_pass("tanhs", Stage::post_grad, "stacks them", tanh_fusion()));
  EXPECT_EQ(to_string(pipeline.passes[1].stage), "post-grad");

  Graph graph = graph_of(negated_twice);
  const Report report = must(pipeline.run(graph, Options{.contract = {Mode::training},
                                                         .target = nullptr,
                                                         .evaluator = nullptr,
                                                         .pass_options = {{"look", {{"depth", 3}}}},
                                                         .observers = {&watcher, &on_change, &verify_each},
                                                         .permute_fusion = true,
                                                         .allow_tf32 = false,
                                                         .allow_cublas = true,
                                                         .max_rewrites = 9,
                                                         .verify = VerifyOptions{}}));
  EXPECT_THAT(op_names(graph), ElementsAre("aten.exp"));
  EXPECT_EQ(watcher.seen, "<negation()1><tanhs0><look0>");
  const auto& [name, seconds] = PassTime(report.passes[0]);
  EXPECT_TRUE(changes == 1 && report.counters.at("negation") == 1 && name == "negation" && seconds >= 0);
  const auto [pass, rewritten, subject, message, location] = Remark(report.remarks.at(0));
  EXPECT_TRUE(pass == "negation" && rewritten && location.size() == 1);
  EXPECT_THAT(explain(report).at(0), HasSubstr(subject + " " + message));
}

TEST(Release01, Targets) {
  struct Flat : Target {
    bool can_lower(const OpDef&) const override { return true; }
    double cost(Node) const override { return 7; }
    double reading_cost(Node, const TensorMeta&) const override { return 1; }
    double uncertainty() const override { return 0.5; }
    bool in_place_pays(Node) const override { return false; }
  };
  const Graph graph = graph_of(two_tanhs);
  const Node node = graph.first_node();
  const RestrictedTarget restricted(std::make_shared<Flat>(), [](const OpDef& op) { return op.name == "aten.tanh"; });
  EXPECT_TRUE(restricted.can_lower(node.op()) && !restricted.can_lower(graph.last_node().op()));
  EXPECT_EQ(restricted.cost(node) + restricted.reading_cost(node, node.result().meta()) + restricted.uncertainty(),
            8.5);
  EXPECT_FALSE(restricted.in_place_pays(node));
  const CostModel model{.kernel_ns = 100,
                        .view_ns = 0,
                        .tensor_ns = 0,
                        .bytes_per_ns = 1,
                        .flops_per_ns = 1,
                        .product_ns = 0,
                        .member_ns = 0,
                        .piece_ns = 0,
                        .row_ns = 0,
                        .cache_bytes = 1e6,
                        .spilled_bytes_per_ns = 1,
                        .uncertainty = 0,
                        .slow_row_ns = 0,
                        .fuses_neighbours = false};
  EXPECT_EQ(ModelledTarget(model, false).cost(node), 132);
  for (const char* name : {"torch-cpu", "torch-cuda", "cpu", "cuda"})
    EXPECT_GT(must(standard_target(name))->cost(node), 0);
}

TEST(Release01, AnEvaluatorOfTheHosts) {
  struct Negating : Evaluator {
    Result<std::vector<Bytes>> evaluate(Node, std::span<const Bytes> operands) const override {
      return std::vector{floats({-*reinterpret_cast<const float*>(operands[0].data())})};
    }
  } evaluator;
  Graph graph(context());
  Builder b(graph);
  const TensorMeta one = contiguous_tensor(DType::f32, {1});
  const Value x = b.input("x", one);
  b.output(b.add(x, b("aten.neg", {b.parameter("w", one, floats({3}))})));
  must(standard_pipeline(Mode::frozen).run(graph, {.contract = {Mode::frozen}, .evaluator = &evaluator}));
  EXPECT_EQ(graph.last_node().operand(1).input()->data.text(), floats({-3}).text());
}

TEST(Release01, ShippedPasses) {
  using namespace passes;
#define WEFT_NAMED(pass) std::pair<std::string, Pass>(#pass, pass())
  const std::vector all{WEFT_NAMED(remove_unused),
                        WEFT_NAMED(remove_identity),
                        WEFT_NAMED(remove_reshape),
                        WEFT_NAMED(split_cat),
                        WEFT_NAMED(fuse_split_linear_add),
                        WEFT_NAMED(fuse_conv_bn),
                        WEFT_NAMED(efficient_conv_bn_eval),
                        WEFT_NAMED(quant_lift_up),
                        WEFT_NAMED(sink_cat_after_pointwise),
                        WEFT_NAMED(linear_permute_fusion),
                        WEFT_NAMED(permute_linear_fusion),
                        WEFT_NAMED(permute_matmul_fusion),
                        WEFT_NAMED(batch_linear_lhs),
                        WEFT_NAMED(batch_linear),
                        WEFT_NAMED(batch_layernorm),
                        WEFT_NAMED(batch_tanh),
                        WEFT_NAMED(batch_sigmoid),
                        WEFT_NAMED(batch_relu),
                        WEFT_NAMED(batch_pointwise),
                        WEFT_NAMED(batch_linear_post_grad),
                        WEFT_NAMED(group_linear),
                        WEFT_NAMED(batch_aten_tanh),
                        WEFT_NAMED(batch_aten_sigmoid),
                        WEFT_NAMED(batch_aten_relu),
                        WEFT_NAMED(batch_aten_add),
                        WEFT_NAMED(batch_aten_sub),
                        WEFT_NAMED(batch_aten_mul),
                        WEFT_NAMED(batch_aten_div),
                        WEFT_NAMED(reinplace),
                        WEFT_NAMED(unnecessary_dtype_convert),
                        WEFT_NAMED(binary_folding),
                        WEFT_NAMED(concat_linear),
                        WEFT_NAMED(batch_conv_lhs),
                        WEFT_NAMED(constant_fold),
                        WEFT_NAMED(prepack_weights),
                        WEFT_NAMED(lower_to_aten)};
  Context own;
  must(register_standard_passes(own));
  PassRegistry& registry = own.registry<PassRegistry>();
  EXPECT_GE(registry.passes().size(), all.size());
  EXPECT_EQ(PassRegistry::registry_name, "weft.passes");
  std::vector<std::string> names;
  for (const auto& [name, pass] : all) {
    EXPECT_EQ(must(registry.find(name)).name, pass.name);
    EXPECT_FALSE(registry.add(pass));
    names.push_back(name);
  }
  Graph graph = graph_of(two_tanhs);
  const Options options{.pass_options = {{"batch_tanh", {{"min_fuse_set_size", 2}}}}};
  const Report report = must(must(Pipeline::of(context(), names)).run(graph, options));
  EXPECT_EQ(report.counters.at("batch_tanh"), 1U);
  EXPECT_EQ(compiled_pipeline(Mode::frozen).passes.size(), standard_pipeline(Mode::frozen).passes.size());
}

}  // namespace
}  // namespace release
