// Scheduling. The members of a group lie end to end on one line of work, and each task takes an equal stretch of it,
// cutting through a member where it must.
#include "weft/exec/gemm.hpp"

#include <algorithm>
#include <cstddef>

#include "exec/cpu/gemm_kernel.hpp"

namespace weft::inline v1::detail {
namespace {

using cpu::Gemm;

/// In multiply-adds: a few microseconds, below which handing work to another core gains nothing.
constexpr double min_task_work = 1 << 18;

/// Spare tasks even out errors in `work` and threads that start late.
constexpr int max_tasks_per_thread = 8;

const GemmKernel& select_kernel(std::string_view instruction_set) {
  static const std::span<const GemmKernel> kernels = gemm_kernels();
  if (instruction_set.empty()) return kernels.front();
  const auto found = std::ranges::find(kernels, instruction_set, &GemmKernel::instruction_set);
  return found == kernels.end() ? kernels.front() : *found;
}

template <class T>
cpu::Matrix<T> transposed(cpu::Matrix<T> matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride};
}

/// Kernels run vectors along the rows of c, or along k if there are very few rows.
bool faster_transposed(const Gemm& g) {
  if (std::min(g.m, g.n) <= max_dot_rows && g.a.column_stride == 1 && g.b.row_stride == 1) return g.n < g.m;
  return g.c.row_stride == 1 && (g.n == 1 || (g.c.column_stride != 1 && g.m > 1));
}

/// Calls `use` with the product, or with cᵀ = bᵀ aᵀ. Not copying the usual case matters to the smallest members.
void with_best_orientation(const Gemm& g, const auto& use) {
  if (!faster_transposed(g)) return use(g);
  use(Gemm{g.n, g.m, g.k, transposed(g.b), transposed(g.a), transposed(g.bias), transposed(g.c), g.alpha, g.beta});
}

bool is_empty(const Gemm& g) { return g.m <= 0 || g.n <= 0; }

/// An estimate in multiply-adds. The padding stands for moving the operands, which dominates thin products.
double work(const Gemm& g) {
  if (is_empty(g)) return 0;
  return static_cast<double>(g.m + 4) * static_cast<double>(g.n + 4) * static_cast<double>(g.k + 4);
}

/// Computes the stretch between two fractions of c, which is ordered as bands of columns, each from top to bottom.
/// Bands keep pieces squarish, so that tasks seldom pack the same part of b.
void multiply_part(const GemmKernel& kernel, const Gemm& g, double begin, double end) {
  const Index band = g.m > 16 * Index{tile_rows} ? 256 : 64;
  struct Cut {
    Index row, column;
  };
  const auto cut_at = [&](double fraction) -> Cut {
    const auto area = static_cast<Index>(std::clamp(fraction, 0.0, 1.0) * static_cast<double>(g.m * g.n));
    if (area >= g.m * g.n) return {0, g.n};
    const Index column = area / (g.m * band) * band;
    const Index row = (area - column * g.m) / std::min(band, g.n - column);
    return {row - row % tile_rows, column};
  };
  const auto multiply = [&](Index top, Index bottom, Index left, Index right) {
    right = std::min(right, g.n);
    if (top < bottom && left < right) kernel.multiply(g, {top, bottom, left, right});
  };
  auto [row, column] = cut_at(begin);
  const Cut last = cut_at(end);
  if (row > 0 && column < last.column) {
    multiply(row, g.m, column, column + band);
    row = 0;
    column += band;
  }
  multiply(0, g.m, column, last.column);
  multiply(row, last.row, last.column, last.column + band);
}

/// Computes the stretch [begin, end) of the group's work. Neighbours derive their common cut from the same numbers.
void multiply_stretch(const GemmKernel& kernel, std::span<const Gemm> group, double begin, double end) {
  double start = 0;
  for (const Gemm& member : group) {
    if (start >= end) break;
    const double size = work(member), stop = start + size;
    if (size > 0 && stop > begin) {
      const double first = (begin - start) / size, last = stop <= end ? 1 : (end - start) / size;
      with_best_orientation(member, [&](const Gemm& g) { multiply_part(kernel, g, first, last); });
    }
    start = stop;
  }
}

/// Returns false, having done nothing, if the group is not worth sharing.
bool multiply_in_parallel(const GemmKernel& kernel, std::span<const Gemm> group, Parallel& parallel) {
  double total = 0;
  for (const Gemm& g : group) total += work(g);
  if (total < 2 * min_task_work) return false;
  const int threads = parallel.concurrency();
  if (threads <= 1) return false;

  // A cut may repack some of b, so tasks beyond one a thread have to be larger.
  const double rounds = std::clamp<double>(total / (8 * min_task_work * threads), 1, max_tasks_per_thread);
  const auto tasks =
      static_cast<std::size_t>(std::min<double>(threads, total / min_task_work)) * static_cast<std::size_t>(rounds);
  const auto boundary = [&](std::size_t i) {
    return i == tasks ? total : total * static_cast<double>(i) / static_cast<double>(tasks);
  };
  parallel.parallel_for(tasks, [&](std::size_t i) { multiply_stretch(kernel, group, boundary(i), boundary(i + 1)); });
  return true;
}

}  // namespace
}  // namespace weft::inline v1::detail

namespace weft::inline v1::cpu {

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const detail::GemmKernel& kernel : detail::gemm_kernels()) names.push_back(kernel.instruction_set);
  return names;
}

void grouped_gemm(std::span<const Gemm> group, const GemmOptions& options) {
  const detail::GemmKernel& kernel = detail::select_kernel(options.instruction_set);
  if (options.parallel && detail::multiply_in_parallel(kernel, group, *options.parallel)) return;
  for (const Gemm& member : group) {
    if (detail::is_empty(member)) continue;
    detail::with_best_orientation(member, [&](const Gemm& g) { kernel.multiply(g, {0, g.m, 0, g.n}); });
  }
}

}  // namespace weft::inline v1::cpu
