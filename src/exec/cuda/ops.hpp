// Describes calls of ATen's ops as loops for the GPU's kernels.
#pragma once

#include "exec/cuda/loops.hpp"
#include "exec/kernel/moves.hpp"

namespace weft::inline v1::detail::gpu {

/// Fails unless the GPU can do arithmetic in `dtype`.
Status check_arithmetic(DType dtype);

/// Whether the pointwise kernel computes the op, which is then a formula, an activation or a fill.
bool is_pointwise(const OpDef& op);
Result<LoopDraft> pointwise_draft(const KernelCall& call);

/// Returns the loop for a move that converts between two dtypes.
Result<LoopDraft> conversion_draft(const Move& move);

bool works_on_lines(const OpDef& op);
/// Returns the loop for an op on lines. Unlike the other drafts, this draft has already been through `arrange`.
Result<LoopDraft> line_draft(const KernelCall& call);

}  // namespace weft::inline v1::detail::gpu
