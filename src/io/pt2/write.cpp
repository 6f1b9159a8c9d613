// Lays a graph out as the files of an archive: the program with its signature, and the weights.
#include <set>

#include "io/pt2/custom_metadata.hpp"
#include "io/pt2/fixed_dtypes.hpp"
#include "io/pt2/graph_writer.hpp"
#include "io/pt2/stale_views.hpp"
#include "weft/detail/analysis/module_state.hpp"
#include "weft/detail/ir/tokens.hpp"
#include "weft/detail/ir/walk.hpp"
#include "weft/pass/pipeline.hpp"
#include "weft/passes/cleanup.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

/// Whether any node of the graph or of its subgraphs passes `test`.
bool any_node(const Graph& graph, FunctionRef<bool(Node)> test) {
  bool found = false;
  for_each_nested_node(graph, [&](Node node) { found = found || test(node); });
  return found;
}

/// Returns the program's JSON for a graph that did not come from an archive. The program takes positional inputs, and
/// returns one output or a tuple.
Json plain_program(std::size_t input_count, std::size_t output_count) {
  // PyTorch describes the nesting of inputs and outputs as trees, in strings that hold JSON themselves.
  const auto tree = [](const Json& type, const Json& context, const std::vector<std::string>& children) {
    return fmt::format(R"({{"children_spec":[{}],"context":{},"type":{}}})", join(children, std::identity(), ","),
                       dump_json(context), dump_json(type));
  };
  const auto tuple = [&](const std::vector<std::string>& items) { return tree("builtins.tuple", "null", items); };
  const std::string leaf = tree(nullptr, nullptr, {});
  const std::string inputs = tuple({tuple(std::vector(input_count, leaf)), tree("builtins.dict", "[]", {})});
  const std::string outputs = output_count == 1 ? leaf : tuple(std::vector(output_count, leaf));
  const Json signature{{"inputs", Json::array()},
                       {"outputs", Json::array()},
                       {"in_spec", "[1," + inputs + "]"},
                       {"out_spec", "[1," + outputs + "]"}};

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
  ProgramWriter(const Graph& graph, Json program)
      : graph_(graph),
        program_(std::move(program)),
        model_(kept_text(graph.metadata(), key::model, usual_model_name)),
        modules_(field(program_.at("graph_module"), "module_call_graph")),
        sizes_(*graph.symbols()),
        writer_(graph, sizes_, &modules_) {}

  Result<Files> write() && {
    modules_.arrange(graph_);
    Files attachments = graph_.attachments();
    store_recipe(attachments, program_.at("graph_module"));
    WEFT_ASSIGN(std::string program, write_program());
    WEFT_TRY(check_ties());
    files_.merge(attachments);
    files_.try_emplace(sample_inputs_file(model_), Bytes::own(""));
    files_["archive_format"] = Bytes::own("pt2");
    files_["archive_version"] = Bytes::own("0");
    files_[".data/version"] = Bytes::own("6\n");
    files_["byteorder"] = Bytes::own("little");
    files_[program_file(model_)] = Bytes::own(std::move(program));
    WEFT_TRY(write_configs());
    return std::move(files_);
  }

 private:
  Result<std::string> write_program() {
    Values inputs = arrange_inputs();
    const std::vector<Output> outputs = arrange_outputs();
    sizes_.add_ranges(program_["range_constraints"]);
    // Only the training dialect allows in-place ops.
    if (any_node(graph_, &is_declared_writer)) program_["verifiers"] = Json::array({"TRAINING"});

    JsonText input_specs = JsonText::array(), output_specs = JsonText::array();
    for (Value& input : inputs) {
      WEFT_ASSIGN(const Json spec, at_place(describe(input), [&] { return input_spec(input); }));
      const bool is_unlisted = input.input()->metadata.contains(key::unlisted) && input.use_count() == 0;
      is_unlisted ? void(input = {}) : input_specs.add(spec);
    }
    std::erase(inputs, Value());
    for (const Output& output : outputs) {
      WEFT_ASSIGN(const Json spec, output_spec(output));
      output_specs.add(spec);
    }

    Json& unread = program_["graph_module"];
    JsonText signature = JsonText::object(), module = JsonText::object(), program = JsonText::object();
    signature.add("input_specs", std::move(input_specs));
    signature.add("output_specs", std::move(output_specs));
    signature.add_members(unread["signature"]);
    WEFT_ASSIGN(JsonText body, writer_.write(inputs, outputs));
    module.add("graph", std::move(body));
    module.add("signature", std::move(signature));
    module.add_members(other_fields(unread, {"signature"}));
    program.add("graph_module", std::move(module));
    program.add_members(other_fields(program_, {"graph_module"}));
    return std::move(program).finish();
  }

  /// Writes the config of each folder. The `state_dict` follows the order of the config, so weights from the original
  /// archive come first, in their original order.
  Status write_configs() {
    WEFT_ASSIGN(const Json order, kept_json(graph_.metadata(), key::order));
    std::unordered_map<std::string_view, std::size_t> places;
    for (const Json& name : order) places.emplace(string_of(name), places.size());
    std::ranges::stable_sort(weights_, {}, [&](const StoredWeight& weight) {
      const auto found = places.find(inputs_.get(weight.value).target);
      return found == places.end() ? places.size() : found->second;
    });
    for (const Folder* folder : {&weights_folder, &constants_folder}) {
      JsonText entries = JsonText::object(), config = JsonText::object();
      for (const StoredWeight& weight : weights_) {
        if (weight.folder != folder) continue;
        const Input& input = inputs_.get(weight.value);
        WEFT_ASSIGN(Json unread, kept_json(input.metadata, key::fields));
        Json& entry = unread["config"];
        entry.update(
            {{"path_name", weight.path}, {"is_param", input.kind == InputKind::parameter}, {"use_pickle", false}});
        WEFT_ASSIGN(entry["tensor_meta"], writer_.write_meta(weight.value.meta(), input.requires_grad));
        entries.add(input.target, entry);
      }
      config.add("config", std::move(entries));
      files_[folder->config(model_)] = Bytes::own(std::move(config).finish());
    }
    return {};
  }

  /// Returns the outputs in the order that PyTorch requires. Kept outputs are left out, and the references to them in
  /// `module_call_graph` are updated to their values' new names.
  std::vector<Output> arrange_outputs() {
    std::vector<Output> outputs = graph_.outputs();
    std::map<std::string, std::string> renamed;
    std::erase_if(outputs, [&](const Output& output) {
      const auto name = output.metadata.find(key::name);
      const Value* value = output.value.get<Value>();
      if (value && name != output.metadata.end()) renamed[name->second] = writer_.name(*value);
      return output.kind == OutputKind::kept;
    });
    rename_values(program_["graph_module"]["module_call_graph"], renamed);
    std::ranges::stable_sort(outputs, {}, [](const Output& o) {
      return is_effect_token(o.metadata) ? 0 : o.target ? 1 : 2;
    });
    return outputs;
  }

  /// Returns the name prefix of the preserved module that reads the constant, or an empty string. The constant must
  /// belong to that module, or it would become an extra argument of the module's call.
  std::string owner_prefix(Value constant) const {
    std::string prefix;
    constant.for_each_use([&](const Use& use) {
      if (prefix.empty()) prefix = modules_.preserved_prefix(use.user);
    });
    return prefix;
  }

  /// Decides each input's kind and name in the archive, and returns the inputs in the order that PyTorch requires.
  Values arrange_inputs() {
    Values inputs = graph_.inputs();
    UniqueNames attributes;
    // For each address of data in the `state_dict`, whether any weight there requires grad.
    std::map<const std::byte*, bool> state;
    for (const Value value : inputs) {
      const Input& input = *value.input();
      if (input.kind != InputKind::constant) {
        attributes.reserve(input.target.substr(0, input.target.find('.')));
        attributes.reserve(input.target);
      }
      if (is_state(input) && input.data.size() > 0) state[input.data.data()] |= input.requires_grad;
    }
    for (const Value value : inputs) {
      Input& input = inputs_[value] = *value.input();
      if (input.kind != InputKind::constant) continue;
      // With a dot in its name, the constant would become a member of the weight or module that it was folded from.
      std::ranges::replace_if(input.target, std::not_fn(is_word_char), '_');
      input.target = attributes.make(owner_prefix(value) + "constant_" + input.target);
      // The two folders cannot share a payload, so a constant that views a weight in the `state_dict` must be
      // persistent too. Any other constant that should follow `.to()` becomes a buffer, since attributes do not follow.
      // That buffer is not persistent, so it stays out of the `state_dict`.
      input.persistent = state.contains(input.data.data());
      input.kind = conversion_of_input(value).follows_device ? InputKind::buffer : InputKind::attribute;
      // A constant that shares a parameter's payload becomes a parameter. PyTorch would load a buffer on that payload
      // as a view that requires grad.
      if (input.persistent) input.kind = state.at(input.data.data()) ? InputKind::parameter : InputKind::buffer;
    }
    for (const Output& output : graph_.outputs()) {
      // A signature cannot name an attribute as mutated, so the attribute becomes a buffer. A buffer that is not
      // persistent stays outside the `state_dict`, as the attribute did.
      if (!output.target || inputs_.get(output.target).kind != InputKind::attribute) continue;
      inputs_[output.target].kind = InputKind::buffer;
      inputs_[output.target].persistent = false;
    }
    std::ranges::stable_sort(inputs, {}, [&](Value value) {
      const Input& input = inputs_.get(value);
      if (input.kind == InputKind::user) return is_effect_token(input.metadata) ? 0 : 5;
      return input.kind == InputKind::parameter ? 1 : is_state(input) ? 2 : input.kind == InputKind::buffer ? 3 : 4;
    });
    return inputs;
  }

  Result<Json> input_spec(Value value) {
    const Input& input = inputs_.get(value);
    WEFT_ASSIGN(const Json arg, writer_.write_input(value));
    if (input.kind == InputKind::user) return user_spec(input.metadata, "user_input", arg);

    WEFT_ASSIGN(Json unread, kept_json(input.metadata, key::fields));
    WEFT_TRY(add_weight(value));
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

  /// Returns the spec of a user input or output, with `arg` as its argument. The spec from the original archive is
  /// reused if it was kept.
  static Result<Json> user_spec(const Metadata& metadata, const std::string& kind, const Json& arg) {
    WEFT_ASSIGN(Json spec, kept_json(metadata, key::spec));
    if (spec.is_null()) spec[kind] = Json::object();
    for (const auto& item : spec.items()) {
      if (item.key() == kind || item.value().contains("arg"))
        item.value()["arg"] = item.key() == kind ? arg : arg.at("as_tensor");
    }
    return spec;
  }

  Status add_weight(Value value) {
    const Input& input = inputs_.get(value);
    if (!input.data && value.meta().device.name != "meta" && !input.metadata.contains(key::fake))
      return invalid("it has no data, and PyTorch would load it as zeros");
    const Folder& folder = is_state(input) ? weights_folder : constants_folder;
    // Weights share a payload only if they have the same dtype. Empty weights never share, because their addresses do
    // not tell them apart.
    std::string& path = payloads_[{&folder, input.data.data(), input.data.size(), value.dtype()}];
    if (path.empty() && input.data.size() > 0) first_in_payload_.push_back(value);
    if (path.empty() || input.data.size() == 0) path = folder.payload_prefix + std::to_string(payload_count_++);
    files_[folder.path + path] = input.data ? input.data : Bytes::own("");

    if (!names_.emplace(&folder, input.target).second)
      return invalid("another weight is also named {}", quote(input.target));
    weights_.push_back({value, &folder, path});
    return {};
  }

  /// Fails if weights share memory that is written but get separate payloads. PyTorch would load them as independent
  /// copies, and a write would no longer reach both.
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
        return unsupported(
            "{} and {} share memory that is written, and an archive cannot tie them; save the model as a .weft file "
            "instead",
            describe(a), describe(b));
    }
    return {};
  }

  struct StoredWeight {
    Value value;
    const Folder* folder;
    std::string path;
  };

  const Graph& graph_;
  /// The program's JSON, without its graph and its input and output specs.
  Json program_;
  std::string model_;
  ModuleStacks modules_;
  SympyWriter sizes_;
  GraphWriter writer_;
  SideTable<ValueId, Input> inputs_;
  std::map<std::tuple<const Folder*, const std::byte*, std::size_t, DType>, std::string> payloads_;
  std::size_t payload_count_ = 0;
  Values first_in_payload_;
  std::vector<StoredWeight> weights_;
  std::set<std::pair<const Folder*, std::string>> names_;
  Files files_;
};

Result<Files> write_aten_graph(const Graph& graph) {
  WEFT_ASSIGN(Json program, kept_json(graph.metadata(), key::program));
  if (program.is_null()) {
    program =
        plain_program(std::ranges::count(graph.inputs(), InputKind::user, [](Value v) { return v.input()->kind; }),
                      std::ranges::count(graph.outputs(), OutputKind::user, &Output::kind));
  }
  return ProgramWriter(graph, std::move(program)).write();
}

}  // namespace

Result<Files> write_files(const Graph& graph, bool keeps_fused_ops) {
  for (const auto& [name, data] : graph.attachments()) {
    if (is_compiled_file(name))
      return unsupported(
          "the model comes from a package with compiled code, such as {}, which would no longer match its program and "
          "weights; {}",
          quote(name), compile_afterwards);
  }
  const auto is_fused = [&](Node node) { return !keeps_fused_ops && node.op().is_fused(); };
  const bool has_fused_ops = any_node(graph, is_fused);
  if (!has_fused_ops && !any_node(graph, &is_declared_writer) && std::ranges::none_of(graph.inputs(), has_fixed_dtype))
    return write_aten_graph(graph);
  Graph lowered = graph;
  if (has_fused_ops) WEFT_TRY(Pipeline{{passes::lower_to_aten()}}.run(lowered));
  if (any_node(lowered, is_fused)) return unsupported("a fused op could not be lowered to ATen");
  WEFT_TRY(refresh_stale_views(lowered));
  WEFT_TRY(store_fixed_dtypes_as_bits(lowered));
  return write_aten_graph(lowered);
}

}  // namespace weft::inline v1::detail::pt2
