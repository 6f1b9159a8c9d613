// Describes a piece of a tensor in one form, whether `split`, `chunk`, `unbind`, `select`, `slice` or `narrow` cut it.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "weft/ir/queries.hpp"

namespace weft::inline v1::pass_helpers {

/// A range of consecutive indices along one dimension of a tensor.
///
/// The value that holds a piece may lack that dimension, as the results of `select` and `unbind` do.
struct Piece {
  Value source;          ///< The tensor from which the piece is cut.
  std::int64_t dim = 0;  ///< The dimension of `source` along which the piece is cut.
  Size start = 0;        ///< The first index of the piece along `dim`.
  Size length = 1;       ///< The number of indices in the piece.

  /// Returns the index just past the piece.
  Size end() const { return start + length; }

  /// Returns whether the piece is known to cover all of `source`.
  bool is_whole() const { return start == 0 && length == source.size(dim); }

  /// Returns whether `next` is cut from the same tensor along the same dimension, and starts where this piece ends.
  bool is_followed_by(const Piece& next) const;

  /// Returns the sizes of `source`, with `length` in place of the size of `dim`.
  Sizes sizes() const;
};

/// Returns whether the value is a view made by an op that returns a list of views, such as `split` or `unbind`.
///
/// With grad mode on, autograd forbids writing such a view, or using it after its storage is written. The result of a
/// `select` or a `slice` has no such limit, so this function returns false for it, although it has a `Piece`.
bool is_piece(Value value);

/// Finds the `Piece` that a value holds. Each object may be used for one graph only.
///
/// The object remembers where the results of each split start, so that a query takes amortised constant time.
class Pieces {
 public:
  /// Returns the piece that `value` holds, or none if no placed node cut the value from a tensor.
  ///
  /// Also returns none for a slice whose step is not 1, and for a start or an index that is computed at run time.
  std::optional<Piece> of(Value value);

  /// For weft's own use while it plans: from now on, `of(value)` answers for the staged `replacement` of `value`.
  void assume(Value value, Value replacement) { assumed_[value] = replacement; }

 private:
  const Sizes& starts(Node split, std::int64_t dim);

  std::unordered_map<std::uint32_t, Sizes> starts_;
  SideTable<ValueId, Value> assumed_;
};

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/pieces_impl.hpp"
#endif
