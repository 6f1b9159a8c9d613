// Lays out one tile of a tensor in shared memory.
#pragma once

#include "exec/cuda/tiling.hpp"
#include "exec/kernel/view.hpp"

namespace weft::inline v1::detail::gpu {

/// The elements of a view, renumbered without the gaps between them.
class SharedLayout {
 public:
  /// With `pads_rows`, rows are spaced so that a warp can load the operands of a product without bank conflicts.
  /// Returns nothing if the view's dimensions interleave.
  static std::optional<SharedLayout> of(View whole, bool pads_rows) {
    SharedLayout layout;
    layout.offset_ = whole.offset;
    sort_dimensions_by_stride(std::array{&whole});
    for (std::int64_t d = whole.rank() - 1; d >= 0; --d) {
      const std::int64_t size = whole.sizes[d], stride = whole.strides[d];
      if (size == 1 || stride == 0) continue;
      std::vector<Digit>& digits = layout.digits_;
      const std::int64_t end = digits.empty() ? 0 : digits.back().size * digits.back().stride;
      if (stride < end) return std::nullopt;
      const bool ends_row = pads_rows && digits.size() == 1;
      if (ends_row) layout.size_ = padded(layout.size_ * item_size(whole.dtype)) / item_size(whole.dtype);
      if (stride == end && !ends_row) {
        digits.back().size *= size;
      } else {
        digits.push_back({size, stride, layout.size_});
      }
      layout.size_ *= size;
    }
    return layout;
  }

  /// The number of elements, with padding.
  std::int64_t size() const { return size_; }

  /// Returns a part of the view with its new offset and strides, or nothing if strides cannot describe it.
  std::optional<View> translated(View part) const {
    Extents reach(digits_.size());
    std::int64_t rest = part.offset - offset_;
    if (rest < 0) return std::nullopt;
    part.offset = 0;
    for (std::size_t i = digits_.size(); i-- > 0; rest %= digits_[i].stride) {
      reach[i] = rest / digits_[i].stride;
      part.offset += reach[i] * digits_[i].new_stride;
    }
    if (rest != 0) return std::nullopt;
    for (std::int64_t d = 0; d < part.rank(); ++d) {
      std::int64_t& stride = part.strides[d];
      if (part.sizes[d] == 1) stride = 0;
      if (stride == 0) continue;
      const auto above = std::ranges::upper_bound(digits_, stride, {}, &Digit::stride);
      if (above == digits_.begin() || stride % above[-1].stride != 0) return std::nullopt;
      reach[above - digits_.begin() - 1] += (part.sizes[d] - 1) * (stride / above[-1].stride);
      stride = stride / above[-1].stride * above[-1].new_stride;
    }
    return std::ranges::equal(reach, digits_, std::less(), {}, &Digit::size) ? std::optional(part) : std::nullopt;
  }

 private:
  struct Digit {
    std::int64_t size, stride, new_stride;
  };

  /// Eight lanes load 64 bytes from each of two rows, which must lie in different halves of the 128 bytes of the banks.
  static std::int64_t padded(std::int64_t bytes) {
    return bytes <= 64 ? round_up(bytes, 16) : round_up(bytes - 64, 128) + 64;
  }

  /// In the order of rising strides.
  std::vector<Digit> digits_;
  std::int64_t offset_ = 0, size_ = 1;
};

}  // namespace weft::inline v1::detail::gpu
