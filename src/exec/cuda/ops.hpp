// Describes calls of ATen's ops as loops for the GPU's kernels.
#pragma once

#include "exec/cuda/loops.hpp"
#include "exec/cuda/tables.hpp"

namespace weft::inline v1::detail::gpu {

/// Fails unless the GPU can do arithmetic in `dtype`.
Status check_arithmetic(DType dtype);

Result<LoopDraft> pointwise_draft(const KernelCall& call);

/// Returns the loop for a move that converts between two dtypes.
Result<LoopDraft> conversion_draft(const Move& move);

/// Returns the loop for an op on lines. Unlike the other drafts, this draft has already been through `arrange`.
Result<LoopDraft> line_draft(const KernelCall& call);

}  // namespace weft::inline v1::detail::gpu
