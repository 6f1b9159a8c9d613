// The `reinplace` pass, which makes a functional update write its target instead of a copy of the target.
#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1::passes {

/// Returns the pass that turns scatters, `index_put` and other functional updates into in-place writes, wherever no
/// later node and no caller could tell. The pass also removes each write-back (a copy into an input or a buffer) whose
/// source is then already in place. It does not preserve gradients.
///
/// The options are `written_arguments`, `keep_dialect`, `skip_constants` and `batched_pointwise`, which
/// docs/reinplace.md describes. The pass fails if `written_arguments` is malformed.
Pass reinplace();

}  // namespace weft::inline v1::passes

#ifndef WEFT_COMPILED
#include "weft/detail/passes/reinplace/reinplace_impl.hpp"
#endif
