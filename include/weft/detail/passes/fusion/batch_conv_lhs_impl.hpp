#pragma once

#include "weft/detail/passes/fusion/shared_input.hpp"
#include "weft/passes/fusion/batch_conv_lhs.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Returns the key of a convolution without groups. The key holds all arguments but the weight and the bias, and the
/// sizes of the weight apart from its number of output channels.
inline std::optional<Key> shared_input_conv_key(Node node) {
  if (!is_convolution(node) || node.arg("groups") != 1 || !is_floating(node.result().dtype())) return std::nullopt;
  std::vector<Arg> args = node.args();
  Sizes kernel = node.operand("weight").sizes();
  kernel[output_channel_axis(node)] = 0;
  args[1] = args[2] = {};
  return Key(Arg(args), kernel);
}

/// conv(x, w_i, b_i) = split(conv(x, cat(w), cat(b)), channels)[i]
inline void fuse_shared_input_convs(std::span<const Node> members, Rewrite& rw) {
  const Values weights = operands_of(members, "weight");
  const std::int64_t axis = output_channel_axis(members[0]);
  Arg::List widths;
  for (const Value weight : weights) widths.push_back(rw.size(weight, axis));
  std::vector<Arg> args = members[0].args();
  args[1] = rw.cat(weights, axis);
  args[2] = joined_biases(rw, operands_of(members, "bias"), widths);
  const Value wide = rw(members[0].op().name, {args.begin(), args.end()});
  rw.replace(members, rw.split(wide, widths, 1 - weights[0].rank()));
}

}  // namespace detail

WEFT_INLINE Pass batch_conv_lhs() {
  return fusion_pass("batch_conv_lhs", Stage::freezing, "convolutions of one input become one, and a split",
                     {detail::shared_input_conv_key, detail::fuse_shared_input_convs});
}

}  // namespace weft::inline v1::passes
