// Neighbouring pieces of one tensor need no copy to be joined: they are a slice of it. With n pieces of one shape,
// each seen as [outer, inner], that slice is [outer, n, inner], and any stack or cat of them only moves the n.
#pragma once

#include "weft/passes/helpers/joins.hpp"

namespace weft::inline v1::passes::detail {

using namespace pass_helpers;

/// Consecutive operands of a join that are consecutive pieces of one tensor, or reshapes of such.
struct Run {
  std::size_t first = 0, count = 1;
  /// All of them together.
  Piece block{};
  /// They are cut along the dimension of the cat, and not reshaped.
  bool is_slice = false;
  /// They have one shape.
  bool is_uniform = true;
};

/// The runs of at least two parts. `cat_dim` is none for a stack.
inline std::vector<Run> find_runs(const Rewrite& rw, const Values& parts, std::optional<std::int64_t> cat_dim) {
  std::vector<Run> runs;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::optional<Piece> piece = rw.pieces().of(before_reshapes(parts[i]));
    if (!piece) continue;
    const bool is_slice = piece->dim == cat_dim && parts[i].sizes() == piece->sizes();
    if (Run* run = runs.empty() ? nullptr : &runs.back();
        run && run->first + run->count == i && run->block.is_followed_by(*piece)) {
      const bool is_uniform = run->is_uniform && parts[i].sizes() == parts[run->first].sizes();
      if (is_uniform || (is_slice && run->is_slice)) {
        run->block.length = run->block.length + piece->length;
        *run = {run->first, run->count + 1, run->block, is_slice && run->is_slice, is_uniform};
        continue;
      }
    }
    runs.push_back({i, 1, *piece, is_slice});
  }
  std::erase_if(runs, [&](const Run& run) {
    const Piece& block = run.block;
    const bool can_cut = block.is_whole() || (block.start.is_constant() && block.length.is_constant());
    const TensorMeta& part = parts[run.first].meta();
    const bool can_shape = run.is_slice || (!is_empty(part) && can_express_sizes(part.sizes, block.source.sizes()));
    return run.count < 2 || !can_cut || !can_shape;
  });
  return runs;
}

/// The dimension of `part` before which its sizes multiply to the same as those of the block before the cut, if any.
/// Of several it is the nearest to `wanted`.
inline std::optional<std::int64_t> cut_position(const Piece& block, const Sizes& part, std::int64_t wanted) {
  const Size outer = product(Sizes(block.source.sizes().begin(), block.source.sizes().begin() + block.dim));
  std::optional<std::int64_t> found;
  Size leading = 1;
  for (std::int64_t d = 0; d <= std::ssize(part); ++d) {
    if (leading == outer && (!found || d <= wanted)) found = d;
    if (d < std::ssize(part)) leading = leading * part[d];
  }
  return found;
}

/// stack(parts of the run, dim), where each part has the sizes `part`.
inline Value stack_of_run(Rewrite& rw, const Run& run, const Sizes& part, std::int64_t dim) {
  const auto count = static_cast<std::int64_t>(run.count);
  Value x = slice_of(rw, run.block);
  const std::optional<std::int64_t> position = cut_position(run.block, part, dim);
  if (!position) {  // The reshape merged dimensions across the cut, which must first move out of its way.
    Piece one = run.block;
    one.length = floor_div(one.length, count);
    x = move_dim(rw, reshape_to(rw, x, with_dim(one.sizes(), one.dim, count)), one.dim, 0);
  }
  return move_dim(rw, reshape_to(rw, x, with_dim(part, position.value_or(0), count)), position.value_or(0), dim);
}

/// cat(parts of the run, dim).
inline Value cat_of_run(Rewrite& rw, const Run& run, const Sizes& part, std::int64_t dim) {
  if (run.is_slice) return slice_of(rw, run.block);
  Sizes joined = part;
  joined[dim] = part[dim] * static_cast<std::int64_t>(run.count);
  if (cut_position(run.block, part, dim) == dim && can_express_sizes(joined, run.block.source.sizes()))
    return reshape_to(rw, slice_of(rw, run.block), joined);
  return merge_dims(rw, stack_of_run(rw, run, part, dim), dim, dim + 1);
}

}  // namespace weft::inline v1::passes::detail
