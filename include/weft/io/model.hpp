// Loads and saves models. An error names the file, the place in the file and the cause.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Reads a model in the `.weft` text format, an ONNX model, or else a `.pt2` archive. If `warnings` is not null, a
/// message is appended to it for anything in the file that is suspect but harmless.
///
/// A file of 16 MiB or more is mapped into memory, not copied. While its weights are in use, the file may be replaced
/// or deleted, but must not be written in place: if the file is truncated, the system sends SIGBUS to a process that
/// reads the lost part.
Result<Graph> load_model(const Context& context, const std::filesystem::path& path,
                         std::vector<std::string>* warnings = nullptr);

/// Writes a model in the format that the path's extension names, which must be `.pt2`, `.onnx` or `.weft`. For
/// `.pt2` and `.onnx`, the ops that the format lacks are decomposed. An ONNX model that had external data, or is too
/// large for one file, gets its weights in `model.onnx.data`.
///
/// If the call fails, a model that was already at `path` is unchanged, unless the error says that the new model has
/// been written. If the process is killed, `path` holds either the whole old model or the whole new model.
Status save_model(const Graph& graph, const std::filesystem::path& path);

/// Returns the path of the file that holds the weights of a `.weft` text: `model.weft.safetensors` for `model.weft`.
/// Saving a model through a symbolic link puts the weights beside the link's target.
std::filesystem::path weights_path(const std::filesystem::path& text_path);

/// Reads a `.pt2` archive that is already in memory. The graph's weights share the memory of `archive`. `warnings` is
/// as for `load_model`.
Result<Graph> read_pt2(const Context& context, const Bytes& archive, std::vector<std::string>* warnings = nullptr);

/// Reads a serialised `ModelProto` that is already in memory, and has no external data. `warnings` is as for
/// `load_model`. Like all else that needs ONNX, this fails as unsupported if weft was built without `weft::onnx`.
Result<Graph> read_onnx(const Context& context, const Bytes& model, std::vector<std::string>* warnings = nullptr);

/// Returns the graph as a serialised `ModelProto` that holds all its weights. Fails if that would take over 2 GiB.
Result<std::string> write_onnx(const Graph& graph);

}  // namespace weft::inline v1
