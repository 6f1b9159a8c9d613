#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/ir/handles.hpp"

namespace weft::inline v1 {

/// A rewrite that was made, or one that nearly was and why not.
struct Remark {
  std::string pass;
  bool rewritten = false;
  /// The nodes concerned, as in "6 × aten.linear".
  std::string subject;
  /// What they became, or the reason.
  std::string message;
  Location location;
};

struct PassTime {
  std::string name;
  double seconds = 0;
};

struct Report {
  /// The rewrites made, for each pass that ran.
  std::map<std::string, std::size_t> counters;
  /// In the order in which they ran, with the times of all rounds added up.
  std::vector<PassTime> passes;
  std::vector<Remark> remarks;
};

}  // namespace weft::inline v1
