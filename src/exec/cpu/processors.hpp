// How many processors the process can keep busy.
#pragma once

#include <filesystem>
#include <optional>

namespace weft::inline v1::detail {

/// The least CPU quota of the process's control groups and their ancestors, in whole processors, rounded up. None if
/// they set no limit. `root` is the folder that holds `proc` and `sys`.
std::optional<int> cgroup_processors(const std::filesystem::path& root = "/");

/// Those that the process may run on, or its quota if that is less. More threads than that would be throttled together.
int usable_processors();

}  // namespace weft::inline v1::detail
