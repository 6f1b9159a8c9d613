// Writes the `.weft` text form, which docs/formats.md describes and parse.hpp reads.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

inline constexpr int text_format_version = 1;

struct PrintOptions {
  /// Metadata, locations, tags and attachments. Without them the text is shorter and computes the same.
  bool annotations = true;
};

/// One entry of the weights file that goes with a text.
struct Payload {
  std::string key;
  Bytes data;
  /// The first tensor that lies in it; none for an attachment.
  std::optional<TensorMeta> meta;
};

struct PrintedGraph {
  std::string text;
  std::vector<Payload> payloads;
};

/// The text, and the data that it refers to by key.
PrintedGraph print(const Graph& graph, PrintOptions options = {});

std::string to_string(const Graph& graph, PrintOptions options = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/print_impl.hpp"
#endif
