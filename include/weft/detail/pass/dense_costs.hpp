// What differs for a back end with `CostModel::copies_views`, where every tensor is dense and row-major. Only a reshape
// is free there. Every other view copies its elements, and the strides in a node's types mean nothing.
#pragma once

#include "weft/detail/ir/permutation.hpp"
#include "weft/detail/pass/node_work.hpp"

namespace weft::inline v1::detail {

/// Returns the first of the trailing dimensions that a permutation leaves in place, or none if it moves no element.
inline std::optional<std::int64_t> first_unmoved_dim(Node node) {
  const Value x = node.operand(0);
  Dims order = permuted_dims(node);
  std::int64_t first = x.rank();
  while (first > 0 && order[first - 1] == first - 1) --first;
  std::erase_if(order, [&](std::int64_t d) { return x.size(d) == 1; });
  return std::ranges::is_sorted(order) ? std::nullopt : std::optional(first);
}

/// Returns whether the node keeps every element where it is, and so needs no kernel.
inline bool keeps_elements(Node node) {
  if (is_permutation(node)) return !first_unmoved_dim(node);
  const Value x = node.operand(0), y = node.result();
  const bool is_simple = node.op().family == OpFamily::view || node.has_role(OpRole::clone) ||
                         node.has_role(OpRole::cast) || node.has_role(OpRole::cast_like) ||
                         (node.op().family == OpFamily::copy && node.op().param_index("memory_format"));
  return node.op().reshapes ||
         (is_simple && node.result_count() == 1 && x.dtype() == y.dtype() && x.sizes() == y.sizes());
}

/// Returns the number of runs, after the first, in which a pointwise node or a view goes through its elements.
inline double dense_rows(const NodeWork& work) {
  const Node node = work.node();
  const Value y = node.result();
  const auto leading = [&](Value value, std::int64_t dims) {
    return work.elements(std::span(value.sizes()).first(static_cast<std::size_t>(std::min(dims, value.rank()))));
  };
  if (is_permutation(node)) {
    // Single elements are moved in blocks, so several of them cost as much as one run.
    constexpr double elements_per_run = 8;
    const std::int64_t first = first_unmoved_dim(node).value_or(0);
    return leading(y, first) / (first == y.rank() ? elements_per_run : 1);
  }
  if (node.op().family == OpFamily::view && node.op().param_index("dim"))
    return static_cast<double>(node.result_count()) * (leading(node.operand(0), dim_of(node)) - 1);
  if (is_join(node)) return static_cast<double>(node.operand_count()) * (leading(y, dim_of(node)) - 1);
  if (work.kind() != WorkKind::pointwise) return work.extra_rows();
  // A run ends where an operand starts or stops being broadcast.
  std::int64_t first = 0;
  for (const Value x : node.operands()) {
    std::optional<bool> repeats;
    for (std::int64_t d = y.rank() - 1; x.is_tensor() && d >= first; --d) {
      if (y.size(d) == 1) continue;
      const bool own = d < y.rank() - x.rank() || x.size(d - y.rank()) == 1;
      if (repeats.value_or(own) != own) first = d + 1;
      repeats = own;
    }
  }
  return leading(y, first) - 1;
}

/// Returns the time for those runs. A cut or a join only copies each run, whereas a broadcast or a transpose also has
/// to find where the next run starts.
inline double dense_rows_ns(const CostModel& model, const NodeWork& work) {
  const bool only_copies = work.node().op().family != OpFamily::pointwise && !is_permutation(work.node());
  return (only_copies ? model.row_ns : model.slow_row_ns) * std::max(dense_rows(work), 0.0);
}

/// Returns the time of a node that only moves elements or computes sizes, or none for any other node.
inline std::optional<double> dense_view_ns(const CostModel& model, const NodeWork& work) {
  const Node node = work.node();
  if (node.op().family == OpFamily::scalar) return model.view_ns;
  if (keeps_elements(node)) {
    // Consecutive reshapes are written as one.
    const Node before = node.operand(0).producer();
    const bool is_merged =
        before && (keeps_elements(before) || before.has_role(OpRole::unbind) || before.has_role(OpRole::stack));
    return is_merged || node.operand(0).sizes() == node.result().sizes() ? 0 : model.view_ns + 2 * model.tensor_ns;
  }
  if (node.op().family != OpFamily::view) return std::nullopt;
  const auto results = static_cast<double>(node.result_count());
  double bytes = 0;
  for (std::size_t i = 0; i < node.result_count(); ++i) bytes += work.bytes(node.result(i));
  const double each = model.tensor_ns + (node.op().returns_list ? model.piece_ns : 0) +
                      (node.has_role(OpRole::unbind) ? model.view_ns : 0);
  return model.kernel_ns + model.tensor_ns + each * results + 2 * bytes / model.bytes_per_ns +
         std::max(bytes - model.cache_bytes, 0.0) / model.spilled_bytes_per_ns + dense_rows_ns(model, work);
}

/// Returns whether the node is the activation of a product of matrices, which then calls it by itself.
inline bool is_called_by_product(Node node) {
  const Value y = node.operand(0);
  const bool follows = y.producer().op().family == OpFamily::gemm && y.rank() == 2 && y.data_use_count() <= 1;
  return follows && fused::activation_of(node);
}

/// Returns the bytes that a product packs in each call. Only a right operand that is a single matrix can have been
/// packed in advance, and nearly every such operand is a weight.
inline double packed_bytes(const NodeWork& work) {
  const Node node = work.node();
  if (!work.is_product() || node.op().param_index("weight") || node.operand_count() < 2) return 0;
  const Value right = node.operand(node.operand_count() - 1);
  if (work.kind() == WorkKind::product && right.rank() <= 2) return 0;
  return work.arithmetic().members *
         work.elements(std::span(right.sizes()).last(std::min<std::size_t>(right.rank(), 2))) *
         bit_width(right.dtype()) / 8;
}

}  // namespace weft::inline v1::detail
