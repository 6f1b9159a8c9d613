// What the reader and the writer of `torch.export` archives share. Anything that weft does not model is kept as JSON in
// metadata under "pt2." keys, and written back.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "io/json.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail::pt2 {

/// The files of an archive, by their paths relative to the archive's root folder.
using Files = std::map<std::string, Bytes>;

inline constexpr std::int64_t schema_major = 8;
inline constexpr std::int64_t strided_layout = 7;
inline constexpr std::string_view export_again =
    "export it again with PyTorch 2.10 or later: torch.export.save(torch.export.export(model, inputs), \"model.pt2\")";
/// A program's files are named after the program, which `torch.export.save` calls "model".
inline constexpr std::string_view usual_model_name = "model", models_folder = "models/";
inline std::string program_file(std::string_view model) { return fmt::format("{}{}.json", models_folder, model); }
inline std::string sample_inputs_file(std::string_view model) { return fmt::format("data/sample_inputs/{}.pt", model); }

/// A folder of tensor data. Parameters and persistent buffers are in `weights_folder`, and all other tensors in
/// `constants_folder`.
struct Folder {
  const char *path, *contents, *payload_prefix;

  std::string config(std::string_view model) const { return fmt::format("{}{}_{}_config.json", path, model, contents); }
};
inline constexpr Folder weights_folder{"data/weights/", "weights", "weight_"};
inline constexpr Folder constants_folder{"data/constants/", "constants", "tensor_"};

/// Whether the file holds code that a back end has compiled from a program.
inline bool is_compiled_file(std::string_view name) {
  return name.starts_with("data/aotinductor/") || name.starts_with("data/executorch/") || name.starts_with("data/mtia");
}
inline constexpr std::string_view compile_afterwards =
    "save the exported program alone with torch.export.save, optimise that, and compile the result";

/// Whether the input is part of the module's `state_dict`.
inline bool is_state(const Input& input) {
  return input.kind == InputKind::parameter || (input.kind == InputKind::buffer && input.persistent);
}

/// Metadata keys. Each comment begins with what the key is attached to.
namespace key {
inline constexpr std::string_view prefix = "pt2.";
/// Graph: the program's JSON without its graph and its input and output specs.
inline constexpr const char* program = "pt2.program";
/// Graph: the name of the program, unless it is `usual_model_name`.
inline constexpr const char* model = "pt2.model";
/// Graph: the names in the `state_dict` and then the names of the constants, in their original order.
inline constexpr const char* order = "pt2.order";
/// Weight: marks a weight that the program holds, but that is not an input of the program's graph.
inline constexpr const char* unlisted = "pt2.unlisted";
/// Weight: marks a weight that was exported as a fake tensor, and so has an empty payload.
inline constexpr const char* fake = "pt2.fake";
/// Graph, node or weight: the JSON fields that weft does not read.
inline constexpr const char* fields = "pt2.fields";
/// Subgraph or node: its name. Kept output: the name by which the program refers to the value.
inline constexpr const char* name = "pt2.name";
/// Input or output of a kind that weft does not model: its entry in the signature.
inline constexpr const char* spec = "pt2.spec";
/// Input on which the graph was specialised: its literal value.
inline constexpr const char* literal = "pt2.literal";
/// Node of an unknown op: a digit for each argument, 1 if positional, 2 if keyword, and 0 if the archive does not say.
inline constexpr const char* kinds = "pt2.kinds";
/// Node of an unknown op: a JSON array that has, for each output, null for `None`, `true` for one value, or the length
/// of a list.
inline constexpr const char* outputs = "pt2.outputs";
}  // namespace key

/// A kind of list argument. Items whose tag would be `item` are written without a tag. The list may also hold items
/// with one of the tags in `wrapped`, and these keep their tags.
struct ListKind {
  std::string_view tag, item;
  std::array<std::string_view, 2> wrapped{};
};
/// The writer uses the first kind that allows all the items of a list.
inline constexpr ListKind list_kinds[] = {{"as_ints", "as_int"},
                                          {"as_floats", "as_float"},
                                          {"as_bools", "as_bool"},
                                          {"as_strings", "as_string"},
                                          {"as_tensors", "as_tensor"},
                                          {"as_optional_tensors", "as_optional_tensor", {"as_tensor", "as_none"}},
                                          {"as_sym_ints", "as_sym_int", {"as_int"}},
                                          {"as_sym_floats", "as_sym_float", {"as_float"}},
                                          {"as_sym_bools", "as_sym_bool", {"as_bool"}},
                                          {"as_int_lists", "as_ints"},
                                          {"as_float_lists", "as_floats"},
                                          {"as_nested_tensors", "as_tensors"}};

/// The first item of a list that stands for a dictionary argument. The other items are [key, value] pairs.
inline Foreign dictionary_marker() { return {"dict"}; }

/// Returns weft's name for a node's target: "torch.ops.aten.linear.default" gives "aten.linear", and "_operator.mul"
/// gives "python._operator.mul".
std::string op_name(std::string_view target);
/// The inverse of `op_name`.
std::string target_of(const std::string& op_name);

/// Whether the op's arguments go by position, not by name.
inline bool is_positional(std::string_view op_name) {
  return op_name.starts_with("python.") || op_name.starts_with("higher_order.");
}
/// Whether the list that is the op's last parameter is written as separate arguments.
inline bool is_variadic(std::string_view op_name) { return op_name.starts_with("higher_order.wrap_with_"); }

/// Returns the effects to assume for a call to an op that weft does not know, judging by its name and arguments.
/// `kinds` has a digit for each argument, as described at `key::kinds`. `is_functional` says that the archive names the
/// ATEN verifier, which allows no op whose schema declares a write.
UnknownEffects assumed_effects(std::string_view op_name, const CallArgs& args, std::string_view kinds,
                               bool is_functional = false);

/// Whether the op's schema says that it writes. Only an archive in the training dialect may call such an op.
bool is_declared_writer(Node node);

/// Returns 1 for an op that enters a level of `vmap`, `jvp` or the like, -1 for an op that leaves a level, and
/// otherwise 0.
int functorch_level_change(std::string_view op_name);

DType dtype_of(std::int64_t code);
Result<std::int64_t> code_of(DType dtype);
Device device_of(const Json& json);
Json json_of(const Device& device);

/// Returns the fields of `object` that are not listed in `read`.
Json other_fields(const Json& object, std::initializer_list<std::string_view> read);

/// Returns the metadata value for `name`, or `fallback` if there is none.
inline std::string_view kept_text(const Metadata& metadata, std::string_view name, std::string_view fallback = "") {
  const auto found = metadata.find(name);
  return found == metadata.end() ? fallback : found->second;
}

/// Parses the metadata value for `name`. Returns a JSON null if there is none.
Result<Json> kept_json(const Metadata& metadata, const std::string& name);

Result<Files> open_archive(const Bytes& file);
Result<Graph> read_files(const Context& context, const Files& files, std::vector<std::string>* warnings = nullptr);
/// Fused ops are lowered to ATen ops, unless `keeps_fused_ops` says that PyTorch will have them as custom ops.
Result<Files> write_files(const Graph& graph, bool keeps_fused_ops = false);

}  // namespace weft::inline v1::detail::pt2
