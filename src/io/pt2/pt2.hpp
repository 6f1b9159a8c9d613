// `torch.export` archives. What weft does not model is kept as JSON in metadata under "pt2." keys, and written back.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/json.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail::pt2 {

/// By name, below the archive's root folder.
using Files = std::map<std::string, Bytes>;

inline constexpr std::int64_t schema_major = 8;
inline constexpr std::int64_t strided_layout = 7;
inline constexpr std::string_view export_again =
    "export it again with PyTorch 2.10 or later: torch.export.save(torch.export.export(model, inputs), \"model.pt2\")";
/// The files of a program are named after it. `torch.export.save` calls it "model".
inline constexpr std::string_view usual_model_name = "model", models_folder = "models/";
inline std::string program_file(std::string_view model) { return fmt::format("{}{}.json", models_folder, model); }
inline std::string sample_inputs_file(std::string_view model) { return fmt::format("data/sample_inputs/{}.pt", model); }

/// Parameters and persistent buffers lie in one folder, and all other tensors in another.
struct Folder {
  const char *path, *contents, *payload_prefix;

  std::string config(std::string_view model) const { return fmt::format("{}{}_{}_config.json", path, model, contents); }
};
inline constexpr Folder weights_folder{"data/weights/", "weights", "weight_"};
inline constexpr Folder constants_folder{"data/constants/", "constants", "tensor_"};

/// Whether the file holds what a back end has compiled of a program.
inline bool is_compiled_file(std::string_view name) {
  return name.starts_with("data/aotinductor/") || name.starts_with("data/executorch/") || name.starts_with("data/mtia");
}
inline constexpr std::string_view compile_afterwards =
    "save the exported program alone with torch.export.save, optimise that, and compile the result";

inline bool is_state(const Input& input) {
  return input.kind == InputKind::parameter || (input.kind == InputKind::buffer && input.persistent);
}

namespace key {
inline constexpr std::string_view prefix = "pt2.";
/// Of a graph: the program without its graph and signature.
inline constexpr const char* program = "pt2.program";
/// Of a graph: the name of its program, if that is not the usual one.
inline constexpr const char* model = "pt2.model";
/// Of a graph: the names in its `state_dict` and then those of its constants, in order.
inline constexpr const char* order = "pt2.order";
/// Of a weight that the program holds, but that is no input of its graph.
inline constexpr const char* unlisted = "pt2.unlisted";
/// Of a weight that was exported as a fake tensor, and so has an empty payload.
inline constexpr const char* fake = "pt2.fake";
/// Of a graph, node or weight: its fields that weft does not read.
inline constexpr const char* fields = "pt2.fields";
/// Of a subgraph or node: its name. Of a kept output: the name by which the program refers to it.
inline constexpr const char* name = "pt2.name";
/// Of an input or output of a kind that weft does not model: its entry in the signature.
inline constexpr const char* spec = "pt2.spec";
/// Of an input that was specialised: its literal.
inline constexpr const char* literal = "pt2.literal";
/// Of an unknown op: a digit for each argument, 1 if positional and 2 if keyword.
inline constexpr const char* kinds = "pt2.kinds";
/// Of an unknown op: for each output null, `true` for one value, or the length of a list.
inline constexpr const char* outputs = "pt2.outputs";
}  // namespace key

/// Heads a list of [key, value] pairs that stands for a dictionary argument.
inline Foreign dictionary_marker() { return {"dict"}; }

/// "torch.ops.aten.linear.default" is "aten.linear", and "_operator.mul" is "python._operator.mul".
std::string op_name(std::string_view target);
std::string target_of(const std::string& op_name);

/// Whether the op's arguments go by position, not by name.
inline bool is_positional(std::string_view op_name) {
  return op_name.starts_with("python.") || op_name.starts_with("higher_order.");
}
/// Whether the list that is the op's last parameter is written as separate arguments.
inline bool is_variadic(std::string_view op_name) { return op_name.starts_with("higher_order.wrap_with_"); }

/// What can be said of a call to an op that weft does not know. `kinds` is as under `key::kinds`. An archive
/// `is_functional` if it names the verifier that lets no op write.
UnknownEffects declared_effects(std::string_view op_name, const CallArgs& args, std::string_view kinds,
                                bool is_functional = false);

/// Whether the op's schema says that it writes. Only an archive in the training dialect may call such an op.
bool is_declared_writer(Node node);

/// 1 for a call that enters a level of `vmap`, `jvp` or the like, -1 for one that leaves it, and else 0.
int functorch_level_change(std::string_view op_name);

DType dtype_of(std::int64_t code);
Result<std::int64_t> code_of(DType dtype);
Device device_of(const Json& json);
Json json_of(const Device& device);

/// The fields of `object` but those `read`.
Json other_fields(const Json& object, std::initializer_list<std::string_view> read);

/// The text kept under `name`, or `fallback`.
inline std::string_view kept_text(const Metadata& metadata, std::string_view name, std::string_view fallback = "") {
  const auto found = metadata.find(name);
  return found == metadata.end() ? fallback : found->second;
}

/// The JSON kept under `name`; null if there is none.
Result<Json> kept_json(const Metadata& metadata, const std::string& name);

Result<Files> open_archive(const Bytes& file);
Result<Graph> read_files(const Context& context, const Files& files, std::vector<std::string>* warnings = nullptr);
Result<Files> write_files(const Graph& graph);

}  // namespace weft::inline v1::detail::pt2
