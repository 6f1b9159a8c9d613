// A tensor as kernels see it, and the strided loop that all kernels share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "exec/kernel/scratch.hpp"

#include "weft/detail/ir/strides.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1::detail {

/// Sizes, strides or positions, which a running kernel may copy freely.
using Extents = Scratch<std::int64_t>;

/// A bound on dimensions that is past the last one of any view.
inline constexpr std::int64_t all_dimensions = std::numeric_limits<std::int64_t>::max();

struct View {
  /// Points to the variable that will hold the storage's address when the kernel runs. The indirection lets a plan be
  /// prepared before the address is known.
  std::byte* const* storage = nullptr;
  DType dtype = DType::f32;
  Extents sizes{}, strides{};
  std::int64_t offset = 0;

  /// `meta` must be static and have a layout.
  static View of(const TensorMeta& meta, std::byte* const* storage);
  static View row_major(std::byte* const* storage, DType dtype, const Extents& sizes);

  std::byte* data() const { return *storage + offset * item_size(dtype); }
  std::int64_t rank() const { return std::ssize(sizes); }
  /// The product of the sizes of the dimensions in [first, end).
  std::int64_t numel(std::int64_t first = 0, std::int64_t end = all_dimensions) const;
  /// The number of elements of the storage that the dimensions from `first` on reach across. The view is not empty.
  std::int64_t span(std::int64_t first = 0) const;
  /// The number of matrices in a batch, whose last two dimensions are those of a matrix.
  std::int64_t matrix_count() const { return numel(0, rank() - 2); }
  bool broadcasts_to(const Extents& wanted) const;

  void erase_dimension(std::int64_t dim) {
    sizes.erase(sizes.begin() + dim);
    strides.erase(strides.begin() + dim);
  }

  View broadcast_to(const Extents& wanted) const;
  View permuted(const Extents& order) const;
  View narrowed(std::int64_t dim, std::int64_t start, std::int64_t length) const;
  View unsqueezed(std::int64_t dim) const;
  /// Splits dimension `dim` in two, of which the first has `count` positions.
  View unflattened(std::int64_t dim, std::int64_t count) const;
  /// Moves dimension `dim` to the end.
  View with_last(std::int64_t dim) const;
  /// Gives size 1 to each dimension before `end` that has stride 0.
  View without_repeats(std::int64_t end = all_dimensions) const;
  /// Returns the view with its last two dimensions swapped.
  View transposed() const;
  /// Returns the storage offset, in elements, of one matrix of a batch. `index` counts through the batch dimensions in
  /// row-major order.
  std::int64_t matrix_offset(std::int64_t index) const;
};

/// Permutes views of one shape, all in the same way, so that the strides of the first view decrease.
void sort_dimensions_by_stride(std::span<View* const> views);

/// Merges the dimensions in [first, end) into as few dimensions as the strides of all the views allow, but at least
/// one. Returns the number of dimensions that the range then has.
std::int64_t merge_dimensions(std::span<View* const> views, std::int64_t first, std::int64_t end);

/// Walks N views of one shape in row-major order, a row at a time. Rows are as long as the strides allow.
template <std::size_t N>
class RowLoop {
 public:
  using Pointers = std::array<std::byte*, N>;

  explicit RowLoop(const std::array<View, N>& views) {
    for (std::size_t i = 0; i < N; ++i) starts_[i] = {views[i].storage, views[i].offset * item_size(views[i].dtype)};
    for (std::size_t d = 0; d < views[0].sizes.size(); ++d) {
      Level level{views[0].sizes[d]};
      if (level.count == 1) continue;
      bool continues = !levels_.empty();
      for (std::size_t i = 0; i < N; ++i) {
        level.steps[i] = views[i].strides[d] * item_size(views[i].dtype);
        continues = continues && levels_.back().steps[i] == level.steps[i] * level.count;
      }
      if (continues) level.count *= levels_.back().count;
      (continues ? levels_.back() : levels_.emplace_back()) = level;
    }
    if (views[0].numel() == 0) levels_ = {{0}, {0}};
    if (!levels_.empty()) {
      row_ = levels_.back();
      levels_.pop_back();
    }
  }

  std::int64_t length() const { return row_.count; }
  /// The distance in bytes from one element of a row to the next.
  std::int64_t step(std::size_t view) const { return row_.steps[view]; }

  /// Calls `row` with the start of each view's row.
  template <class F>
  void run(const F& row) const {
    if (row_.count == 0) return;
    Pointers at;
    for (std::size_t i = 0; i < N; ++i) at[i] = *starts_[i].first + starts_[i].second;
    walk(0, at, row);
  }

 private:
  struct Level {
    std::int64_t count = 1;
    std::array<std::int64_t, N> steps{};
  };

  template <class F>
  void walk(std::size_t depth, const Pointers& start, const F& row) const {
    if (depth == levels_.size()) return row(start);
    const auto& [count, steps] = levels_[depth];
    for (std::int64_t index = 0; index < count; ++index) {
      Pointers at;
      for (std::size_t i = 0; i < N; ++i) at[i] = start[i] + index * steps[i];
      depth + 1 == levels_.size() ? row(at) : walk(depth + 1, at, row);
    }
  }

  std::array<std::pair<std::byte* const*, std::int64_t>, N> starts_;
  Scratch<Level> levels_;
  Level row_;
};

}  // namespace weft::inline v1::detail
