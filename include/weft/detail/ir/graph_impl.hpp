#pragma once

#include "weft/detail/ir/bind.hpp"
#include "weft/detail/ir/handles_impl.hpp"
#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ir/polynomial.hpp"
#include "weft/detail/ir/schema.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1 {
namespace detail {

inline Status check_symbols(const SymbolTable& symbols, const Type& type) {
  const auto is_own = [&](Size size) {
    return size.is_constant() || size.is_unknown() || size.polynomial()->table == &SizePool::of(symbols);
  };
  const TensorMeta* meta = type.tensor();
  bool are_own = meta ? std::ranges::all_of(meta->sizes, is_own) : is_own(type.scalar()->value);
  if (meta && meta->layout)
    are_own &= std::ranges::all_of(meta->layout->strides, is_own) && is_own(meta->layout->offset);
  return are_own ? Status() : invalid("{} has a symbol of another graph", to_string(type));
}

inline Type with_layout(Type type) {
  const TensorMeta* meta = type.tensor();
  return meta && !meta->layout ? contiguous_tensor(meta->dtype, meta->sizes, meta->device) : std::move(type);
}

inline Status check_input(const SymbolTable& symbols, const Type& type, const Input& input) {
  WEFT_TRY(check_symbols(symbols, type));
  const TensorMeta* meta = type.tensor();
  if (meta) WEFT_TRY(check_meta(*meta));
  if (input.kind == InputKind::user) return input.data ? invalid("a user input cannot have data") : Status();
  if (!meta) return invalid("a weight or constant must be a tensor");
  if (!input.data) return {};
  if (!is_static(*meta)) return invalid("a tensor with data needs constant sizes and strides");
  if (storage_bytes(*meta) <= input.data.size()) return {};
  return invalid("{} needs {} bytes, but its data has {}", to_string(*meta), storage_bytes(*meta), input.data.size());
}

}  // namespace detail

WEFT_INLINE Graph::Graph(const Context& context, std::shared_ptr<SymbolTable> symbols)
    : data_(std::make_unique<detail::GraphData>()) {
  data_->context = &context;
  data_->symbols = std::move(symbols);
  data_->locations.intern({});
  data_->node_metadata.intern({});
}

WEFT_INLINE Graph::Graph(const Graph& other) : data_(std::make_unique<detail::GraphData>(*other.data_)) {}

WEFT_INLINE Graph::Graph(Graph&&) noexcept = default;
WEFT_INLINE Graph& Graph::operator=(Graph&&) noexcept = default;
WEFT_INLINE Graph::~Graph() = default;

WEFT_INLINE Graph& Graph::operator=(const Graph& other) {
  if (!data_) return *this = Graph(other);
  *data_ = detail::GraphData(*other.data_);  // `other` may be a subgraph that only this graph owns.
  return *this;
}

WEFT_INLINE const Context& Graph::context() const { return *data_->context; }
WEFT_INLINE const std::shared_ptr<SymbolTable>& Graph::symbols() const { return data_->symbols; }
WEFT_INLINE Metadata& Graph::metadata() { return data_->metadata; }
WEFT_INLINE const Metadata& Graph::metadata() const { return data_->metadata; }
WEFT_INLINE std::map<std::string, Bytes>& Graph::attachments() { return data_->attachments; }
WEFT_INLINE const std::map<std::string, Bytes>& Graph::attachments() const { return data_->attachments; }
WEFT_INLINE Node Graph::operator[](NodeId id) const { return {data_.get(), id}; }
WEFT_INLINE Value Graph::operator[](ValueId id) const { return {data_.get(), id}; }

WEFT_INLINE bool Graph::owns(Value value) const {
  return value.graph_ == data_.get() && value.id().index < data_->values.size();
}

WEFT_INLINE bool Graph::owns(Node node) const {
  return node.graph_ == data_.get() && node.id().index < data_->nodes.size();
}

WEFT_INLINE Status Graph::status() const { return data_->status; }
WEFT_INLINE std::size_t Graph::node_count() const { return data_->placed_count; }
WEFT_INLINE bool Graph::has_writers() const { return data_->writer_count > 0; }
WEFT_INLINE bool Graph::has_rewritable_subgraphs() const { return data_->region_count > 0; }
WEFT_INLINE Node Graph::first_node() const { return (*this)[data_->first]; }
WEFT_INLINE Node Graph::last_node() const { return (*this)[data_->last]; }

WEFT_INLINE std::vector<Node> Graph::nodes() const {
  std::vector<Node> all;
  all.reserve(node_count());
  for (Node node = first_node(); node; node = node.next()) all.push_back(node);
  return all;
}

WEFT_INLINE Values Graph::inputs() const {
  Values all;
  for (const detail::InputData& input : data_->inputs) {
    if (input.value) all.push_back((*this)[input.value]);
  }
  return all;
}

WEFT_INLINE std::size_t Graph::output_count() const { return data_->outputs.size(); }

WEFT_INLINE Output Graph::output(std::size_t index) const {
  if (index >= output_count()) return {};
  const auto used = [&](detail::UseId use) { return use ? (*this)[(*data_)[use].value] : Value(); };
  const auto& [literal, use, target, kind, metadata] = data_->outputs[index];
  return {use ? used(use) : literal, kind, used(target), metadata};
}

WEFT_INLINE std::vector<Output> Graph::outputs() const {
  std::vector<Output> all;
  all.reserve(output_count());
  for (std::size_t i = 0; i < output_count(); ++i) all.push_back(output(i));
  return all;
}

WEFT_INLINE Result<Value> Graph::add_input(std::string name, Type type, Input input) {
  if (input.data) type = detail::with_layout(std::move(type));
  WEFT_TRY(detail::check_input(*symbols(), type, input));
  const ValueId id(data_->values.size());
  data_->values.push_back({.name = data_->add_name(std::move(name)),
                           .type = data_->types.intern(std::move(type)),
                           .index = static_cast<std::uint32_t>(data_->inputs.size())});
  data_->inputs.push_back({std::move(input), id});
  return (*this)[id];
}

WEFT_INLINE Status Graph::add_output(Output output) {
  WEFT_TRY(check_output(output));
  const auto use = [&](Value value, Access access) {
    if (!value) return detail::UseId();
    const detail::UseId id(data_->uses.size());
    data_->uses.push_back({value, {}, static_cast<std::uint32_t>(data_->outputs.size()), access});
    data_->link_use(id);
    return id;
  };
  const Value value = output.value.value_or(Value());
  data_->outputs.push_back({value ? Arg() : output.value, use(value, Access::read), use(output.target, Access::write),
                            output.kind, std::move(output.metadata)});
  return {};
}

WEFT_INLINE Result<Node> Graph::create(const OpDef& op, CallArgs given, const std::vector<Type>* declared) {
  const auto attempt = [&]() -> Result<Node> {
    if (!op.is_known()) return invalid("the op has no inference");
    WEFT_TRY(check_call(given, declared));
    WEFT_ASSIGN(std::vector<Arg> args, detail::bind_and_normalise(op, std::move(given)));
    const auto type_of = [](Value value) -> const Type& { return value.type(); };
    const auto recorded = declared ? detail::Recorded::of(*declared) : detail::Recorded();
    WEFT_ASSIGN(Inferred inferred, detail::infer_call(op, args, type_of, recorded));
    if (declared) WEFT_TRY(detail::adopt_declared(inferred, *declared));
    return store(op, std::move(args), std::move(inferred));
  };
  Result<Node> node = attempt();
  return node ? node : node.error().at(op.name);
}

WEFT_INLINE Result<Node> Graph::create_unknown(const std::string& name, CallArgs given,
                                               const std::vector<Type>& results, const UnknownEffects& effects) {
  if (const Status status = check_call(given, &results); !status) return status.error().at(name);
  OpDef op{.name = name, .layout_use = LayoutUse::opaque, .ordered = effects.ordered};
  bool has_tensor = std::ranges::any_of(results, &Type::tensor), has_scalar_operand = false;
  for (const CallArg& arg : given) {
    arg.value.for_each_leaf([&](const Arg& leaf) {
      has_tensor |= leaf.get<Value>() && leaf.get<Value>()->is_tensor();
      has_scalar_operand |= !leaf.value_or(Value()).type().has_storage();
    });
  }
  // An ordered call without any tensors can only exist to change global state, such as the grad mode.
  op.barrier = effects.ordered && !has_tensor;
  if (const auto& add_traits = context().registry<detail::CarriedOps>().add_traits) add_traits(op, has_scalar_operand);
  std::string key = fmt::format("{} {} {} {}", detail::quote(name), effects.writes, effects.ordered, op.barrier);
  std::vector<Arg> args;
  for (CallArg& arg : given) {
    const bool is_named = !effects.writes && std::ranges::count(effects.written, arg.name) > 0;
    key += detail::quote(arg.name) + (is_named ? "!" : "");
    op.params.push_back({.name = std::move(arg.name),
                         .kind = is_named ? Param::Kind::tensor : Param::Kind::any,
                         .written = effects.writes || is_named});
    args.push_back(std::move(arg.value));
  }
  std::shared_ptr<const OpDef>& stored = data_->unknown_ops[key];
  if (!stored) stored = std::make_shared<const OpDef>(std::move(op));

  Inferred inferred{{}, {}, effects.ordered, stored->layout_use};
  for (const Type& type : results) {
    inferred.results.push_back({type, effects.aliases && type.has_storage() ? Aliasing::anything : Aliasing::fresh});
  }
  return store(*stored, std::move(args), std::move(inferred));
}

WEFT_INLINE void Graph::insert(Node node, Node next) {
  if (!accepts("insert", node) || (next && !accepts("insert", next))) return;
  if (node.is_placed() || (next && !next.is_placed()))
    return refuse("insert", invalid("the node must be unplaced, and the node to follow it must be placed"));
  data_->link_node(node, next);
  for (std::size_t i = 0; i < node.operand_count(); ++i) data_->link_use(data_->operand_use(node, i));
}

WEFT_INLINE Graph::Checkpoint Graph::checkpoint() const {
  return {data_->nodes.size(), data_->values.size(), data_->uses.size(), data_->inputs.size()};
}

WEFT_INLINE void Graph::rollback(const Checkpoint& mark) {
  data_->nodes.resize(mark.nodes);
  data_->values.resize(mark.values);
  data_->uses.resize(mark.uses);
  data_->inputs.resize(mark.inputs);
}

WEFT_INLINE void Graph::set_name(Value value, std::string name) {
  if (accepts("set_name", value)) (*data_)[value.id()].name = data_->add_name(std::move(name));
}

WEFT_INLINE void Graph::copy_name(Value from, Value to) {
  if (accepts("copy_name", from, to)) (*data_)[to.id()].name = (*data_)[from.id()].name;
}

WEFT_INLINE void Graph::set_tag(Value value, std::uint64_t tag) {
  if (accepts("set_tag", value)) (*data_)[value.id()].tag = tag;
}

WEFT_INLINE void Graph::set_tag(Node node, std::uint64_t tag) {
  if (accepts("set_tag", node)) (*data_)[node.id()].tag = tag;
}

WEFT_INLINE void Graph::set_metadata(Node node, Metadata metadata) {
  if (accepts("set_metadata", node)) (*data_)[node.id()].metadata = data_->node_metadata.intern({std::move(metadata)});
}

WEFT_INLINE void Graph::set_metadata(Value input, Metadata metadata) {
  if (!accepts("set_metadata", input)) return;
  if (!input.input()) return refuse("set_metadata", invalid("the value is not an input"));
  data_->inputs[(*data_)[input.id()].index].input.metadata = std::move(metadata);
}

WEFT_INLINE void Graph::set_location(std::span<const Node> nodes, Location location) {
  const std::uint32_t stored = data_->locations.intern({std::move(location)});
  for (const Node node : nodes) {
    if (accepts("set_location", node)) (*data_)[node.id()].location = stored;
  }
}

WEFT_INLINE Status Graph::set_data(Value input, Bytes data) {
  if (!owns(input) || !input.input() || !input.is_defined())
    return invalid("only an input of this graph can be given data");
  Type type = data ? detail::with_layout(input.type()) : input.type();
  WEFT_TRY(detail::check_input(*symbols(), type, {.kind = input.input()->kind, .data = data}));
  set_type(input, std::move(type));
  data_->inputs[(*data_)[input.id()].index].input.data = std::move(data);
  return {};
}

WEFT_INLINE void Graph::set_type(Value value, Type type) {
  if (const Status own = detail::check_symbols(*symbols(), type); !own) return refuse("set_type", own.error());
  if (accepts("set_type", value)) (*data_)[value.id()].type = data_->types.intern(std::move(type));
}

WEFT_INLINE void Graph::replace_uses(Value from, Value to) {
  if (!accepts("replace_uses", from) || !accepts_operand("replace_uses", to)) return;
  while (from != to && from.use_count() > 0) data_->redirect((*data_)[from.id()].first_use, to);
}

WEFT_INLINE void Graph::set_operand(Node node, std::size_t index, Value value) {
  if (!accepts("set_operand", node) || !accepts_operand("set_operand", value)) return;
  if (!node.is_placed() || index >= node.operand_count())
    return refuse("set_operand", invalid("the node is not placed, or has no operand {}", index));
  data_->redirect(data_->operand_use(node, index), value);
}

WEFT_INLINE void Graph::set_output(std::size_t index, Value value) {
  if (index >= output_count() || !data_->outputs[index].use)
    return refuse("set_output", invalid("output {} does not exist, or is a literal", index));
  if (accepts_operand("set_output", value)) data_->redirect(data_->outputs[index].use, value);
}

WEFT_INLINE void Graph::set_attribute(Node node, std::size_t param_index, Arg attribute) {
  if (!accepts("set_attribute", node)) return;
  if (param_index >= node.op().params.size())
    return refuse("set_attribute", invalid("{} has no parameter {}", node.op().name, param_index));
  std::uint32_t& stored = (*data_)[node.id()].args;
  std::vector<Arg> args = data_->arg_lists[stored].content;
  args[param_index] = std::move(attribute);
  stored = data_->arg_lists.intern({std::move(args)});
}

WEFT_INLINE void Graph::swap_twin(Node node, const OpDef& twin) {
  if (!accepts("swap_twin", node)) return;
  if (twin.params.size() != node.op().params.size() || node.operand_count() == 0 || node.result_count() != 1)
    return refuse("swap_twin", invalid("{} is not a twin of {}", twin.name, node.op().name));
  const bool writes = twin.params[0].written;
  if (node.is_placed() && writes != node.effects().writes) writes ? ++data_->writer_count : --data_->writer_count;
  (*data_)[node.id()].op = &twin;
  (*data_)[node.id()].effects.writes = writes;
  (*data_)[data_->operand_use(node, 0)].access = writes ? Access::write : Access::read;
  (*data_)[node.result().id()].aliasing = writes ? Aliasing::view : Aliasing::fresh;
  (*data_)[node.result().id()].index = 0;
}

WEFT_INLINE void Graph::erase(Node node) {
  if (!accepts("erase", node)) return;
  if (!node.is_placed()) return refuse("erase", invalid("the node is not placed"));
  for (std::size_t i = 0; i < node.operand_count(); ++i) data_->unlink_use(data_->operand_use(node, i));
  data_->unlink_node(node);
}

WEFT_INLINE void Graph::erase_input(Value input) {
  if (!accepts("erase_input", input)) return;
  if (!input.input()) return refuse("erase_input", invalid("the value is not an input"));
  detail::InputData& entry = data_->inputs[(*data_)[input.id()].index];
  entry.input.data = {};
  entry.value = {};
}

WEFT_INLINE void Graph::erase_outputs(const std::vector<bool>& erased) {
  if (erased.size() != output_count())
    return refuse("erase_outputs", invalid("one flag is needed for each of the {} outputs", output_count()));
  std::vector<detail::OutputData> all = std::exchange(data_->outputs, {});
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const detail::UseId use : {all[i].use, all[i].target}) {
      if (use && erased[i]) data_->unlink_use(use);
      if (use) (*data_)[use].index = static_cast<std::uint32_t>(data_->outputs.size());
    }
    if (!erased[i]) data_->outputs.push_back(std::move(all[i]));
  }
}

WEFT_INLINE void Graph::reorder(std::span<const Node> order) {
  std::vector<bool> is_listed(data_->nodes.size());
  std::size_t listed = 0;
  for (const Node node : order) {
    if (!owns(node) || !node.is_placed() || is_listed[node.id().index]) break;
    is_listed[node.id().index] = true;
    ++listed;
  }
  if (listed != order.size() || listed != node_count())
    return refuse("reorder", invalid("the order must hold every placed node once"));
  data_->first = data_->last = {};
  data_->placed_count = data_->writer_count = data_->region_count = 0;
  for (const Node node : order) data_->link_node(node, {});
}

WEFT_INLINE void Graph::refuse(std::string_view edit, const Error& error) {
  if (data_->status) data_->status = error.at(edit);
}

template <class... Handles>
bool Graph::accepts(std::string_view edit, Handles... handles) {
  const bool are_own = (owns(handles) && ...);
  if (!are_own) refuse(edit, invalid("a handle is null, or belongs to another graph"));
  return are_own;
}

WEFT_INLINE bool Graph::accepts_operand(std::string_view edit, Value value) {
  const Status usable = check_operand(value);
  if (!usable) refuse(edit, usable.error());
  return static_cast<bool>(usable);
}

WEFT_INLINE Status Graph::check_operand(Value value) const {
  if (!owns(value)) return invalid("an operand belongs to another graph");
  const bool is_erased = value.producer() ? value.producer().data().is_erased : !value.is_defined();
  return is_erased ? invalid("an operand has been erased") : Status();
}

WEFT_INLINE Status Graph::check_output(const Output& output) const {
  const Value value = output.value.value_or(Value()), target = output.target;
  if (output.value.get<Arg::List>() || output.value.get<Subgraph>()) return invalid("an output must be one value");
  if ((value && !owns(value)) || (target && !owns(target))) return invalid("the output belongs to another graph");
  for (const Value used : {value, target}) {
    if (used && !check_operand(used)) return invalid("the output has been erased");
  }
  if (output.kind != OutputKind::mutation) return target ? invalid("only a mutation has a target") : Status();
  if (!target.input() || !target.is_tensor() || !value || !value.is_tensor()) {
    return invalid("a mutation must copy a tensor into a tensor input");
  }
  if (!detail::sizes_conflict(value.sizes(), target.sizes())) return {};
  return invalid("{} cannot be written back to {}", to_string(value.meta()), to_string(target.meta()));
}

WEFT_INLINE Status Graph::check_call(const CallArgs& given, const std::vector<Type>* declared) const {
  Status status;
  for (const CallArg& arg : given) {
    arg.value.for_each_leaf([&](const Arg& leaf) {
      if (status && leaf.get<Value>()) status = check_operand(*leaf.get<Value>());
    });
  }
  WEFT_TRY(status);
  for (std::size_t i = 0; declared && i < declared->size(); ++i) {
    WEFT_TRY(detail::check_symbols(*symbols(), (*declared)[i]));
    if (const TensorMeta* meta = (*declared)[i].tensor()) WEFT_TRY(detail::check_meta(*meta));
  }
  return {};
}

WEFT_INLINE Node Graph::store(const OpDef& op, std::vector<Arg> args, Inferred inferred) {
  const NodeId id(data_->nodes.size());
  detail::NodeData node{.op = &op,
                        .first_operand = static_cast<std::uint32_t>(data_->uses.size()),
                        .first_result = static_cast<std::uint32_t>(data_->values.size()),
                        .result_count = static_cast<std::uint32_t>(inferred.results.size()),
                        .effects = {.ordered = inferred.ordered},
                        .layout_use = inferred.layout_use};
  for (std::size_t i = 0; i < args.size(); ++i) {
    const bool written = op.params[i].written || std::ranges::count(inferred.written, i) > 0;
    args[i].for_each_leaf([&](Arg& leaf) {
      const Value value = leaf.value_or(Value());
      if (!value) return;
      Access access = op.params[i].kind == Param::Kind::like ? Access::metadata : Access::read;
      if (written && value.type().has_storage()) access = Access::write;
      node.effects.writes |= access == Access::write;
      data_->uses.push_back({value, id, node.operand_count, access});
      leaf = detail::Slot{node.operand_count++};
    });
  }
  node.args = data_->arg_lists.intern({std::move(args)});
  data_->nodes.push_back(node);

  for (auto& [type, aliasing, base, varies] : inferred.results) {
    std::uint32_t index = 0;
    while (base && index + 1 < node.operand_count && (*this)[id].operand(index) != base) ++index;
    data_->values.push_back(
        {.type = data_->types.intern(std::move(type)), .producer = id, .index = index, .aliasing = aliasing});
  }
  return (*this)[id];
}

}  // namespace weft::inline v1
