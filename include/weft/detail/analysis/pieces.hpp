// One description of a piece of a tensor, whichever of split, chunk, unbind, select, slice or narrow cut it.
#pragma once

#include <optional>
#include <unordered_map>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// The elements of `source` from `start` on along `dim`, in order. The value that holds them may lack that dimension.
struct Piece {
  Value source;
  std::int64_t dim = 0;
  Size start = 0, length = 1;

  Size end() const { return start + length; }
  bool is_whole() const { return start == 0 && length == source.size(dim); }
  bool is_followed_by(const Piece& next) const {
    return next.source == source && next.dim == dim && next.start == end();
  }
  Sizes sizes() const {
    Sizes all = source.sizes();
    all[dim] = length;
    return all;
  }
};

inline std::int64_t dim_of(Node node) { return node.arg("dim").value_or<std::int64_t>(0); }

inline bool is_unbind(Node node) { return node.is("aten.unbind.int"); }
inline bool is_split(Node node) {
  return node.is("aten.split.Tensor") || node.is("aten.split_with_sizes") || node.is("aten.chunk");
}
/// With grad mode on, autograd forbids writing one of several views that a node returns, or using it after a write.
inline bool is_piece(Value value) {
  return value.base() && value.producer().op().returns_list && !value.producer().effects().writes;
}

inline bool is_join(Node node) { return node.is("aten.cat") || node.is("aten.stack"); }

inline bool swaps_last_axes(Node node) {
  if (!node || node.op().family != OpFamily::view || node.result_count() != 1 || node.result().rank() < 2) return false;
  const std::int64_t rank = node.result().rank();
  Dims order = all_dims(node.result().meta());
  std::swap(order[rank - 2], order[rank - 1]);
  if (node.is("aten.transpose.int")) {
    const auto a = node.arg("dim0").value_or<std::int64_t>(0), b = node.arg("dim1").value_or<std::int64_t>(0);
    return a != b && std::min(a, b) == rank - 2;
  }
  return node.is("aten.t") || node.is("aten.mT") || (node.is("aten.numpy_T") && rank == 2) ||
         (node.is("aten.permute") && node.arg("dims") == Arg(order));
}

inline bool is_reshape(Node node) {
  if (!node || node.op().family != OpFamily::view) return false;
  return node.op().reshapes || (node.is("aten.expand") && node.result().sizes() == node.operand(0).sizes());
}

/// How far a walk follows a chain of views. A limit keeps many users of one long chain from taking quadratic time.
inline constexpr std::size_t max_view_steps = 32;

/// The value of which `value` is only a reshape, or itself.
inline Value before_reshapes(Value value) {
  for (std::size_t i = 0; i < max_view_steps && is_reshape(value.producer()); ++i) value = value.producer().operand(0);
  return value;
}

/// Among its producer's results.
inline std::size_t result_index(Value value) { return value.id().index - value.producer().result().id().index; }

/// The one node that reads the value's elements, and does so once; else null.
inline Node sole_user(Value value) {
  if (value.data_use_count() != 1) return {};
  Node user;
  value.for_each_use([&](const Use& use) { user = use.access == Access::metadata ? user : use.user; });
  return user;
}

/// Remembers where the pieces of each split start, so that asking for any of them takes constant time.
class Pieces {
 public:
  /// None unless the value is a piece that a placed node cut, at a known place.
  std::optional<Piece> of(Value value) {
    const Node node = value.producer();
    if (!node || node.op().family != OpFamily::view || node.op().reshapes || !node.is_placed()) return std::nullopt;
    const Value source = node.operand(0);
    const std::int64_t dim = dim_of(node);
    if (is_unbind(node)) return Piece{source, dim, static_cast<std::int64_t>(result_index(value))};
    if (is_split(node)) return Piece{source, dim, starts(node, dim)[result_index(value)], value.size(dim)};

    const bool selects = node.is("aten.select.int");
    const bool slices = node.is("aten.narrow") || (node.is("aten.slice.Tensor") && node.arg("step") == 1);
    const Arg given = node.arg(selects ? "index" : "start");
    if (!(selects || slices) || given.get<Value>()) return std::nullopt;
    const auto index = given.value_or<std::int64_t>(0);
    const Size start = index < 0 ? source.size(dim) + index : index;
    if (selects) return Piece{source, dim, start};
    return Piece{source, dim, min(max(start, 0), source.size(dim)), value.size(dim)};
  }

 private:
  const Sizes& starts(Node split, std::int64_t dim) {
    const auto [entry, is_new] = starts_.try_emplace(split.id().index, 1, 0);
    for (std::size_t i = 0; is_new && i < split.result_count(); ++i)
      entry->second.push_back(entry->second.back() + split.result(i).size(dim));
    return entry->second;
  }

  std::unordered_map<std::uint32_t, Sizes> starts_;
};

/// Whether autograd may take the value for a view. Many ops with a new result, such as `linear`, end by viewing it.
inline bool may_be_autograd_view(Value value) {
  for (std::size_t i = 0; i < max_view_steps && value.base() && value.producer().effects().writes; ++i)
    value = value.base();
  const Node maker = value.producer();
  if (!maker || value.aliasing() != Aliasing::fresh) return true;
  return maker.op().family != OpFamily::pointwise && maker.op().family != OpFamily::factory && !maker.is("aten.clone");
}

}  // namespace weft::inline v1::detail
