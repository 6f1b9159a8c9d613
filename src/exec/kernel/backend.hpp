// What a plan needs of the device that it runs on. Each plan has a backend of its own.
#pragma once

#include <memory>

#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail {

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Result<std::shared_ptr<std::byte>> allocate(std::size_t size) = 0;

  virtual Result<Step> prepare(KernelCall call) = 0;
  /// Broadcasts and converts. The two do not overlap.
  virtual Result<Step> prepare_copy(const View& from, const View& to) = 0;
  /// Whether the node's kernel can apply an activation to its first result.
  virtual bool applies_activation(Node node) const = 0;
  /// Whether a step can read what earlier ones have computed, and choose the next by it.
  virtual bool can_branch() const = 0;

  /// The storage never changes, and `prepack_weights` has marked it.
  virtual void may_pack(std::byte* const* /*storage*/) {}
  /// After the last kernel has been prepared.
  virtual Status finish() { return {}; }
};

}  // namespace weft::inline v1::detail
