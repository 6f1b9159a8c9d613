// Divides a group of products among threads. The work of all members is laid end to end, and each task takes an equal
// range of that work, splitting a member where necessary.
//
// A group has `size()`, an `operator[]` that returns a `GemmJob`, and `multiply_small`, which may compute the first
// members of a range by a shorter path, and returns their number.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>

#include "exec/cpu/simd.hpp"

namespace weft::inline v1::detail {

/// The least work for a task, in multiply-adds. This much takes a few microseconds, and handing less to another core
/// gains nothing.
inline constexpr double min_task_work = 1 << 18;

/// Several tasks for each thread compensate for errors in the estimates of `work`, and for threads that start late.
inline constexpr int max_tasks_per_thread = 8;

/// The kernels and the workspace that one thread uses.
struct GemmWorker {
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

inline bool has_no_results(const GemmJob& g) { return g.m <= 0 || g.n <= 0; }

/// Estimates a product's work in multiply-adds. Adding 4 to each size accounts for moving the operands, which dominates
/// thin products.
inline double gemm_work(const GemmJob& g) {
  if (has_no_results(g)) return 0;
  return static_cast<double>(g.m + 4) * static_cast<double>(g.n + 4) * static_cast<double>(g.k + 4);
}

/// Computes the part of c between the fractions `begin` and `end` of its elements. The elements are ordered in bands of
/// columns, each band from top to bottom. Bands keep the parts roughly square, so that two tasks seldom pack the same
/// part of b.
inline void multiply_part(const GemmWorker& worker, GemmJob g, double begin, double end) {
  orient(g);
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

/// Computes the members from `i` up to `end`. Each member prefetches the next one that has results.
void multiply_whole(const GemmWorker& worker, const auto& group, std::size_t i, std::size_t end) {
  while ((i += group.multiply_small(worker, i, end)) < end) {
    GemmJob g = group[i++];
    if (has_no_results(g)) continue;
    orient(g);
    while (i < end && has_no_results(group[i])) ++i;
    const GemmJob next = group[i < end ? i : i - 1];
    worker.kernels.multiply(g, {0, g.m, 0, g.n}, i < end ? &next : nullptr, worker.workspace);
  }
}

/// Computes the range [begin, end) of the group's work. Adjacent ranges derive their common boundary from the same
/// numbers, so they neither overlap nor leave a gap.
void multiply_range(const GemmWorker& worker, const auto& group, double begin, double end) {
  double start = 0;
  std::size_t whole = 0, whole_end = 0;
  for (std::size_t i = 0; i < group.size() && start < end; ++i) {
    const double size = gemm_work(group[i]), stop = start + size;
    if (start >= begin && stop <= end) {
      ++whole;
      whole_end = i + 1;
    } else if (size > 0 && stop > begin) {
      multiply_part(worker, group[i], (begin - start) / size, stop <= end ? 1 : (end - start) / size);
    }
    start = stop;
  }
  multiply_whole(worker, group, whole_end - whole, whole_end);
}

/// Computes the columns between the fractions `begin` and `end` of every member, in the order of the members.
void multiply_columns(const GemmWorker& worker, const auto& group, double begin, double end) {
  for (std::size_t i = 0; i < group.size(); ++i) {
    GemmJob g = group[i];
    const auto cut_at = [&](double fraction) {
      return std::min(round_up(static_cast<Index>(fraction * static_cast<double>(g.n)), panel_columns), g.n);
    };
    if (has_no_results(g) || cut_at(begin) == cut_at(end)) continue;
    orient(g);
    worker.kernels.multiply(g, {0, g.m, cut_at(begin), cut_at(end)}, nullptr, worker.workspace);
  }
}

void multiply_group(const auto& group, const cpu::GemmOptions& options) {
  const SimdKernels& kernels = simd_kernels(options.instruction_set);
  const Workspaces workspaces(options.workspace);
  const int available = options.parallel ? workspaces.usable_threads(options.parallel->concurrency()) : 1;
  double total = 0;
  for (std::size_t i = 0; available > 1 && i < group.size(); ++i) total += gemm_work(group[i]);
  if (total < 2 * min_task_work) return multiply_whole({kernels, workspaces[0]}, group, 0, group.size());

  // Any member may add to any row of a scattered result, so the threads own its columns. Each range of columns copies
  // all of a, so each thread gets only one.
  const bool scatters = group[0].scatter != nullptr;
  // Splitting a member may pack some of b twice, so a thread gets more than one range only if the ranges are large.
  const double rounds =
      scatters ? 1 : std::clamp<double>(total / (8 * min_task_work * available), 1, max_tasks_per_thread);
  const auto threads = static_cast<std::size_t>(std::min<double>(available, total / min_task_work));
  const std::size_t ranges = threads * static_cast<std::size_t>(rounds);
  const auto share = [&](std::size_t i) { return static_cast<double>(i) / static_cast<double>(ranges); };
  std::atomic<std::size_t> taken = threads;
  options.parallel->parallel_for(threads, [&](std::size_t thread) {
    const GemmWorker worker{kernels, workspaces[thread]};
    if (scatters) return multiply_columns(worker, group, share(thread), share(thread + 1));
    for (std::size_t i = thread; i < ranges; i = taken++)
      multiply_range(worker, group, total * share(i), total * share(i + 1));
  });
}

}  // namespace weft::inline v1::detail
