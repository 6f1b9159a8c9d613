#include "exec/cuda/product_time.hpp"

#include "exec/cuda/launch_time.hpp"
#include "exec/cuda/plain_forms.hpp"

namespace weft::inline v1::detail::gpu {
namespace {

Form form_of(const Loop& product) {
  const std::int64_t k = product.rank - 1, n = k - 1, m = k - 2;
  const View& c = product.result();
  const int size = static_cast<int>(item_size(c.dtype));
  const auto is_aligned = [&](int v) { return !product.views[v] || is_aligned_along(*product.views[v], k); };
  const auto is_contiguous = [&](int v) { return product.views[v] && product.views[v]->strides[k] == 1; };
  const auto alignment = [&](bool is_fast) { return is_fast ? box_row_bytes : size; };
  const bool has_aligned_columns = product.views[2] && size == 2 && is_aligned_along(*product.views[2], n);
  const int piece = is_aligned(1) && is_aligned(2) && c.sizes[k] * size % 16 == 0 ? 16 : size;
  return {c.sizes[m],
          c.sizes[n],
          c.sizes[k],
          alignment(is_aligned(1) && (is_aligned(2) || has_aligned_columns)),
          alignment(is_aligned_along(c, n)),
          is_contiguous(1) && is_contiguous(2) ? piece : 0,
          product.arguments.activation > cpu::Activation::relu,
          c.numel(0, m)};
}

struct Estimate {
  Tiling tiling;
  double time;
};

std::vector<Estimate> estimates_for(std::span<const Loop* const> products, const Gpu& gpu) {
  const Arithmetic arithmetic = products[0]->arguments.arithmetic;
  std::vector<Form> forms;
  for (const Loop* product : products) forms.push_back(form_of(*product));
  const bool suits_copy_engine = gpu.is_hopper && arithmetic != Arithmetic::f32 &&
                                 std::ranges::min(forms, {}, &Form::load_alignment).load_alignment >= 16;
  std::vector<Estimate> estimates;
  for (const bool on_hopper : {false, true}) {
    if (on_hopper && !suits_copy_engine) break;
    for (const Tiling& tiling : candidates_for(forms, arithmetic, gpu.multiprocessors, on_hopper))
      estimates.push_back({tiling, launch_time(forms, tiling, arithmetic, gpu.multiprocessors)});
  }
  return estimates;
}

}  // namespace

double gemm_time(std::span<const Loop* const> products, const Gpu& gpu) {
  return std::ranges::min(estimates_for(products, gpu), {}, &Estimate::time).time;
}

KernelVariant favourite_kernel(std::span<const std::span<const Loop* const>> launches, const Gpu& gpu) {
  std::vector<std::pair<KernelVariant, double>> totals{{{TileKind::hopper_small, true}, 0}};
  for (std::size_t kind = 0; kind < tile_kinds; ++kind) totals.push_back({{static_cast<TileKind>(kind)}, 0});
  for (const std::span<const Loop* const> products : launches) {
    const std::vector<Estimate> estimates = estimates_for(products, gpu);
    for (auto& [favourite, total] : totals) {
      double least = std::numeric_limits<double>::infinity();
      for (const auto& [tiling, time] : estimates) least = std::min(least, time_among_others(time, tiling, favourite));
      total += least;
    }
  }
  return std::ranges::min(totals, {}, &std::pair<KernelVariant, double>::second).first;
}

}  // namespace weft::inline v1::detail::gpu
