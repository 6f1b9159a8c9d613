// The constants from which a `ModelledTarget` estimates how long a node takes.
//
// A node's cost is the sum of its fixed overheads, the time to read and write its bytes, and the time for its
// arithmetic. Symbolic sizes are evaluated at their hints.
#pragma once

#include <limits>

#include "weft/analysis/pieces.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ir/estimate.hpp"

namespace weft::inline v1 {

/// The overheads, in nanoseconds, and the throughputs of one back end. bench/calibrate.py measures them for the
/// standard targets.
struct CostModel {
  double kernel_ns = 0;     ///< The time to dispatch or launch an op that reads or writes elements.
  double view_ns = 0;       ///< The time to dispatch a view.
  double tensor_ns = 0;     ///< The overhead for each operand and each result.
  double bytes_per_ns = 1;  ///< The rate at which operands are read and results are written.
  double flops_per_ns = 1;  ///< The rate of arithmetic in products and convolutions.

  /// The time, on top of `kernel_ns`, to dispatch a product, a reduction such as a norm, or a window op such as a
  /// convolution.
  double product_ns = 0;
  /// The overhead for each matrix of a batched product, and for each member of a fused op, after the first.
  double member_ns = 0;
  /// The overhead for each result of a split or an unbind.
  double piece_ns = 0;
  /// The overhead for each row, which is a run of contiguous elements, where strides keep an op from processing an
  /// operand as a single run.
  double row_ns = 0;
  /// The size of the cache. The bytes that a node writes beyond this size are evicted before they are read.
  double cache_bytes = std::numeric_limits<double>::infinity();
  /// The rate at which the bytes beyond `cache_bytes` are charged, in addition to their charge at `bytes_per_ns`.
  double spilled_bytes_per_ns = 1;
  /// The fraction by which an estimate may be wrong. See `Target::uncertainty`.
  double uncertainty = 0;
  /// The overhead for each row of an expensive pointwise op such as `tanh`, which computes the end of each row one
  /// element at a time. Such an op is charged the larger of this value and `row_ns`.
  double slow_row_ns = 0;
  /// Whether the back end merges neighbouring nodes by itself: a product or a norm applies the activation that follows
  /// it, and the operands of a `cat` or `stack` are computed directly into the joined tensor.
  bool fuses_neighbours = false;
};

}  // namespace weft::inline v1
