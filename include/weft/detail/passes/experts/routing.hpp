// Finds the ids by which an expert layer is routed, behind the sorts, counts, clamps and masks that a model applies to
// them.
#pragma once

#include "weft/detail/passes/experts/expert_product.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::passes::detail {

/// A value with one element for each pair, and the order of the pairs, which is null if it is that of the tokens.
struct PerPair {
  Value value, order;
  explicit operator bool() const { return static_cast<bool>(value); }
};

class ExpertRouting {
 public:
  /// `order` is that of the rows that the layer's products multiply.
  ExpertRouting(Rewrite& rw, std::int64_t experts, Value order) : rw_(rw), experts_(experts), order_(order) {}

  IndexRange range_of(Value indices, Node reader) const { return RangeSearch(rw_.storage()).at(indices, reader); }

  /// Returns the expert by which `product` multiplies each pair, in the order of the tokens.
  Result<Value> experts_of(const ExpertProduct& product) const {
    if (!product.ends) {
      const Value ids = unsorted_ids({product.picked.indices, order_});
      return ids ? Result<Value>(ids) : unsupported("the matrices are not sorted as the rows are");
    }
    const Value ids = same_ids(sort_keys(order_)), counted = counted_ids(product.ends);
    if (!ids || !counted || !is_index_dtype(ids.dtype()) ||
        (same_ids(counted) != ids && unsorted_ids({counted, order_}) != ids))
      return unsupported("{} does not count the ids by which the rows are sorted", describe(product.ends));
    // The rows of ids beyond the last expert come after all groups, and those of negative ids would come before them.
    if (range_of(sort_keys(order_), order_.producer()).least < 0)
      return unsupported("an id in {} may be negative, which would shift the rows of the other experts", describe(ids));
    return ids;
  }

  /// Returns the mask in the order of the tokens, or null if the op leaves out all the masked pairs anyway.
  /// `skipped` is null, or the ids of which those beyond the last expert reach the op as they are.
  Result<Value> needed_mask(PerPair mask, Value skipped) const {
    mask.value = before_copies(mask.value);
    if (const Value unsorted = mask.order ? before_sorting(mask.value, mask.order) : Value())
      mask = {before_copies(unsorted), {}};
    const Node compare = mask.value.producer();
    const Value compared = compare.operand(0);
    const bool is_of_ids = compare && is_index_dtype(compared.dtype()) && compared.sizes() == mask.value.sizes();
    if (is_of_ids && compare.is("aten.ne.Tensor") && compare.operand(1).sizes() == compared.sizes() &&
        same_ids(compare.operand(1)) == same_ids(compared))
      return Value();
    const Value ids = is_of_ids ? unsorted_ids({compared, mask.order}) : Value();
    const bool is_strict = computes(compare, {"aten.gt.Scalar", "aten.gt.Tensor"});
    const Arg other = compare.arg("other");
    if (const auto* bound = other.get<std::int64_t>();
        is_of_ids && bound && (is_strict || computes(compare, {"aten.ge.Scalar", "aten.ge.Tensor"}))) {
      const auto is_masked = [&](std::int64_t id) { return is_strict ? id > *bound : id >= *bound; };
      if (!is_masked(range_of(compared, compare).most) || (ids && ids == skipped && !is_masked(experts_ - 1)))
        return Value();
    }
    if (!mask.order) return mask.value;
    return unsupported("the mask {} is not sorted as the rows are", describe(mask.value));
  }

 private:
  /// `histc` counts in floats, and would put some id of more experts than this into its neighbour's bin.
  static constexpr std::int64_t most_counted_experts = 2048;

  /// Walks back through the copies, casts and clamps that change no id.
  Value same_ids(Value ids) const {
    return walk_back(ids, [&](Value each) {
      const Node node = each.producer();
      const Value source = node.operand(0);
      if (!node || !is_index_dtype(source.dtype()) || !is_index_dtype(each.dtype())) return false;
      IndexRange kept = IndexRange::of(each.dtype());
      if (node.is("aten.clamp") || node.is("aten.clamp_min") || node.is("aten.clamp_max")) {
        // A bound that is no literal integer leaves no id that is sure to be kept.
        const Arg low = node.arg("min"), high = node.arg("max");
        kept = {low.is_none() ? kept.least : low.value_or(IndexRange().most),
                high.is_none() ? kept.most : high.value_or(IndexRange().least)};
      } else if (!keeps_order(node)) {
        return false;
      }
      return IndexRange::of(source.dtype()).is_within(kept) || range_of(source, node).is_within(kept);
    });
  }

  /// Returns the ids in the order of the tokens, or null if they are not sorted as `ids.order` says.
  Value unsorted_ids(PerPair ids) const {
    const Value same = same_ids(ids.value);
    return ids.order ? same_ids(before_sorting(same, ids.order)) : same;
  }

  static bool is_wide(DType dtype) { return is_index_dtype(dtype) || dtype == DType::f32 || dtype == DType::f64; }

  /// Returns the tensor of which `ends[e]` counts the elements from 0 to `e`, or null if `ends` is no such count.
  Value counted_ids(Value ends) const {
    // These casts keep counts exact, and move no id into or out of the experts' range.
    const auto before_wide_casts = [](Value value, bool holds_counts) {
      return walk_back(value, [&](Value each) {
        return keeps_order(each.producer()) && is_wide(each.producer().operand(0).dtype()) &&
               (holds_counts ? is_wide(each.dtype()) : each.dtype() == DType::f32 || each.dtype() == DType::f64);
      });
    };
    const Node total = before_wide_casts(ends, true).producer();
    if (!total.is("aten.cumsum") || total.result().rank() != 1) return {};
    const Node counter = before_wide_casts(total.operand(0), true).producer();
    if (!is_wide(counter.result().dtype())) return {};
    if (counter.is("aten.histc")) {
      // With bounds that are equal, `histc` takes those of the data.
      const bool counts = experts_ > 1 && experts_ <= most_counted_experts && counter.arg("min").number() == 0.0 &&
                          counter.arg("max").number() == experts_ - 1;
      return counts ? before_wide_casts(counter.operand(0), false) : Value();
    }
    // A scatter fails on an id that names no expert, and the op would not.
    const Value ids = counter.operand(1);
    const bool counts = computes(counter, {"aten.scatter_add"}) && ids.rank() == 1 &&
                        computes(counter.operand(0).producer(), {"aten.zeros", "aten.new_zeros", "aten.zeros_like"}) &&
                        computes(counter.operand(2).producer(), {"aten.ones", "aten.new_ones", "aten.ones_like"}) &&
                        range_of(ids, counter).is_within({0, experts_ - 1});
    return counts ? ids : Value();
  }

  Rewrite& rw_;
  std::int64_t experts_;
  Value order_;
};

}  // namespace weft::inline v1::passes::detail
