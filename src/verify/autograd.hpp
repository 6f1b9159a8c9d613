// Checks the parts of the contract that concern autograd. The executor has no autograd, so these checks are indirect.
#pragma once

#include "verify/trial.hpp"

namespace weft::inline v1::detail {

/// Looks for a kind of autograd fault that `after` has and `before` does not: a write that autograd refuses or, in
/// training, two inputs whose gradients may share memory. Neither graph is run.
Comparison compare_writes_under_autograd(const Graph& before, const Graph& after, Mode mode);

/// Checks that two graphs have the same gradients. The graphs must already be known to compute the same values, and the
/// executor must be able to run all their ops.
Comparison compare_gradients(const Graph& before, const Graph& after, const VerifyOptions& options);

}  // namespace weft::inline v1::detail
