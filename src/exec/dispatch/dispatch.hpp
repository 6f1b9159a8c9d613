// Chooses the CPU kernel for a call: a tuned one where that handles it, and otherwise the reference one.
#pragma once

#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail {

bool has_kernel(const OpDef& op);

/// The tuned kernel, if that is asked for and handles the call; else the reference one.
Result<Step> prepare_kernel(const KernelCall& call);

/// The same for one or more independent calls of one op.
Result<Step> prepare_together(std::span<const KernelCall> calls);

}  // namespace weft::inline v1::detail
