// Estimates the time that a node takes, from the constants of a `CostModel`.
//
// A "row" here is a run of contiguous elements in a tensor's last dimensions. A contiguous tensor is a single row.
#pragma once

#include "weft/detail/ir/fused.hpp"
#include "weft/ops/fused.hpp"
#include "weft/pass/cost_model.hpp"

namespace weft::inline v1::detail {

/// Returns the number of elements in each row of a tensor, counting only the dimensions from `first_dim` on.
inline double row_length(const TensorMeta& meta, std::int64_t first_dim, const SymbolValues& values = {}) {
  Size length = 1;
  for (std::int64_t d = meta.rank() - 1; d >= first_dim; --d) {
    if (meta.layout && meta.sizes[d] != 1 && meta.layout->strides[d] != length) break;
    length = length * meta.sizes[d];
  }
  return std::max(estimated(length, values), 1.0);
}

/// Returns the overhead of `node` for each row of an operand after the first. A product reads any strides at no cost.
inline double ns_per_row(const CostModel& model, Node node) {
  const OpDef& op = node.op();
  if (op.family == OpFamily::gemm || op.family == OpFamily::scalar) return 0;
  return op.family == OpFamily::pointwise && !op.is_cheap ? std::max(model.row_ns, model.slow_row_ns) : model.row_ns;
}

/// Returns the number of rows that `node` steps through, not counting the first row of each operand. A join reads its
/// operands one after another, so their rows add up. For any other op, the operand with the most rows decides.
inline double extra_rows(Node node, const SymbolValues& values = {}) {
  const OpFamily family = node.op().family;
  const bool joins = is_join(node);
  if (family == OpFamily::gemm || family == OpFamily::window || node.op().is_fused() || !node.result().is_tensor())
    return 0;
  const std::int64_t dim = joins ? dim_of(node) : 0;
  const TensorMeta& result = node.result().meta();
  double rows = 0;
  for (std::size_t i = 0; i < node.operand_count(); ++i) {
    const TensorMeta* operand = node.operand(i).type().tensor();
    if (!operand || operand->rank() == 0 ||
        (!joins && operand->sizes == result.sizes && same_strides(*operand, result)))
      continue;
    const Size elements = family == OpFamily::pointwise ? result.numel() : operand->numel();
    const double own = std::max(estimated(elements, values) / row_length(*operand, dim, values) - 1, 0.0);
    rows = joins ? rows + own : std::max(rows, own);
  }
  return rows;
}

/// Returns the number of separate calls that a fused op or a batched product stands for, or 1 for any other node.
inline double member_count(Node node, const SymbolValues& values = {}) {
  if (node.op().is_fused()) return static_cast<double>(grouped_member_count(node));
  return node.has_role(OpRole::batched_product) ? estimated(node.result().size(0), values) : 1;
}

/// Returns the number of floating-point operations in a product or a convolution. Returns 0 for other ops, whose speed
/// is limited by memory bandwidth.
inline double flops(Node node, const SymbolValues& values = {}) {
  if (node.op().family == OpFamily::window) {
    const Value weight = node.operand("weight");
    return weight ? 2 * estimated(node.result().meta().numel(), values) * estimated(weight.meta().numel(), values) /
                        std::max(estimated(weight.size(0), values), 1.0)
                  : 0;
  }
  if (node.op().family != OpFamily::gemm) return 0;
  double total = 0;
  if (const std::size_t count = node.arg("weights").items().size(); count > 0 && node.op().is_fused()) {
    for (std::size_t i = 0; i < count; ++i) {
      const Value weight = node.operand(count + i);
      total += 2 * estimated(node.operand(i).meta().numel(), values) *
               (weight.rank() == 2 ? estimated(weight.size(0), values) : 1);
    }
    return total;
  }
  const std::size_t first_left = node.op().param_index("beta") ? 1 : 0;
  for (std::size_t i = 0; i < node.result_count(); ++i) {
    total += 2 * estimated(node.result(i).meta().numel() *
                               node.operand(first_left + i).size(node.arg("transpose_self") == true ? -2 : -1),
                           values);
  }
  return total;
}

/// Returns whether `node` is a join or an activation whose work is done by the producers of its operands, on a back end
/// with `CostModel::fuses_neighbours`.
inline bool is_done_by_producers(Node node) {
  const bool joins = is_join(node);
  if (!joins && !fused::activation_of(node)) return false;
  return std::ranges::all_of(node.operands(), [&](Value operand) {
    const Node producer = operand.producer();
    if (!producer || operand.aliasing() != Aliasing::fresh || operand.data_use_count() != 1) return false;
    const OpFamily family = producer.op().family;
    if (joins) return family == OpFamily::pointwise || (family == OpFamily::gemm && operand.rank() == 2);
    return producer.has_role(OpRole::layer_norm) || (family == OpFamily::gemm && !producer.has_role(OpRole::grouped));
  });
}

/// Implements `Target::reading_cost` for a cost model.
inline double modelled_reading_cost(const CostModel& model, Node reader, const TensorMeta& operand,
                                    const SymbolValues& values = {}) {
  if (!operand.layout || (reader.op().family == OpFamily::pointwise && is_dense(operand))) return 0;
  const double rows = ns_per_row(model, reader) *
                      std::max(estimated(operand.numel(), values) / row_length(operand, 0, values) - 1, 0.0);
  // A product cannot apply an activation that reads only a strided piece of its result, so such an activation needs a
  // kernel of its own.
  const bool needs_own_kernel =
      model.fuses_neighbours && !is_dense(operand) && !is_join(reader) && is_done_by_producers(reader);
  return rows +
         (needs_own_kernel ? model.kernel_ns + 2 * estimated_bytes(reader.result(), values) / model.bytes_per_ns : 0);
}

/// Implements `Target::cost` for a cost model.
inline double modelled_cost(const CostModel& model, Node node, const SymbolValues& values = {}) {
  const OpFamily family = node.op().family;
  double bytes_in = 0, bytes_out = 0;
  bool is_view = !node.effects().writes;
  for (std::size_t i = 0; i < node.result_count(); ++i) {
    is_view = is_view && node.result(i).aliasing() == Aliasing::view;
    bytes_out += estimated_bytes(node.result(i), values);
  }
  const auto results = static_cast<double>(node.result_count());
  double total = model.tensor_ns * (static_cast<double>(node.operand_count()) + results);
  if (family == OpFamily::scalar || is_view)
    return total + model.view_ns + (node.op().returns_list ? model.piece_ns * results : 0);

  if (model.fuses_neighbours && is_done_by_producers(node)) return total;

  for (std::size_t i = 0; i < node.operand_count(); ++i) bytes_in += estimated_bytes(node.operand(i), values);
  const bool is_heavy = family == OpFamily::gemm || family == OpFamily::reduction || family == OpFamily::window;
  const double dispatch = model.kernel_ns + (is_heavy ? model.product_ns : 0);
  // A member never costs more than a call of its own.
  const double per_member = std::min(model.member_ns, dispatch);
  total += dispatch + per_member * std::max(member_count(node, values) - 1, 0.0);
  total += (bytes_in + bytes_out) / model.bytes_per_ns + flops(node, values) / model.flops_per_ns;
  if (bytes_out > model.cache_bytes) total += (bytes_out - model.cache_bytes) / model.spilled_bytes_per_ns;
  return node.result_count() > 0 ? total + ns_per_row(model, node) * extra_rows(node, values) : total;
}

}  // namespace weft::inline v1::detail
