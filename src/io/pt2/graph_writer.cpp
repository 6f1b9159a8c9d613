#include "io/pt2/graph_writer.hpp"

#include <cmath>
#include <set>

#include "weft/detail/ir/dtypes.hpp"
#include "weft/detail/ir/printer.hpp"
#include "weft/detail/ops/scalars.hpp"
#include "weft/detail/support/scanner.hpp"
#include "weft/ir/print.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

/// Returns the names that no value may have. Values become variables in Python code that PyTorch generates, and that
/// code needs these words itself.
UniqueNames reserved_names() {
  UniqueNames names;
  Scanner words(
      "False None True and as assert async await break class continue def del elif else except finally for from "
      "global if import in is lambda nonlocal not or pass raise return try while with yield "
      "self torch inf nan device slice pytree fx_pytree");
  while (!words.at_end()) names.reserve(words.name());
  return names;
}

std::string python_name(std::string name) {
  std::ranges::replace_if(name, std::not_fn(is_word_char), '_');
  return is_identifier(name) ? name : "v" + name;
}

Json real_json(double real) {
  if (std::isnan(real)) return "NaN";
  return std::isinf(real) ? Json(real > 0 ? "Infinity" : "-Infinity") : Json(real);
}

/// An archive's list of strings cannot hold `None`, so a member without an activation gets the name "none".
Arg with_named_identities(Arg::List activations) {
  std::ranges::replace(activations, Arg(), Arg(std::string("none")));
  return activations;
}

/// Returns `{table: entry}` for a type that weft only carries, as it was read from an archive. A boolean that did not
/// come from an archive gets a dummy entry, and any other such type is an error.
Result<Json> carried_type(const ScalarMeta& scalar) {
  using Kind = ScalarMeta::Kind;
  if (!scalar.origin.empty()) return parse_json(scalar.origin);
  // The loader needs an entry, but takes the value from the node when it runs.
  if (scalar.kind == Kind::boolean) return Json{{"sym_bool_values", {{"as_bool", true}}}};
  return unsupported("an archive cannot describe a value of type {}", to_string(scalar));
}

}  // namespace

GraphWriter::GraphWriter(const Graph& graph, const SympyWriter& sizes, const ModuleStacks* modules)
    : graph_(graph), sizes_(sizes), modules_(modules), node_names_(reserved_names()) {
  const auto suggested_name = [](Value value) { return python_name(natural_name(value)); };
  names_ = distinct_names(graph, suggested_name, node_names_);
}

Result<Json> GraphWriter::write_meta(const TensorMeta& meta, bool requires_grad) const {
  const Layout layout = meta.layout.value_or(contiguous_layout(meta.sizes));
  Json sizes = Json::array(), strides = Json::array();
  for (const Size size : meta.sizes) sizes.push_back(sizes_.write(size));
  for (const Size stride : layout.strides) strides.push_back(sizes_.write(stride));
  WEFT_ASSIGN(const std::int64_t code, code_of(meta.dtype));
  return Json{{"dtype", code},
              {"sizes", std::move(sizes)},
              {"strides", std::move(strides)},
              {"storage_offset", sizes_.write(layout.offset)},
              {"device", json_of(meta.device)},
              {"layout", strided_layout},
              {"requires_grad", requires_grad && may_have_gradient(meta.dtype)}};
}

Result<Json> GraphWriter::write_type(Value value) const {
  const ScalarMeta* scalar = value.type().scalar();
  if (!scalar) {
    WEFT_ASSIGN(Json meta, write_meta(value.meta(), value.input() && value.input()->requires_grad));
    return Json{{"tensor_values", std::move(meta)}};
  }
  if (scalar->kind == ScalarMeta::Kind::integer && !scalar->value.is_unknown())
    return Json{{"sym_int_values", sizes_.write(scalar->value)}};
  return value.input() && value.input()->metadata.contains(key::literal) ? Json() : carried_type(*scalar);
}

Json GraphWriter::write_metadata(Node node) const {
  Json metadata = Json::object();
  for (const auto& [name, text] : node.metadata()) {
    if (!name.starts_with(key::prefix)) metadata[name] = text;
  }
  if (modules_ && !kept_text(node.metadata(), ModuleStacks::key).starts_with(ModuleStacks::placeholder))
    metadata[ModuleStacks::key] = modules_->stack_of(node);
  // A fused node has inherited the stack trace of only one source, so write a trace that lists all sources.
  if (node.location().size() <= (metadata.contains("stack_trace") ? 1U : 0U)) return metadata;
  const auto frame = [](const Source& source) {
    return fmt::format("File \"{}\", line {}, in {}\n    ...", source.file, source.line,
                       source.module.empty() ? "forward" : source.module);
  };
  metadata["stack_trace"] = join(node.location(), frame, "\n  ");
  return metadata;
}

Result<Json> GraphWriter::write_value(Value value) const {
  const ScalarMeta* scalar = value.type().scalar();
  if (scalar && scalar->kind != ScalarMeta::Kind::object) {
    const char* tags[] = {"as_sym_int", "as_sym_bool", "as_sym_float"};
    return Json{{tags[static_cast<std::size_t>(scalar->kind)], {{"as_name", name(value)}}}};
  }
  WEFT_ASSIGN(const Json carried, scalar ? carried_type(*scalar) : Json::object());
  if (carried.contains("custom_obj_values")) return Json{{"as_custom_obj", carried.at("custom_obj_values")}};
  return Json{{"as_tensor", {{"name", name(value)}}}};
}

Result<Json> GraphWriter::write_input(Value input) {
  WEFT_ASSIGN(Json literal, kept_json(input.input()->metadata, key::literal));
  return literal.is_null() ? write_value(input) : literal;
}

Result<Json> GraphWriter::write_list(const Arg::List& items) {
  if (!items.empty() && items[0] == dictionary_marker()) {
    Json entries = Json::object();
    for (const Arg& entry : std::span(items).subspan(1)) {
      if (entry.items().size() != 2) return invalid("a dictionary entry must be a key and a value");
      WEFT_ASSIGN(entries[entry.items()[0].value_or(std::string())], write_arg(entry.items()[1]));
    }
    return Json{{"as_string_to_argument", std::move(entries)}};
  }
  Json written = Json::array();
  std::set<std::string> tags;
  for (const Arg& item : items) {
    WEFT_ASSIGN(Json json, write_arg(item));
    if (item != Arg(Arg::List())) tags.insert(object_of(json).begin()->first);
    written.push_back(std::move(json));
  }
  if (tags.empty()) return Json{{items.empty() ? "as_ints" : "as_int_lists", std::vector(items.size(), Json::array())}};

  for (const ListKind& kind : list_kinds) {
    const auto fits = [&](const std::string& tag) {
      return tag == kind.item || std::ranges::count(kind.wrapped, tag) > 0;
    };
    if (!std::ranges::all_of(tags, fits)) continue;
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (items[i] == Arg(Arg::List())) written[i] = Json::array();
      if (written[i].contains(kind.item)) written[i] = Json(written[i].at(kind.item));
    }
    return Json{{kind.tag, std::move(written)}};
  }
  return unsupported("an archive cannot hold a list of {}", join(tags));
}

Result<Json> GraphWriter::write_subgraph(const Graph& graph) {
  WEFT_ASSIGN(JsonText text, GraphWriter(graph, sizes_).write(graph.inputs(), graph.outputs()));
  WEFT_ASSIGN(Json body, parse_json(std::move(text).finish()));
  const std::string suggested_name = python_name(std::string(kept_text(graph.metadata(), key::name, "subgraph")));
  return Json{{"as_graph", {{"name", node_names_.make(suggested_name)}, {"graph", std::move(body)}}}};
}

Result<Json> GraphWriter::write_arg(const Arg& arg) {
  if (const auto* value = arg.get<Value>()) return write_value(*value);
  if (const auto* items = arg.get<Arg::List>()) return write_list(*items);
  if (const auto* graph = arg.get<Subgraph>()) return write_subgraph(**graph);
  if (const auto* flag = arg.get<bool>()) return Json{{"as_bool", *flag}};
  if (const auto* integer = arg.get<std::int64_t>()) return Json{{"as_int", *integer}};
  if (const auto* real = arg.get<double>()) return Json{{"as_float", real_json(*real)}};
  if (const auto* text = arg.get<std::string>()) return Json{{"as_string", *text}};
  if (const auto* device = arg.get<Device>()) return Json{{"as_device", json_of(*device)}};
  if (const auto* format = arg.get<MemoryFormat>()) return Json{{"as_memory_format", static_cast<int>(*format) + 1}};
  if (const auto* dtype = arg.get<DType>()) {
    WEFT_ASSIGN(const std::int64_t code, code_of(*dtype));
    return Json{{"as_scalar_type", code}};
  }
  if (const auto* foreign = arg.get<Foreign>()) {
    Result<Json> json = parse_json(foreign->text);
    if (json && json->is_object() && json->size() == 1) return json;
    return unsupported("the foreign argument {} is not from an archive", quote(foreign->text));
  }
  return Json{{"as_none", true}};
}

Result<Json> GraphWriter::write_inputs(Node node) {
  const OpDef& op = node.op();
  const bool positional = op.is_known() && is_positional(op.name);
  const std::string_view kinds = kept_text(node.metadata(), key::kinds);
  std::vector<Arg> args = node.args();
  if (op.is_known() && is_variadic(op.name)) {
    const Arg::List operands = args.back().items();
    args.pop_back();
    args.insert(args.end(), operands.begin(), operands.end());
  }
  // If an unknown op writes but its name does not show that, pass its tensors by keyword. `assumed_effects` takes a
  // tensor keyword argument as a write when the archive is read again.
  const bool hides_write = !op.is_known() && node.effects().writes && !assumed_effects(op.name, {}, "").writes;
  Json inputs = Json::array();
  for (std::size_t i = 0; i < args.size(); ++i) {
    const Param& param = op.params[std::min(i, op.params.size() - 1)];
    if (!positional && param.fallback == args[i]) continue;
    if (op.is_fused() && param.name == "activations") args[i] = with_named_identities(args[i].items());
    Json input{{"name", positional && op.family == OpFamily::region ? "" : param.name}};
    WEFT_ASSIGN(input["arg"], write_arg(args[i]));
    // Without a kind the loader binds by name, so that defaults can be left out anywhere.
    const bool is_tensor = args[i].get<Value>() || (!args[i].items().empty() && args[i].items()[0].get<Value>());
    const char usual_kind = hides_write && is_tensor ? '2' : '0';
    const char kind = positional || param.name.empty() ? '1' : i < kinds.size() ? kinds[i] : usual_kind;
    if (kind != '0') input["kind"] = kind - '0';
    inputs.push_back(std::move(input));
  }
  return inputs;
}

Result<Json> GraphWriter::write_outputs(Node node) {
  const Values results = node.results();
  WEFT_ASSIGN(Json structure, kept_json(node.metadata(), key::outputs));
  if (structure.is_null())
    structure = node.op().returns_list ? Json::array({results.size()}) : Json(std::vector(results.size(), true));
  Json outputs = Json::array();
  auto next = results.begin();
  for (const Json& item : array_of(structure)) {
    const std::int64_t count = item.is_null() ? 0 : item.is_boolean() ? 1 : integer_of(item);
    if (count < 0 || count > results.end() - next)
      return invalid("the metadata {} does not match the node's results", key::outputs);
    const Values part(next, next + count);
    next += count;
    WEFT_ASSIGN(Json output, write_arg(item.is_null() ? Arg() : item.is_boolean() ? Arg(part[0]) : Arg(part)));
    outputs.push_back(item == 0 ? Json{{"as_tensors", Json::array()}} : std::move(output));
  }
  return outputs;
}

Result<Json> GraphWriter::write_node(Node node) {
  WEFT_ASSIGN(Json json, kept_json(node.metadata(), key::fields));
  WEFT_ASSIGN(Json inputs, write_inputs(node));
  for (Json& input : inputs) {
    if (json.contains("inputs")) input.update(json["inputs"].value(string_of(input["name"]), Json::object()));
  }
  json["target"] = target_of(node.op().name);
  json["inputs"] = std::move(inputs);
  WEFT_ASSIGN(json["outputs"], write_outputs(node));
  json["metadata"] = write_metadata(node);
  if (node.op().family == OpFamily::region && !json.contains("is_hop_single_tensor_return"))
    json["is_hop_single_tensor_return"] = false;

  const bool is_named_by_result =
      node.result_count() == 1 && !node.op().returns_list && !node.op().name.starts_with("higher_order.");
  const std::string own_name(kept_text(node.metadata(), key::name));
  if (!own_name.empty() || !is_named_by_result) {
    json["name"] = node_names_.make(python_name(own_name.empty() ? node.op().short_name() : own_name));
  }
  return json;
}

Result<JsonText> GraphWriter::write(const Values& inputs, const std::vector<Output>& outputs) {
  WEFT_ASSIGN(Json unread, kept_json(graph_.metadata(), key::fields));
  std::map<std::string, JsonText> parts;
  for (const char* list : {"inputs", "outputs", "nodes"}) parts.emplace(list, JsonText::array());
  for (const char* table : {"tensor_values", "sym_int_values", "sym_bool_values", "sym_float_values"})
    parts.emplace(table, JsonText::object());
  const auto record = [&](Value value) -> Status {
    WEFT_ASSIGN(Json type, write_type(value));
    for (const auto& [table, entry] : type.items()) {
      if (value.is_tensor() && unread[table].contains(name(value))) entry.update(unread[table][name(value)]);
      parts.try_emplace(table, JsonText::object()).first->second.add(name(value), entry);
    }
    return {};
  };

  for (const Value input : inputs) {
    WEFT_TRY(record(input));
    WEFT_ASSIGN(const Json json, write_input(input));
    parts.at("inputs").add(json);
  }
  for (Node node = graph_.first_node(); node; node = node.next()) {
    if (node.is(module_boundary)) continue;
    WEFT_TRY(at_place(describe(node), [&]() -> Status {
      for (const Value result : node.results()) WEFT_TRY(record(result));
      WEFT_ASSIGN(const Json json, write_node(node));
      parts.at("nodes").add(json);
      return {};
    }));
  }
  for (const Output& output : outputs) {
    WEFT_ASSIGN(const Json json, write_arg(output.value));
    parts.at("outputs").add(json);
  }

  JsonText text = JsonText::object();
  for (auto& [part, content] : parts) {
    text.add(part, std::move(content));
    if (unread.is_object()) unread.erase(part);
  }
  text.add_members(unread);
  return text;
}

}  // namespace weft::inline v1::detail::pt2
