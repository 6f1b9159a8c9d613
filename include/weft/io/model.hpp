// Loads and saves models. Errors name the file, the place and the cause.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Reads a `.weft` text, or else a `.pt2` archive. `warnings` hears of what is suspect but harmless.
/// A file of 16 MiB or more is mapped, not copied. While its weights are in use it may be replaced or deleted, but not
/// written in place: once it is truncated, the system ends a process that touches the lost part with SIGBUS.
Result<Graph> load_model(const Context& context, const std::filesystem::path& path,
                         std::vector<std::string>* warnings = nullptr);

/// Writes the format that the extension names, `.pt2` or `.weft`. For `.pt2`, weft's fused ops are lowered to ATen.
/// If it fails, what was there before is untouched, unless the error says that the new model is there. After a kill,
/// one of the two is there whole.
Status save_model(const Graph& graph, const std::filesystem::path& path);

/// Where a `.weft` text has its weights: `model.weft.safetensors` for `model.weft`. Saving through a symbolic link
/// puts them beside the link's target.
std::filesystem::path weights_path(const std::filesystem::path& text_path);

/// Reads an archive that is in memory. The graph's weights share `archive`.
Result<Graph> read_pt2(const Context& context, const Bytes& archive, std::vector<std::string>* warnings = nullptr);

}  // namespace weft::inline v1
