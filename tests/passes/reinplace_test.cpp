// Cases that golden files cannot express: a host's own ops and targets, large graphs, and whole archives.
#include "support/support.hpp"
#include "weft/ir/parse.hpp"
#include "weft/ops/standard.hpp"

namespace weft::test {
namespace {

/// Returns a context with `host.blend`, its in-place twin that writes the second operand, and a kernel call with a list
/// of operands to clone.
std::unique_ptr<Context> context_with_host_ops() {
  std::unique_ptr<Context> host = standard_context();
  must(host->add_op(
      "host.blend(Tensor weights, Tensor state)",
      {.infer = [](Call& call) { return call.exact_result(call.tensor("state")); }, .in_place_twin = "host.blend_"}));
  must(host->add_op("host.blend_(Tensor weights, Tensor! state)", {.infer = [](Call&) { return Status(); }}));
  const auto infer_launch = [](Call& call) -> Status {
    for (const std::string name : {"a", "b"}) {
      const bool is_cloned = std::ranges::count(call.arg("clone").items(), Arg(name)) > 0;
      if (!is_cloned) call.set_written(name);
      WEFT_TRY(is_cloned ? call.exact_result(call.tensor(name))
                         : call.exact_result(call.tensor(name), Aliasing::view, *call.arg(name).get<Value>()));
    }
    return {};
  };
  must(host->add_op("host.launch(Tensor a, Tensor b, str[] clone)", {.infer = infer_launch, .clone_list = "clone"}));
  return host;
}

/// Runs the pass, and returns the resulting statements followed by the reasons why any copies remain.
std::string reinplaced(const Context& host, const std::string& statements, Options options = {}) {
  Graph graph = must(parse(host, "weft 1 " + statements + " end"));
  const Report report = must(optimize(graph, std::move(options), {"reinplace"}));
  must(verify(graph));
  std::string text = text_of(graph);
  for (const Remark& remark : report.remarks) text += remark.rewritten ? "" : remark.message + "\n";
  return text;
}

TEST(Reinplace, TakesAPairOfTheHosts) {
  const std::unique_ptr<Context> host = context_with_host_ops();
  const std::string head = "input %w: f32[4] input %s: f32[4] %n = host.blend(%w, %s) ";
  EXPECT_EQ(reinplaced(*host, head + "mutate %s = %n"), "input %w: f32[4]\ninput %s: f32[4]\nhost.blend_(%w, %s)\n");
  EXPECT_THAT(reinplaced(*host, head + "mutate %w = %n"), HasSubstr("%s is a graph input"));
}

TEST(Reinplace, ShortensAKernelsListOfOperandsToClone) {
  const std::unique_ptr<Context> host = context_with_host_ops();
  const std::string head = "input %x: f32[4] %t = aten.sin(%x) ";
  const std::string one = reinplaced(*host, head + "%p, %q = host.launch(%x, %t, [\"b\", \"a\"]) output %p output %q");
  EXPECT_THAT(one, HasSubstr("host.launch(%x, %t, [\"a\"])"));
  EXPECT_THAT(one, HasSubstr("share the storage of %x"));
  EXPECT_THAT(
      reinplaced(*host,
                 head + "%p, %q = host.launch(%x, %t, [\"a\"]) %r = aten.add.Tensor(%p, %q) mutate %x = %p output %r"),
      HasSubstr("host.launch(%x, %t, [])"));
  EXPECT_THAT(reinplaced(*host, head + "%p, %q = host.launch(%t, %t, [\"a\", \"b\"]) output %p output %q"),
              HasSubstr("[\"a\", \"b\"]"));
}

TEST(Reinplace, LeavesScattersToATargetThatPrefersThem) {
  struct Fusing : ModelledTarget {
    Fusing() : ModelledTarget({}, false) {}
    bool in_place_pays(Node /*scatter*/) const override { return false; }
  };
  const std::string text =
      reinplaced(context(),
                 "input %x: f32[4, 4] input %v: f32[4] %t = aten.sin(%x) %s = aten.select_scatter(%t, %v, 0, 1) "
                 "%d = aten.diagonal_scatter(%s, %v) output %d",
                 {.target = std::make_shared<Fusing>()});
  EXPECT_THAT(text, HasSubstr("aten.select_scatter"));
  EXPECT_THAT(text, HasSubstr("a scatter is faster than a write on this target"));
  EXPECT_THAT(text, Not(HasSubstr("aten.diagonal_scatter")));
}

TEST(Reinplace, MakesNoOpThatTheTargetLacks) {
  struct Functional : ModelledTarget {
    Functional() : ModelledTarget({}, false) {}
    bool can_lower(const OpDef& op) const override { return !op.params[0].written; }
  };
  const std::string text =
      reinplaced(context(), "input %x: f32[4, 4] input %v: f32[4] %d = aten.diagonal_scatter(%x, %v) mutate %x = %d",
                 {.target = std::make_shared<Functional>()});
  EXPECT_THAT(text, HasSubstr("mutate %x = %d\nthe target has no aten.copy_"));
}

TEST(Reinplace, NamesTheSourceLineThatForcesACopy) {
  EXPECT_THAT(reinplaced(context(),
                         "input %x: f32[4] %t = aten.sin(%x) %z = aten.zero(%t) @\"m.py\":3 "
                         "%y = aten.add.Tensor(%z, %t) @\"m.py\":4 in \"block\" output %y"),
              HasSubstr("%y = aten.add.Tensor (m.py:4, block) reads the old contents of %t"));
}

TEST(Reinplace, RefusesAMalformedListOfWrittenArguments) {
  Graph graph = graph_of("input %x: f32[4] output %x");
  EXPECT_THAT(error_of(optimize(graph, {.pass_options = {{"reinplace", {{"written_arguments", "lib.op out"}}}}},
                                {"reinplace"})),
              HasSubstr("reinplace: written_arguments: 1:8: expected"));
}

/// There are far more rows than any bounded search visits, so only the index of byte ranges can show that they are
/// disjoint.
TEST(Reinplace, UpdatesThousandsOfRowsThatAreAllReadAtTheEnd) {
  constexpr std::int64_t count = 1500;
  Graph graph(context());
  Builder b(graph);
  const Value row = b.input("row", contiguous_tensor(DType::f32, {2}));
  Value state = b.relu(b.input("x", contiguous_tensor(DType::f32, {count, 2})));
  Values rows;
  for (std::int64_t i = 0; i < count; ++i) {
    state = b("aten.select_scatter", {state, row, 0, i});
    rows.push_back(b("aten.select.int", {state, 0, i}));
  }
  const Value last = b("aten.select_scatter", {state, b("aten.neg", {row}), 0, count / 2});
  b.output(b.add(b.stack(rows), last));
  must(b.status());
  must(optimize(graph, {}, {"reinplace"}));
  std::vector<Node> scatters = graph.nodes();
  std::erase_if(scatters, [](Node node) { return !node.is("aten.select_scatter"); });
  EXPECT_THAT(scatters, ElementsAre(last.producer()));
}

TEST(Reinplace, LeavesNoCopyOfTheCacheInADecoderStep) {
  const Graph before = must(load_model(context(), source_path("examples/decoder_step.pt2")));
  Graph after = before;
  must(optimize(after));
  const Value cache = value_named(before, "b_cache");
  const auto allocated = [](const Graph& graph) {
    Executor executor = must(Executor::create(graph));
    must(executor.run(must(random_inputs(graph))));
    return executor.allocated_bytes();
  };
  EXPECT_GT(allocated(before), storage_bytes(cache.meta()));
  // One layer's keys are a quarter of the cache.
  EXPECT_LT(allocated(after), storage_bytes(cache.meta()) / 4);
  EXPECT_EQ(std::ranges::count(after.outputs(), OutputKind::mutation, &Output::kind), 0);
  EXPECT_EQ(contract_violation(before, after), "");
}

TEST(FallbackOps, GiveWayToTheHostsOwn) {
  const OpDef own{.infer = [](Call& call) { return call.result(DType::i8, {}); }};
  Context early;
  must(early.add_op("aten.acos(Tensor x)", own));
  must(register_standard_ops(early));
  const std::unique_ptr<Context> late = standard_context();
  must(late->add_op("aten.acos(Tensor x)", own));
  for (const Context* host : {&early, late.get()}) EXPECT_EQ(host->find_op("aten.acos")->params[0].name, "x");
  EXPECT_THAT(error_of(late->add_op("aten.acos(Tensor x)", own)), HasSubstr("already registered"));
}

}  // namespace
}  // namespace weft::test
