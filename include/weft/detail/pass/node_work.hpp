// Counts what a node has to do on any back end: its arithmetic, the bytes that it reads, and the rows that it steps
// through. Ops are told apart by their traits and parameters, so a host's op is counted as the ATen op that it
// resembles.
//
// A "row" here is a run of contiguous elements in a tensor's last dimensions. A contiguous tensor is a single row.
#pragma once

#include <span>

#include "weft/detail/ir/fused.hpp"
#include "weft/detail/ops/contractions.hpp"
#include "weft/ops/fused.hpp"
#include "weft/pass/cost_model.hpp"

namespace weft::inline v1::detail {

/// The classes of node whose work is counted in different ways.
enum class WorkKind {
  other,
  pointwise,    ///< A pointwise op, a copy, a cast or a factory.
  join,         ///< A `cat` or a `stack`.
  lookup,       ///< An op that reads those rows of its first operand which an index names.
  reduction,    ///< A reduction that is none of the next three kinds.
  norm,         ///< A reduction whose result has its input's shape, such as a layer norm or a softmax.
  contraction,  ///< An `einsum` or a `tensordot`.
  attention,
  product,
  convolution,
  pooling,
};

inline bool is_lookup(Node node) {
  const OpDef& op = node.op();
  if (!op.is_known() || node.effects().writes || node.result_count() == 0) return false;
  // A scatter has an index too, but also what to write there.
  const auto has = [&](std::string_view name) { return op.param_index(name).has_value(); };
  return (has("index") || has("indices")) && node.operand(1).is_tensor() && node.operand_count() > 1 &&
         !(has("src") || has("source") || has("value") || has("values"));
}

inline WorkKind work_kind(Node node) {
  const OpDef& op = node.op();
  switch (op.family) {
    case OpFamily::pointwise:
    case OpFamily::view:
    case OpFamily::factory: return WorkKind::pointwise;
    case OpFamily::copy: return is_join(node) ? WorkKind::join : WorkKind::pointwise;
    case OpFamily::gemm: return WorkKind::product;
    case OpFamily::window: return op.param_index("weight") ? WorkKind::convolution : WorkKind::pooling;
    case OpFamily::scalar:
    case OpFamily::region: return WorkKind::other;
    default: break;
  }
  if (is_lookup(node)) return WorkKind::lookup;
  // Among the ops of no family, those that can be batched, such as `glu` and `pad`, work element by element.
  if (op.family != OpFamily::reduction)
    return is_join(node) ? WorkKind::join : op.batch.build ? WorkKind::pointwise : WorkKind::other;
  if (op.param_index("equation") || op.param_index("dims_self")) return WorkKind::contraction;
  if (op.param_index("query") && op.param_index("key")) return WorkKind::attention;
  if (op.param_index("normalized_shape")) return WorkKind::norm;
  // With running statistics, a batch norm reads its input once, and has no rows to normalise.
  if (node.has_role(OpRole::batch_norm) && node.operand("running_mean") && node.arg("training") != true)
    return WorkKind::reduction;
  return !op.param_index("keepdim") && node.result().sizes() == node.operand(0).sizes() ? WorkKind::norm
                                                                                        : WorkKind::reduction;
}

/// The work of one node, with the symbols at given values. Sizes are multiplied as numbers, since symbolic arithmetic
/// is too slow for an estimate that is made for every node.
class NodeWork {
 public:
  NodeWork(Node node, const SymbolValues& values) : node_(node), values_(values), kind_(work_kind(node)) {}

  Node node() const { return node_; }
  WorkKind kind() const { return kind_; }

  double elements(std::span<const Size> sizes) const {
    double count = 1;
    for (const Size size : sizes) count = std::min(count * at(size), 0x1p62);
    return count;
  }
  double elements(Value value) const { return value && value.is_tensor() ? elements(value.sizes()) : 0; }
  double bytes(const TensorMeta& meta) const { return elements(meta.sizes) * bit_width(meta.dtype) / 8; }
  double bytes(Value value) const { return estimated_bytes(value, values_); }

  /// Returns whether the node only computes sizes or makes views.
  bool moves_nothing() const {
    if (node_.op().family == OpFamily::scalar) return true;
    if (node_.effects().writes) return false;
    for (std::size_t i = 0; i < node_.result_count(); ++i) {
      const Aliasing aliasing = node_.result(i).aliasing();
      if (aliasing != Aliasing::view && !(aliasing == Aliasing::maybe_view && only_splits_dimensions())) return false;
    }
    return true;
  }

  /// Returns the bytes that the node reads of the operand at `index`. An expanded operand is read once.
  double bytes_read(std::size_t index) const {
    const Value operand = node_.operand(index);
    if (!operand.is_tensor() || node_.access(index) == Access::metadata) return 0;
    const TensorMeta& meta = operand.meta();
    double count = 1;
    if (kind_ == WorkKind::lookup && index == 0) {
      count = node_.op().param_index("offsets") ? elements(node_.operand(1)) * at(operand.size(-1))
                                                : elements(node_.result());
    } else {
      for (std::int64_t d = 0; d < meta.rank(); ++d) {
        const double size = at(meta.sizes[d]);
        count = std::min(count * (meta.layout && meta.layout->strides[d] == 0 ? std::min(size, 1.0) : size), 0x1p62);
      }
    }
    return count * bit_width(meta.dtype) / 8;
  }

  /// Returns the number of elements in each row of a tensor, counting only the dimensions from `first_dim` on. A run of
  /// one repeated element is a row too.
  double row_length(const TensorMeta& meta, std::int64_t first_dim = 0) const {
    double length = 1;
    bool repeats = false;
    for (std::int64_t d = meta.rank() - 1; d >= first_dim; --d) {
      const double size = at(meta.sizes[d]);
      if (meta.layout && size != 1) {
        const double stride = at(meta.layout->strides[d]);
        if (length == 1) repeats = stride == 0;
        if (stride != (repeats ? 0 : length)) break;
      }
      length = std::min(length * size, 0x1p62);
    }
    return std::max(length, 1.0);
  }

  /// Returns the number of rows that the node steps through, not counting the first row of each operand. A join reads
  /// its operands one after another, so their rows add up. For any other op, the operand with the most rows decides.
  double extra_rows() const {
    const OpFamily family = node_.op().family;
    if (is_product() || family == OpFamily::window || node_.op().is_fused() || node_.result_count() == 0 ||
        !node_.result().is_tensor())
      return 0;
    if (kind_ == WorkKind::lookup) return std::max(rows_looked_up() - 1, 0.0);
    // A view that is not known to be one is priced as the worst case, which is a copy of short rows.
    if (const Value base = node_.result().base();
        node_.result().aliasing() == Aliasing::maybe_view && !base.meta().layout)
      return std::max(leading_elements(base, base.rank() - 1) - 1, 0.0);
    const bool joins = kind_ == WorkKind::join;
    const std::int64_t dim = joins ? dim_of(node_) : 0;
    const TensorMeta& result = node_.result().meta();
    double rows = 0;
    for (std::size_t i = 0; i < node_.operand_count(); ++i) {
      const TensorMeta* operand = node_.operand(i).type().tensor();
      if (!operand || operand->rank() == 0 || node_.access(i) == Access::metadata ||
          (!joins && operand->sizes == result.sizes && same_strides(*operand, result)))
        continue;
      const double count = elements(family == OpFamily::pointwise ? result.sizes : operand->sizes);
      const double own = std::max(count / row_length(*operand, dim) - 1, 0.0);
      rows = joins ? rows + own : std::max(rows, own);
    }
    return rows;
  }

  /// Returns whether the node's arithmetic is done by matrix products, which read any strides at no cost.
  bool is_product() const {
    return kind_ == WorkKind::product || kind_ == WorkKind::contraction || kind_ == WorkKind::attention;
  }

  /// The arithmetic of a node, and the number of separate calls or matrices among which it is divided.
  struct Arithmetic {
    double flops = 0;
    double members = 1;
  };

  /// Counts the arithmetic of products and convolutions. The speed of other ops is limited by memory bandwidth.
  Arithmetic arithmetic() const {
    const Value result = node_.result();
    if (kind_ == WorkKind::contraction) return contraction_arithmetic();
    if (kind_ == WorkKind::attention) {
      const Value key = node_.operand(1);
      return {2 * normalised_rows() * at(key.size(-2)) * (at(key.size(-1)) + at(result.size(-1))),
              leading_elements(result, result.rank() - 2)};
    }
    if (kind_ == WorkKind::convolution) {
      // The weight's first dimension counts the channels of the result or, if transposed, of the input.
      const Value weight = node_.operand("weight"), side = output_channel_axis(node_) == 0 ? result : node_.operand(0);
      return {2 * elements(side) * elements(weight) / std::max(at(weight.size(0)), 1.0)};
    }
    const double flops = kind_ == WorkKind::product ? product_flops() : 0;
    if (node_.op().is_fused()) return {flops, static_cast<double>(grouped_member_count(node_))};
    // A `matmul` of two batches is a `bmm` too.
    const bool is_batch = kind_ == WorkKind::product && node_.operand(node_.operand_count() - 1).rank() > 2 &&
                          node_.operand(node_.operand_count() - 2).rank() > 2;
    return {flops, is_batch ? leading_elements(result, result.rank() - 2) : 1};
  }

  /// Returns the number of operands, from the first on, that a norm normalises.
  std::size_t normalised_operands() const {
    if (kind_ != WorkKind::norm) return 0;
    return node_.has_role(OpRole::grouped) ? grouped_member_count(node_) : 1;
  }

  /// Returns the number of sets of elements that a norm, a softmax or attention normalises one after another.
  double normalised_rows() const {
    if (kind_ == WorkKind::attention) return leading_elements(node_.result(), node_.result().rank() - 1);
    if (kind_ != WorkKind::norm) return 0;
    if (node_.op().param_index("normalized_shape")) {
      const std::int64_t trailing = std::ssize(node_.arg("normalized_shape").items());
      double rows = 0;
      for (std::size_t i = 0, count = normalised_operands(); i < count; ++i)
        rows += leading_elements(node_.operand(i), node_.operand(i).rank() - trailing);
      return rows;
    }
    // A softmax works on the dimensions after `dim` in step. The other norms go through the channels of each sample.
    return leading_elements(node_.operand(0), node_.op().param_index("dim") ? dim_of(node_) : 2);
  }

  /// Returns the number of elements that a reduction or a norm combines into each of its statistics.
  double reduced_length() const {
    return elements(node_.operand(0)) /
           std::max(kind_ == WorkKind::norm ? normalised_rows() : elements(node_.result()), 1.0);
  }

  /// Returns the number of groups that a convolution computes one after another. A depthwise convolution has a kernel
  /// of its own, which does all groups at once.
  double separate_groups() const {
    const auto groups = node_.arg("groups").value_or<std::int64_t>(1);
    const Value weight = node_.operand("weight");
    return weight.size(1) == 1 && output_channel_axis(node_) == 0 ? 1 : static_cast<double>(groups);
  }

 private:
  double at(Size size) const { return estimated(size, values_); }

  /// Returns the product of the first `count` sizes.
  double leading_elements(Value value, std::int64_t count) const {
    return elements(
        std::span(value.sizes()).first(static_cast<std::size_t>(std::clamp<std::int64_t>(count, 0, value.rank()))));
  }

  /// Returns whether the node is a reshape that merges no dimensions, and is therefore a view whatever the strides are.
  bool only_splits_dimensions() const {
    if (!node_.op().reshapes) return false;
    const Sizes& sizes = node_.result().sizes();
    auto next = sizes.begin();
    return std::ranges::all_of(node_.operand(0).sizes(), [&](Size whole) {
      double parts = 1;
      while (parts < at(whole) && next != sizes.end()) parts *= at(*next++);
      return parts == at(whole);
    });
  }

  double rows_looked_up() const {
    const Value index = node_.operand(1);
    return elements(index) * (index.rank() <= 1 ? leading_elements(node_.operand(0), dim_of(node_)) : 1);
  }

  double product_flops() const {
    // Each choice of each token goes through the matrices of one expert.
    if (const Value gate_up = node_.operand("gate_up"))
      return 3 * elements(node_.operand("ids")) * at(gate_up.size(1)) * at(gate_up.size(2));
    double total = 0;
    if (node_.op().is_fused() && node_.op().param_index("weights")) {
      const std::size_t count = grouped_member_count(node_);
      for (std::size_t i = 0; i < count; ++i) {
        const Value weight = node_.operand(count + i);
        total += 2 * elements(node_.operand(i)) * (weight.rank() == 2 ? at(weight.size(0)) : 1);
      }
      return total;
    }
    const std::size_t first_left = node_.op().param_index("beta") ? 1 : 0;
    const std::int64_t inner = node_.arg("transpose_self") == true ? -2 : -1;
    for (std::size_t i = 0; i < node_.result_count(); ++i)
      total += 2 * elements(node_.result(i)) * at(node_.operand(first_left + i).size(inner));
    return total;
  }

  /// Counts a contraction as ATen runs it without a path: as one batched product for each operand after the first.
  Arithmetic contraction_arithmetic() const {
    Dims ranks;
    for (const Value operand : node_.operands()) ranks.push_back(operand.rank());
    const Result<Contraction> labels =
        node_.op().param_index("equation")
            ? parse_einsum(node_.arg("equation").value_or(std::string()), ranks)
            : parse_tensordot(node_.arg("dims_self").items(), node_.arg("dims_other").items(), ranks);
    if (!labels) return {};
    // A label is summed over at the last operand that has it, unless the result has it too.
    std::map<std::int64_t, std::size_t> last_needed;
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      for (const std::int64_t label : labels->operands[i]) last_needed[label] = i;
    }
    for (const std::int64_t label : labels->result) last_needed[label] = ranks.size();

    Arithmetic total{.members = 0};
    std::map<std::int64_t, double> extents;
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      double matrices = 1, steps = 1;
      bool sums = false;
      for (std::int64_t d = 0; d < ranks[i]; ++d) {
        const std::int64_t label = labels->operands[i][d];
        const double size = at(node_.operand(i).size(d));
        const auto [known, is_new] = extents.emplace(label, size);
        if (is_new || size == 1) continue;
        if (last_needed[label] > i) matrices *= known->second;
        sums = sums || last_needed[label] == i;
        known->second = size;
      }
      for (const auto& [label, extent] : extents) steps = std::min(steps * extent, 0x1p62);
      if (i > 0 && sums) total = {total.flops + 2 * steps, total.members + std::min(matrices, steps)};
      std::erase_if(extents, [&](const auto& entry) { return last_needed[entry.first] == i; });
    }
    return total;
  }

  Node node_;
  const SymbolValues& values_;
  WorkKind kind_;
};

/// Returns the number of floating-point operations in a product or a convolution at the hints, and 0 for other ops.
inline double flops(Node node) { return NodeWork(node, {}).arithmetic().flops; }

}  // namespace weft::inline v1::detail
