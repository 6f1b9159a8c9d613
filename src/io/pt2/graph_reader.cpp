#include "io/pt2/graph_reader.hpp"

#include <limits>

#include "io/pt2/locations.hpp"
#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ir/tokens.hpp"
#include "weft/detail/ir/walk.hpp"
#include "weft/detail/ops/scalars.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

/// Returns the tag and content of an argument, which is an object with one field whose name is the tag.
Result<const Json::object_t::value_type*> tagged(const Json& argument) {
  if (!argument.is_object() || argument.size() != 1) return invalid("an argument must be an object with one field");
  return &*object_of(argument).begin();
}

/// Given the tag of a list, returns the tag of its items. Returns an empty string for any other tag.
std::string item_tag(const std::string& tag) {
  const auto* found = std::ranges::find(list_kinds, tag, &ListKind::tag);
  return found == std::end(list_kinds) ? "" : std::string(found->item);
}

double real_of(const Json& json) {
  if (json == "Infinity") return std::numeric_limits<double>::infinity();
  if (json == "-Infinity") return -std::numeric_limits<double>::infinity();
  return json == "NaN" ? std::numeric_limits<double>::quiet_NaN() : json.get<double>();
}

/// Whether the node squeezes a dynamic size that may be 1 at run time, which would change the result's rank. PyTorch
/// accepts 1 even for a size whose range starts at 2.
bool squeezes_dynamic_size(Node node) {
  if (!node.op().name.starts_with("aten.squeeze")) return false;
  const Value self = node.operand(0);
  const auto may_be_one = [&](std::int64_t d) { return !self.size(d).is_constant() && self.size(d).range().min <= 2; };
  bool found = false;
  const Arg dims = node.arg("dim");
  for (std::int64_t d = 0; d < self.rank(); ++d) {
    found |= may_be_one(d) && (dims.is_none() || dims == Arg(d) || std::ranges::count(dims.items(), Arg(d)) > 0);
  }
  return found;
}

/// Turns `sub.Tensor(number, tensor)` into `rsub.Scalar`. PyTorch's decompositions write `3 - x` that way, although the
/// schema of `sub.Tensor` does not allow it.
void normalize_subtraction_from_number(std::string& name, CallArgs& args) {
  if (name != "aten.sub.Tensor" || args.size() < 2 || args[0].name != "self" || args[1].name != "other") return;
  const auto is_tensor = [](const CallArg& arg) {
    return arg.value.get<Value>() && arg.value.get<Value>()->type().tensor();
  };
  if (is_tensor(args[0]) || !is_tensor(args[1])) return;
  name = "aten.rsub.Scalar";
  std::swap(args[0].value, args[1].value);
}

/// Returns the fields of a node that weft does not read. Unread fields of its arguments go under "inputs", by argument
/// name.
Json unread_fields(const Json& node) {
  Json fields = other_fields(node, {"target", "inputs", "outputs", "metadata", "name"});
  if (field(fields, "is_hop_single_tensor_return").is_null()) fields.erase("is_hop_single_tensor_return");
  for (const Json& input : array_of(node.at("inputs"))) {
    Json own = other_fields(input, {"name", "arg", "kind"});
    if (!own.empty()) fields["inputs"][string_of(input.at("name"))] = std::move(own);
  }
  return fields;
}

}  // namespace

GraphReader::GraphReader(Graph& graph, const Json& json, Shared shared) : graph_(graph), json_(json), shared_(shared) {
  Json fields = other_fields(
      json, {"inputs", "outputs", "nodes", "tensor_values", "sym_int_values", "sym_bool_values", "sym_float_values"});
  for (const auto& [name, meta] : object_of(json.at("tensor_values"))) {
    Json own = other_fields(meta, {"dtype", "sizes", "strides", "storage_offset", "device", "layout", "requires_grad"});
    if (!own.empty()) fields["tensor_values"][name] = std::move(own);
  }
  graph.metadata()[key::fields] = dump_json(fields);
  if (shared.is_functional) graph.metadata()[std::string(functional_mark)] = "true";
}

Value GraphReader::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? Value() : found->second;
}

Status GraphReader::define(const std::string& name, Value value) {
  if (!values_.emplace(name, value).second) return invalid("the value {} is defined twice", quote(name));
  graph_.set_name(value, name);
  return {};
}

std::optional<GraphReader::ValueName> GraphReader::value_name(const std::string& tag, const Json& content) {
  if (tag == "as_tensor") return ValueName{string_of(content.at("name")), "tensor_values"};
  if (tag == "as_custom_obj") return ValueName{string_of(content.at("name")), "custom_obj_values"};
  if (!tag.starts_with("as_sym_") || !content.contains("as_name")) return std::nullopt;
  return ValueName{string_of(content.at("as_name")), tag.substr(3) + "_values"};
}

Type GraphReader::read_tensor_type(const Json& json) {
  // A sparse tensor has no strides to reason about, so it is carried as an object.
  if (json.at("layout") != strided_layout)
    return ScalarMeta{.kind = ScalarMeta::Kind::object, .origin = dump_json({{"tensor_values", json}})};
  TensorMeta meta{dtype_of(integer_of(json.at("dtype"))), {}, Layout{}, device_of(json.at("device"))};
  for (const Json& size : array_of(json.at("sizes"))) meta.sizes.push_back(shared_.sizes.read(size));
  for (const Json& stride : array_of(json.at("strides"))) meta.layout->strides.push_back(shared_.sizes.read(stride));
  meta.layout->offset = shared_.sizes.read(json.at("storage_offset"));
  return meta;
}

Result<Type> GraphReader::recorded_type(const ValueName& value) {
  const Json& table = field(json_, value.table);
  if (!table.contains(value.name)) return invalid("{} has no entry for {}", value.table, quote(value.name));
  return at_place(value.table + " of " + quote(value.name), [&]() -> Result<Type> {
    using Kind = ScalarMeta::Kind;
    const Json& entry = table.at(value.name);
    if (value.table == "tensor_values") return read_tensor_type(entry);
    if (value.table == "sym_int_values") return ScalarMeta{Kind::integer, shared_.sizes.read(entry)};
    const Kind kind = value.table == "sym_bool_values"    ? Kind::boolean
                      : value.table == "sym_float_values" ? Kind::floating
                                                          : Kind::object;
    return ScalarMeta{.kind = kind, .origin = dump_json({{value.table, entry}})};
  });
}

Result<Value> GraphReader::add_input(const Json& argument, Input input, const std::optional<Type>& stored) {
  WEFT_ASSIGN(const auto* entry, tagged(argument));
  const std::optional<ValueName> value = value_name(entry->first, entry->second);
  if (!value) {
    input.metadata[key::literal] = dump_json(argument);
    return graph_.add_input("literal", ScalarMeta{ScalarMeta::Kind::object}, std::move(input));
  }
  WEFT_ASSIGN(const Type type, recorded_type(*value));
  if (stored && types_conflict(type, *stored)) {
    return invalid("the graph records its type as {}, but it is stored as {}", to_string(type), to_string(*stored));
  }
  if (type.tensor() && !stored)
    input.requires_grad = field(json_.at(value->table).at(value->name), "requires_grad") == true;
  WEFT_ASSIGN(const Value added, graph_.add_input("", stored.value_or(type), std::move(input)));
  WEFT_TRY(define(value->name, added));
  return added;
}

Result<Arg> GraphReader::read_arg(const Json& argument) {
  WEFT_ASSIGN(const auto* entry, tagged(argument));
  return read_tagged(entry->first, entry->second);
}

Result<Arg> GraphReader::read_tagged(const std::string& tag, const Json& content) {
  if (const std::optional<ValueName> value = value_name(tag, content)) {
    if (const Value found = find(value->name)) return found;
    return invalid("the value {} is used before it is defined", quote(value->name));
  }
  if (const std::string each = item_tag(tag); !each.empty()) {
    Arg::List items;
    for (const Json& item : array_of(content)) {
      WEFT_ASSIGN(items.emplace_back(), read_tagged(each, item));
    }
    return items;
  }
  if (tag == "as_string_to_argument") {
    Arg::List entries{dictionary_marker()};
    for (const auto& [name, item] : object_of(content)) {
      WEFT_ASSIGN(const Arg value, read_arg(item));
      entries.push_back(Arg::list({name, value}));
    }
    return entries;
  }
  if (tag.starts_with("as_sym_") || tag == "as_optional_tensor") return read_arg(content);
  if (tag == "as_none") return Arg();
  if (tag == "as_int") return integer_of(content);
  if (tag == "as_float") return real_of(content);
  if (tag == "as_bool") return content.get<bool>();
  if (tag == "as_string") return string_of(content);
  if (tag == "as_scalar_type") return dtype_of(integer_of(content));
  if (tag == "as_device") return device_of(content);
  if (tag == "as_graph") return read_subgraph(content);
  if (tag == "as_memory_format" && content >= 1 && content <= 4)
    return static_cast<MemoryFormat>(integer_of(content) - 1);

  const std::string text = dump_json({{tag, content}});
  if (text.find("\"name\":") == std::string::npos && text.find("\"as_name\":") == std::string::npos)
    return Foreign{text};
  return unsupported("an argument has the unknown tag {}, and may refer to values", quote(tag));
}

Result<Arg> GraphReader::read_subgraph(const Json& json) {
  const std::string& name = string_of(json.at("name"));
  return at_place("subgraph " + quote(name), [&]() -> Result<Arg> {
    const Json& body = json.at("graph");
    Graph graph(graph_.context(), graph_.symbols());
    graph.metadata()[key::name] = name;
    GraphReader reader(graph, body, shared_);
    if (++reader.shared_.subgraph_depth > max_subgraph_depth) return too_deeply_nested();
    for (const Json& input : array_of(body.at("inputs"))) WEFT_TRY(reader.add_input(input));
    WEFT_TRY(reader.read_nodes());
    for (const Json& output : array_of(body.at("outputs"))) {
      WEFT_ASSIGN(Arg value, reader.read_arg(output));
      WEFT_TRY(graph.add_output({std::move(value)}));
    }
    return Arg(std::make_shared<const Graph>(std::move(graph)));
  });
}

Result<GraphReader::Outputs> GraphReader::read_outputs(const Json& node) {
  Outputs outputs;
  for (const Json& output : array_of(node.at("outputs"))) {
    WEFT_ASSIGN(const auto* entry, tagged(output));
    const auto& [tag, content] = *entry;
    const std::string each = item_tag(tag);
    outputs.structure.push_back(tag == "as_none" ? Json() : each.empty() ? Json(true) : Json(content.size()));
    if (tag == "as_none") continue;
    for (const Json& item : each.empty() ? Json::array_t{content} : array_of(content)) {
      const std::optional<ValueName> value = value_name(each.empty() ? tag : each, item);
      if (!value) return unsupported("an output with the tag {} names no value", quote(tag));
      outputs.values.push_back(*value);
    }
  }
  return outputs;
}

Result<Node> GraphReader::create_known(const OpDef& op, CallArgs args, const std::vector<Type>& types) {
  static const Arg strided = Foreign{dump_json({{"as_layout", strided_layout}})};
  for (CallArg& arg : args) {
    if (is_positional(op.name)) arg.name.clear();
    if (arg.value == strided) arg.value = {};
  }
  if (is_variadic(op.name) && args.size() + 1 >= op.params.size()) {
    const auto first = args.begin() + std::ssize(op.params) - 1;
    Arg::List operands;
    for (auto arg = first; arg != args.end(); ++arg) operands.push_back(arg->value);
    args.erase(first, args.end());
    args.emplace_back(std::move(operands));
  }
  if (std::ranges::any_of(types, [](const Type& type) { return !type.tensor() && type.has_storage(); })) {
    return unsupported("a result is not a strided tensor");
  }
  WEFT_ASSIGN(const Node node, graph_.create(op, std::move(args), &types));
  if (shared_.warnings && squeezes_dynamic_size(node)) {
    shared_.warnings->push_back(
        fmt::format("{} is given the dynamic sizes {}; weft assumes these sizes never to be 1, as the archive does",
                    op.name, to_string(node.operand(0).sizes())));
  }
  if (shared_.warnings && node.layout_use() == LayoutUse::opaque && op.layout_use != LayoutUse::opaque) {
    shared_.warnings->push_back(fmt::format(
        "the archive records other strides for {} {} than weft infers; its operands will keep their layouts", op.name,
        to_string(node.result().type())));
  }
  return node;
}

/// Whether the call is valid, but its inferred result is a float of another width than the archive records. That
/// happens in a graph exported inside `torch.autocast`, which leaves no other trace. Warns the first time.
bool GraphReader::has_autocast_dtypes(const OpDef& op, CallArgs args, const std::vector<Type>& types) {
  const Graph::Checkpoint mark = graph_.checkpoint();
  const Result<Node> probe = graph_.create(op, std::move(args));
  const auto differs_in_width = [](Value result, const Type& type) {
    const auto is_cast = [](DType dtype) { return is_floating(dtype) && dtype != DType::f64; };
    const TensorMeta* meta = type.tensor();
    return meta && is_cast(meta->dtype) && is_cast(result.dtype()) && meta->dtype != result.dtype() &&
           !sizes_conflict(meta->sizes, result.sizes());
  };
  const bool found =
      probe && probe->result_count() == types.size() && !types.empty() && differs_in_width(probe->result(), types[0]);
  graph_.rollback(mark);
  if (found && shared_.warnings && !std::exchange(has_warned_of_autocast_, true)) {
    shared_.warnings->push_back(
        fmt::format("{} gives {}, as it does under autocast, so weft leaves such ops alone; to have them optimised, "
                    "call run_decompositions({{}}) inside autocast before saving",
                    op.name, to_string(types[0].tensor()->dtype)));
  }
  return found;
}

Status GraphReader::read_node(const Json& json, ModuleStacks* modules) {
  std::string name = op_name(string_of(json.at("target")));
  const bool outer_autocast = shared_.in_autocast;
  shared_.in_autocast |= name == "higher_order.wrap_with_autocast";
  CallArgs args;
  std::string kinds;
  for (const Json& input : array_of(json.at("inputs"))) {
    WEFT_ASSIGN(Arg value, read_arg(input.at("arg")));
    args.emplace_back(string_of(input.at("name")), std::move(value));
    kinds += field(input, "kind") == 1 ? '1' : field(input, "kind") == 2 ? '2' : '0';
  }
  shared_.in_autocast = outer_autocast;
  normalize_subtraction_from_number(name, args);

  WEFT_ASSIGN(const Outputs outputs, read_outputs(json));
  std::vector<Type> types;
  for (const ValueName& value : outputs.values) {
    WEFT_ASSIGN(Type type, recorded_type(value));
    types.push_back(std::move(type));
  }
  Metadata metadata;
  for (const auto& [entry, value] : object_of(json.at("metadata")))
    metadata[entry] = value.is_string() ? string_of(value) : dump_json(value);
  if (const Json fields = unread_fields(json); !fields.empty()) metadata[key::fields] = dump_json(fields);
  const Json& node_name = field(json, "name");
  if (node_name.is_string() && (types.empty() || node_name != outputs.values[0].name))
    metadata[key::name] = string_of(node_name);

  // `torch.tensor([...])` is exported as `detach_` of a `lift_fresh_copy`. Nothing else has seen that copy, so the call
  // is read as a `detach`, which writes nothing.
  const bool detaches_literal = name == "aten.detach_" && args.size() == 1 &&
                                args[0].value.value_or(Value()).producer().is("aten.lift_fresh_copy");
  const OpDef* op = graph_.context().find_op(detaches_literal ? "aten.detach" : name);
  const bool omits_results = !types.empty() && std::ranges::count(outputs.structure, Json()) > 0;
  shared_.functorch_level += functorch_level_change(name);
  const bool is_modelled = op && !omits_results && shared_.functorch_level <= 0;
  Result<Node> node = is_modelled ? create_known(*op, args, types) : unsupported("the op is unknown");
  if (!node &&
      (node.error().kind == Error::Kind::unsupported || shared_.in_autocast || has_autocast_dtypes(*op, args, types))) {
    const UnknownEffects effects = assumed_effects(name, args, kinds, shared_.is_functional);
    node = graph_.create_unknown(name, std::move(args), types, effects);
    metadata[key::kinds] = kinds;
    metadata[key::outputs] = dump_json(outputs.structure);
  }
  if (!node) return node.error();
  if (modules && modules->is_at_boundary(metadata)) {
    WEFT_ASSIGN(const OpDef* boundary, graph_.context().op(module_boundary));
    WEFT_ASSIGN(const Node barrier, graph_.create(*boundary, {}));
    graph_.insert(barrier);
  }
  graph_.insert(*node);
  graph_.set_location(*node, location_of(metadata));
  graph_.set_metadata(*node, std::move(metadata));
  for (std::size_t i = 0; i < types.size(); ++i) WEFT_TRY(define(outputs.values[i].name, node->result(i)));
  return {};
}

Status GraphReader::read_nodes(ModuleStacks* modules) {
  std::size_t index = 0;
  for (const Json& node : array_of(json_.at("nodes"))) {
    // Older archives have no node names, but one result's name serves as well.
    static const Json::json_pointer first_result("/outputs/0/as_tensor/name");
    const Json& name = node.contains(first_result) ? node.at(first_result) : field(node, "name");
    const std::string place = fmt::format("node {}{}", index++, name.is_string() ? " " + quote(string_of(name)) : "");
    WEFT_TRY(at_place(place, [&] { return read_node(node, modules); }));
  }
  return {};
}

}  // namespace weft::inline v1::detail::pt2
