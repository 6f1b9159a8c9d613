// The batch rules of ops whose operands broadcast: pointwise ops, `expand`, and the scale and shift of a norm.
#pragma once

#include "weft/ir/batch.hpp"

namespace weft::inline v1::detail {

/// Returns `values` as an operand of a pointwise call whose members have rank `rank`, and lie along `axis`.
inline Value broadcast_operand(Batch& batch, const Values& values, std::int64_t rank, std::int64_t axis) {
  const std::int64_t own_axis = std::max<std::int64_t>(axis - (rank - values[0].rank()), 0);
  return batch.broadcast(batch.bundle(values, own_axis), rank, axis);
}

/// f(x_i, y_i, c) = f(stack(x), stack(y), c)[i]
///
/// The members' axis stays where the largest operand that is already stacked has it, so that operand is not moved.
inline void batch_elementwise(Batch& batch) {
  const std::vector<Param>& params = batch.first().op().params;
  const std::int64_t rank = batch.first().result().rank();
  std::vector<Arg> args = batch.first().args();
  std::vector<Values> operands(params.size());
  std::optional<std::size_t> leader;
  for (std::size_t p = 0; p < params.size(); ++p) {
    const Value own = args[p].value_or(Value());
    if (!own || !own.is_tensor() || params[p].kind == Param::Kind::like) continue;
    operands[p] = batch.operands(params[p].name);
    const bool is_larger = !leader || surely(less(operands[*leader][0].meta().numel(), own.meta().numel()));
    if (own.rank() == rank && is_larger && batch.holding(operands[p]) == Batch::Holding::stacked) leader = p;
  }
  const Bundle leading = leader ? batch.bundle(operands[*leader]) : Bundle();
  const std::int64_t axis = leading.axis.value_or(0);
  for (std::size_t p = 0; p < params.size(); ++p) {
    if (!operands[p].empty()) args[p] = p == leader ? leading.value : broadcast_operand(batch, operands[p], rank, axis);
  }
  batch.result({batch.call(args)[0], axis});
}

inline BatchRule elementwise_rule() {
  // A channels-last format applies to one rank only, and batching raises the rank.
  const auto accepts = [](Node node) {
    const MemoryFormat format = node.arg("memory_format").value_or(MemoryFormat::preserve);
    const auto is_tensor_list = [](const Param& param) { return param.list && param.kind != Param::Kind::integer; };
    return node.result_count() == 1 && std::ranges::none_of(node.op().params, is_tensor_list) &&
           (format == MemoryFormat::preserve || format == MemoryFormat::contiguous);
  };
  return {batch_elementwise, accepts};
}

/// The rule of `masked_fill` with a tensor as its value. That tensor must have rank 0, so it cannot be stacked.
inline void batch_masked_fill(Batch& batch) {
  if (batch.is_shared(batch.operands("value"))) return batch_elementwise(batch);
  batch.decline(unsupported("the calls fill in different tensors"));
}

/// expand(x_i, size) = expand(stack(x), [n, *size])[i], and likewise for `expand_as`
inline void batch_expand(Batch& batch) {
  const Bundle x = batch.bundle(batch.operands(0));
  const std::int64_t rank = batch.first().result().rank(), axis = x.axis.value_or(0) + rank - x.rank();
  const Value like = batch.first().operand("other");
  Arg::List sizes = like ? batch.builder().sizes(like) : batch.first().arg("size").items();
  sizes.insert(sizes.begin() + axis, batch.count());
  batch.result({batch.builder().expand(batch.broadcast(x, rank, axis), std::move(sizes)), axis});
}

/// norm(x_i, w_i, b_i) = (norm(stack(x)) * stack(w) + stack(b))[i], for a layer norm or an RMS norm
inline void batch_layer_norm(Batch& batch) {
  Builder& b = batch.builder();
  const OpDef& op = batch.first().op();
  const std::int64_t rank = batch.first().result().rank();
  const Values weights = batch.operands("weight"), biases = batch.operands("bias");
  Bundle x = batch.bundle(batch.operands(0));
  if (x.axis > rank - std::ssize(batch.first().arg("normalized_shape").items())) x = {batch.along(x, 0), 0};
  std::vector<Arg> args = batch.first().args();
  args[0] = x.value;
  if (batch.is_shared(weights) && batch.is_shared(biases)) return batch.result({batch.call(args)[0], x.axis});

  if (!batch.may_round_twice())
    return batch.decline(unsupported("rounding before the scale could change a discrete result"));
  for (const std::string_view name : {"weight", "bias"}) {
    if (const std::optional<std::size_t> index = op.param_index(name)) args[*index] = {};
  }
  const std::int64_t axis = x.axis.value_or(0);
  const Value normed = batch.call(args)[0];
  const Value scale = weights[0] ? broadcast_operand(batch, weights, rank, axis) : Value();
  // A layer norm adds a missing bias as 0, which turns a result of -0 into +0. An RMS norm adds nothing.
  const Value shift = biases[0]                ? broadcast_operand(batch, biases, rank, axis)
                      : op.param_index("bias") ? b("aten.new_zeros", {scale, Arg::List()})
                                               : Value();
  const Value y = !scale   ? b.add(normed, shift)
                  : !shift ? b.mul(normed, scale)
                           : b("aten.addcmul", {shift, normed, scale});
  // Weights in f32 may have promoted a half-precision result.
  batch.result({y.dtype() == normed.dtype() ? y : b("aten.type_as", {y, normed}), axis});
}

}  // namespace weft::inline v1::detail
