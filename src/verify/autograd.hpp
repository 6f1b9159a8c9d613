// What a caller can see of autograd, which the executor does not have.
#pragma once

#include "verify/trial.hpp"

namespace weft::inline v1::detail {

/// Whether `after` has a kind of write that autograd refuses, and `before` has none.
Comparison compare_writes_under_autograd(const Graph& before, const Graph& after, Mode mode);

/// For graphs that give the same values, and whose ops can all run.
Comparison compare_gradients(const Graph& before, const Graph& after, const VerifyOptions& options);

}  // namespace weft::inline v1::detail
