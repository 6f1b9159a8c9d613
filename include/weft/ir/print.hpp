// Writes the `.weft` text form, which docs/formats.md describes and parse.hpp reads.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// The version of the text form that `print` writes. `parse` accepts no other version.
inline constexpr int text_format_version = 1;

/// The options for printing a graph.
struct PrintOptions {
  /// Whether to write metadata, locations, tags and attachments. Without them the text is shorter, and describes the
  /// same computation.
  bool annotations = true;
};

/// One entry of the weights file that goes with a text.
struct Payload {
  std::string key;                 ///< The key by which the text refers to the data.
  Bytes data;                      ///< The storage of one or more tensors, or the contents of an attachment.
  std::optional<TensorMeta> meta;  ///< The first tensor that is stored in `data`. Unset for an attachment.
};

/// A graph in the text form, together with its data.
struct PrintedGraph {
  std::string text;               ///< The contents of the `.weft` file.
  std::vector<Payload> payloads;  ///< The data to which `text` refers by key.
};

/// Returns the graph's text form, and the data to which the text refers. The data is shared, not copied.
PrintedGraph print(const Graph& graph, PrintOptions options = {});

/// Returns the graph's text form, without the data.
std::string to_string(const Graph& graph, PrintOptions options = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/print_impl.hpp"
#endif
