#pragma once

#include "weft/ir/builder.hpp"

namespace weft::inline v1 {

/// Adds the ATen ops that weft knows, and its own fused ops. It fails if the context has one of them already,
/// unless that is a fallback op.
Status register_standard_ops(Context& context);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ops/standard_impl.hpp"
#endif
