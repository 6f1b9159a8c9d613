// Where gradients flow: forward from what requires them, and backward from the outputs.
#pragma once

#include <cstdint>

#include "weft/analysis/storage.hpp"

namespace weft::inline v1 {

/// Whether autograd tracks a value when grad mode is on.
enum class Tracked : std::uint8_t {
  never,
  if_inputs_are,  ///< It depends on user inputs, for which the caller decides.
  always,         ///< It depends on a weight that requires grad.
};

/// Fusing values that are tracked differently would make all of them require grad, which a caller can see.
SideTable<ValueId, Tracked> gradient_tracking(const Graph& graph, const StorageAnalysis& storage, bool frozen);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/gradients_impl.hpp"
#endif
