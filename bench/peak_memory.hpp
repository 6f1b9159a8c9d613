// The most memory that the process holds during a measurement.
#pragma once

#include <malloc.h>

#include <fstream>
#include <string>

namespace weft::bench {

/// Resets Linux's record of the most memory that the process has held.
inline void forget_peak_memory() {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;
}

inline double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes / 1024;
}

}  // namespace weft::bench
