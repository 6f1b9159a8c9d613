// The constants from which a `ModelledTarget` estimates how long a node takes.
//
// A node's cost is the sum of its fixed overheads, the time to read and write its bytes, and the time for its
// arithmetic. docs/costs.md describes the model.
#pragma once

#include <limits>
#include <map>
#include <string>

#include "weft/analysis/pieces.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ir/estimate.hpp"

namespace weft::inline v1 {

/// The overheads, in nanoseconds, and the throughputs of one back end. `calibrate` measures them.
struct CostModel {
  double kernel_ns = 0;     ///< The time to dispatch or launch an op that reads or writes elements.
  double view_ns = 0;       ///< The time to dispatch a view.
  double tensor_ns = 0;     ///< The overhead for each operand and each result.
  double bytes_per_ns = 1;  ///< The rate at which operands are read and results are written.
  double flops_per_ns = 1;  ///< The rate of arithmetic in products and convolutions, in `f32`.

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

  /// The number of threads that run a large node. The rates and `cache_bytes` are those of one thread.
  double threads = 1;
  /// The time to start and join the threads, for a node that runs on more than one.
  double parallel_ns = 0;
  /// The rate of arithmetic in `f64`, as a multiple of `flops_per_ns`.
  double f64_speed = 1;
  /// The rate of arithmetic in floats of 16 bits or fewer, as a multiple of `flops_per_ns`.
  double half_speed = 1;
  /// The rate of arithmetic in integers, as a multiple of `flops_per_ns`.
  double integer_speed = 1;
  /// The number of times that a norm or a softmax reads its input.
  double norm_passes = 1;
  /// The overhead for each set of elements that a norm or a softmax normalises.
  double norm_row_ns = 0;
  /// The time, on top of `kernel_ns` and `product_ns`, to dispatch a convolution.
  double convolution_ns = 0;
  /// The overhead for each group of a convolution after the first, unless each group has a single input channel.
  double group_ns = 0;
  /// The overhead of a product that has a bias, for a back end that first copies the bias into the result.
  double bias_ns = 0;
  /// Whether a norm, a softmax or a convolution first makes a contiguous copy of a strided input.
  bool copies_strided_inputs = false;
  /// Whether the back end compiles pointwise ops, small reductions, lookups and joins into shared kernels, as Inductor
  /// does. Views then cost nothing, and scatters are left to the back end.
  bool fuses_pointwise = false;
  /// The size from which the allocator maps new pages for every tensor, instead of reusing freed memory.
  double mapped_bytes = std::numeric_limits<double>::infinity();
  /// The rate at which the pages of a result beyond `mapped_bytes` are faulted in.
  double faulted_bytes_per_ns = 1;
  /// Whether attention with `enable_gqa` may miss the fused kernel. It then repeats its keys and values, and writes its
  /// scores to memory.
  bool repeats_grouped_heads = false;
  /// Whether every tensor is dense and row-major, as in ONNX Runtime. Every view but a reshape is then a copy.
  bool copies_views = false;
  /// With `copies_views`: the rate at which a product packs its right operand in each call, if that is a batch of
  /// matrices.
  double packed_bytes_per_ns = std::numeric_limits<double>::infinity();
};

/// Values for some fields of a `CostModel`, by the fields' names. A flag is 0 or 1.
using CostConstants = std::map<std::string, double, std::less<>>;

}  // namespace weft::inline v1
