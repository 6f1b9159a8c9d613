// Opens an archive, and joins its graph to its signature and weights.
#include <set>

#include "io/pt2/graph_reader.hpp"
#include "io/zip.hpp"
#include "weft/io/model.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

constexpr std::string_view export_again =
    "export it again with PyTorch 2.10 or later: torch.export.save(torch.export.export(model, inputs), \"model.pt2\")";

/// Says what a file that is no `.pt2` archive is instead.
Error explain_other_file(const Bytes& file, const Files& entries) {
  const auto has = [&](std::string_view end) {
    return std::ranges::any_of(entries, [&](const auto& entry) { return entry.first.ends_with(end); });
  };
  if (file.size() == 0) return invalid("the file is empty");
  if (file.text().starts_with("version https://git-lfs"))
    return invalid("this is a Git LFS pointer; run `git lfs pull`");
  if (has("serialized_exported_program.json")) {
    return unsupported("this archive is from PyTorch 2.7 or earlier, and its weights are pickled; {}", export_again);
  }
  if (has("data.pkl") || file.text().starts_with('\x80')) {
    return unsupported("this is a pickle from torch.save or TorchScript, which weft never loads; {}", export_again);
  }
  return invalid("this is neither a torch.export archive nor a .weft text");
}

Result<Files> open_archive(const Bytes& file) {
  Files entries;
  if (file.text().starts_with("PK")) {
    WEFT_ASSIGN(entries, read_zip(file));
  }
  std::erase_if(entries, [](const auto& entry) {
    return entry.first.starts_with("__MACOSX/") || entry.first.ends_with(".DS_Store");
  });
  constexpr std::string_view marker = "archive_format";
  std::optional<std::string> root;
  for (const auto& [name, data] : entries) {
    const bool marks = name == marker || name.ends_with("/" + std::string(marker));
    if (marks && (!root || name.size() < root->size() + marker.size()))
      root = name.substr(0, name.size() - marker.size());
  }
  if (!root) return explain_other_file(file, entries);

  Files files;
  for (const auto& [name, data] : entries) {
    if (name.starts_with(*root)) files[name.substr(root->size())] = data;
  }
  if (!files.at(std::string(marker)).text().starts_with("pt2")) return invalid("archive_format is not \"pt2\"");
  if (files.contains("byteorder") && !files.at("byteorder").text().starts_with("little"))
    return unsupported("the weights are big-endian");
  if (files.contains("data/weights/model.pt")) {
    return unsupported("this archive is from PyTorch 2.8 or so, and its weights are pickled; {}", export_again);
  }
  for (const auto& [name, data] : files) {
    if (name.starts_with("models/") && name != program_file) {
      return unsupported("the archive holds {}; weft reads those with one model, as torch.export.save writes them",
                         quote(name));
    }
  }
  return files;
}

Result<Json> read_json(const Files& files, const std::string& name) {
  if (!files.contains(name)) return invalid("the archive has no {}", name);
  return at_place(name, [&] { return parse_json(files.at(name).text()); });
}

class ProgramReader {
 public:
  ProgramReader(Graph& graph, const Files& files, const Json& program, std::vector<std::string>* warnings)
      : graph_(graph),
        files_(files),
        module_(program.at("graph_module")),
        sizes_(program, *graph.symbols()),
        reader_(graph, module_.at("graph"), {sizes_, warnings, field(program, "verifiers") == Json::array({"ATEN"})}) {}

  Status read() {
    WEFT_TRY(for_each_spec("input", [&](const Json& arg, const Json& spec) { return read_input(arg, spec); }));
    WEFT_TRY(reader_.read_nodes());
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

  Status read_weight(const Json& arg, Input input, const Json& unread_spec) {
    const Folder& folder = is_state(input) ? weights_folder : constants_folder;
    Json& config = configs_[folder.config];
    if (config.is_null()) {
      WEFT_ASSIGN(config, read_json(files_, folder.config));
    }
    const Json& entry = field(config.at("config"), input.target);
    if (entry.is_null()) return invalid("{} has no entry for it", folder.config);
    if (field(entry, "use_pickle") == true) {
      return unsupported(
          "it is pickled, as tensor subclasses are, and weft never unpickles; make it a plain tensor and {}",
          export_again);
    }
    const Type type = reader_.read_tensor_type(entry.at("tensor_meta"));
    if (!type.tensor()) return unsupported("it is no strided tensor");
    input.requires_grad = field(entry.at("tensor_meta"), "requires_grad") == true;
    const Json unread_config = other_fields(entry, {"path_name", "is_param", "use_pickle", "tensor_meta"});
    if (!unread_spec.empty() || !unread_config.empty()) {
      input.metadata[key::fields] = dump_json({{"spec", unread_spec}, {"config", unread_config}});
    }

    const std::string path = folder.path + string_of(entry.at("path_name"));
    if (!files_.contains(path)) return invalid("its payload {} is missing", quote(path));
    if (type.tensor()->device.name != "meta") {
      Bytes& payload = payloads_[path];  // Once for all weights that share it, in case aligning makes a copy.
      if (!payload) payload = aligned(files_.at(path), alignof(std::max_align_t));
      input.data = payload;
    }
    const std::string target = input.target;
    WEFT_ASSIGN(weights_[target], reader_.add_input(arg, std::move(input), type));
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
      if (!output.target) return invalid("it mutates {}, which is no input", quote(name));
    } else if (kind != "user_output" || details.size() > 1) {
      output.metadata[key::spec] = dump_json(spec);
    }
    return graph_.add_output(std::move(output));
  }

  /// Preserved call signatures of submodules name values, and have to follow them through rewrites.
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
  const Json& module_;
  SympyReader sizes_;
  GraphReader reader_;
  std::map<std::string, Json> configs_;
  Files payloads_;
  std::map<std::string, Value> weights_;
};

Status read_program(Graph& graph, const Files& files, Json& program, std::vector<std::string>* warnings) {
  const std::int64_t major = integer_of(program.at("schema_version").at("major"));
  if (major < schema_major) return unsupported("its schema version {} is too old; {}", major, export_again);
  if (major > schema_major)
    return unsupported("its schema version {} is newer than the {} that this weft reads", major, schema_major);
  WEFT_TRY(ProgramReader(graph, files, program, warnings).read());

  Json& module = program.at("graph_module");
  module.erase("graph");
  module.at("signature") = other_fields(module.at("signature"), {"input_specs", "output_specs"});
  graph.metadata()[key::program] = dump_json(program);
  return {};
}

}  // namespace
}  // namespace weft::inline v1::detail::pt2

namespace weft::inline v1 {

Result<Graph> read_pt2(const Context& context, const Bytes& archive, std::vector<std::string>* warnings) {
  using namespace detail::pt2;
  WEFT_ASSIGN(const Files files, open_archive(archive));
  WEFT_ASSIGN(detail::Json program, read_json(files, program_file));
  Graph graph(context);
  WEFT_TRY(detail::at_place(program_file, [&] { return read_program(graph, files, program, warnings); }));

  for (const auto& [name, data] : files) {
    const bool rewritten = name == program_file || name.starts_with(weights_folder.path) ||
                           name.starts_with(constants_folder.path) || name.starts_with("archive_") ||
                           name.starts_with(".data/") || name == "byteorder";
    if (!rewritten) graph.attachments()[name] = data;
  }
  return graph;
}

}  // namespace weft::inline v1
