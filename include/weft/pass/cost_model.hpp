// What a node costs: its overheads, plus its memory traffic, plus its arithmetic. Symbolic sizes count at their hints.
#pragma once

#include <algorithm>
#include <limits>

#include "weft/detail/analysis/pieces.hpp"
#include "weft/detail/ir/estimate.hpp"
#include "weft/detail/ir/fused.hpp"
#include "weft/detail/ops/grouped.hpp"
#include "weft/detail/ops/kinds.hpp"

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

namespace detail {

/// How many elements lie side by side at the end of a tensor, in the dimensions from `first_dim` on.
inline double row_length(const TensorMeta& meta, std::int64_t first_dim = 0) {
  Size length = 1;
  for (std::int64_t d = meta.rank() - 1; d >= first_dim; --d) {
    if (meta.layout && meta.sizes[d] != 1 && meta.layout->strides[d] != length) break;
    length = length * meta.sizes[d];
  }
  return std::max(estimated(length), 1.0);
}

/// What each further stretch of an operand costs the node. A product reads strides at no cost.
inline double ns_per_row(const CostModel& model, Node node) {
  constexpr std::string_view simple[] = {"aten.add",  "aten.sub",   "aten.mul", "aten.div",
                                         "aten.relu", "aten.clamp", "aten.neg"};
  const OpDef& op = node.op();
  const bool is_simple =
      std::ranges::any_of(simple, [&](std::string_view start) { return op.name.starts_with(start); });
  if (op.family == OpFamily::gemm || op.family == OpFamily::scalar) return 0;
  return op.family == OpFamily::pointwise && !is_simple ? std::max(model.row_ns, model.slow_row_ns) : model.row_ns;
}

/// Beyond the first of each operand.
inline double rows_walked(Node node) {
  const OpFamily family = node.op().family;
  const bool joins = is_join(node);
  if (family == OpFamily::gemm || family == OpFamily::window || node.op().lower || !node.result().is_tensor()) return 0;
  const std::int64_t dim = joins ? node.arg("dim").value_or<std::int64_t>(0) : 0;
  const TensorMeta& result = node.result().meta();
  double rows = 0;
  for (std::size_t i = 0; i < node.operand_count(); ++i) {
    const TensorMeta* operand = node.operand(i).type().tensor();
    if (!operand || operand->rank() == 0 ||
        (!joins && operand->sizes == result.sizes && same_strides(*operand, result)))
      continue;
    const Size elements = family == OpFamily::pointwise ? result.numel() : operand->numel();
    const double own = std::max(estimated(elements) / row_length(*operand, dim) - 1, 0.0);
    rows = joins ? rows + own : std::max(rows, own);
  }
  return rows;
}

/// The separate calls that a fused op or a batched product stands for.
inline double member_count(Node node) {
  if (node.op().lower) return static_cast<double>(listed_members(node));
  return node.is("aten.bmm") || node.is("aten.baddbmm") ? estimated(node.result().size(0)) : 1;
}

/// Only products and convolutions count: other ops are bound by their memory traffic.
inline double flops(Node node) {
  if (node.op().family == OpFamily::window) {
    const Value weight = node.operand("weight");
    return weight ? 2 * estimated(node.result().meta().numel()) * estimated(weight.meta().numel()) /
                        std::max(estimated(weight.size(0)), 1.0)
                  : 0;
  }
  if (node.op().family != OpFamily::gemm) return 0;
  double total = 0;
  if (const std::size_t count = node.arg("weights").items().size(); count > 0 && node.op().lower) {
    for (std::size_t i = 0; i < count; ++i) {
      const Value weight = node.operand(count + i);
      total += 2 * estimated(node.operand(i).meta().numel()) * (weight.rank() == 2 ? estimated(weight.size(0)) : 1);
    }
    return total;
  }
  const std::size_t first_left = node.op().param_index("beta") ? 1 : 0;
  for (std::size_t i = 0; i < node.result_count(); ++i) {
    total += 2 * estimated(node.result(i).meta().numel() *
                           node.operand(first_left + i).size(node.arg("transpose_self") == true ? -2 : -1));
  }
  return total;
}

/// Whether the work of the node is done by those that compute its operands.
inline bool is_done_by_producers(Node node) {
  const bool joins = is_join(node);
  if (!joins && !activation_of(node)) return false;
  return std::ranges::all_of(node.operands(), [&](Value operand) {
    const Node maker = operand.producer();
    if (!maker || operand.aliasing() != Aliasing::fresh || operand.data_use_count() != 1) return false;
    const OpFamily family = maker.op().family;
    if (joins) return family == OpFamily::pointwise || (family == OpFamily::gemm && operand.rank() == 2);
    return is_layer_norm(maker) || (family == OpFamily::gemm && !is_grouped(maker.op()));
  });
}

inline double modelled_reading_cost(const CostModel& model, Node reader, const TensorMeta& operand) {
  if (!operand.layout || (reader.op().family == OpFamily::pointwise && is_dense(operand))) return 0;
  const double rows = ns_per_row(model, reader) * std::max(estimated(operand.numel()) / row_length(operand) - 1, 0.0);
  // An activation of a piece of a product is a pass of its own again.
  const bool comes_apart =
      model.fuses_neighbours && !is_dense(operand) && !is_join(reader) && is_done_by_producers(reader);
  return rows + (comes_apart ? model.kernel_ns + 2 * estimated_bytes(reader.result()) / model.bytes_per_ns : 0);
}

inline double modelled_cost(const CostModel& model, Node node) {
  const OpFamily family = node.op().family;
  double bytes_in = 0, bytes_out = 0;
  bool is_view = !node.effects().writes;
  for (std::size_t i = 0; i < node.result_count(); ++i) {
    is_view = is_view && node.result(i).aliasing() == Aliasing::view;
    bytes_out += estimated_bytes(node.result(i));
  }
  const auto results = static_cast<double>(node.result_count());
  double total = model.tensor_ns * (static_cast<double>(node.operand_count()) + results);
  if (family == OpFamily::scalar || is_view)
    return total + model.view_ns + (node.op().returns_list ? model.piece_ns * results : 0);

  if (model.fuses_neighbours && is_done_by_producers(node)) return total;

  for (std::size_t i = 0; i < node.operand_count(); ++i) bytes_in += estimated_bytes(node.operand(i));
  const bool is_heavy = family == OpFamily::gemm || family == OpFamily::reduction || family == OpFamily::window;
  const double dispatch = model.kernel_ns + (is_heavy ? model.product_ns : 0);
  // A member never costs more than a call of its own.
  const double per_member = std::min(model.member_ns, dispatch);
  total += dispatch + per_member * std::max(member_count(node) - 1, 0.0);
  total += (bytes_in + bytes_out) / model.bytes_per_ns + flops(node) / model.flops_per_ns;
  if (bytes_out > model.cache_bytes) total += (bytes_out - model.cache_bytes) / model.spilled_bytes_per_ns;
  return node.result_count() > 0 ? total + ns_per_row(model, node) * rows_walked(node) : total;
}

}  // namespace detail
}  // namespace weft::inline v1
