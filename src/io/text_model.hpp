// A `.weft` text and the weights beside it.
#pragma once

#include <filesystem>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// `file` is what `path` holds.
Result<Graph> load_text(const Context& context, const std::filesystem::path& path, const Bytes& file);

/// Wherever it stops, `path` opens as the old model or as the new one.
Status save_text(const Graph& graph, const std::filesystem::path& path);

}  // namespace weft::inline v1::detail
