// Each result element of a pool combines one window of a plane. A plane is the last one, two or three dimensions.
#include <cmath>
#include <limits>

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

struct Window {
  /// The row-major positions of the window's elements in the plane.
  Dims positions{0};
  /// The divisor for average pooling.
  std::int64_t divisor = 1;
};

/// Returns the window along dimension `d` of the plane, for result position `i` out of `count`.
Window window_along(const KernelCall& call, std::int64_t d, std::int64_t size, std::int64_t i, std::int64_t count) {
  std::int64_t start = i * size / count, end = ((i + 1) * size + count - 1) / count, step = 1, padding = 0;
  if (call.op.param_index("kernel_size")) {
    const std::int64_t kernel = call.window_arg("kernel_size", d, 1);
    step = call.window_arg("dilation", d, 1);
    padding = call.window_arg("padding", d, 0);
    start = i * call.window_arg("stride", d, kernel) - padding;
    end = std::min(start + (kernel - 1) * step + 1, size + padding);
  }
  Window window{{}};
  const std::int64_t first = start < 0 ? (start % step + step) % step : start;
  for (std::int64_t n = 0; first < std::min(end, size) && n <= (std::min(end, size) - 1 - first) / step; ++n)
    window.positions.push_back(first + n * step);
  window.divisor = call.arg("count_include_pad") == true ? end - start : std::ssize(window.positions);
  return window;
}

std::vector<Window> windows_of(const KernelCall& call, std::int64_t first) {
  const View input = call.tensor(0);
  std::vector<Window> windows(1);
  for (std::int64_t d = first; d < input.rank(); ++d) {
    const std::int64_t size = input.sizes[d], count = call.result().sizes[d];
    for (const Window& outer : std::exchange(windows, {})) {
      for (std::int64_t i = 0; i < count; ++i) {
        const Window inner = window_along(call, d - first, size, i, count);
        Window& both = windows.emplace_back(Window{{}, outer.divisor * inner.divisor});
        for (const std::int64_t p : outer.positions) {
          for (const std::int64_t q : inner.positions) both.positions.push_back(p * size + q);
        }
      }
    }
  }
  return windows;
}

template <class T>
T mean_of(const T* plane, const Window& window, std::int64_t divisor) {
  Wrapping<T> sum = 0;
  for (const std::int64_t p : window.positions) sum += wrap(plane[p]);
  const std::int64_t count = divisor != 0 ? divisor : window.divisor;
  // Avoids two undefined integer divisions: the smallest integer by -1, and by 0 for a window that is all padding.
  if (std::is_integral_v<T> && count >= -1 && count <= 0) return static_cast<T>(sum * wrap(static_cast<T>(count)));
  return static_cast<T>(sum) / static_cast<T>(count);
}

/// Returns the position of the window's last NaN or, if there is no NaN, of its first largest element.
template <class T>
std::int64_t position_of_largest(const T* plane, const Window& window) {
  std::int64_t best = window.positions[0];
  for (const std::int64_t p : window.positions) {
    if (plane[p] > plane[best] || std::isnan(plane[p])) best = p;
  }
  return best;
}

Step pool(const KernelCall& call, std::int64_t dimensions, bool is_mean) {
  const View input = call.tensor(0);
  const std::vector<Window> windows = windows_of(call, input.rank() - dimensions);
  const auto divisor = call.arg("divisor_override").value_or<std::int64_t>(0);
  return wide_step(input.dtype, [=, results = call.results]<class T>(T) {
    const Elements<T> x = load<T>(input);
    Elements<T> values(results[0].numel());
    Elements<std::int64_t> positions(values.size());
    for (Eigen::Index i = 0; i < values.size(); ++i) {
      const T* plane = x.data() + i / std::ssize(windows) * input.numel(input.rank() - dimensions);
      const Window& window = windows[i % windows.size()];
      if (is_mean) {
        values[i] = mean_of(plane, window, divisor);
      } else if (window.positions.empty()) {  // A dilated window can consist of padding alone.
        values[i] = convert<T>(-std::numeric_limits<double>::infinity());
      } else {
        values[i] = plane[positions[i] = position_of_largest(plane, window)];
      }
    }
    store(values, results[0]);
    if (results.size() == 2) store(positions, results[1]);
  });
}

}  // namespace

void add_reference_pooling(KernelTable& table) {
  for (const int n : {1, 2, 3}) {
    for (const std::string_view name : {"max_pool{}d", "max_pool{}d_with_indices", "adaptive_max_pool{}d",
                                        "avg_pool{}d", "adaptive_avg_pool{}d", "_adaptive_avg_pool{}d"}) {
      const bool is_mean = name.find("avg") != std::string_view::npos;
      table[fmt::format(fmt::runtime(name), n)] = [=](const KernelCall& call) { return pool(call, n, is_mean); };
    }
  }
}

}  // namespace weft::inline v1::detail
