// Joins neighbouring pieces of one tensor without a copy, since together they are a slice of that tensor.
//
// Suppose that there are n pieces of one shape. View each piece as [outer, inner], where outer covers the dimensions
// before the one that was cut. The slice is then [outer, n, inner], and any stack or cat of the pieces only moves the
// axis of size n and reshapes.
#pragma once

#include "weft/ir/batch.hpp"
#include "weft/passes/helpers/joins.hpp"
#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1::passes::detail {

using namespace pass_helpers;

/// Returns whether new nodes may read `value` in place of a view or a copy of it.
inline bool is_stable(const Rewrite& rw, Value value) { return !value.is_defined() || is_immutable(rw, value); }

/// Walks back from `value` through reshapes, and through copies of values that never change, and returns the value that
/// the walk reaches. That value has the same elements in the same order.
inline Value before_copies(const Rewrite& rw, Value value) {
  return walk_back(value, [&](Value each) {
    const Node node = each.producer();
    const bool copies = node.has_role(OpRole::clone) || node.has_role(OpRole::alias) || node.is("aten.contiguous");
    return is_reshape(node) || (copies && is_stable(rw, each) && is_stable(rw, node.operand(0)));
  });
}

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
    const std::optional<Piece> piece = rw.pieces().of(before_copies(rw, parts[i]));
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

/// Returns the bundle of the `count` equal pieces that `block` consists of, each reshaped to `part`. `x` must hold the
/// elements of `block` in their order. The members' axis is as near to `wanted` as a view allows. `others` are further
/// sources of symbolic sizes.
inline Bundle bundle_of_block(Rewrite& rw, Value x, Piece block, std::int64_t count, const Sizes& part,
                              std::int64_t wanted, const Values& others = {}) {
  const std::optional<std::int64_t> position = cut_position(block, part, wanted);
  if (!position) {
    // The parts' reshape merged dimensions across the cut, so the axis that counts the parts must move to the front
    // before that reshape can be repeated.
    block.length = floor_div(block.length, count);
    const bool has_axis = block.length == 1 && x.rank() == block.source.rank();
    x = move_dim(rw, has_axis ? x : reshape_to(rw, x, with_dim(block.sizes(), block.dim, count)), block.dim, 0);
  }
  return {reshape_with(rw, x, with_dim(part, position.value_or(0), count), others), position.value_or(0)};
}

/// Builds stack(operands of `run`, dim) from the run's source. Each operand has the sizes `part`.
inline Value stack_of_run(Rewrite& rw, const Run& run, const Sizes& part, std::int64_t dim) {
  const Bundle all =
      bundle_of_block(rw, slice_of(rw, run.block), run.block, static_cast<std::int64_t>(run.count), part, dim);
  return move_dim(rw, all.value, all.axis.value_or(0), dim);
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

/// The `count` consecutive parts of a join from index `first` on, and a value that holds the join of just those parts.
struct Segment {
  std::size_t first, count;
  Value joined;
};

/// Builds a cat, or else a stack, of `parts` along `dim`, in which each of `segments` stands for the parts that it
/// covers. The segments must be in order, and must not overlap.
inline Value join_segments(Rewrite& rw, const Values& parts, const std::vector<Segment>& segments, std::int64_t dim,
                           bool is_cat) {
  Values fewer;
  auto next = parts.begin();
  const auto keep_until = [&](std::size_t end) {
    const Values kept(next, parts.begin() + static_cast<std::ptrdiff_t>(end));
    if (is_cat || kept.empty()) {
      fewer.insert(fewer.end(), kept.begin(), kept.end());
    } else {
      fewer.push_back(kept.size() == 1 ? rw.unsqueeze(kept[0], dim) : rw.stack(kept, dim));
    }
  };
  for (const auto& [first, count, joined] : segments) {
    keep_until(first);
    fewer.push_back(joined);
    next = parts.begin() + static_cast<std::ptrdiff_t>(first + count);
  }
  keep_until(parts.size());
  return fewer.size() == 1 ? fewer[0] : rw.cat(fewer, dim);
}

/// Builds the join of the parts that each of `runs` covers.
inline std::vector<Segment> segments_of(Rewrite& rw, const Values& parts, const std::vector<Run>& runs,
                                        std::int64_t dim, bool is_cat) {
  std::vector<Segment> segments;
  for (const Run& run : runs) {
    const Sizes& part = parts[run.first].sizes();
    segments.push_back(
        {run.first, run.count, is_cat ? cat_of_run(rw, run, part, dim) : stack_of_run(rw, run, part, dim)});
  }
  return segments;
}

}  // namespace weft::inline v1::passes::detail
