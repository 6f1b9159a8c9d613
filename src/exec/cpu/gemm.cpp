// Divides a group of products among threads. The work of all members is laid end to end, and each task takes an equal
// range of that work, splitting a member where necessary.
#include "weft/exec/gemm.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>

#include "exec/cpu/simd.hpp"

namespace weft::inline v1::detail {
namespace {

using cpu::Gemm;

/// The least work for a task, in multiply-adds. This much takes a few microseconds, and handing less to another core
/// gains nothing.
constexpr double min_task_work = 1 << 18;

/// Several tasks for each thread compensate for errors in the estimates of `work`, and for threads that start late.
constexpr int max_tasks_per_thread = 8;

/// The kernels and the workspace that one thread uses.
struct Worker {
  const SimdKernels& kernels;
  GemmWorkspace& workspace;
};

/// Divides the memory that the host provides into one workspace for each thread. If the host provides none, each thread
/// allocates its own workspace.
class Workspaces {
 public:
  explicit Workspaces(std::span<std::byte> given) {
    void* start = given.data();
    std::size_t size = given.size();
    if (std::align(alignof(GemmWorkspace), sizeof(GemmWorkspace), start, size))
      all_ = {static_cast<GemmWorkspace*>(start), size / sizeof(GemmWorkspace)};
  }

  int usable_threads(int available) const {
    return all_.empty() ? available : static_cast<int>(std::min<std::ptrdiff_t>(available, std::ssize(all_)));
  }

  GemmWorkspace& operator[](std::size_t worker) const {
    if (!all_.empty()) return all_[worker];
    thread_local const auto own = std::make_unique_for_overwrite<GemmWorkspace>();
    return *own;
  }

 private:
  std::span<GemmWorkspace> all_;
};

/// Whether computing cᵀ = bᵀ aᵀ is faster. The kernels vectorise along the rows of c, or along k if there are very few
/// rows.
bool faster_transposed(const Gemm& g) {
  if (g.packed_b) return false;
  if (std::min(g.m, g.n) <= max_dot_rows && g.a.column_stride == 1 && g.b.row_stride == 1) return g.n < g.m;
  return g.c.row_stride == 1 && (g.n == 1 || (g.c.column_stride != 1 && g.m > 1));
}

/// Calls `use` with the product, or with cᵀ = bᵀ aᵀ if that is faster. The usual case avoids copying `g`, which matters
/// for the smallest members.
void with_best_orientation(const Gemm& g, const auto& use) {
  if (!faster_transposed(g)) return use(g);
  use(transposed(g));
}

bool is_empty(const Gemm& g) { return g.m <= 0 || g.n <= 0; }

/// Estimates a product's work in multiply-adds. Adding 4 to each size accounts for moving the operands, which dominates
/// thin products.
double work(const Gemm& g) {
  if (is_empty(g)) return 0;
  return static_cast<double>(g.m + 4) * static_cast<double>(g.n + 4) * static_cast<double>(g.k + 4);
}

/// Computes the part of c between the fractions `begin` and `end` of its elements. The elements are ordered in bands of
/// columns, each band from top to bottom. Bands keep the parts roughly square, so that two tasks seldom pack the same
/// part of b.
void multiply_part(const Worker& worker, const Gemm& g, double begin, double end) {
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
    if (top < bottom && left < right) worker.kernels.multiply(g, {top, bottom, left, right}, nullptr, worker.workspace);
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

void multiply_whole(const Worker& worker, std::span<const Gemm> members) {
  while (!members.empty()) {
    if (members[0].packed_b) members = members.subspan(worker.kernels.multiply_small(members));
    if (members.empty()) return;
    const Gemm* next = members.size() > 1 ? &members[1] : nullptr;
    if (!is_empty(members[0]))
      with_best_orientation(
          members[0], [&](const Gemm& g) { worker.kernels.multiply(g, {0, g.m, 0, g.n}, next, worker.workspace); });
    members = members.subspan(1);
  }
}

/// Computes the range [begin, end) of the group's work. Adjacent ranges derive their common boundary from the same
/// numbers, so they neither overlap nor leave a gap.
void multiply_range(const Worker& worker, std::span<const Gemm> group, double begin, double end) {
  double start = 0;
  std::span<const Gemm> whole;
  for (std::size_t i = 0; i < group.size() && start < end; ++i) {
    const double size = work(group[i]), stop = start + size;
    if (start >= begin && stop <= end) {
      whole = group.subspan(i - whole.size(), whole.size() + 1);
    } else if (size > 0 && stop > begin) {
      const double first = (begin - start) / size, last = stop <= end ? 1 : (end - start) / size;
      with_best_orientation(group[i], [&](const Gemm& g) { multiply_part(worker, g, first, last); });
    }
    start = stop;
  }
  multiply_whole(worker, whole);
}

/// Returns false, having done nothing, if the group is not worth dividing among threads.
bool multiply_in_parallel(const SimdKernels& kernels, const Workspaces& workspaces, std::span<const Gemm> group,
                          Parallel& parallel) {
  const int available = workspaces.usable_threads(parallel.concurrency());
  if (available <= 1) return false;
  double total = 0;
  for (const Gemm& g : group) total += work(g);
  if (total < 2 * min_task_work) return false;

  // Splitting a member may pack some of b twice, so a thread gets more than one range only if the ranges are large.
  const double rounds = std::clamp<double>(total / (8 * min_task_work * available), 1, max_tasks_per_thread);
  const auto threads = static_cast<std::size_t>(std::min<double>(available, total / min_task_work));
  const std::size_t ranges = threads * static_cast<std::size_t>(rounds);
  const auto boundary = [&](std::size_t i) {
    return i == ranges ? total : total * static_cast<double>(i) / static_cast<double>(ranges);
  };
  std::atomic<std::size_t> taken = threads;
  parallel.parallel_for(threads, [&](std::size_t thread) {
    const Worker worker{kernels, workspaces[thread]};
    for (std::size_t i = thread; i < ranges; i = taken++) multiply_range(worker, group, boundary(i), boundary(i + 1));
  });
  return true;
}

}  // namespace
}  // namespace weft::inline v1::detail

namespace weft::inline v1::cpu {

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const detail::SimdKernels& kernels : detail::all_simd_kernels()) names.push_back(kernels.instruction_set);
  return names;
}

std::int64_t packed_size(std::int64_t k, std::int64_t n) {
  return k * detail::ceil_div(n, detail::panel_columns) * detail::panel_columns;
}

void pack(Matrix<const float> b, std::int64_t k, std::int64_t n, float* packed) {
  detail::simd_kernels().pack(b, k, n, packed);
}

std::size_t workspace_size(int threads) {
  return std::max(threads, 1) * sizeof(detail::GemmWorkspace) + alignof(detail::GemmWorkspace);
}

void grouped_gemm(std::span<const Gemm> group, const GemmOptions& options) {
  const detail::SimdKernels& kernels = detail::simd_kernels(options.instruction_set);
  const detail::Workspaces workspaces(options.workspace);
  if (options.parallel && detail::multiply_in_parallel(kernels, workspaces, group, *options.parallel)) return;
  detail::multiply_whole({kernels, workspaces[0]}, group);
}

}  // namespace weft::inline v1::cpu
