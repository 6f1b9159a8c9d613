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
inline constexpr const char* program_file = "models/model.json";
inline constexpr const char* sample_inputs_file = "data/sample_inputs/model.pt";

/// Parameters and persistent buffers lie in one folder, and all other tensors in another.
struct Folder {
  const char *path, *config, *payload_prefix;
};
inline constexpr Folder weights_folder{"data/weights/", "data/weights/model_weights_config.json", "weight_"};
inline constexpr Folder constants_folder{"data/constants/", "data/constants/model_constants_config.json", "tensor_"};

inline bool is_state(const Input& input) {
  return input.kind == InputKind::parameter || (input.kind == InputKind::buffer && input.persistent);
}

namespace key {
inline constexpr std::string_view prefix = "pt2.";
/// Of a graph: the program without its graph and signature.
inline constexpr const char* program = "pt2.program";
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
