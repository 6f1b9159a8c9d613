// Chooses the CPU kernel for a call: the host's if there is one, or else a tuned kernel if one handles the call, and
// otherwise the reference kernel.
#pragma once

#include "exec/kernel/kernel.hpp"
#include "weft/exec/host_kernels.hpp"

namespace weft::inline v1::detail {

/// Whether the op has a reference kernel, or a kernel of the host's.
bool has_kernel(const Context& context, const OpDef& op);
/// Whether the op has a tuned kernel, or a kernel of the host's.
bool has_tuned_kernel(const Context& context, const OpDef& op);

/// Returns the kernel that the host has added for the op, or null.
const HostKernel* host_kernel(const Context& context, const OpDef& op);
Step prepare_host_kernel(const KernelCall& call, const HostKernel& kernel);

/// Prepares the chosen kernel. A tuned kernel is a choice only if `call.tuned` is set.
Result<Step> prepare_kernel(const KernelCall& call);

}  // namespace weft::inline v1::detail
