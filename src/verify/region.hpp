// Checks one rewrite by itself, by running the nodes that it replaces and the nodes that replace them.
#pragma once

#include "verify/trial.hpp"
#include "verify/work.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1::detail {

struct RegionCheck {
  /// The verdict on the region. The comparison is suspect if the two sides differed on some inputs, and no wider region
  /// showed that those inputs cannot occur.
  Comparison comparison;
  /// Whether comparing values is enough, because no write and no caller could tell where the rewrite's results are
  /// stored.
  bool is_self_contained = true;
};

/// Runs the old and the new side of `edit` on the same inputs, and compares their values. The edit must not have been
/// made yet. The check is inconclusive if the region would exceed `budget`.
RegionCheck check_region(const Edit& edit, const Rewriter& rewriter, const VerifyOptions& options, WorkBudget& budget);

}  // namespace weft::inline v1::detail
