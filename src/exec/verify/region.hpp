#pragma once

#include "exec/verify/trial.hpp"

namespace weft::inline v1::detail {

struct RegionCheck {
  Comparison comparison;
  /// Nothing is written within the region, so its values are all that there is to check.
  bool is_pure = true;
  /// It differed on some inputs, and no wider region showed that those cannot occur.
  bool is_suspect = false;
};

/// Runs what an edit replaces and what replaces it, on the same inputs. The edit has not been made yet.
RegionCheck check_region(const Edit& edit, const Rewriter& rewriter, const VerifyOptions& options);

}  // namespace weft::inline v1::detail
