// The windows of the pooling ops. A pool works on planes, which are the last one, two or three dimensions.
#pragma once

#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail {

struct PoolKind {
  std::int64_t dimensions;
  bool is_mean;
};

/// Keyed like a `KernelTable`.
inline const std::map<std::string, PoolKind, std::less<>>& pooling_ops() {
  static const auto all = [] {
    std::map<std::string, PoolKind, std::less<>> table;
    for (const int n : {1, 2, 3}) {
      for (const std::string_view name : {"max_pool{}d", "max_pool{}d_with_indices", "adaptive_max_pool{}d",
                                          "avg_pool{}d", "adaptive_avg_pool{}d", "_adaptive_avg_pool{}d"})
        table[fmt::format(fmt::runtime(name), n)] = {n, name.find("avg") != std::string_view::npos};
    }
    return table;
  }();
  return all;
}

/// The positions `first + i * step` of the operand, for each i below `count`, and the divisor for average pooling.
struct PoolWindow {
  std::int64_t first, count, step, divisor;
};

/// Returns the window along dimension `d` of the plane, which has `size` positions, for result position `i` of `count`.
inline PoolWindow pool_window(const KernelCall& call, std::int64_t d, std::int64_t size, std::int64_t i,
                              std::int64_t count) {
  std::int64_t start = i * size / count, end = ((i + 1) * size + count - 1) / count, step = 1, padding = 0;
  if (call.op.param_index("kernel_size")) {
    const std::int64_t kernel = call.window_arg("kernel_size", d, 1);
    step = call.window_arg("dilation", d, 1);
    padding = call.window_arg("padding", d, 0);
    start = i * call.window_arg("stride", d, kernel) - padding;
    end = std::min(start + (kernel - 1) * step + 1, size + padding);
  }
  const std::int64_t first = start < 0 ? (start % step + step) % step : start;
  const std::int64_t inside = first < std::min(end, size) ? (std::min(end, size) - 1 - first) / step + 1 : 0;
  return {first, inside, step, call.arg("count_include_pad") == true ? end - start : inside};
}

}  // namespace weft::inline v1::detail
