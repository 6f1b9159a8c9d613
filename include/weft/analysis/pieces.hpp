// One description of a piece of a tensor, whichever of split, chunk, unbind, select, slice or narrow cut it.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "weft/ir/queries.hpp"

namespace weft::inline v1::pass_helpers {

/// The elements of `source` from `start` on along `dim`, in order. The value that holds them may lack that dimension.
struct Piece {
  Value source;
  std::int64_t dim = 0;
  Size start = 0, length = 1;

  Size end() const { return start + length; }
  bool is_whole() const { return start == 0 && length == source.size(dim); }
  bool is_followed_by(const Piece& next) const;
  Sizes sizes() const;
};

/// With grad mode on, autograd forbids writing one of several views that a node returns, or using it after a write.
bool is_piece(Value value);

/// Remembers where the pieces of each split start, so that asking for any of them takes constant time.
class Pieces {
 public:
  /// None unless the value is a piece that a placed node cut, at a known place.
  std::optional<Piece> of(Value value);

 private:
  const Sizes& starts(Node split, std::int64_t dim);

  std::unordered_map<std::uint32_t, Sizes> starts_;
};

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/pieces_impl.hpp"
#endif
