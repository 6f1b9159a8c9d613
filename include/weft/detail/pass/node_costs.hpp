// Turns the work of a node into a time, with the constants of a `CostModel`. docs/costs.md describes the model.
#pragma once

#include <cmath>

#include "weft/detail/pass/dense_costs.hpp"

namespace weft::inline v1::detail {

/// Returns the overhead of a node for each row of an operand after the first.
inline double ns_per_row(const CostModel& model, const NodeWork& work) {
  const OpDef& op = work.node().op();
  if (work.is_product() || op.family == OpFamily::scalar) return 0;
  return op.family == OpFamily::pointwise && !op.is_cheap ? std::max(model.row_ns, model.slow_row_ns) : model.row_ns;
}

inline double flops_per_ns(const CostModel& model, DType dtype) {
  if (!is_floating(dtype)) return model.flops_per_ns * model.integer_speed;
  const auto bits = bit_width(dtype);
  return model.flops_per_ns * (bits > 32 ? model.f64_speed : bits < 32 ? model.half_speed : 1);
}

/// Returns the number of threads that share the work on `elements` elements. As in ATen, each thread gets a grain.
inline double threads_for(const CostModel& model, double elements) {
  constexpr double grain = 32768;
  return std::clamp(std::ceil(elements / grain), 1.0, std::max(model.threads, 1.0));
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

/// Returns whether a back end with `CostModel::fuses_pointwise` can compute the node in its operands' kernel.
inline bool can_join_kernel(const NodeWork& work) {
  // Inductor holds a reduction of up to this many elements in registers.
  constexpr double small_reduction = 1024;
  switch (work.kind()) {
    case WorkKind::pointwise:
    case WorkKind::join:
    case WorkKind::lookup: return true;
    case WorkKind::reduction:
    case WorkKind::norm: return work.reduced_length() <= small_reduction;
    default: return false;
  }
}

/// Returns the value that `operand` is or views, if a back end with `CostModel::fuses_pointwise` generates the kernel
/// that computes that value. Returns null otherwise.
inline Value generated_source(Value operand) {
  for (std::size_t i = 0;
       i < max_view_steps && operand.aliasing() == Aliasing::view && !operand.producer().effects().writes; ++i)
    operand = operand.base();
  if (!operand.producer() || !operand.is_tensor()) return {};
  const WorkKind kind = work_kind(operand.producer());
  const bool is_generated =
      kind == WorkKind::pointwise || kind == WorkKind::lookup || kind == WorkKind::reduction || kind == WorkKind::norm;
  return is_generated ? operand : Value();
}

/// What a node reads from memory, once the back end has merged the node with its producers.
struct Reads {
  double bytes = 0;
  /// The bytes that the producers were charged for writing, and that now stay in registers.
  double unwritten_bytes = 0;
  bool needs_launch = true;
};

inline Reads reads_of(const CostModel& model, const NodeWork& work, bool can_fuse) {
  const Node node = work.node();
  const std::size_t normalised = work.normalised_operands();
  Reads reads;
  std::size_t fused = 0;
  for (std::size_t i = 0; i < node.operand_count(); ++i) {
    const double bytes = work.bytes_read(i);
    const Value source = can_fuse && node.access(i) != Access::metadata ? generated_source(node.operand(i)) : Value();
    // A node that reads only a piece of what a kernel computes cannot join that kernel.
    if (!source || work.elements(source) > work.elements(node.operand(i))) {
      reads.bytes += bytes * (i < normalised ? model.norm_passes : 1);
      continue;
    }
    ++fused;
    if (source.data_use_count() <= 1 && node.operand(i).data_use_count() <= 1) reads.unwritten_bytes += bytes;
  }
  // The producers of a join each write their own part, so any other part needs a kernel that copies it.
  reads.needs_launch = fused == 0 || (work.kind() == WorkKind::join && fused < node.operand_count());
  return reads;
}

/// Returns the fraction of a launch that a generated kernel costs. Inductor computes the parts of a small join in one
/// kernel, so a node whose result ends up as such a part shares its launch.
inline double launch_share(Node node) {
  constexpr std::size_t small_join = 8, max_steps = 8;
  for (std::size_t i = 0; i < max_steps && node.result_count() == 1 && work_kind(node) == WorkKind::pointwise; ++i)
    node = sole_user(node.result());
  return is_join(node) && node.operand_count() <= small_join ? 1 / static_cast<double>(node.operand_count()) : 1;
}

/// Returns the time for the contiguous copy that the node makes first, if its input has the metadata `input`.
inline double input_copy_ns(const CostModel& model, const NodeWork& work, const TensorMeta& input) {
  if (!model.copies_strided_inputs || !input.layout) return 0;
  // A convolution also has kernels for channels-last inputs, and a generated norm reads any strides.
  const bool copies = work.kind() == WorkKind::convolution
                          ? !is_contiguous(input) && !(is_dense(input) && surely(looks_channels_last(input)))
                          : work.kind() == WorkKind::norm && !model.fuses_pointwise && !is_contiguous(input);
  if (!copies) return 0;
  return model.kernel_ns + 2 * work.bytes(input) / model.bytes_per_ns / threads_for(model, work.elements(input.sizes));
}

/// Returns the further time for attention with groups of heads, on a back end with `CostModel::repeats_grouped_heads`.
inline double repeated_heads_ns(const CostModel& model, const NodeWork& work) {
  const Node node = work.node();
  if (!model.repeats_grouped_heads || work.kind() != WorkKind::attention || node.arg("enable_gqa") != true) return 0;
  // Each repeat is a copy, and the scores go through two products, a scaling, a mask and a softmax.
  constexpr double kernels = 7;
  const Value key = node.operand(1);
  const double keys = work.elements({&key.sizes().end()[-2], 1}), scores = work.normalised_rows() * keys;
  const double repeated = work.arithmetic().members * keys *
                          (work.elements({&key.sizes().back(), 1}) + work.elements({&node.result().sizes().back(), 1}));
  return kernels * (model.kernel_ns + (scores + repeated) * bit_width(key.dtype()) / 8 / model.bytes_per_ns);
}

/// Returns the part of a node's time that does not depend on its sizes, for a node that needs a call of its own.
inline double dispatch_ns(const CostModel& model, const NodeWork& work) {
  const Node node = work.node();
  const double heavy = model.kernel_ns + model.product_ns;
  switch (work.kind()) {
    case WorkKind::product: return heavy + (node.op().param_index("beta") || node.operand("bias") ? model.bias_ns : 0);
    // ATen unsqueezes, permutes and reshapes each operand of a contraction.
    case WorkKind::contraction: return heavy + 3 * model.view_ns * static_cast<double>(node.operand_count());
    case WorkKind::convolution:
      return heavy + model.convolution_ns + model.group_ns * std::max(work.separate_groups() - 1, 0.0);
    case WorkKind::reduction:
    case WorkKind::norm:
    case WorkKind::attention:
    case WorkKind::pooling: return heavy;
    default: return model.kernel_ns;
  }
}

/// Implements `Target::reading_cost_at` for a cost model.
inline double modelled_reading_cost(const CostModel& model, Node reader, const TensorMeta& operand,
                                    const SymbolValues& values) {
  if (model.copies_views || !operand.layout || (reader.op().family == OpFamily::pointwise && is_dense(operand)))
    return 0;
  const NodeWork work(reader, values);
  const double elements = work.elements(operand.sizes);
  double total = ns_per_row(model, work) * std::max(elements / work.row_length(operand) - 1, 0.0);
  // A product cannot apply an activation that reads only a strided piece of its result, so such an activation needs a
  // kernel of its own.
  const bool needs_own_kernel =
      model.fuses_neighbours && !is_dense(operand) && !is_join(reader) && is_done_by_producers(reader);
  if (needs_own_kernel) total += 2 * work.bytes(reader.result()) / model.bytes_per_ns;
  return total / threads_for(model, elements) + (needs_own_kernel ? model.kernel_ns : 0) +
         input_copy_ns(model, work, operand);
}

/// Implements `Target::cost_at` for a cost model.
inline double modelled_cost(const CostModel& model, Node node, const SymbolValues& values) {
  const NodeWork work(node, values);
  if (const std::optional<double> ns = model.copies_views ? dense_view_ns(model, work) : std::nullopt) return *ns;
  const auto results = static_cast<double>(node.result_count());
  double fixed = model.tensor_ns * (static_cast<double>(node.operand_count()) + results);
  if (work.moves_nothing())
    return model.fuses_pointwise ? 0 : fixed + model.view_ns + (node.op().returns_list ? model.piece_ns * results : 0);
  if (model.fuses_neighbours && is_done_by_producers(node)) return fixed;

  const bool can_fuse = model.fuses_pointwise && can_join_kernel(work);
  const Reads reads = reads_of(model, work, can_fuse);
  const auto [flop_count, members] = work.arithmetic();
  double written = 0, elements = 0;
  for (std::size_t i = 0; i < node.result_count(); ++i) {
    written += work.bytes(node.result(i));
    elements += work.elements(node.result(i));
  }
  if (work.kind() == WorkKind::reduction || work.kind() == WorkKind::pooling)
    elements = std::max(elements, work.elements(node.operand(0)));
  // A product does about this much arithmetic in the time that a pointwise op takes for one element.
  constexpr double flops_per_element = 8;
  const double threads = threads_for(model, std::max(elements, flop_count / flops_per_element));

  const double dispatch =
      can_fuse ? model.kernel_ns * (work.kind() == WorkKind::join ? 1 : launch_share(node)) : dispatch_ns(model, work);
  if (reads.needs_launch && !(model.copies_views && is_called_by_product(node)))
    fixed += dispatch + (threads > 1 ? model.parallel_ns : 0);
  fixed += input_copy_ns(model, work, node.operand(0).meta()) + repeated_heads_ns(model, work);

  // A member never costs more than a call of its own.
  double shared = std::min(model.member_ns, dispatch) * std::max(members - 1, 0.0);
  shared += (reads.bytes + std::max(written - reads.unwritten_bytes, 0.0)) / model.bytes_per_ns;
  // The processor goes on computing while a result is written beyond the cache. Only a copy waits for all of that time.
  const bool only_copies = node.op().family == OpFamily::copy || node.op().family == OpFamily::view;
  const double waiting = only_copies ? 1 : 1.0 / 3;
  const double spilled = std::max(written - std::max(model.cache_bytes * threads, reads.unwritten_bytes), 0.0);
  shared +=
      std::max(flop_count / flops_per_ns(model, node.result().dtype()), waiting * spilled / model.spilled_bytes_per_ns);
  if (written >= model.mapped_bytes && !node.effects().writes) shared += written / model.faulted_bytes_per_ns;
  // An RMS norm has only a mean to take in each row, and a mean is not charged by the row.
  if (!node.op().param_index("normalized_shape") || node.op().param_index("bias") || node.op().is_fused())
    shared += model.norm_row_ns * work.normalised_rows();
  if (model.copies_views) {
    shared += dense_rows_ns(model, work) + packed_bytes(work) / model.packed_bytes_per_ns;
  } else if (reads.needs_launch) {
    shared += ns_per_row(model, work) * work.extra_rows();
  }
  return fixed + shared / threads;
}

}  // namespace weft::inline v1::detail
