// Loads and saves models. Errors name the file, the place and the cause.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Reads a `.weft` text, or else a `.pt2` archive. Weights are mapped, not copied: while the graph lives, the file may
/// be replaced or deleted, but not written in place. `warnings` hears of what is suspect but harmless.
Result<Graph> load_model(const Context& context, const std::filesystem::path& path,
                         std::vector<std::string>* warnings = nullptr);

/// Writes the format that the extension names, `.pt2` or `.weft`. For `.pt2`, weft's fused ops are lowered to ATen.
/// If it fails, what was there before is untouched, unless the error says that the new model is there. After a kill,
/// one of the two is there whole.
Status save_model(const Graph& graph, const std::filesystem::path& path);

/// Where a `.weft` text has its weights: `model.weft.safetensors` for `model.weft`.
std::filesystem::path weights_path(const std::filesystem::path& text_path);

/// Reads an archive that is in memory. The graph's weights share `archive`.
Result<Graph> read_pt2(const Context& context, const Bytes& archive, std::vector<std::string>* warnings = nullptr);

}  // namespace weft::inline v1
