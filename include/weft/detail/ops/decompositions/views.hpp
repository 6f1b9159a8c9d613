// The decompositions of views, joins and conversions, which are all exact. A target needs only one of `reshape` and
// `view`, and one of `permute` and `transpose`. A `slice` does not become a split, since autograd forbids writing a
// piece of a split.
#pragma once

#include "weft/detail/ir/permutation.hpp"
#include "weft/detail/ops/decompositions/formula.hpp"

namespace weft::inline v1::detail {

/// Returns `size` as an argument, if it is a constant or a product of consecutive sizes of `x`. Otherwise returns none.
inline Arg size_from(Builder& b, Value x, Size size) {
  if (size.is_constant()) return size.constant();
  for (std::int64_t first = 0; first < x.rank(); ++first) {
    Size run = 1;
    for (std::int64_t end = first + 1; end <= x.rank(); ++end) {
      run = run * x.size(end - 1);
      if (run == size && !size.is_unknown()) return size_product(b, x, first, end);
    }
  }
  return {};
}

/// Any op that only changes the shape is a `reshape` to the sizes of its result.
inline Values as_reshape(Builder& b, Node node) {
  const Value x = node.operand(0);
  if (!node.arg("size").is_none()) return {b.reshape(x, node.arg("size").items())};
  Arg::List sizes;
  for (const Size size : node.result().sizes()) {
    if (sizes.emplace_back(size_from(b, x, size)).is_none()) return {};
  }
  return {b.reshape(x, std::move(sizes))};
}

/// A `reshape` is a `view` of its operand, or of a contiguous copy if the strides allow no view.
inline Values decompose_reshape(Builder& b, Node node) {
  const Aliasing aliasing = node.result().aliasing();
  if (aliasing == Aliasing::maybe_view) return {};
  const Value x = aliasing == Aliasing::view ? node.operand(0) : b.contiguous_copy(node.operand(0));
  return {b("aten.view", {x, node.arg("shape")})};
}

inline Values transpose_as_permute(Builder& b, Node node) { return {b.permute(node.operand(0), permuted_dims(node))}; }

/// Each `transpose` puts one more dimension in its place.
inline Values permute_as_transposes(Builder& b, Node node) {
  Value x = node.operand(0);
  Dims order = all_dims(x.meta());
  const Arg wanted = node.arg("dims");
  for (std::int64_t d = 0; d < std::ssize(order); ++d) {
    const auto found = std::ranges::find(order, *wanted.items()[d].get<std::int64_t>());
    if (found != order.begin() + d) x = b.transpose(x, d, found - order.begin());
    std::swap(order[d], *found);
  }
  return {x};
}

/// Returns the lengths of a split's pieces. A length that is not constant is none.
inline Arg::List piece_lengths(Node split) {
  const std::int64_t dim = *split.arg("dim").get<std::int64_t>();
  Arg::List lengths;
  for (const Value piece : split.results())
    lengths.push_back(piece.size(dim).is_constant() ? Arg(piece.size(dim).constant()) : Arg());
  return lengths;
}

/// Only the last piece may have a symbolic length, since its slice can be left open.
inline Values split_as_slices(Builder& b, Node node) {
  Values pieces;
  Arg start = 0;
  for (const Arg& length : piece_lengths(node)) {
    if (start.is_none()) return {};
    const Arg end = length.is_none() ? Arg() : *start.get<std::int64_t>() + *length.get<std::int64_t>();
    pieces.push_back(b("aten.slice.Tensor", {node.operand(0), node.arg("dim"), std::exchange(start, end), end}));
  }
  return pieces;
}

inline Values split_by_lengths(Builder& b, Node node) {
  const Arg::List lengths = piece_lengths(node);
  if (std::ranges::any_of(lengths, &Arg::is_none)) return split_as_slices(b, node);
  return b.split(node.operand(0), lengths, *node.arg("dim").get<std::int64_t>());
}

/// Returns the position in the argument `name`, counted from the front, if it and the size of `dim` are constant.
/// Inference has then proved that the position is in range, which a `slice` would not check.
inline std::optional<std::int64_t> constant_position(Node node, std::string_view name) {
  const Size size = node.operand(0).size(*node.arg("dim").get<std::int64_t>());
  if (!size.is_constant() || !node.arg(name).get<std::int64_t>()) return std::nullopt;
  const std::int64_t position = *node.arg(name).get<std::int64_t>();
  return position < 0 ? position + size.constant() : position;
}

inline Values decompose_narrow(Builder& b, Node node) {
  const std::optional<std::int64_t> start = constant_position(node, "start");
  const Arg length = node.arg("length");
  if (!start || !length.get<std::int64_t>()) return {};
  return {b("aten.slice.Tensor", {node.operand(0), node.arg("dim"), *start, *start + *length.get<std::int64_t>()})};
}

/// select(x, d, i) = squeeze(x[i : i + 1], d)
inline Values decompose_select(Builder& b, Node node) {
  const std::optional<std::int64_t> index = constant_position(node, "index");
  if (!index) return {};
  const Arg dim = node.arg("dim");
  return {b("aten.squeeze.dim", {b("aten.slice.Tensor", {node.operand(0), dim, *index, *index + 1}), dim})};
}

inline Values decompose_unbind(Builder& b, Node node) {
  Values pieces;
  for (std::size_t i = 0; i < node.result_count(); ++i)
    pieces.push_back(b("aten.select.int", {node.operand(0), node.arg("dim"), i}));
  return pieces;
}

/// A stack is a reshaped `cat`. Only for a new last dimension must each part be unsqueezed.
inline Values decompose_stack(Builder& b, Node node) {
  Values parts = node.operands();
  const std::int64_t dim = *node.arg("dim").get<std::int64_t>();
  if (dim == parts[0].rank()) {
    for (Value& part : parts) part = b.unsqueeze(part, dim);
    return {b.cat(parts, dim)};
  }
  Arg::List sizes = b.sizes(parts[0]);
  sizes.insert(sizes.begin() + dim, parts.size());
  return {b.reshape(b.cat(parts, dim), std::move(sizes))};
}

/// An op that returns its operand where it can is either that operand or a copy.
inline Values decompose_conversion(Builder& b, Node node) {
  const Value x = node.operand(0), result = node.result();
  if (result.aliasing() == Aliasing::view) return {x};
  if (result.aliasing() != Aliasing::fresh || result.meta().device != x.meta().device || node.effects().any())
    return {};
  const Arg format = node.arg("memory_format");
  return {result.dtype() == x.dtype() ? b("aten.clone", {x, format})
                                      : b("aten._to_copy", {x, {"dtype", result.dtype()}, {"memory_format", format}})};
}

inline void add_view_decompositions(Decompositions& table) {
  for (const std::string name : {"view", "_unsafe_view", "view_as", "reshape_as", "flatten.using_ints", "unflatten.int",
                                 "squeeze", "squeeze.dim", "squeeze.dims", "unsqueeze"})
    table["aten." + name] = as_reshape;
  table["aten.reshape"] = decompose_reshape;
  table["aten.t"] = table["aten.mT"] = table["aten.transpose.int"] = transpose_as_permute;
  table["aten.permute"] = permute_as_transposes;
  table["aten.expand_as"] = [](Builder& b, Node node) {
    return Values{b.expand(node.operand(0), b.sizes(node.operand(1)))};
  };
  table["aten.split.Tensor"] = table["aten.chunk"] = split_by_lengths;
  table["aten.split_with_sizes"] = split_as_slices;
  table["aten.narrow"] = decompose_narrow;
  table["aten.select.int"] = decompose_select;
  table["aten.unbind.int"] = decompose_unbind;
  table["aten.stack"] = decompose_stack;
  for (const std::string name : {"to.dtype", "to.device", "to.dtype_layout", "type_as", "contiguous", "dropout"})
    table["aten." + name] = decompose_conversion;
}

}  // namespace weft::inline v1::detail
