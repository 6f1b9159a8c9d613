// Ops that change the resolution of an image, or move its elements between channels and positions.
#pragma once

#include "weft/detail/ops/batch/channels.hpp"
#include "weft/detail/ops/windows.hpp"

namespace weft::inline v1::detail {

/// Returns the size that upsampling by `factor` gives. ATen multiplies in f64, and rounds down.
inline Result<Size> scaled_size(Size size, double factor) {
  const double scaled = factor * static_cast<double>(size.is_constant() ? size.constant() : 1);
  if (!(factor > 0 && scaled < 0x1p53)) return invalid("the scale factor {} is out of range", factor);
  if (size.is_constant()) return Size(static_cast<std::int64_t>(scaled));
  if (factor != std::trunc(factor)) return unsupported("a dynamic size is scaled by a fraction");
  return size * static_cast<std::int64_t>(factor);
}

inline Status infer_upsample(Call& call, std::int64_t count) {
  WEFT_TRY(check_rank(call.self(), count + 2, count + 2));
  WEFT_ASSIGN(const Sizes wanted, call.sizes("output_size"));
  const Arg::List& factors = call.arg("scale_factors").items();
  if (std::ssize(wanted) + std::ssize(factors) != count || (!wanted.empty() && !factors.empty()))
    return invalid("either output_size or scale_factors must have {} entries", count);
  Sizes sizes = call.self().sizes;
  std::ranges::copy(wanted, sizes.begin() + 2);
  for (std::size_t i = 0; i < factors.size(); ++i) {
    WEFT_ASSIGN(sizes[2 + i], scaled_size(sizes[2 + i], factors[i].value_or(0.0)));
  }
  for (std::int64_t d = 2; d < count + 2; ++d) {
    if (sizes[d] == 0 || call.self().size(d) == 0) return invalid("the input or the result has no positions");
  }
  return add_plain_result(call, call.self().dtype, std::move(sizes));
}

inline Status infer_grid_sampler(Call& call) {
  const TensorMeta &input = call.self(), &grid = call.tensor("grid");
  WEFT_TRY(check_rank(input, 4, 5));
  WEFT_TRY(check_rank(grid, input.rank(), input.rank()));
  if (input.dtype != grid.dtype) return unsupported("the operands differ in dtype");
  Sizes sizes{input.size(0), input.size(1)};
  sizes.insert(sizes.end(), grid.sizes.begin() + 1, grid.sizes.end() - 1);
  return add_plain_result(call, input.dtype, std::move(sizes));
}

/// Returns `size / parts`, and fails if there is sure to be a remainder.
inline Result<Size> equal_part(Size size, Size parts) {
  if (!parts.is_constant()) return unsupported("the number of parts is not a constant");
  if (parts.constant() < 1 || !possibly(equal(mod(size, parts), 0)))
    return invalid("a size of {} cannot be split into {} parts", to_string(size), to_string(parts));
  return floor_div(size, parts);
}

inline Status infer_pixel_shuffle(Call& call) {
  WEFT_TRY(check_rank(call.self(), 3));
  const bool is_up = call.has("upscale_factor");
  WEFT_ASSIGN(const Size factor, call.size(call.op().params[1].name, 1));
  Sizes sizes = call.self().sizes;
  // Each of the two dimensions of positions trades one factor with the channels.
  for (const std::int64_t d : {-2, -1}) {
    Size &shrinks = sizes.end()[is_up ? -3 : d], &grows = sizes.end()[is_up ? d : -3];
    WEFT_ASSIGN(shrinks, equal_part(shrinks, factor));
    grows = grows * factor;
  }
  return add_plain_result(call, call.self().dtype, std::move(sizes));
}

inline Status infer_channel_shuffle(Call& call) {
  WEFT_TRY(check_rank(call.self(), 3));
  WEFT_TRY(equal_part(call.self().size(1), call.size(call.arg("groups"))));
  return add_plain_result(call, call.self().dtype, call.self().sizes);
}

inline Status infer_repeat_interleave(Call& call) {
  WEFT_ASSIGN(const Size repeats, call.size("repeats", 1));
  if (possibly(less(repeats, 0))) return unsupported("repeats may be negative");
  Sizes sizes = call.has("dim") ? call.self().sizes : Sizes{call.self().numel()};
  WEFT_ASSIGN(const std::int64_t dim, call.has("dim") ? existing_dim(call) : Result<std::int64_t>(0));
  sizes[dim] = sizes[dim] * repeats;
  WEFT_ASSIGN(const Size claimed, call.size("output_size", sizes[dim]));
  if (claimed != sizes[dim]) return unsupported("output_size may be wrong");
  return add_plain_result(call, call.self().dtype, std::move(sizes));
}

/// Infers `col2im`, which sums columns of patches into an image.
inline Status infer_col2im(Call& call) {
  WEFT_TRY(check_rank(call.self(), 2, 3));
  WEFT_ASSIGN(const Sizes kernel, per_dimension(call, "kernel_size", 2, {}));
  WEFT_ASSIGN(const Sizes image, per_dimension(call, "output_size", 2, {}));
  Sizes sizes(call.self().sizes.begin(), call.self().sizes.end() - 1);
  WEFT_ASSIGN(sizes.back(), equal_part(sizes.back(), product(kernel)));
  sizes.insert(sizes.end(), image.begin(), image.end());
  return add_plain_result(call, call.self().dtype, std::move(sizes));
}

inline void add_resampling_ops(OpTable& table) {
  constexpr std::pair<std::string_view, std::int64_t> upsamplers[] = {
      {"upsample_nearest1d", 1},        {"upsample_nearest2d", 2},        {"upsample_nearest3d", 3},
      {"_upsample_nearest_exact1d", 1}, {"_upsample_nearest_exact2d", 2}, {"_upsample_nearest_exact3d", 3},
      {"upsample_linear1d", 1},         {"upsample_bilinear2d", 2},       {"upsample_trilinear3d", 3},
      {"upsample_bicubic2d", 2},        {"_upsample_bilinear2d_aa", 2},   {"_upsample_bicubic2d_aa", 2}};
  for (const auto& [name, count] : upsamplers) {
    const char* corners = name.find("nearest") == std::string_view::npos ? "bool align_corners, " : "";
    const OpDef op{.infer = [n = count](Call& call) { return infer_upsample(call, n); }, .batch = planes_rule(count)};
    table.add(fmt::format("aten.{}.vec(Tensor input, int[]? output_size, {}float[]? scale_factors)", name, corners),
              op);
    constexpr std::string_view scales[] = {"float? scales=None", "float? scales_h=None, float? scales_w=None",
                                           "float? scales_d=None, float? scales_h=None, float? scales_w=None"};
    table.add(fmt::format("aten.{}(Tensor self, int[{}] output_size, {}{})", name, count, corners, scales[count - 1]),
              op);
  }
  for (const std::string suffix : {"", "_2d", "_3d"}) {
    table.add("aten.grid_sampler" + suffix +
                  "(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners)",
              {.infer = infer_grid_sampler, .is_discontinuous = every_call});
  }
  table.add("aten.pixel_shuffle(Tensor self, int upscale_factor)", exact_op(infer_pixel_shuffle));
  table.add("aten.pixel_unshuffle(Tensor self, int downscale_factor)", exact_op(infer_pixel_shuffle));
  table.add("aten.channel_shuffle(Tensor self, int groups)", exact_op(infer_channel_shuffle));
  // ATen expands, clones and flattens. With one repeat, no step of that has a gradient of its own.
  const auto unless_repeating = [](Node call, std::size_t index) {
    return index == 0 && may_be_unscaled(call, "repeats") ? GradientFlow::view : GradientFlow::fresh;
  };
  table.add("aten.repeat_interleave.self_int(Tensor self, int repeats, int? dim=None, int? output_size=None)",
            {.infer = infer_repeat_interleave, .is_exact = every_call, .gradient_flow = unless_repeating});
  table.add(
      "aten.col2im(Tensor self, int[2] output_size, int[2] kernel_size, int[2] dilation, int[2] padding, "
      "int[2] stride)",
      {.infer = infer_col2im});
}

}  // namespace weft::inline v1::detail
