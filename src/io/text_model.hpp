// Loads and saves a `.weft` text together with its weights file.
#pragma once

#include <filesystem>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// Returns the path of the weights file that `load_text` reads. If `text_path` is a symbolic link, the weights are
/// beside the link's target, unless only the link has a weights file or release 0.1 saved through the link.
std::filesystem::path find_weights(const std::filesystem::path& text_path);

/// Parses `file`, which is the contents of `path`, and loads the weights that the text needs.
Result<Graph> load_text(const Context& context, const std::filesystem::path& path, const Bytes& file);

/// Saves the text and its weights. Wherever saving is interrupted, `path` opens as the old model or as the new one.
/// Concurrent writers of one path wait for each other.
Status save_text(const Graph& graph, const std::filesystem::path& path);

}  // namespace weft::inline v1::detail
