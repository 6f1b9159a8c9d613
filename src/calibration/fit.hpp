// Fits non-negative parameters to measurements, in relative error and in spite of outliers.
#pragma once

#include <vector>

#include "weft/support/function_ref.hpp"

namespace weft::inline v1::detail {

using Numbers = std::vector<double>;

struct RobustFit {
  Numbers parameters;
  /// Whether the measurements determine each parameter. If not, the parameter has its starting value.
  std::vector<bool> is_determined;
};

/// Returns the parameters for which `estimate` is closest to `measured`, whose numbers must be positive. The estimates
/// must be continuous in each parameter, never fall as a parameter grows, and be roughly linear in pieces. Of several
/// parameters that cannot be told apart, the last keeps its starting value.
RobustFit fit_robustly(const Numbers& start, const Numbers& measured, FunctionRef<Numbers(const Numbers&)> estimate);

}  // namespace weft::inline v1::detail
