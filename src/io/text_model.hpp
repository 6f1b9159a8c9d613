// A `.weft` text and the weights beside it.
#pragma once

#include <filesystem>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// The weights that `load_text` reads. Those of a symbolic link lie beside its target, unless only the link has any.
std::filesystem::path find_weights(const std::filesystem::path& text_path);

/// `file` is what `path` holds.
Result<Graph> load_text(const Context& context, const std::filesystem::path& path, const Bytes& file);

/// Wherever it stops, `path` opens as the old model or as the new one. Writers of one path take turns.
Status save_text(const Graph& graph, const std::filesystem::path& path);

}  // namespace weft::inline v1::detail
