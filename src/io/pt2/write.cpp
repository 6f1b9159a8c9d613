// Lays a graph out as the files of an archive: the program with its signature, and the weights.
#include <set>

#include "io/pt2/graph_writer.hpp"
#include "io/pt2/stale_views.hpp"
#include "weft/ir/walk.hpp"
#include "weft/pass/pipeline.hpp"
#include "weft/passes/cleanup.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

/// Whether any node passes `test`, in subgraphs too.
bool any_node(const Graph& graph, FunctionRef<bool(Node)> test) {
  bool found = false;
  for_each_nested_node(graph, [&](Node node) { found = found || test(node); });
  return found;
}

/// Batch norms and regions may write too, but their schemas do not say so.
bool is_in_place(Node node) {
  const OpDef& op = node.op();
  if (op.is_known())
    return std::ranges::any_of(op.params, &Param::written) || (node.effects().writes && !op.clone_list.empty());
  return node.effects().writes && !op.name.starts_with("higher_order.") &&
         op.name.find("batch_norm") == std::string::npos;
}

bool is_token(const Metadata& metadata) { return kept_text(metadata, key::spec).starts_with("{\"token\""); }

/// For a graph that did not come from an archive: positional inputs, and one output or a tuple of them.
Json plain_program(std::size_t input_count, std::size_t output_count) {
  const auto tree = [](Json type, Json context, Json children) {
    return Json{{"type", std::move(type)}, {"context", std::move(context)}, {"children_spec", std::move(children)}};
  };
  const Json leaf = tree(nullptr, nullptr, Json::array());
  const auto tuple = [&](const std::vector<Json>& children) { return tree("builtins.tuple", "null", children); };
  const Json inputs = tuple({tuple(std::vector(input_count, leaf)), tree("builtins.dict", "[]", Json::array())});
  const Json outputs = output_count == 1 ? leaf : tuple(std::vector(output_count, leaf));
  const Json signature{{"inputs", Json::array()},
                       {"outputs", Json::array()},
                       {"in_spec", dump_json(Json::array({1, inputs}))},
                       {"out_spec", dump_json(Json::array({1, outputs}))}};
  Json program{{"schema_version", {{"major", schema_major}, {"minor", 15}}},
               {"opset_version", {{"aten", 10}}},
               {"range_constraints", Json::object()},
               {"verifiers", Json::array({"TRAINING"})},
               {"torch_version", "2.10.0"}};
  program["graph_module"]["module_call_graph"] = Json::array({{{"fqn", ""}, {"signature", signature}}});
  return program;
}

void rename_values(Json& json, const std::map<std::string, std::string>& names) {
  if (!json.is_structured()) return;
  for (const auto& item : json.items()) {
    const bool is_name = (item.key() == "name" || item.key() == "as_name") && item.value().is_string();
    if (is_name && names.contains(string_of(item.value()))) item.value() = names.at(string_of(item.value()));
    rename_values(item.value(), names);
  }
}

class ProgramWriter {
 public:
  explicit ProgramWriter(const Graph& graph) : graph_(graph), sizes_(*graph.symbols()), writer_(graph, sizes_) {}

  Result<Files> write() && {
    const Values inputs = arrange_inputs();
    std::vector<Output> outputs = graph_.outputs();
    std::map<std::string, std::string> renamed;
    std::erase_if(outputs, [&](const Output& output) {
      const auto name = output.metadata.find(key::name);
      const Value* value = output.value.get<Value>();
      if (value && name != output.metadata.end()) renamed[name->second] = writer_.name(*value);
      return output.kind == OutputKind::kept;
    });
    std::ranges::stable_sort(outputs, {}, [](const Output& o) { return is_token(o.metadata) ? 0 : o.target ? 1 : 2; });

    WEFT_ASSIGN(Json program, kept_json(graph_.metadata(), key::program));
    if (program.is_null()) {
      program = plain_program(std::ranges::count(inputs, InputKind::user, [](Value v) { return v.input()->kind; }),
                              std::ranges::count(outputs, OutputKind::user, &Output::kind));
    }
    sizes_.add_ranges(program["range_constraints"]);
    // The other dialects refuse in-place ops.
    if (any_node(graph_, &is_in_place)) program["verifiers"] = Json::array({"TRAINING"});
    Json& module = program["graph_module"];
    rename_values(module["module_call_graph"], renamed);
    WEFT_ASSIGN(module["graph"], writer_.write(inputs, outputs));
    Json &input_specs = module["signature"]["input_specs"] = Json::array(),
         &output_specs = module["signature"]["output_specs"] = Json::array();
    for (const Value input : inputs) {
      WEFT_ASSIGN(input_specs.emplace_back(), at_place(describe(input), [&] { return input_spec(input); }));
    }
    WEFT_TRY(check_ties());
    for (const Output& output : outputs) {
      WEFT_ASSIGN(output_specs.emplace_back(), output_spec(output));
    }

    files_.insert(graph_.attachments().begin(), graph_.attachments().end());
    files_.try_emplace(sample_inputs_file, Bytes::own(""));
    files_["archive_format"] = Bytes::own("pt2");
    files_["archive_version"] = Bytes::own("0");
    files_[".data/version"] = Bytes::own("6\n");
    files_["byteorder"] = Bytes::own("little");
    files_[program_file] = Bytes::own(dump_json(program));
    for (const Folder* folder : {&weights_folder, &constants_folder}) {
      const Json& config = configs_.try_emplace(folder, Json::object()).first->second;
      files_[folder->config] = Bytes::own(dump_json({{"config", config}}));
    }
    return std::move(files_);
  }

 private:
  /// Settles what each input is in the archive's terms, and returns them in the order that PyTorch demands.
  Values arrange_inputs() {
    Values inputs = graph_.inputs();
    UniqueNames attributes;
    std::set<const std::byte*> state;
    for (const Value value : inputs) {
      const Input& input = *value.input();
      if (input.kind != InputKind::constant) attributes.reserve(input.target.substr(0, input.target.find('.')));
      if (is_state(input) && input.data.size() > 0) state.insert(input.data.data());
    }
    for (const Value value : inputs) {
      Input& input = inputs_[value] = *value.input();
      if (input.kind != InputKind::constant) continue;
      // A dot would make it a member of what it was folded from.
      std::ranges::replace_if(input.target, std::not_fn(is_word_char), '_');
      input.target = attributes.make("constant_" + input.target);
      // The two folders cannot share a payload, so a view of a weight goes where the weight is.
      input.kind = state.contains(input.data.data()) ? InputKind::buffer : InputKind::attribute;
      input.persistent = true;
    }
    for (const Output& output : graph_.outputs()) {
      // A signature can name only a buffer as mutated. One that is not persistent is outside the state as well.
      if (!output.target || inputs_.get(output.target).kind != InputKind::attribute) continue;
      inputs_[output.target].kind = InputKind::buffer;
      inputs_[output.target].persistent = false;
    }
    std::ranges::stable_sort(inputs, {}, [&](Value value) {
      const Input& input = inputs_.get(value);
      if (input.kind == InputKind::user) return is_token(input.metadata) ? 0 : 5;
      return input.kind == InputKind::parameter ? 1 : is_state(input) ? 2 : input.kind == InputKind::buffer ? 3 : 4;
    });
    return inputs;
  }

  Result<Json> input_spec(Value value) {
    const Input& input = inputs_.get(value);
    WEFT_ASSIGN(const Json arg, writer_.write_input(value));
    if (input.kind == InputKind::user) return user_spec(input.metadata, "user_input", arg);

    WEFT_ASSIGN(Json unread, kept_json(input.metadata, key::fields));
    WEFT_TRY(add_weight(value, std::move(unread["config"])));
    const std::string kind = input.kind == InputKind::parameter ? "parameter"
                             : input.kind == InputKind::buffer  ? "buffer"
                                                                : "tensor_constant";
    Json& details = unread["spec"];
    details["arg"] = arg.at("as_tensor");
    details[kind + "_name"] = input.target;
    if (input.kind == InputKind::buffer) details["persistent"] = input.persistent;
    return Json{{kind, details}};
  }

  Result<Json> output_spec(const Output& output) {
    WEFT_ASSIGN(const Json arg, writer_.write_arg(output.value));
    if (!output.target) return user_spec(output.metadata, "user_output", arg);
    const Input& target = inputs_.get(output.target);
    const bool user = target.kind == InputKind::user;
    const std::string kind = user ? "user_input" : target.kind == InputKind::parameter ? "parameter" : "buffer";
    return Json{{kind + "_mutation",
                 {{"arg", arg.at("as_tensor")}, {kind + "_name", user ? writer_.name(output.target) : target.target}}}};
  }

  /// The spec that the input or output came with, if any, for the value that it has now.
  static Result<Json> user_spec(const Metadata& metadata, const std::string& kind, const Json& arg) {
    WEFT_ASSIGN(Json spec, kept_json(metadata, key::spec));
    if (spec.is_null()) spec[kind] = Json::object();
    for (const auto& item : spec.items()) {
      if (item.key() == kind || item.value().contains("arg"))
        item.value()["arg"] = item.key() == kind ? arg : arg.at("as_tensor");
    }
    return spec;
  }

  Status add_weight(Value value, Json entry) {
    const Input& input = inputs_.get(value);
    if (!input.data && value.meta().device.name != "meta")
      return invalid("it has no data, which PyTorch would load as zeros");
    const Folder& folder = is_state(input) ? weights_folder : constants_folder;
    // A payload has one dtype, and an empty one has no address to tell it from another.
    std::string& path = payloads_[{&folder, input.data.data(), input.data.size(), value.dtype()}];
    if (path.empty() && input.data.size() > 0) first_in_payload_.push_back(value);
    if (path.empty() || input.data.size() == 0) path = folder.payload_prefix + std::to_string(payload_count_++);
    files_[folder.path + path] = input.data ? input.data : Bytes::own("");

    entry.update({{"path_name", path}, {"is_param", input.kind == InputKind::parameter}, {"use_pickle", false}});
    WEFT_ASSIGN(entry["tensor_meta"], writer_.write_meta(value.meta(), input.requires_grad));
    Json& config = configs_[&folder];
    if (config.contains(input.target)) return invalid("another weight is also named {}", quote(input.target));
    config[input.target] = std::move(entry);
    return {};
  }

  /// Weights that share bytes but not a payload become copies, which shows if one is written.
  Status check_ties() {
    const auto start = [](Value weight) { return reinterpret_cast<std::uintptr_t>(weight.input()->data.data()); };
    const auto end = [&](Value weight) { return start(weight) + weight.input()->data.size(); };
    std::ranges::stable_sort(first_in_payload_, {}, start);
    std::optional<StorageAnalysis> storage;
    for (std::size_t i = 1; i < first_in_payload_.size(); ++i) {
      const Value a = first_in_payload_[i - 1], b = first_in_payload_[i];
      if (start(b) >= end(a)) continue;
      if (!storage) storage.emplace(graph_);
      if (storage->is_written(a))
        return unsupported("{} and {} share memory that is written, and an archive cannot tie them; write a .weft",
                           describe(a), describe(b));
    }
    return {};
  }

  const Graph& graph_;
  SympyWriter sizes_;
  GraphWriter writer_;
  SideTable<ValueId, Input> inputs_;
  std::map<std::tuple<const Folder*, const std::byte*, std::size_t, DType>, std::string> payloads_;
  std::size_t payload_count_ = 0;
  Values first_in_payload_;
  std::map<const Folder*, Json> configs_;
  Files files_;
};

}  // namespace

Result<Files> write_files(const Graph& graph) {
  const auto is_fused = [](Node node) { return static_cast<bool>(node.op().lower); };
  const bool has_fused_ops = any_node(graph, is_fused);
  if (!has_fused_ops && !any_node(graph, &is_in_place)) return ProgramWriter(graph).write();
  Graph lowered = graph;
  if (has_fused_ops) WEFT_TRY(Pipeline{{passes::lower_to_aten()}}.run(lowered));
  if (any_node(lowered, is_fused)) return unsupported("a fused op could not be lowered to ATen");
  WEFT_TRY(refresh_stale_views(lowered));
  return ProgramWriter(lowered).write();
}

}  // namespace weft::inline v1::detail::pt2
