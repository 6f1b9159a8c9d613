// The interface between a plan and the device that it runs on. Each plan has its own backend.
#pragma once

#include "exec/plan/steps.hpp"

namespace weft::inline v1::detail {

/// Says whether a device has a kernel for an op.
using HasKernel = bool (*)(const Context&, const OpDef&);

class Backend {
 public:
  virtual ~Backend() = default;

  /// Unless `overwrites` is set, the call writes only elements that no earlier step has read or written.
  virtual Result<Step> prepare(KernelCall call, MakeTemporary make_temporary, bool overwrites) = 0;
  /// Prepares a copy that broadcasts and converts `from` into `to`. The views must not overlap.
  virtual Result<Step> prepare_copy(const View& from, const View& to) = 0;

  /// Describes a call or a copy as tasks, which `finish` turns into steps. Where these functions return nothing, the
  /// plan asks for a step instead.
  virtual std::optional<Tasks> lower(const KernelCall& /*call*/, MakeTemporary /*make_temporary*/) {
    return std::nullopt;
  }
  virtual std::optional<Tasks> lower_copy(const View& /*from*/, const View& /*to*/) { return std::nullopt; }

  /// Whether the node's kernel can apply an activation to its first result.
  virtual bool applies_activation(Node node) const = 0;
  /// Whether a step can read the results of earlier steps, and use them to choose which steps run next.
  virtual bool can_branch() const = 0;
  virtual bool reads_host_memory() const = 0;
  /// Tells which ops `prepare` takes. A plan decomposes the calls of other ops.
  virtual HasKernel kernels() const = 0;

  /// Allows the backend to pack the weight in this storage, which never changes and which `prepack_weights` has marked.
  virtual void may_pack(std::byte* const* /*storage*/) {}
  /// Called after the last kernel has been prepared.
  virtual Status finish(std::deque<Steps>& /*sequences*/, std::deque<Buffer>& /*buffers*/) { return {}; }
};

}  // namespace weft::inline v1::detail
