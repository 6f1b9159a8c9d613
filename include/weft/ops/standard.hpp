// Registers weft's built-in ops with a `Context`.
#pragma once

#include "weft/ir/builder.hpp"

namespace weft::inline v1 {

/// Adds the ATen ops that weft knows, and weft's own fused ops, to `context`.
///
/// Fails if `context` already has an op with one of their names, unless either of the two ops is a fallback op (see
/// `Context::add_fallback_op`).
Status register_standard_ops(Context& context);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ops/standard_impl.hpp"
#endif
