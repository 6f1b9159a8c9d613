// Reads an archive's program, combining its graph with its signature and weights.
#include <set>

#include "io/file.hpp"
#include "io/pt2/custom_metadata.hpp"
#include "io/pt2/graph_reader.hpp"
#include "io/text.hpp"
#include "io/views.hpp"

#include "weft/io/model.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

Result<Json> read_json(const Files& files, const std::string& name) {
  if (!files.contains(name)) return invalid("the archive has no {}", name);
  return at_place(name, [&]() -> Result<Json> {
    WEFT_ASSIGN(Json json, parse_json(files.at(name).text()));
    if (!json.is_object()) return invalid("expected a JSON object");
    return json;
  });
}

class ProgramReader {
 public:
  ProgramReader(Graph& graph, const Files& files, const Json& program, std::vector<std::string>* warnings)
      : graph_(graph),
        files_(files),
        warnings_(warnings),
        model_(kept_text(graph.metadata(), key::model, usual_model_name)),
        module_(program.at("graph_module")),
        sizes_(program, *graph.symbols()),
        reader_(graph, module_.at("graph"), {sizes_, warnings, field(program, "verifiers") == Json::array({"ATEN"})}) {}

  Status read() {
    WEFT_TRY(for_each_spec("input", [&](const Json& arg, const Json& spec) { return read_input(arg, spec); }));
    WEFT_TRY(read_unlisted_weights());
    if (fake_count_ > 0 && warnings_)
      warnings_->push_back(fmt::format(
          "{} weights have no data, as when they are exported as fake tensors; PyTorch loads those as zeros",
          fake_count_));
    ModuleStacks modules(field(module_, "module_call_graph"));
    WEFT_TRY(reader_.read_nodes(&modules));
    WEFT_TRY(for_each_spec("output", [&](const Json& arg, const Json& spec) { return read_output(arg, spec); }));
    return keep_named_values();
  }

 private:
  Status for_each_spec(const std::string& side, FunctionRef<Status(const Json&, const Json&)> read_one) {
    const Json::array_t &args = array_of(module_.at("graph").at(side + "s")),
                        &specs = array_of(module_.at("signature").at(side + "_specs"));
    if (args.size() != specs.size())
      return invalid("the graph has {} {}s, but the signature {}", args.size(), side, specs.size());
    for (std::size_t i = 0; i < args.size(); ++i) {
      if (!specs[i].is_object() || specs[i].size() != 1) return invalid("{} {}: the spec must have one field", side, i);
      WEFT_TRY(at_place(fmt::format("{} {}", side, i), [&] { return read_one(args[i], specs[i]); }));
    }
    return {};
  }

  Status read_input(const Json& arg, const Json& spec) {
    const auto& [kind, details] = *object_of(spec).begin();
    if (kind == "custom_obj") return unsupported("a custom object is pickled, and weft never unpickles");
    Input input;
    if (kind == "parameter") input.kind = InputKind::parameter;
    if (kind == "buffer") input.kind = InputKind::buffer;
    if (kind == "tensor_constant") input.kind = InputKind::attribute;
    if (input.kind == InputKind::user) {
      if (kind != "user_input" || details.size() > 1) input.metadata[key::spec] = dump_json(spec);
      WEFT_TRY(reader_.add_input(arg, std::move(input)));
      return {};
    }
    input.target = string_of(details.at(kind + "_name"));
    input.persistent = field(details, "persistent") != false;
    const Json unread = other_fields(details, {"arg", "persistent", kind + "_name"});
    return at_place("weight " + quote(input.target), [&] { return read_weight(arg, input, unread); });
  }

  Result<const Json*> entries_of(const Folder& folder) {
    Json& config = configs_[folder.config(model_)];
    if (config.is_null()) {
      WEFT_ASSIGN(config, read_json(files_, folder.config(model_)));
    }
    return &config.at("config");
  }

  /// A strict export leaves unused and tied weights out of the graph, but they are still in the `state_dict`.
  Status read_unlisted_weights() {
    Json order = Json::array();
    for (const Folder* folder : {&weights_folder, &constants_folder}) {
      const std::string config = folder->config(model_);
      if (!files_.contains(config)) continue;
      WEFT_ASSIGN(const Json* entries, entries_of(*folder));
      WEFT_ASSIGN(const std::vector<std::string> names,
                  at_place(config, [&] { return keys_in_order(files_.at(config).text(), 2); }));
      for (const std::string& name : names) {
        if (!entries->contains(name)) continue;
        order.push_back(name);
        if (weights_.contains(name)) continue;
        const InputKind kind = folder == &constants_folder                    ? InputKind::attribute
                               : field(entries->at(name), "is_param") == true ? InputKind::parameter
                                                                              : InputKind::buffer;
        WEFT_TRY(at_place("weight " + quote(name), [&] {
          return read_weight(nullptr, {.kind = kind, .target = name, .metadata = {{key::unlisted, "true"}}},
                             Json::object());
        }));
      }
    }
    if (!order.empty()) graph_.metadata()[key::order] = dump_json(order);
    return {};
  }

  /// Adds a weight to the graph. `arg` is null for a weight that is not an input of the archive's graph.
  Status read_weight(const Json& arg, Input input, const Json& unread_spec) {
    const Folder& folder = is_state(input) ? weights_folder : constants_folder;
    WEFT_ASSIGN(const Json* entries, entries_of(folder));
    const Json& entry = field(*entries, input.target);
    if (entry.is_null()) return invalid("{} has no entry for it", folder.config(model_));
    if (field(entry, "use_pickle") == true) {
      return unsupported(
          "it is a tensor subclass, such as a quantised weight, which is stored as a pickle, and weft never unpickles; "
          "turn it into plain tensors by saving program.run_decompositions({{}}), or by calling "
          "torchao.utils.unwrap_tensor_subclass(model) before exporting");
    }
    const Type type = reader_.read_tensor_type(entry.at("tensor_meta"));
    if (!type.tensor()) return unsupported("it is not a strided tensor");
    input.requires_grad = field(entry.at("tensor_meta"), "requires_grad") == true;
    const Json unread_config = other_fields(entry, {"path_name", "is_param", "use_pickle", "tensor_meta"});
    if (!unread_spec.empty() || !unread_config.empty()) {
      input.metadata[key::fields] = dump_json({{"spec", unread_spec}, {"config", unread_config}});
    }

    const std::string path = folder.path + string_of(entry.at("path_name"));
    if (!files_.contains(path)) return invalid("its payload {} is missing", quote(path));
    const bool is_meta = type.tensor()->device.name == "meta";
    if (!is_meta && files_.at(path).size() == 0 && !is_empty(*type.tensor())) {
      input.metadata[key::fake] = "true";
      ++fake_count_;
    } else if (!is_meta) {
      WEFT_TRY(at_place(path, [&] { return check_not_lfs_pointer(files_.at(path).text()); }));
      // Align each payload only once, so that tied weights stay tied if aligning makes a copy.
      Bytes& payload = payloads_[path];
      if (!payload) payload = aligned(files_.at(path), alignof(std::max_align_t));
      input.data = payload;
    }
    const std::string target = input.target;
    WEFT_ASSIGN(weights_[target], arg.is_null() ? graph_.add_input("unlisted_" + target, type, std::move(input))
                                                : reader_.add_input(arg, std::move(input), type));
    return {};
  }

  Status read_output(const Json& arg, const Json& spec) {
    const auto& [kind, details] = *object_of(spec).begin();
    Output output;
    WEFT_ASSIGN(output.value, reader_.read_arg(arg));
    constexpr std::string_view suffix = "_mutation";
    if (kind.ends_with(suffix)) {
      const std::string& name = string_of(details.at(kind.substr(0, kind.size() - suffix.size()) + "_name"));
      output.kind = OutputKind::mutation;
      output.target = kind == "user_input_mutation" ? reader_.find(name) : weights_[name];
      if (!output.target) return invalid("it mutates {}, which is not an input", quote(name));
    } else if (kind != "user_output" || details.size() > 1) {
      output.metadata[key::spec] = dump_json(spec);
    }
    return graph_.add_output(std::move(output));
  }

  /// Adds a kept output for each value that a submodule's preserved call signature names, so that the signature can
  /// follow the value through rewrites.
  Status keep_named_values() {
    std::set<std::string> names;
    const Json leaves = field(module_, "module_call_graph").flatten();
    for (const auto& [path, leaf] : object_of(leaves)) {
      if (leaf.is_string() && (path.ends_with("/name") || path.ends_with("/as_name"))) names.insert(string_of(leaf));
    }
    for (const std::string& name : names) {
      if (const Value value = reader_.find(name))
        WEFT_TRY(graph_.add_output({value, OutputKind::kept, {}, {{key::name, name}}}));
    }
    return {};
  }

  Graph& graph_;
  const Files& files_;
  std::vector<std::string>* warnings_;
  std::string model_;
  const Json& module_;
  SympyReader sizes_;
  GraphReader reader_;
  std::map<std::string, Json> configs_;
  Files payloads_;
  std::map<std::string, Value> weights_;
  std::size_t fake_count_ = 0;
};

Status read_program(Graph& graph, const Files& files, Json& program, std::vector<std::string>* warnings) {
  const std::int64_t major = integer_of(program.at("schema_version").at("major"));
  if (major < schema_major) return unsupported("its schema version {} is too old; {}", major, export_again);
  if (major > schema_major)
    return unsupported("its schema version {} is newer than the {} that this weft reads", major, schema_major);
  WEFT_TRY(ProgramReader(graph, files, program, warnings).read());
  WEFT_TRY(check_views_lie_within(graph));

  Json& module = program.at("graph_module");
  module.erase("graph");
  take_recipe(module, graph);
  module.at("signature") = other_fields(module.at("signature"), {"input_specs", "output_specs"});
  graph.metadata()[key::program] = dump_json(program);
  return {};
}

}  // namespace

Result<Graph> read_files(const Context& context, const Files& files, std::vector<std::string>* warnings) {
  const auto first = files.lower_bound(std::string(models_folder));
  const std::string file =
      first != files.end() && first->first.starts_with(models_folder) ? first->first : program_file(usual_model_name);
  WEFT_ASSIGN(Json program, read_json(files, file));
  Graph graph(context);
  if (file != program_file(usual_model_name))
    graph.metadata()[key::model] = file.substr(models_folder.size(), file.rfind('.') - models_folder.size());
  WEFT_TRY(at_place(file, [&] { return read_program(graph, files, program, warnings); }));
  for (const auto& [name, data] : files) {
    const bool rewritten = name == file || name.starts_with(weights_folder.path) ||
                           name.starts_with(constants_folder.path) || name.starts_with("archive_") ||
                           name.starts_with(".data/") || name == "byteorder";
    if (!rewritten) graph.attachments()[name] = data;
  }
  return graph;
}

}  // namespace weft::inline v1::detail::pt2

namespace weft::inline v1 {

Result<Graph> read_pt2(const Context& context, const Bytes& archive, std::vector<std::string>* warnings) {
  return detail::guarded([&]() -> Result<Graph> {
    WEFT_ASSIGN(const detail::pt2::Files files, detail::pt2::open_archive(archive));
    return detail::pt2::read_files(context, files, warnings);
  });
}

}  // namespace weft::inline v1
