// Joins neighbouring pieces of one tensor without a copy, since together they are a slice of that tensor.
//
// Suppose that there are n pieces of one shape. View each piece as [outer, inner], where outer covers the dimensions
// before the one that was cut. The slice is then [outer, n, inner], and any stack or cat of the pieces only moves the
// axis of size n and reshapes.
#pragma once

#include "weft/passes/helpers/joins.hpp"

namespace weft::inline v1::passes::detail {

using namespace pass_helpers;

/// Consecutive operands of a join that are consecutive pieces of one tensor, or reshapes of such pieces.
struct Run {
  /// The index of the run's first operand, and the number of its operands.
  std::size_t first = 0, count = 1;
  /// The piece of the source that the operands cover together.
  Piece block{};
  /// Whether the operands were cut along the dimension of the cat and not reshaped, so that their cat is just `block`.
  bool is_slice = false;
  /// Whether all the operands have one shape.
  bool is_uniform = true;
};

/// Returns the runs of at least two of `parts` whose join can be built from their source. `cat_dim` is the dimension of
/// the cat, or none for a stack.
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

/// Finds where the cut falls in a reshaped piece that has the sizes `part`.
///
/// Returns a position d such that the sizes of `part` before d have the same product as the sizes of `block.source`
/// before `block.dim`. If there are several such positions, returns the nearest to `wanted`. Returns none if the
/// reshape has merged dimensions across the cut.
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

/// Builds stack(operands of `run`, dim) from the run's source. Each operand has the sizes `part`.
inline Value stack_of_run(Rewrite& rw, const Run& run, const Sizes& part, std::int64_t dim) {
  const auto count = static_cast<std::int64_t>(run.count);
  Value x = slice_of(rw, run.block);
  const std::optional<std::int64_t> position = cut_position(run.block, part, dim);
  if (!position) {
    // The parts' reshape merged dimensions across the cut, so the axis that counts the parts must move to the front
    // before that reshape can be repeated.
    Piece one = run.block;
    one.length = floor_div(one.length, count);
    x = move_dim(rw, reshape_to(rw, x, with_dim(one.sizes(), one.dim, count)), one.dim, 0);
  }
  return move_dim(rw, reshape_to(rw, x, with_dim(part, position.value_or(0), count)), position.value_or(0), dim);
}

/// Builds cat(operands of `run`, dim) from the run's source. Unless the run is a slice, each operand has the sizes
/// `part`.
inline Value cat_of_run(Rewrite& rw, const Run& run, const Sizes& part, std::int64_t dim) {
  if (run.is_slice) return slice_of(rw, run.block);
  Sizes joined = part;
  joined[dim] = part[dim] * static_cast<std::int64_t>(run.count);
  if (cut_position(run.block, part, dim) == dim && can_express_sizes(joined, run.block.source.sizes()))
    return reshape_to(rw, slice_of(rw, run.block), joined);
  return merge_dims(rw, stack_of_run(rw, run, part, dim), dim, dim + 1);
}

}  // namespace weft::inline v1::passes::detail
