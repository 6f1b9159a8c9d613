// ATen's ops as loops.
#pragma once

#include "exec/cuda/loops.hpp"
#include "exec/kernel/moves.hpp"

namespace weft::inline v1::detail::gpu {

/// An error unless the GPU computes in that dtype.
Status check_arithmetic(DType dtype);

/// A formula, an activation or a fill.
bool is_pointwise(const OpDef& op);
Result<LoopDraft> pointwise_draft(const KernelCall& call);

/// For a move between two dtypes.
Result<LoopDraft> conversion_draft(const Move& move);

bool works_on_lines(const OpDef& op);
/// It is arranged.
Result<LoopDraft> line_draft(const KernelCall& call);

}  // namespace weft::inline v1::detail::gpu
