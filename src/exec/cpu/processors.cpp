#include "exec/cpu/processors.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <thread>

namespace weft::inline v1::detail {
namespace {

/// Returns a control group's CPU quota. Version 2 of cgroups has "QUOTA PERIOD" in one file, and version 1 has a file
/// for each number. "max" and -1 mean no limit.
std::optional<int> quota_in(const std::filesystem::path& group) {
  std::int64_t quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>((quota - 1) / period + 1, INT32_MAX));
}

}  // namespace

std::optional<int> cgroup_processors(const std::filesystem::path& root) {
  std::optional<int> least;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line is "ID:CONTROLLERS:PATH". Version 2 of cgroups names no controllers, and version 1 mounts each set of
  // controllers in a folder with the set's name.
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A container may see its own group at the top of the mount, whatever the path says.
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    for (const std::filesystem::path& part : std::filesystem::path("." + path)) {
      if (const std::optional<int> own = quota_in(group /= part)) least = std::min(*own, least.value_or(*own));
    }
  }
  return least;
}

int usable_processors() {
  cpu_set_t allowed;
  const int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(std::min(count, cgroup_processors().value_or(count)), 1);
}

void leave_processor(int processor, int threads) {
  cpu_set_t allowed;
  if (processor < 0 || processor != sched_getcpu() || sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
      CPU_COUNT(&allowed) < threads)
    return;
  cpu_set_t others = allowed;
  CPU_CLR(processor, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace weft::inline v1::detail
