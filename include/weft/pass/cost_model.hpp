// What a node costs: its overheads, plus its memory traffic, plus its arithmetic. Symbolic sizes count at their hints.
#pragma once

#include <limits>

#include "weft/analysis/pieces.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ir/estimate.hpp"

namespace weft::inline v1 {

/// bench/calibrate.py measures these for the standard targets.
struct CostModel {
  double kernel_ns = 0;  ///< To dispatch or launch an op that touches elements.
  double view_ns = 0;    ///< To dispatch a view.
  double tensor_ns = 0;  ///< For each operand and result.
  double bytes_per_ns = 1;
  double flops_per_ns = 1;

  double product_ns = 0;  ///< More, to dispatch a product, a norm or a convolution.
  double member_ns = 0;   ///< For each further matrix of a batched product, and each further member of a fused op.
  double piece_ns = 0;    ///< For each result of a split or an unbind.
  double row_ns = 0;      ///< For each stretch of neighbouring elements, where an op cannot run through all at once.
  /// What a node writes beyond this leaves the cache before it is read, and pays the second rate as well.
  double cache_bytes = std::numeric_limits<double>::infinity();
  double spilled_bytes_per_ns = 1;
  /// See `Target::uncertainty`.
  double uncertainty = 0;
  /// In place of `row_ns` for an op such as `tanh`, which computes the end of each stretch an element at a time.
  double slow_row_ns = 0;
  /// Even unfused, a product or a norm applies the activation that follows it, and the parts of a join are computed
  /// there.
  bool fuses_neighbours = false;
};

}  // namespace weft::inline v1
