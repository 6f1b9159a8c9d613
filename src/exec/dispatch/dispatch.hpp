// Chooses the CPU kernel for a call: a tuned kernel if one handles the call, and otherwise the reference kernel.
#pragma once

#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail {

bool has_kernel(const OpDef& op);

/// Prepares the tuned kernel if `call.tuned` is set and that kernel handles the call. Otherwise prepares the reference
/// kernel.
Result<Step> prepare_kernel(const KernelCall& call);

}  // namespace weft::inline v1::detail
