// The record of a pipeline's run: which rewrites were made or declined, and how long each pass took.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/ir/handles.hpp"

namespace weft::inline v1 {

/// Describes a rewrite that was made, or a rewrite that was declined and the reason.
struct Remark {
  std::string pass;        ///< The name of the pass.
  bool rewritten = false;  ///< True if the rewrite was made, and false if it was declined.
  std::string subject;     ///< The nodes concerned, as in "6 × aten.linear".
  std::string message;     ///< What the nodes became, or the reason for declining.
  Location location;       ///< The source of the first node concerned, or empty if that source is unknown.
};

/// The time that one pass took.
struct PassTime {
  std::string name;    ///< The name of the pass.
  double seconds = 0;  ///< The wall-clock time, summed over all rounds of the pipeline.
};

/// What one run of a pipeline did.
struct Report {
  /// The number of rewrites made, by pass name, with an entry for each pass that ran.
  std::map<std::string, std::size_t> counters;
  /// The passes in the order in which they ran, with their times.
  std::vector<PassTime> passes;
  /// The rewrites that were made or declined.
  std::vector<Remark> remarks;
  /// The groups of independent calls of one op that a standard pipeline left apart, each with the reason, and the most
  /// costly first. This list is filled only under `Options::lists_parallel_work`.
  std::vector<Remark> left_apart{};
};

}  // namespace weft::inline v1
