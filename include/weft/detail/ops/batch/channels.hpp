// The batch rules of ops whose operands have a fixed rank, so that there is no room for a members' axis. The members
// are merged into the batch dimension or into the channels instead, and the result is cut apart again.
#pragma once

#include "weft/ir/batch.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail {

/// Returns a tensor with the elements of `cat(values, dim)`.
inline Value merged_along(Batch& batch, const Values& values, std::int64_t dim) {
  return batch.merge(batch.stacked(values, dim), dim, dim + 1);
}

/// States `merged`, which holds the cat along `dim` of the members' result number `index`, as that result.
inline void state_merged_result(Batch& batch, Value merged, std::int64_t dim, std::size_t index = 0) {
  Sizes sizes = batch.first().result(index).sizes();
  sizes.insert(sizes.begin() + dim, batch.count());
  batch.result({batch.reshape({merged}, sizes).value, dim});
}

/// Whether the call's result is channels-last. If its strides are unspecified, ATen follows those of the input.
inline bool runs_channels_last(Node node) {
  const TensorMeta& result = node.result().meta();
  return surely(pass_helpers::looks_channels_last(result.layout ? result : node.operand(0).meta()));
}

/// Returns `x` with its channels innermost. Unlike a `contiguous` to that format, this gives known strides even to
/// dimensions whose size may be 1.
inline Value channels_last(Batch& batch, Value x) {
  const std::int64_t last = x.rank() - 1;
  return batch.along({batch.contiguous(batch.along({x, 1}, last)), last}, 1);
}

/// Returns `cat(values, dim)` in the format that the members compute in, so that a chain of calls never changes format.
inline Value merged_operand(Batch& batch, const Values& values, std::int64_t dim) {
  if (!runs_channels_last(batch.first()) || !surely(pass_helpers::looks_channels_last(values[0].meta())))
    return batch.contiguous(merged_along(batch, values, dim));
  // A cat keeps the format of its parts, whereas a stack does not.
  const bool is_loose = batch.holding(values) == Batch::Holding::loose;
  return channels_last(batch, is_loose ? batch.builder().cat(values, dim) : merged_along(batch, values, dim));
}

/// Calls the members' op with `args`, and states the members' results, which that call gives side by side along `dim`.
inline void call_merged(Batch& batch, const std::vector<Arg>& args, std::int64_t dim) {
  const Value y = batch.call(args)[0];
  state_merged_result(batch, runs_channels_last(batch.first()) ? channels_last(batch, y) : y, dim);
}

/// f(x_i) = split(f(cat(x)))[i], for an op that treats each plane of the last `plane_rank` dimensions by itself
inline void batch_planes(Batch& batch, std::int64_t plane_rank) {
  const Bundle x = batch.bundle(batch.operands(0));
  const std::int64_t outer = x.rank() - plane_rank, axis = x.axis < outer ? x.axis.value_or(0) : 0;
  std::vector<Arg> args = batch.first().args();
  args[0] = batch.contiguous(batch.merge(batch.along(x, axis), axis, outer == 0 ? axis : axis + 1));
  const Values results = batch.call(args);
  for (std::size_t i = 0; i < results.size(); ++i) state_merged_result(batch, results[i], axis, i);
}

/// The rule for pooling, padding and resampling. `plane_rank` gives the number of dimensions that a call changes.
inline BatchRule planes_rule(const std::function<std::int64_t(Node)>& plane_rank) {
  // Merging would turn a channels-last operand into one for which the op is slower.
  return {[=](Batch& batch) { batch_planes(batch, plane_rank(batch.first())); },
          [](Node node) { return !surely(pass_helpers::looks_channels_last(node.operand(0).meta())); }};
}

inline BatchRule planes_rule(std::int64_t plane_rank) {
  return planes_rule([=](Node) { return plane_rank; });
}

/// f(x_i, p_i, groups) = split(f(cat(x, dim), cat(p), n * groups), dim)[i], where `dim` counts the channels, and each p
/// has an entry for each channel
inline void batch_channels(Batch& batch, std::int64_t dim) {
  const std::vector<Param>& params = batch.first().op().params;
  std::vector<Arg> args = batch.first().args();
  for (std::size_t p = 0; p < params.size(); ++p) {
    const std::string& name = params[p].name;
    if (name == "groups" || name == "num_groups" || name == "group" || name == "C") {
      const auto* number = args[p].get<std::int64_t>();
      if (!number) return batch.decline(unsupported("{} is not known until run time", name));
      args[p] = *number * batch.count();
    } else if (params[p].kind == Param::Kind::tensor && !args[p].is_none()) {
      args[p] = merged_operand(batch, batch.operands(name), p == 0 ? dim : 0);
    }
  }
  call_merged(batch, args, dim);
}

/// Whether the call's input has at least two dimensions, and no other operand has rank 0.
inline bool has_channels(Node node) {
  const auto has_dims = [](Value operand) { return !operand.is_tensor() || operand.rank() > 0; };
  return node.operand(0).rank() >= 2 && std::ranges::all_of(node.operands(), has_dims);
}

inline BatchRule channels_rule() {
  return {[](Batch& batch) { batch_channels(batch, 1); }, has_channels};
}

/// prelu(x_i, w_i), whose weight has one entry for each channel, or a single entry that is repeated
inline BatchRule prelu_rule() {
  const auto build = [](Batch& batch) {
    const Value channels = batch.first().operand(0);
    const Value slopes =
        batch.builder().expand(batch.stacked(batch.operands(1)), {-1, batch.builder().size(channels, 1)});
    const Value x = merged_operand(batch, batch.operands(0), 1);
    call_merged(batch, {x, batch.contiguous(batch.merge(slopes, 0, 1))}, 1);
  };
  return {build, has_channels};
}

/// Convolutions with one weight become one on a larger batch, and convolutions of one input become one with more output
/// channels. Any others become the groups of one convolution.
inline void batch_convolution(Batch& batch) {
  const Node first = batch.first();
  const Values weights = batch.operands("weight"), biases = batch.operands("bias");
  // The input may lack the batch dimension, so that its channels come first.
  const std::int64_t image_rank = weights[0].rank() - 1, channels = first.result().rank() - image_rank;
  std::vector<Arg> args = first.args();
  if (batch.is_shared(weights) && batch.is_shared(biases)) {
    if (channels == 0) return batch_planes(batch, image_rank);
    args[0] = merged_operand(batch, batch.operands(0), 0);
    return call_merged(batch, args, 0);
  }
  if (!batch.is_shared(batch.operands(0)) || first.arg("groups") != 1) return batch_channels(batch, channels);
  args[1] = merged_operand(batch, weights, pass_helpers::output_channel_axis(first));
  args[2] = biases[0] ? merged_operand(batch, biases, 0) : Value();
  call_merged(batch, args, channels);
}

inline BatchRule convolution_rule() { return {batch_convolution, has_channels}; }

/// attention(q_i, k_i, v_i, mask_i) = split(attention(cat(q), cat(k), cat(v), cat(mask)))[i]
inline void batch_attention(Batch& batch) {
  Builder& b = batch.builder();
  const Value query = batch.first().operand(0);
  const std::int64_t rank = query.rank();
  const auto merged = [&](const Values& values) {
    Value all = batch.broadcast({batch.stacked(values), 0}, rank, 0);
    if (rank == 2) return all;
    if (all.size(1) != query.size(0)) {
      Arg::List sizes(rank + 1, -1);
      sizes[1] = b.size(query, 0);
      all = b.expand(all, std::move(sizes));
    }
    return batch.merge(all, 0, 1);
  };
  std::vector<Arg> args = batch.first().args();
  for (std::size_t i = 0; i < 3; ++i) args[i] = merged(batch.operands(i));
  const Values masks = batch.operands("attn_mask");
  if (!batch.is_shared(masks) || (rank > 2 && masks[0].rank() == rank && masks[0].size(0) != 1))
    args[3] = merged(masks);
  state_merged_result(batch, batch.call(args)[0], 0);
}

inline BatchRule attention_rule() {
  // The members are merged into the first dimension, so the key and the value must not be broadcast or grouped there.
  const auto accepts = [](Node node) {
    const Value query = node.operand(0);
    const auto fits = [&](Value other) {
      return other.rank() == query.rank() && (query.rank() == 2 || other.size(0) == query.size(0));
    };
    return fits(node.operand(1)) && fits(node.operand(2));
  };
  return {batch_attention, accepts};
}

}  // namespace weft::inline v1::detail
