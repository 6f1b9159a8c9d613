// The processors that the process runs on.
#pragma once

#include <filesystem>
#include <optional>

namespace weft::inline v1::detail {

/// Returns the smallest CPU quota among the process's control groups and their ancestors, rounded up to whole
/// processors. Returns nothing if no group sets a limit. `root` is the folder that holds `proc` and `sys`.
std::optional<int> cgroup_processors(const std::filesystem::path& root = "/");

/// Returns the number of processors that the process may run on, or its CPU quota if the quota is smaller. With more
/// threads than the quota, all threads would be throttled together.
int usable_processors();

/// If the calling thread is running on this processor, and may use at least `threads` processors, moves the thread to
/// another one. The thread's affinity mask is the same afterwards.
void leave_processor(int processor, int threads);

}  // namespace weft::inline v1::detail
