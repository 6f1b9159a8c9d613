// Each result element of a pool combines one window of a plane. A plane is the last one, two or three dimensions.
#include <cmath>
#include <limits>

#include "exec/kernel/pooling.hpp"
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

struct Window {
  /// The row-major positions of the window's elements in the plane.
  Dims positions{0};
  /// The divisor for average pooling.
  std::int64_t divisor = 1;
};

std::vector<Window> windows_of(const KernelCall& call, std::int64_t first) {
  const View input = call.tensor(0);
  std::vector<Window> windows(1);
  for (std::int64_t d = first; d < input.rank(); ++d) {
    const std::int64_t size = input.sizes[d], count = call.result().sizes[d];
    for (const Window& outer : std::exchange(windows, {})) {
      for (std::int64_t i = 0; i < count; ++i) {
        const PoolWindow inner = pool_window(call, d - first, size, i, count);
        Window& both = windows.emplace_back(Window{{}, outer.divisor * inner.divisor});
        for (const std::int64_t p : outer.positions) {
          for (std::int64_t q = 0; q < inner.count; ++q)
            both.positions.push_back(p * size + inner.first + q * inner.step);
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

Step pool(const KernelCall& call) {
  const std::int64_t dimensions = find_by_op(pooling_ops(), call.op)->dimensions;
  const bool is_mean = find_by_op(pooling_ops(), call.op)->is_mean;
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
  for (const auto& [name, kind] : pooling_ops()) table[name] = pool;
}

}  // namespace weft::inline v1::detail
