#pragma once

#include "verify/trial.hpp"
#include "verify/work.hpp"
#include "weft/rewrite/rewriter.hpp"

namespace weft::inline v1::detail {

struct RegionCheck {
  /// It is suspect if it differed on some inputs, and no wider region showed that those cannot occur.
  Comparison comparison;
  /// No write and no caller could tell where its results lie, so their values are all that there is to check.
  bool is_self_contained = true;
};

/// Runs what an edit replaces and what replaces it, on the same inputs. The edit has not been made yet.
RegionCheck check_region(const Edit& edit, const Rewriter& rewriter, const VerifyOptions& options,
                         WorkAllowance& allowance);

}  // namespace weft::inline v1::detail
