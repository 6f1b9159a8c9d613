// Says which kernels the CPU has for an op, and prepares the steps of the calls that no tuned kernel handles.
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

/// Prepares the host's kernel if there is one, and otherwise the reference kernel.
Result<Step> prepare_kernel(const KernelCall& call);

}  // namespace weft::inline v1::detail
