// Convolutions, and what they share with other ops that slide a window over spatial dimensions.
#pragma once

#include "weft/detail/ops/common.hpp"
#include "weft/detail/support/text.hpp"

namespace weft::inline v1::detail {

/// Returns the list argument `name` with one entry for each of `count` spatial dimensions. An empty list is replaced by
/// `if_empty`, and a single entry is repeated.
inline Result<Sizes> per_dimension(const Call& call, std::string_view name, std::size_t count, const Sizes& if_empty) {
  WEFT_ASSIGN(Sizes sizes, call.sizes(name));
  if (sizes.empty()) sizes = if_empty;
  if (sizes.size() == 1) sizes = Sizes(count, sizes[0]);
  if (sizes.size() != count) return invalid("{} needs {} entries", quote(name), count);
  return sizes;
}

inline Status infer_convolution(Call& call, bool transposed) {
  const TensorMeta &input = call.self(), &weight = call.tensor("weight");
  WEFT_TRY(check_rank(weight, 3, 5));
  WEFT_TRY(check_rank(input, weight.rank() - 1, weight.rank()));
  if (input.dtype != weight.dtype) return unsupported("the operands differ in dtype");
  const std::size_t count = weight.sizes.size() - 2, channel = input.sizes.size() - count - 1;
  WEFT_ASSIGN(const Sizes stride, per_dimension(call, "stride", count, {1}));
  WEFT_ASSIGN(const Sizes padding, per_dimension(call, "padding", count, {0}));
  const bool keeps_sizes = call.arg("padding") == "same";
  if (call.arg("padding").get<std::string>() && call.arg("padding") != "valid" &&
      (!keeps_sizes || stride != Sizes(count, 1)))
    return invalid("the padding must be \"valid\", or \"same\" with a stride of 1");
  WEFT_ASSIGN(const Sizes dilation, per_dimension(call, "dilation", count, {1}));
  WEFT_ASSIGN(const Sizes extra, per_dimension(call, "output_padding", count, {0}));
  WEFT_ASSIGN(const Size groups, call.size("groups", 1));

  Sizes sizes = input.sizes;
  if (!possibly(equal(sizes[channel], transposed ? weight.size(0) : weight.size(1) * groups))) {
    return invalid("the channels of {} do not match the weight {}", to_string(sizes), to_string(weight.sizes));
  }
  sizes[channel] = transposed ? weight.size(1) * groups : weight.size(0);
  for (std::size_t i = 0; i < count && !keeps_sizes; ++i) {
    if (surely(less(min(stride[i], dilation[i]), 1))) return invalid("a stride or a dilation is not positive");
    Size& size = sizes[channel + 1 + i];
    const Size reach = dilation[i] * (weight.sizes[2 + i] - 1) + 1 - 2 * padding[i];
    size = transposed ? (size - 1) * stride[i] + reach + extra[i] : floor_div(size - reach, stride[i]) + 1;
  }
  TensorMeta meta = contiguous_tensor(input.dtype, std::move(sizes), input.device);
  // Unless both operands have plain layouts, the back end chooses whether the result is channels-last.
  if (!has_plain_layout(&input) || !has_plain_layout(&weight)) meta.layout.reset();
  return call.result(std::move(meta));
}

inline void add_window_ops(OpTable& table) {
  const OpDef convolution{.infer = [](Call& call) { return infer_convolution(call, call.flag("transposed")); },
                          .family = OpFamily::window,
                          .role = OpRole::convolution};
  const OpDef conv_transpose{.infer = [](Call& call) { return infer_convolution(call, true); },
                             .family = OpFamily::window,
                             .role = OpRole::transposed_convolution};
  table.add(
      "aten.convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, "
      "bool transposed, int[] output_padding, int groups)",
      convolution);
  for (const int n : {1, 2, 3}) {
    const std::string head = fmt::format("(Tensor input, Tensor weight, Tensor? bias=None, int[{}] stride=1", n);
    const std::string tail = fmt::format("int[{}] dilation=1, int groups=1)", n);
    table.add(fmt::format("aten.conv{0}d{1}, int[{0}] padding=0, {2}", n, head, tail), convolution);
    table.add(fmt::format("aten.conv{}d.padding{}, str padding='valid', {}", n, head, tail), convolution);
    table.add(fmt::format("aten.conv_transpose{0}d{1}{2}, int[{0}] padding=0, int[{0}] output_padding=0, int groups=1, "
                          "int[{0}] dilation=1)",
                          n, n == 1 ? "" : ".input", head),
              conv_transpose);
  }
}

}  // namespace weft::inline v1::detail
