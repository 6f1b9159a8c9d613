// support/, ir/ and ops/.
#include "common.hpp"
#include "weft/ir/arg.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ir/call.hpp"
#include "weft/ir/context.hpp"
#include "weft/ir/dot.hpp"
#include "weft/ir/dtype.hpp"
#include "weft/ir/edit_log.hpp"
#include "weft/ir/graph.hpp"
#include "weft/ir/graph_data.hpp"
#include "weft/ir/handles.hpp"
#include "weft/ir/layout.hpp"
#include "weft/ir/op.hpp"
#include "weft/ir/print.hpp"
#include "weft/ir/size.hpp"
#include "weft/ir/type.hpp"
#include "weft/ir/verify.hpp"
#include "weft/ops/standard.hpp"
#include "weft/support/bytes.hpp"
#include "weft/support/dag.hpp"
#include "weft/support/function_ref.hpp"
#include "weft/support/id.hpp"
#include "weft/version.hpp"

namespace release {
namespace {

Result<int> doubled(Result<int> given) {
  WEFT_TRY(given);
  WEFT_ASSIGN(const int value, std::move(given));
  return 2 * value;
}

TEST(Release01, Support) {
  EXPECT_FALSE(version.empty());
  EXPECT_EQ(*doubled(2), 4);
  const auto [message, kind] = doubled(invalid("{} is bad", 1)).error().at("here");
  EXPECT_EQ(message, "here: 1 is bad");
  EXPECT_EQ(kind, Error::Kind::invalid);
  EXPECT_EQ(unsupported("no").kind, Error::Kind::unsupported);
  EXPECT_FALSE(Status(Error{"full", Error::Kind::out_of_memory}));
  EXPECT_EQ(Result<std::string>("abc")->size(), 3U);

  const Bytes text = Bytes::own("weave");
  EXPECT_EQ(text.slice(1, 3).text(), "eav");
  EXPECT_EQ(Bytes(text.data(), text.size(), nullptr).text(), "weave");
  EXPECT_FALSE(Bytes());

  const std::vector<Dag::Edge> edges{{.from = 2, .to = 0}, {0, 1}};
  const Dag dag(3, edges);
  EXPECT_EQ(dag.size(), 3U);
  EXPECT_EQ(dag.successors(2)[0], 0U);
  EXPECT_THAT(dag.in_degrees(), ElementsAre(1, 1, 0));
  EXPECT_THAT(stable_topological_order(dag), ElementsAre(2, 0, 1));

  const auto twice = [](int x) { return 2 * x; };
  EXPECT_EQ(FunctionRef<int(int)>(twice)(4), 8);
  SideTable<Id<int>, int> table(7);
  table[Id<int>(1)] = 3;
  EXPECT_EQ(table.get(Id<int>(1)) + table.get(Id<int>(9)), 10);
  EXPECT_EQ(Id<int>().index, Id<int>::none);
}

TEST(Release01, DTypes) {
  using enum DType;
  std::string names;
  for (const DType dtype : {boolean, u8,  i8,  i16, i32,  i64,      f16,    bf16,       f32,        f64,      u16,
                            u32,     u64, c32, c64, c128, f8e4m3fn, f8e5m2, f8e4m3fnuz, f8e5m2fnuz, f8e8m0fnu})
    names += to_string(dtype) + " ";
  EXPECT_EQ(names,
            "bool u8 i8 i16 i32 i64 f16 bf16 f32 f64 u16 u32 u64 c32 c64 c128 f8e4m3fn f8e5m2 f8e4m3fnuz f8e5m2fnuz "
            "f8e8m0fnu ");
  constexpr DType int4 = custom_dtype(5, 4);
  static_assert(is_custom(int4) && custom_id(int4) == 5 && bit_width(int4) == 4 && !is_computable(int4));
  static_assert(is_floating(bf16) && item_size(f64) == 8 && promote(u8, i8) == i16);
}

TEST(Release01, SizesAndTypes) {
  SymbolTable table;
  const Size n = table.declare(Symbol{.name = "n", .range = Range{2, Range::no_max}, .hint = 8, .origin = ""});
  EXPECT_TRUE(table.find("n") == n && table.symbols()[0] == n.symbol() && n.polynomial() != nullptr);
  EXPECT_EQ(to_string(Sizes{2 * n + 1, -n, n - n}), "[2*n + 1, -n, 0]");
  EXPECT_EQ(to_string(floor_div(n, 3)) + to_string(mod(n, 3)), "floor_div(n, 3)mod(n, 3)");
  EXPECT_TRUE(min(n, 2) == 2 && max(n, 2) == n && exact_div(4 * n, n) == 4 && product({n, 3}).hint() == 24);
  EXPECT_TRUE(surely(less(1, n)) && possibly(less_equal(n, 2)) && equal(n, 3) == Truth::unknown);
  EXPECT_EQ(!Truth::yes, Truth::no);
  EXPECT_TRUE(Size::unknown().is_unknown() && Size(3).is_constant() && n.hash() == (n + 0).hash());
  EXPECT_TRUE(n.range().min == 2 && Range{}.min == Range::no_min && Range{}.max == Range::no_max);
  EXPECT_EQ((n * n).evaluate([](const Symbol&) { return Size(3); }).constant(), 9);

  const TensorMeta plain = contiguous_tensor(DType::f32, {2, 3});
  const TensorMeta turned{DType::f32, {2, 3}, Layout{.strides = {1, 2}, .offset = 4}, Device{.name = "cuda:0"}};
  const auto& [dtype, sizes, layout, device] = turned;
  EXPECT_TRUE(plain.layout == contiguous_layout(sizes) && layout != plain.layout && dtype == plain.dtype);
  EXPECT_TRUE(plain.rank() == 2 && plain.numel() == 6 && plain.size(-1) == 3 && device != plain.device);
  EXPECT_TRUE(is_contiguous(plain) && is_dense(turned) && is_static(turned) && !same_strides(plain, turned));
  EXPECT_EQ(storage_bytes(turned), 40U);
  EXPECT_EQ(to_string(turned), "f32[2, 3]{1, 2; 4} on \"cuda:0\"");

  using enum ScalarMeta::Kind;
  EXPECT_EQ(to_string(Type(ScalarMeta{.kind = integer, .value = n, .origin = ""})), "int(n)");
  EXPECT_EQ(to_string(Type(ScalarMeta{boolean})) + to_string(Type(ScalarMeta{floating})), "flagfloat");
  EXPECT_TRUE(Type(ScalarMeta{object}).has_storage() && Type(plain).tensor() && !Type(plain).scalar());
  EXPECT_EQ(Type(plain).hash(), Type(plain).hash());
}

TEST(Release01, Arguments) {
  Arg list = Arg::list({1, 2.5, true, "text", DType::f16, Device{}, Foreign{.text = "x"}, Subgraph(), Arg()});
  int leaves = 0;
  list.for_each_leaf([&](Arg&) { ++leaves; });
  EXPECT_EQ(leaves, 9);
  const Arg::List& items = list.items();
  EXPECT_TRUE(*items[0].get<std::int64_t>() == 1 && items[1].number() == 2.5 && items[2].value_or(false));
  EXPECT_TRUE(items[8].is_none() && Arg(std::vector{1, 2}).hash() == Arg::list({1, 2}).hash());
  using enum MemoryFormat;
  EXPECT_TRUE(Arg(contiguous) != channels_last && Arg(channels_last_3d) != preserve);
  const CallArgs args{3, {"dim", 1}};
  EXPECT_TRUE(args[0].name.empty() && CallArg("dim", 1).value == args[1].value);
}

TEST(Release01, Builder) {
  Graph graph(context());
  Builder b(graph);
  const Value x = b.input("x", contiguous_tensor(DType::f32, {2, 2}));
  const Value w = b.parameter("w", contiguous_tensor(DType::f32, {2, 2}), floats({1, 2, 3, 4}));
  const Value c = b.constant("c", contiguous_tensor(DType::f32, {2}), floats({1, 2}));
  const Value y = b.relu(b.div(b.mul(b.sub(b.add(b.linear(x, w, c), 1), x), 2.0), 4));
  const Value all = b.stack({b.transpose(y, 0, 1), b.permute(b.contiguous_copy(y), {1, 0})});
  const Values halves = b.split(b.cat(b.unbind(all, 2), 1), {1, 3}, 1);
  const Value wide = b.expand(b.unsqueeze(b.flatten(halves[1]), 0), {3, b.size(x, 0).value_or<std::int64_t>(0) * 3});
  b.output(b("aten.neg", {b.reshape(wide, b.sizes(wide))}));
  b.output(b.call("aten.chunk", {x, 2}, 2)[1]);
  b.output(b.node("aten.sum", {x}).result());
  const UnknownEffects effects{.writes = false, .aliases = false, .ordered = true, .written = {}};
  b.output(b.unknown("host.thing", {x}, {x.type()}, effects).result());
  must(b.status());
  must(verify(b.graph()));
  EXPECT_EQ(to_string(graph.output(0).value.get<Value>()->sizes()), "[3, 6]");

  EXPECT_FALSE(b("aten.mm", {x, wide}));
  EXPECT_FALSE(b.ok());
}

TEST(Release01, ABuilderOfTheHosts) {
  class Counting : public Builder {
   public:
    using Builder::Builder;
    int placed = 0;

   private:
    void place(Node made) override {
      mutable_graph().insert(made);
      if (++placed == 2) fail(invalid("enough"));
    }
  };
  Graph graph(context());
  Counting b(graph);
  b.relu(b.relu(b.relu(b.input("x", contiguous_tensor(DType::f32, {2})))));
  EXPECT_EQ(b.status().error().message, "enough");
  EXPECT_EQ(graph.node_count(), 2U);
}

TEST(Release01, Handles) {
  const Graph graph = graph_of(R"(
    input %x: f32[2, 3] tag 5
    %t = aten.t(%x) tag 6 @"net.py":3 in "head" with ("key"="text")
    %y = aten.add_.Tensor(%t, 1)
    output %y)");
  const Value x = graph.inputs()[0];
  const Node first = graph.first_node(), last = graph.last_node();
  const ValueId id = x.id();
  const NodeId node_id = first.id();
  EXPECT_TRUE(graph[id] == x && graph[node_id] == first && graph.owns(x) && &first.context() == &graph.context());
  EXPECT_TRUE(x.is_tensor() && x.meta() == *x.type().tensor() && x.dtype() == DType::f32 && x.rank() == 2);
  EXPECT_TRUE(x.size(1) == x.sizes()[1] && x.name() == "x" && x.tag() == 5 && !x.producer() && x.is_defined());
  EXPECT_TRUE(x.aliasing() == Aliasing::fresh && first.result().aliasing() == Aliasing::view);
  EXPECT_NE(Aliasing::maybe_view, Aliasing::anything);
  EXPECT_TRUE(first.result().base() == x && x.use_count() == 1 && x.data_use_count() == 1);
  const auto [user, index, access] = x.uses()[0];
  EXPECT_TRUE(user == first && index == 0 && access == Access::read && access != Access::metadata);
  first.result().for_each_use([&](const Use& use) { EXPECT_EQ(use.access, Access::write); });

  EXPECT_TRUE(first.is("aten.t") && first.next() == last && last.previous() == first && first.is_before(last));
  EXPECT_TRUE(last.args().size() == 3 && last.arg("alpha") == 1 && last.operand("self") == last.operand(0));
  EXPECT_TRUE(last.operands() == first.results() && last.operand_count() == 1 && last.result_count() == 1);
  EXPECT_TRUE(last.access(0) == Access::write && last.read_result_count() == 1 && last.is_placed());
  EXPECT_TRUE(last.effects().any() && last.effects() == (Effects{.writes = true, .ordered = false}));
  EXPECT_TRUE(LayoutUse::none < first.layout_use() && first.layout_use() == LayoutUse::inferred);
  EXPECT_LT(LayoutUse::opaque, LayoutUse::addresses);
  EXPECT_TRUE(first.tag() == 6 && first.metadata() == (Metadata{{"key", "text"}}));
  EXPECT_EQ(first.location(), (Location{Source{.file = "net.py", .line = 3, .module = "head"}}));
  EXPECT_EQ(to_string(first.location()[0]), "net.py:3, head");
  EXPECT_EQ(describe(x) + " " + describe(first), "%x %t = aten.t (net.py:3, head)");
  EXPECT_TRUE(graph.has_writers() && !graph.has_rewritable_subgraphs());
}

TEST(Release01, EditingAGraph) {
  Graph graph(context(), std::make_shared<SymbolTable>());
  const TensorMeta pair = contiguous_tensor(DType::f32, {2});
  const Value x = must(graph.add_input("x", pair));
  const Value w = must(graph.add_input("w", pair,
                                       Input{.kind = InputKind::buffer,
                                             .target = "state",
                                             .data = floats({1, 2}),
                                             .requires_grad = false,
                                             .persistent = false,
                                             .metadata = {}}));
  const Value spare = must(graph.add_input("spare", pair, {InputKind::attribute, "spare"}));
  const Node sum = must(graph.create(*context().find_op("aten.add.Tensor"), {x, w}));
  const Node other = must(graph.create_unknown("host.thing", {x}, {pair}));
  graph.insert(sum);
  graph.insert(other, sum);
  must(graph.add_output(Output{.value = sum.result(), .kind = OutputKind::mutation, .target = w, .metadata = {}}));
  must(graph.add_output({other.result(), OutputKind::kept}));
  must(graph.add_output({x, OutputKind::user}));
  const Graph before = graph;

  const Graph::Checkpoint mark = graph.checkpoint();
  must(graph.create(*must(context().op("aten.neg")), {x}));
  graph.rollback(mark);
  EXPECT_TRUE(graph.checkpoint().nodes == 2 && mark.values == 5 && mark.uses == 7 && mark.inputs == 3);

  graph.reorder(std::vector{sum, other});
  graph.set_name(sum.result(), "sum");
  graph.copy_name(sum.result(), other.result());
  graph.set_tag(x, 1);
  graph.set_tag(sum, 2);
  graph.set_metadata(sum, {{"a", "b"}});
  graph.set_metadata(w, {{"c", "d"}});
  graph.set_location(sum, {{"net.py", 4}});
  graph.set_location(graph.nodes(), {{"net.py", 5}});
  graph.set_type(other.result(), pair);
  must(graph.set_data(w, floats({3, 4})));
  graph.set_attribute(sum, 2, 3);
  graph.set_operand(sum, 0, w);
  graph.set_operand(sum, 1, x);
  graph.swap_twin(sum, *context().find_op("aten.add_.Tensor"));
  graph.replace_uses(other.result(), x);
  graph.erase(other);
  graph.erase_input(spare);
  graph.erase_outputs({true, true, false});
  graph.metadata()["by"] = "host";
  graph.attachments()["note"] = Bytes::own("hello");
  must(verify(graph));
  EXPECT_TRUE(graph.output_count() == 1 && graph.outputs().size() == 1 && graph.symbols()->symbols().empty());
  EXPECT_NE(x.input()->kind, InputKind::parameter);
  EXPECT_TRUE(x.input()->kind == InputKind::user && w.input()->kind != InputKind::constant);
  EXPECT_EQ(to_string(graph, PrintOptions{.annotations = false}),
            "weft 1\ninput %x: f32[2]\nbuffer %w: f32[2] as \"state\" transient\n"
            "%sum: f32[2] = aten.add_.Tensor(%w, %x, alpha=3)\noutput %x\nend\n");

  const auto [added_inputs, placed, updated, outputs_differ, removed, removed_inputs] = edit_log(before, graph);
  EXPECT_TRUE(added_inputs.empty() && placed.empty() && updated.size() == 1 && outputs_differ);
  EXPECT_TRUE(removed.size() == 1 && removed_inputs.size() == 1);
  const EditLog log = edit_log(graph, before);
  const EditLog::Placement back = log.placed.at(0);
  EXPECT_TRUE(back.is_new && back.node.id() == other.id());

  const PrintedGraph printed = print(graph);
  const Payload& payload = printed.payloads[0];
  EXPECT_TRUE(payload.key == "state" && payload.meta == pair);
  const PayloadSource source = [&](const std::string&, const TensorMeta*) { return payload.data; };
  EXPECT_EQ(to_string(must(parse(context(), printed.text, source))), printed.text);
  EXPECT_GE(text_format_version, 1);
  EXPECT_THAT(to_dot(graph, DotOptions{.collapses_siblings = false}), HasSubstr("aten.add_.Tensor"));
}

struct Notes {
  static constexpr std::string_view registry_name = "host.notes";
  int count = 0;
};

Status infer_probe(Call& call) {
  const TensorMeta& self = call.tensor("self");
  EXPECT_TRUE(&self == &call.self() && call.meta(call.args()[0]) == call.tensors()[0] && call.device() == Device{});
  EXPECT_TRUE(call.type(*call.arg("self").get<Value>()).tensor() && call.has("dims") && !call.flag("twice"));
  WEFT_ASSIGN(const std::int64_t dim, call.dim("dim", self.rank()));
  WEFT_ASSIGN(const std::vector<std::int64_t> dims, call.dims("dims", self.rank()));
  WEFT_ASSIGN(const Sizes sizes, call.sizes("dims"));
  WEFT_ASSIGN(const Size length, call.size("length", 4));
  EXPECT_TRUE(call.op().name == "host.probe" && call.size(Arg(dim)) == dims[0] && sizes.size() == 1);
  call.edit("twice") = true;
  call.set_written("self");
  call.set_ordered();
  call.set_layout_use(LayoutUse::opaque);
  WEFT_TRY(call.result(self));
  WEFT_TRY(call.result(DType::i64, {length}));
  WEFT_TRY(call.varying_result(DType::f32, {}));
  WEFT_TRY(call.exact_result(ScalarMeta{}));
  return call.view(self);
}

TEST(Release01, OpsOfTheHosts) {
  Context own;
  must(register_standard_ops(own));
  must(own.add_op("host.probe(Tensor self, int dim, int[1] dims, int? length=None, bool twice=False)",
                  OpDef{.name = "",
                        .params = {},
                        .infer = infer_probe,
                        .family = OpFamily::other,
                        .layout_use = LayoutUse::none,
                        .ordered = false,
                        .returns_list = false,
                        .differentiable = false,
                        .rewritable_subgraphs = false,
                        .in_place_twin = "",
                        .functional_twin = "",
                        .scatter_twin = "",
                        .view_twin = "",
                        .lower = nullptr,
                        .reshapes = false,
                        .clone_list = ""}));
  must(own.add_fallback_op("aten.relu(Tensor self)", {.infer = infer_probe}));
  must(own.add_synonym("host.look", "host.probe"));
  EXPECT_EQ(std::ranges::count(own.op_names(), "host.look"), 1);
  ++own.registry<Notes>().count;
  EXPECT_EQ(std::as_const(own).registry<Notes>().count, 1);

  const OpDef& op = *own.find_op("host.look");
  const Param& param = op.params[op.param_index("dims").value_or(0)];
  EXPECT_TRUE(op.is_known() && param.name == "dims" && param.kind == Param::Kind::integer && param.list);
  EXPECT_TRUE(!param.optional && !param.written && param.broadcast_length == 1 && !param.fallback);

  const Graph graph = graph_of("input %x: f32[2, 3]\n%a, %b, %c, %d, %e = host.look(%x, -1, 1)", own);
  std::vector<Arg> args = graph.first_node().args();
  EXPECT_TRUE(args[1] == 1 && args[4] == true);
  args[4] = false;
  const Inferred inferred = must(infer(op, args));
  const Inferred::Item& item = inferred.results[4];
  EXPECT_TRUE(item.aliasing == Aliasing::view && item.base == graph.inputs()[0] && inferred.results[2].varies);
  EXPECT_TRUE(inferred.written.size() == 1 && inferred.ordered && inferred.layout_use == LayoutUse::opaque);
  args[4] = false;
  const Type wider = contiguous_tensor(DType::f64, {2, 3});
  const auto widened = [&](Value) -> const Type& { return wider; };
  EXPECT_TRUE(must(infer(op, args, TypeOf(widened))).results[0].type == wider);
  EXPECT_TRUE(Call(op, args, widened).finish().results.empty());
}

TEST(Release01, SchemasAndFamilies) {
  Context own;
  must(
      own.add_op("host.all(Tensor a, Like b, Operand c, Scalar d, int e, float f, bool g, str h, DType i, Device j, "
                 "MemoryFormat k, Layout l, Graph m, Any n)",
                 {.infer = infer_probe}));
  std::vector<Param::Kind> kinds;
  for (const Param& param : own.find_op("host.all")->params) kinds.push_back(param.kind);
  using K = Param::Kind;
  EXPECT_THAT(kinds, ElementsAre(K::tensor, K::like, K::operand, K::scalar, K::integer, K::real, K::boolean, K::string,
                                 K::dtype, K::device, K::format, K::layout, K::subgraph, K::any));
  using enum OpFamily;
  const std::pair<const char*, OpFamily> families[] = {
      {"aten.relu", pointwise}, {"aten.t", view},        {"aten.cat", copy},         {"aten.mm", gemm},
      {"aten.sum", reduction},  {"aten.conv2d", window}, {"aten.sym_numel", scalar}, {"higher_order.cond", region},
      {"aten.zeros", factory}};
  for (const auto& [name, family] : families) EXPECT_EQ(must(context().op(name))->family, family);
}

}  // namespace
}  // namespace release
