// Finds the values that autograd tracks, which are those that would have `requires_grad` set in PyTorch.
#pragma once

#include <cstdint>

#include "weft/analysis/storage.hpp"

namespace weft::inline v1 {

/// Whether autograd tracks a value when grad mode is on.
enum class Tracked : std::uint8_t {
  never,          ///< Autograd does not track the value.
  if_inputs_are,  ///< The value is tracked if the caller passes an input that requires grad.
  always,         ///< The value depends on a weight that requires grad.
};

/// Returns, for each value of `graph`, whether autograd tracks it. If `frozen` is true, no weight requires grad.
///
/// Values that are tracked differently must not be fused. All of them would then require grad, which a caller can see.
SideTable<ValueId, Tracked> gradient_tracking(const Graph& graph, const StorageAnalysis& storage, bool frozen);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/gradients_impl.hpp"
#endif
