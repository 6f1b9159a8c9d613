#pragma once

#include "weft/analysis/pieces.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE bool Piece::is_followed_by(const Piece& next) const {
  return next.source == source && next.dim == dim && next.start == end();
}

WEFT_INLINE Sizes Piece::sizes() const {
  Sizes all = source.sizes();
  all[dim] = length;
  return all;
}

WEFT_INLINE bool is_piece(Value value) {
  return value.base() && value.producer().op().returns_list && !value.producer().effects().writes;
}

WEFT_INLINE std::optional<Piece> Pieces::of(Value value) {
  const Value assumed = assumed_.get(value);
  if (assumed) value = before_reshapes(assumed);
  const Node node = value.producer();
  if (!node || node.op().family != OpFamily::view || node.op().reshapes || !(assumed || node.is_placed()))
    return std::nullopt;
  const Value source = node.operand(0);
  const std::int64_t dim = dim_of(node);
  if (node.has_role(OpRole::unbind)) return Piece{source, dim, static_cast<std::int64_t>(result_index(value))};
  if (node.has_role(OpRole::split)) return Piece{source, dim, starts(node, dim)[result_index(value)], value.size(dim)};

  const bool selects = node.has_role(OpRole::select);
  const bool slices = node.has_role(OpRole::slice) && (node.arg("step").is_none() || node.arg("step") == 1);
  const Arg given = node.arg(selects ? "index" : "start");
  if (!(selects || slices) || given.get<Value>()) return std::nullopt;
  const auto index = given.value_or<std::int64_t>(0);
  const Size start = index < 0 ? source.size(dim) + index : index;
  if (selects) return Piece{source, dim, start};
  return Piece{source, dim, min(max(start, 0), source.size(dim)), value.size(dim)};
}

/// The index along `dim` at which each result of `split` starts, followed by the end of the last result.
WEFT_INLINE const Sizes& Pieces::starts(Node split, std::int64_t dim) {
  const auto [entry, is_new] = starts_.try_emplace(split.id().index, 1, 0);
  for (std::size_t i = 0; is_new && i < split.result_count(); ++i)
    entry->second.push_back(entry->second.back() + split.result(i).size(dim));
  return entry->second;
}

}  // namespace weft::inline v1::pass_helpers
