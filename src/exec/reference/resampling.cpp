// Nearest and linear upsampling, which resize one dimension after another, and the shuffles and `repeat_interleave`,
// which are copies between two strided views.
#include <algorithm>
#include <cmath>

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// Where one position of a resized dimension reads: `share` of the element at `second`, and the rest at `first`.
struct Tap {
  std::int64_t first, second;
  double share;
};

/// Returns the element under the centre of `position`, as a kernel that computes in `Real` finds it.
template <class Real>
float centre_of(std::int64_t position, Real ratio) {
  const Real half = 0.5, source = ratio * (static_cast<Real>(position) + half) - half;
  return std::floor(static_cast<float>(std::max<Real>(source, 0) + half));
}

/// Returns the taps of dimension `d`. Returns none if ATen's kernels disagree on which elements they read.
std::optional<std::vector<Tap>> taps_along(const KernelCall& call, std::int64_t d, bool reads_centres) {
  const std::int64_t from = call.tensor(0).sizes[d], to = call.result().sizes[d];
  const Arg factors = call.arg("scale_factors"), corners = call.arg("align_corners");
  const double ratio = corners == true
                           ? static_cast<double>(from - 1) / static_cast<double>(std::max<std::int64_t>(to - 1, 1))
                       : factors.items().empty() ? static_cast<double>(from) / static_cast<double>(to)
                                                 : 1 / *factors.items()[d - 2].number();
  // Some kernels ignore the factor if the size stays the same or, for the nearest element, if it doubles.
  if (from == to && from > 1 && ratio != 1) return std::nullopt;
  std::vector<Tap> taps;
  for (std::int64_t i = 0; i < to; ++i) {
    const auto position = static_cast<double>(i);
    const auto within = [&](double source) { return std::min(static_cast<std::int64_t>(source), from - 1); };
    if (reads_centres) {
      const auto narrow = static_cast<float>(ratio);
      const std::int64_t nearest = within(static_cast<float>((position + 0.5) * narrow));
      if (nearest != within(call.result().dtype == DType::f64 ? centre_of(i, ratio) : centre_of(i, narrow)))
        return std::nullopt;
      taps.push_back({nearest, nearest, 0});
    } else if (corners.is_none()) {
      // The position is computed in f32, except that some kernels for f64 round only the product.
      const std::int64_t nearest = within(static_cast<float>(position) * static_cast<float>(ratio));
      if (call.result().dtype == DType::f64 && nearest != within(static_cast<float>(position * ratio)))
        return std::nullopt;
      if (to == 2 * from && nearest != i / 2) return std::nullopt;
      taps.push_back({nearest, nearest, 0});
    } else {
      const double source = corners == true ? position * ratio : std::max((position + 0.5) * ratio - 0.5, 0.0);
      const std::int64_t first = within(source);
      taps.push_back({first, within(source + 1), std::min(source - static_cast<double>(first), 1.0)});
    }
  }
  return taps;
}

Step upsample(const KernelCall& call, bool reads_centres) {
  const View input = call.tensor(0);
  const bool is_linear = !call.arg("align_corners").is_none();
  // ATen interpolates bytes in fixed point, and takes no wider integers.
  if (!is_floating(input.dtype) && (is_linear || input.dtype != DType::u8)) return nullptr;
  std::vector<std::vector<Tap>> taps;
  for (std::int64_t d = 2; d < input.rank(); ++d) {
    std::optional<std::vector<Tap>> along = taps_along(call, d, reads_centres);
    if (!along) return nullptr;
    taps.push_back(*std::move(along));
  }
  return [=, result = call.result()] {
    std::optional<Reals> x(load<double>(input));
    for (std::int64_t d = 2; d < input.rank(); ++d) {
      const std::int64_t inner = input.numel(d + 1), to = result.sizes[d];
      Reals resized(result.numel(0, d + 1) * inner);
      for (Eigen::Index i = 0; i < resized.size(); ++i) {
        const auto [first, second, share] = taps[d - 2][i / inner % to];
        const double* line = x->data() + i / inner / to * input.sizes[d] * inner + i % inner;
        resized[i] = is_linear ? line[first * inner] * (1 - share) + line[second * inner] * share : line[first * inner];
      }
      x.emplace(std::move(resized));
    }
    store(*x, result);
    return Status();
  };
}

/// Returns the view with dimension `dim` split in two, the second of which has the size `inner`.
View split_dimension(View view, std::int64_t dim, std::int64_t inner) {
  view.sizes.insert(view.sizes.begin() + dim + 1, inner);
  view.strides.insert(view.strides.begin() + dim + 1, std::int64_t{view.strides[dim]});
  view.sizes[dim] /= inner;
  view.strides[dim] *= inner;
  return view;
}

void swap_dimensions(View& view, std::int64_t a, std::int64_t b) {
  std::swap(view.sizes[a], view.sizes[b]);
  std::swap(view.strides[a], view.strides[b]);
}

Step shuffle_pixels(const KernelCall& call, bool is_up) {
  const std::int64_t factor = *call.args[1].get<std::int64_t>(), c = call.result().rank() - 3;
  View deep = is_up ? call.tensor(0) : call.result(), wide = is_up ? call.result() : call.tensor(0);
  // [channel, i, j, row, column] is brought into the order of [channel, row, i, column, j].
  deep = split_dimension(split_dimension(deep, c, factor), c, factor);
  swap_dimensions(deep, c + 1, c + 3);
  swap_dimensions(deep, c + 2, c + 3);
  swap_dimensions(deep, c + 3, c + 4);
  wide = split_dimension(split_dimension(wide, c + 2, factor), c + 1, factor);
  return is_up ? copy_step(deep, wide) : copy_step(wide, deep);
}

Step shuffle_channels(const KernelCall& call) {
  const std::int64_t groups = *call.args[1].get<std::int64_t>();
  View input = split_dimension(call.tensor(0), 1, call.result().sizes[1] / groups);
  swap_dimensions(input, 1, 2);
  return copy_step(input, split_dimension(call.result(), 1, groups));
}

Step repeat_interleave(const KernelCall& call) {
  const View input = call.tensor(0);
  const std::int64_t repeats = *call.args[1].get<std::int64_t>();
  const auto dim = call.arg("dim").value_or(input.rank() - 1);
  View result = call.result();
  if (call.arg("dim").is_none()) {
    // The flat result is seen in the shape of the input, with one more dimension for the repeats.
    result = split_dimension(result, 0, repeats);
    for (std::int64_t d = input.rank() - 1; d > 0; --d) result = split_dimension(result, 0, input.sizes[d]);
  } else {
    result = split_dimension(result, dim, repeats);
  }
  return copy_step(input.unsqueezed(dim + 1), result);
}

}  // namespace

void add_reference_resampling(KernelTable& table) {
  for (const char* kind : {"nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "trilinear3d"})
    table[fmt::format("aten.upsample_{}.vec", kind)] = [](const KernelCall& call) { return upsample(call, false); };
  for (const int n : {1, 2, 3})
    table[fmt::format("aten._upsample_nearest_exact{}d.vec", n)] = [](const KernelCall& call) {
      return upsample(call, true);
    };
  table["pixel_shuffle"] = [](const KernelCall& call) { return shuffle_pixels(call, true); };
  table["pixel_unshuffle"] = [](const KernelCall& call) { return shuffle_pixels(call, false); };
  table["channel_shuffle"] = shuffle_channels;
  table["aten.repeat_interleave.self_int"] = repeat_interleave;
}

}  // namespace weft::inline v1::detail
