// Reads the ways in which a graph picks, repeats, sorts and counts rows, and bounds the values of its indices.
//
// Most of these functions see a tensor as its elements in row-major order, so that reshapes make no difference.
#pragma once

#include <limits>

#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

/// Whether the node calls one of the named functional ops, or the in-place twin of one.
inline bool computes(Node node, std::initializer_list<std::string_view> names) {
  const OpDef& op = node.op();
  return op.is_known() && std::ranges::count(names, op.functional_twin.empty() ? op.name : op.functional_twin) > 0;
}

inline bool is_index_dtype(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

/// Whether the node gives its operand's elements in the same order and on the same device, in any dtype.
inline bool keeps_order(Node node) {
  const Value source = node.operand(0);
  // An export keeps the slice of `x[:, None]` if the size is symbolic.
  const bool is_whole_slice = node.has_role(OpRole::slice) && node.result().sizes() == source.sizes();
  return (is_reshape(node) || is_whole_slice || is_cast(node) || node.has_role(OpRole::clone) ||
          node.has_role(OpRole::alias) || node.is("aten.contiguous")) &&
         node.result().meta().device == source.meta().device;
}

/// Walks back from `value` through reshapes, copies and casts that change nothing.
inline Value before_copies(Value value) {
  return walk_back(value, [](Value each) {
    return keeps_order(each.producer()) && each.producer().operand(0).dtype() == each.dtype();
  });
}

/// Whether the rows of `value` along the dimension `dim` have `width` elements each.
inline bool has_rows_of(Value value, std::int64_t dim, Size width) {
  return dim < value.rank() && product(Sizes(value.sizes().begin() + dim + 1, value.sizes().end())) == width;
}

/// `source[indices]`, along the first dimension.
struct PickedRows {
  Value source, indices;
  /// Whether a negative index counts from the end, instead of failing.
  bool wraps = false;
};

inline std::optional<PickedRows> picked_rows(Value value) {
  const Node node = value.producer();
  const PickedRows rows{node.operand(0), node.operand(1),
                        computes(node, {"aten.index.Tensor", "aten._unsafe_index.Tensor"})};
  const bool picks =
      rows.wraps ? node.operand_count() == 2 && !node.arg("indices").items()[0].is_none()
                 : (node.is("aten.index_select") && dim_of(node) == 0) || (node.is("aten.gather") && value.rank() == 1);
  return picks ? std::optional(rows) : std::nullopt;
}

/// If `value` holds each run of `width` elements of another tensor `count` times in a row, returns that tensor. Returns
/// null otherwise.
inline Value repeated_rows(Value value, std::int64_t count, Size width) {
  if (count == 1) return value;
  const Node node = value.producer();
  const Value source = node.operand(0);
  if (node.is("aten.repeat_interleave.self_int")) {
    const bool has_width = node.arg("dim").is_none() ? width == 1 : has_rows_of(source, dim_of(node), width);
    return node.arg("repeats") == count && has_width ? source : Value();
  }
  if (!node.has_role(OpRole::expand) || value.meta().numel() != source.meta().numel() * count) return {};
  for (std::int64_t d = 0, added = value.rank() - source.rank(); d < value.rank(); ++d) {
    if (value.size(d) == count && (d < added || source.size(d - added) == 1) && has_rows_of(value, d, width))
      return source;
  }
  return {};
}

/// Whether `value` holds the integers from 0 up to `end`.
inline bool counts_to(Value value, Size end) {
  const Node node = before_copies(value).producer();
  const auto has = [&](std::string_view name, int usual) {
    return node.arg(name).is_none() || node.arg(name) == usual;
  };
  return computes(node, {"aten.arange", "aten.arange.start", "aten.arange.start_step"}) && has("start", 0) &&
         has("step", 1) && is_index_dtype(value.dtype()) && value.meta().numel() == end;
}

inline bool is_sort(Node node) {
  return computes(node, {"aten.sort", "aten.sort.stable", "aten.argsort", "aten.argsort.stable"});
}

/// Whether `value` is the indices that a sort, a `topk` or a search for an extreme has found.
inline bool is_found_indices(Value value) {
  const Node node = value.producer();
  return (is_sort(node) ||
          computes(node, {"aten.topk", "aten.max.dim", "aten.min.dim", "aten.argmax", "aten.argmin"})) &&
         value == node.result(node.result_count() - 1);
}

/// If `order` is the permutation that sorts a vector in ascending order, returns that vector. Returns null otherwise.
inline Value sort_keys(Value order) {
  const Node node = order.producer();
  const bool sorts = is_sort(node) && is_found_indices(order) && order.rank() == 1 && node.arg("descending") == false;
  return sorts ? node.operand(0) : Value();
}

/// If `inverse` undoes the permutation of a sort, returns that permutation. Returns null otherwise.
inline Value inverted_order(Value inverse) {
  inverse = before_copies(inverse);
  const Node node = inverse.producer();
  Value order = sort_keys(inverse);
  // inverse[order] = arange(n) overwrites every element, so it makes no difference what `inverse` held.
  const bool scatters =
      computes(node, {"aten.scatter.src", "aten.index_copy"}) ||
      (computes(node, {"aten.index_put", "aten._unsafe_index_put"}) && node.arg("accumulate") == false);
  if (scatters && inverse.rank() == 1 && node.operand_count() == 3 && node.operand(1).sizes() == inverse.sizes() &&
      counts_to(node.operand(2), inverse.size(0)))
    order = node.operand(1);
  order = before_copies(order);
  return sort_keys(order) ? order : Value();
}

/// If `value` is `source[order]`, returns `source`, and otherwise null. `order` is the permutation of a sort.
inline Value before_sorting(Value value, Value order) {
  const Node sort = order.producer();
  if (value.producer() == sort && value != order) return sort.operand(0);
  const std::optional<PickedRows> rows = picked_rows(value);
  return rows && before_copies(rows->indices) == order && rows->source.size(0) == order.size(0) ? rows->source
                                                                                                : Value();
}

/// Whether `indices` holds the token of each pair of a token and one of its `choices`. The pairs are in `order`, or in
/// the order of their tokens if `order` is null.
inline bool holds_tokens(Value indices, Value order, Size tokens, std::int64_t choices) {
  indices = before_copies(indices);
  const Node node = indices.producer();
  const auto numbers_pairs = [&](Value pairs) {
    return order ? before_copies(pairs) == order : counts_to(pairs, tokens * choices);
  };
  if (choices == 1 && numbers_pairs(indices)) return true;
  if (computes(node, {"aten.floor_divide", "aten.div.Tensor_mode", "aten.div.Scalar_mode"}))
    return is_index_dtype(indices.dtype()) && node.arg("other") == choices && numbers_pairs(node.operand(0));
  if (order) {
    const Value unsorted = before_sorting(indices, order);
    return unsorted && holds_tokens(unsorted, {}, tokens, choices);
  }
  return counts_to(repeated_rows(indices, choices, 1), tokens);
}

/// The least and the greatest value that the elements of an integer tensor can have.
struct IndexRange {
  std::int64_t least = std::numeric_limits<std::int64_t>::min(), most = std::numeric_limits<std::int64_t>::max();

  static IndexRange of(DType dtype) {
    using Narrow = std::numeric_limits<std::int32_t>;
    return dtype == DType::i32 ? IndexRange{Narrow::min(), Narrow::max()} : IndexRange{};
  }
  bool is_within(IndexRange other) const { return other.least <= least && most <= other.most; }
  IndexRange joined(IndexRange other) const { return {std::min(least, other.least), std::max(most, other.most)}; }
};

/// Bounds the elements of one integer tensor. The search takes a limited number of steps.
class RangeSearch {
 public:
  explicit RangeSearch(const StorageAnalysis& storage) : storage_(storage) {}

  /// Returns the range of what `value` holds when `reader` runs.
  IndexRange at(Value value, Node reader) {
    const IndexRange any = IndexRange::of(value.dtype());
    const Node producer = value.producer();
    if (!is_index_dtype(value.dtype()) || !producer || ++steps_ > 2 * max_view_steps ||
        storage_.first_writer(value, producer.next(), reader))
      return any;
    const IndexRange computed = of_result(value, producer);
    return computed.is_within(any) ? computed : any;
  }

 private:
  IndexRange of_result(Value value, Node node) {
    const Value source = node.operand(0);
    if (is_found_indices(value)) {
      const Size count = node.arg("dim").is_none() ? source.meta().numel() : source.size(dim_of(node));
      return {0, count.is_constant() ? count.constant() - 1 : IndexRange().most};
    }
    if (is_join(node)) {
      IndexRange range = at(source, node);
      for (std::size_t i = 1; i < node.operand_count() && range.least >= 0; ++i)
        range = range.joined(at(node.operand(i), node));
      return range.least >= 0 ? range : IndexRange();
    }
    if (computes(node, {"aten.clamp", "aten.clamp_min", "aten.clamp_max"})) {
      const IndexRange given = at(source, node);
      const auto clamped = [&](std::int64_t x, std::int64_t unknown) {
        const Arg low = node.arg("min"), high = node.arg("max");
        if (!low.is_none()) x = low.get<std::int64_t>() ? std::max(x, *low.get<std::int64_t>()) : unknown;
        return high.is_none() ? x : high.get<std::int64_t>() ? std::min(x, *high.get<std::int64_t>()) : unknown;
      };
      return {clamped(given.least, IndexRange().least), clamped(given.most, IndexRange().most)};
    }
    if (const Arg fill = node.arg("value"); computes(node, {"aten.masked_fill.Scalar"}) && fill.get<std::int64_t>())
      return at(source, node).joined({*fill.get<std::int64_t>(), *fill.get<std::int64_t>()});
    const bool is_plain_view = node.op().family == OpFamily::view && source.dtype() == value.dtype() &&
                               node.layout_use() != LayoutUse::addresses && !node.op().lazy_results;
    const bool keeps_values =
        is_plain_view || keeps_order(node) || is_sort(node) || picked_rows(value) || node.is("aten.gather");
    return keeps_values ? at(source, node) : IndexRange();
  }

  const StorageAnalysis& storage_;
  std::size_t steps_ = 0;
};

}  // namespace weft::inline v1::passes::detail
