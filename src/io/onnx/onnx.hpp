// Reads and writes ONNX models. docs/onnx.md says what is kept.
//
// The reader gives each ONNX node one of three forms. A node that computes sizes is *followed*: its result is known as
// symbolic sizes, and it adds nothing to the graph. A node that means the same as some ATen calls is *mapped* to them.
// Any other node is *carried* as an unknown op. The model itself, without its weights, stays with the graph as its
// *skeleton*, from which the writer copies every node that no rewrite has touched.
//
//     protos.hpp         Walks over ONNX's messages.
//     tensors.hpp        Dtypes, and the data of a tensor.
//     external_data.hpp  Data in other files.
//     origins.hpp        Links a node or an input of the graph to the skeleton, for as long as it is unchanged.
//     sizes.hpp          Computes a symbolic size at run time.
//
//     reader.cpp         Parses a file, and goes through its nodes.
//     weights.hpp        Takes the weights out of the model.
//     scope.hpp          What the reader knows of each name.
//     import.hpp         The operands and attributes of the node that is being read, and the tables that apply:
//                        followed.cpp, mapped.cpp with layers.cpp, and carried.cpp.
//
//     writer.cpp         Goes through the graph's nodes, and writes the file.
//     skeleton.hpp       Copies what no rewrite has touched.
//     interface.hpp      Declares the inputs, the outputs and the types.
//     assembly.hpp       Drops dead nodes, restores names and order, and completes the model.
//     emitter.hpp        Adds ONNX nodes and constants.
//     forms.cpp          The ONNX form of each ATen op.
#pragma once

#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail::onnx {

/// Whether the file starts like ONNX's `ModelProto`: with a small `ir_version`, followed by the tag of another field.
inline bool looks_like_onnx(std::string_view file) {
  constexpr std::string_view next_tags = "\x12\x1a\x22\x28\x32\x3a\x42";
  return file.size() > 2 && file[0] == 0x08 && file[1] > 0 && next_tags.find(file[2]) != std::string_view::npos;
}

/// Reads a model that was loaded from `path`. If `path` is empty, the model must have no external data.
Result<Graph> read(const Context& context, const Bytes& file, const std::filesystem::path& path,
                   std::vector<std::string>* warnings);

/// Returns the model as one message, with its weights.
Result<std::string> write(const Graph& graph);

Status save(const Graph& graph, const std::filesystem::path& path);

/// The name of the attachment that holds the skeleton.
inline constexpr const char* skeleton_name = "onnx.model";

/// Returns the first node that stands for an ONNX node which is only carried, or null.
inline Node first_carried_node(const Graph& graph) {
  Node node = graph.attachments().contains(skeleton_name) ? graph.first_node() : Node();
  while (node && node.op().is_known()) node = node.next();
  return node;
}

/// Returns the file to which `save` writes external data.
inline std::filesystem::path data_path(const std::filesystem::path& path) { return path.string() + ".data"; }

/// The key of the graph's metadata that lists the files of external data from which the graph was read. The names are
/// relative to the model's folder, and each ends in a zero byte.
inline constexpr const char* data_files_key = "weft.onnx.data_files";

/// Returns the names that the graph has under `data_files_key`.
inline std::vector<std::string> data_files(const Graph& graph) {
  std::vector<std::string> names;
  const auto listed = graph.metadata().find(data_files_key);
  std::istringstream text(listed == graph.metadata().end() ? "" : listed->second);
  for (std::string name; std::getline(text, name, '\0');) names.push_back(name);
  return names;
}

}  // namespace weft::inline v1::detail::onnx
