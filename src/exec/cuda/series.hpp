// Decides which members of a group cuBLASLt should compute. This file does not need CUDA.
#pragma once

#include <array>
#include <limits>

#include "exec/cuda/launch_time.hpp"

namespace weft::inline v1::detail::gpu {

/// Whether the rows are contiguous, aligned and do not overlap. On other matrices cuBLASLt is no faster than weft's
/// kernels.
template <class T>
bool has_plain_rows(const cpu::Matrix<T>& matrix, std::int64_t columns, std::int64_t item_size) {
  return has_aligned_rows(matrix, item_size) && matrix.row_stride >= columns &&
         matrix.row_stride <= std::numeric_limits<std::int32_t>::max();
}

inline bool suits_cublas(const Tile& member, std::int64_t item_size) {
  const auto is_plain = [&](const cpu::Matrix<const void>& matrix, std::int64_t rows) {
    return has_plain_rows(matrix, member.k, item_size) || has_plain_rows(transposed(matrix), rows, item_size);
  };
  const bool has_plain_bias = member.beta == 1 && member.bias.row_stride == 0 && has_plain_rows(member.bias, 0, 1);
  return member.k > 0 && std::int64_t{member.m} * member.n <= std::numeric_limits<std::int32_t>::max() &&
         is_plain(member.a, member.m) && is_plain(member.w, member.n) &&
         has_plain_rows(member.c, member.n, item_size) && (!member.bias.data || has_plain_bias);
}

/// Returns the distances in bytes between two members' a, w, bias and c.
inline std::array<std::int64_t, 4> distances(const Tile& from, const Tile& to) {
  const auto between = [](const void* a, const void* b) {
    return reinterpret_cast<std::intptr_t>(b) - reinterpret_cast<std::intptr_t>(a);
  };
  return {between(from.a.data, to.a.data), between(from.w.data, to.w.data), between(from.bias.data, to.bias.data),
          between(from.c.data, to.c.data)};
}

/// Returns the longest series at the start of `members`, which may be empty. A series is a run of members that differ
/// only in their addresses and are evenly spaced, so that one batched cuBLASLt call can compute them.
inline std::span<const Tile> leading_series(std::span<const Tile> members, std::int64_t item_size) {
  constexpr std::size_t longest = 65535;
  const auto form = [](const Tile& t) {
    return std::tuple(t.m, t.n, t.k, t.a.row_stride, t.a.column_stride, t.w.row_stride, t.w.column_stride,
                      t.c.row_stride, t.alpha, t.beta);
  };
  const auto continues = [&](std::size_t i) {
    const auto steps = distances(members[i - 1], members[i]);
    return form(members[i]) == form(members[0]) && suits_cublas(members[i], item_size) &&
           steps == distances(members[0], members[1]) && std::ranges::min(steps) >= 0;
  };
  std::size_t count = suits_cublas(members[0], item_size) ? 1 : 0;
  while (count > 0 && count < std::min(members.size(), longest) && continues(count)) ++count;
  return members.first(count);
}

/// Whether cuBLASLt would compute the series in less time than the series would add to weft's own launch. With cuBLASLt
/// the activation is a separate pass, since cuBLASLt has few activations, and does not promise that its relu keeps a
/// NaN.
inline bool is_cublas_faster(std::span<const Tile> series, Arithmetic arithmetic, int multiprocessors,
                             bool has_hopper) {
  constexpr double call_time = 3000, bytes_per_ns = 2000;
  const double gain = arithmetic == Arithmetic::f32 ? 1.1 : arithmetic == Arithmetic::tf32 ? 2.5 : 1.5;
  const Tile& first = series[0];
  if (has_hopper && (suits_hopper(first, arithmetic, false) || suits_hopper(first, arithmetic, true))) return false;
  const std::vector<Form> forms = forms_of(series, arithmetic);
  double cublas_time =
      call_time + launch_time(forms, {TileKind::large, {128, 128}}, arithmetic, multiprocessors) / gain;
  for (const Tile& member : series) {
    if (member.activation != cpu::Activation::none)
      cublas_time += 2.0 * member.m * member.n * static_cast<double>(bytes_of(arithmetic)) / bytes_per_ns;
  }
  return std::ranges::all_of(whole_tilings, [&](const Tiling& tiling) {
    if (is_hopper(tiling.kind) || !tiling.supports(forms, arithmetic)) return true;
    // The group's other members can use the multiprocessors that the series leaves idle.
    const LaunchWork work = work_of(forms, tiling, arithmetic);
    const double waves = work.all.tiles / multiprocessors;
    return cublas_time < launch_time(work, tiling.kind, costs_of(tiling.kind, arithmetic), multiprocessors) * waves /
                             std::ceil(waves);
  });
}

}  // namespace weft::inline v1::detail::gpu
