// Pooling over the last one, two or three dimensions.
#pragma once

#include "weft/detail/ops/batch/channels.hpp"
#include "weft/detail/ops/windows.hpp"

namespace weft::inline v1::detail {

/// Adds the results of pooling over `count` dimensions. Only for two dimensions do all back ends keep a channels-last
/// layout.
inline Status add_pooled_results(Call& call, std::int64_t count, const Sizes& sizes, bool with_indices) {
  const auto add_result = [&](DType dtype) {
    if (count != 2) return add_plain_result(call, dtype, sizes);
    return call.result({dtype, sizes, suggested_layout(sizes, looks_channels_last(call.self())), call.device()});
  };
  WEFT_TRY(add_result(call.self().dtype));
  return with_indices ? add_result(DType::i64) : Status();
}

inline Status infer_pool(Call& call, std::int64_t count, bool with_indices) {
  WEFT_TRY(check_rank(call.self(), count + 1, count + 2));
  WEFT_ASSIGN(const Sizes kernel, per_dimension(call, "kernel_size", count, {}));
  WEFT_ASSIGN(const Sizes stride, per_dimension(call, "stride", count, kernel));
  WEFT_ASSIGN(const Sizes padding, per_dimension(call, "padding", count, {0}));
  WEFT_ASSIGN(const Sizes dilation, per_dimension(call, "dilation", count, {1}));
  Sizes sizes = call.self().sizes;
  for (std::int64_t i = 0; i < count; ++i) {
    if (surely(less(min(kernel[i], min(stride[i], dilation[i])), 1)) || surely(less(padding[i], 0)))
      return invalid("a size, stride or dilation of the window is not positive, or its padding is negative");
    Size& size = sizes[sizes.size() - count + i];
    const Size room = size + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1;
    // Rounding up never adds a window that starts in the padding.
    const Size steps = call.flag("ceil_mode") ? min(floor_div(room + stride[i] - 1, stride[i]),
                                                    floor_div(size + padding[i] - 1, stride[i]))
                                              : floor_div(room, stride[i]);
    size = steps + 1;
  }
  return add_pooled_results(call, count, sizes, with_indices);
}

inline Status infer_adaptive_pool(Call& call, std::int64_t count, bool with_indices) {
  if (!check_rank(call.self(), count + 1, count + 2))
    return unsupported("PyTorch accepts an input of this rank only for some output sizes");
  WEFT_ASSIGN(const Sizes wanted, per_dimension(call, "output_size", count, {}));
  Sizes sizes = call.self().sizes;
  std::ranges::copy(wanted, sizes.end() - count);
  return add_pooled_results(call, count, sizes, with_indices);
}

inline void add_pooling_ops(OpTable& table, OpTable& fallbacks) {
  for (const std::int64_t n : {1, 2, 3}) {
    // In the schemas below, {0} stands for the number of pooled dimensions.
    const auto add = [&](OpTable& to, const std::string& schema, auto infer, bool with_indices = false) {
      to.add(fmt::format(fmt::runtime("aten." + schema + ")"), n),
             {.infer = [=](Call& call) { return infer(call, n, with_indices); },
              .family = OpFamily::window,
              .batch = planes_rule(n)});
    };
    OpTable& usual = n == 2 ? table : fallbacks;
    const std::string window = "(Tensor self, int[{0}] kernel_size, int[{0}] stride=[], int[{0}] padding=0, ";
    const std::string largest = window + "int[{0}] dilation=1, bool ceil_mode=False";
    const std::string mean = window + "bool ceil_mode=False, bool count_include_pad=True";
    const std::string adaptive = "(Tensor self, int[{0}] output_size";
    add(usual, "max_pool{0}d" + largest, infer_pool);
    add(usual, "max_pool{0}d_with_indices" + largest, infer_pool, true);
    add(fallbacks, "avg_pool{0}d" + mean + (n > 1 ? ", int? divisor_override=None" : ""), infer_pool);
    add(usual, "adaptive_avg_pool{0}d" + adaptive, infer_adaptive_pool);
    if (n > 1) add(fallbacks, "_adaptive_avg_pool{0}d" + adaptive, infer_adaptive_pool);
    add(fallbacks, "adaptive_max_pool{0}d" + adaptive, infer_adaptive_pool, true);
  }
}

}  // namespace weft::inline v1::detail
