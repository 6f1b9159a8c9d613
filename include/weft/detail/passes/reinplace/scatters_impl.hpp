#pragma once

#include "weft/detail/ir/bind.hpp"
#include "weft/passes/reinplace/scatters.hpp"

namespace weft::inline v1 {
namespace detail {

/// Matches `comparison` against `arange(n) == i`, where the `arange` may be reshaped. Returns the result of the
/// `arange`, or null if there is no match. `i` must be provably in range, or be a non-negative literal that may be in
/// range.
inline Value compared_range(Node comparison) {
  const Value range = comparison.is("aten.eq.Scalar") ? before_reshapes(comparison.operand(0)) : Value();
  const Node producer = range.producer();
  if (!producer.is("aten.arange") && !producer.is("aten.arange.start") && !producer.is("aten.arange.start_step"))
    return {};
  const auto is = [&](std::string_view name, std::int64_t wanted) {
    return producer.arg(name).is_none() || producer.arg(name) == wanted;
  };
  const Arg other = comparison.arg("other");
  const Size index = other.get<Value>()          ? other.get<Value>()->type().scalar()->value
                     : other.get<std::int64_t>() ? *other.get<std::int64_t>()
                                                 : Size::unknown();
  const bool is_in_range =
      surely(less_equal(0, index)) &&
      (surely(less(index, range.size(0))) || (other.get<std::int64_t>() && possibly(less(index, range.size(0)))));
  return range.dtype() == DType::i64 && is("start", 0) && is("step", 1) && is_in_range ? range : Value();
}

/// Describes `where(arange(n) == i, source, base)` as a scatter, leaving its `region` unset. Returns nothing for any
/// other `where`.
inline std::optional<Scatter> masked_scatter(Node where, const StorageAnalysis& storage) {
  const Value mask = where.operand(0), base = where.operand(2), result = where.result();
  const Node comparison = before_reshapes(mask).producer();
  const Value range = compared_range(comparison);
  Value source = where.operand(1);
  if (!range || storage.is_written(range) || storage.is_written(mask) || base.sizes() != result.sizes() ||
      base.dtype() != result.dtype() || source.dtype() != result.dtype()) {
    return std::nullopt;
  }
  if (source.producer().has_role(OpRole::expand)) source = source.base();
  if (range.size(0) == 1) return Scatter{.base = base, .source = source, .base_operand = 2};

  const auto found = std::ranges::find(mask.sizes(), range.size(0));
  const std::int64_t from_end = found - mask.sizes().end(), dim = base.rank() + from_end;
  if (from_end == 0 || base.size(dim) != *found || (source.rank() + from_end >= 0 && source.size(from_end) != 1))
    return std::nullopt;
  const Context& context = where.context();
  const Arg index = comparison.arg("other");
  // An index that may be past the end needs a slice, which then selects nothing, just as the mask does.
  if (const std::int64_t* literal = index.get<std::int64_t>(); literal && !surely(less(*literal, *found)))
    return Scatter{base, source, {{context.find_op("aten.slice.Tensor"), {dim, index, *literal + 1}}}, {}, 2};
  if (source.producer().is("aten.unsqueeze") && dim_of(source.producer()) - source.rank() == from_end)
    return Scatter{base, source.base(), {{context.find_op("aten.select.int"), {dim, index}}}, {}, 2};
  return Scatter{base, source, {{context.find_op("aten.narrow"), {dim, index, 1}}}, {}, 2};
}

}  // namespace detail

namespace pass_helpers {

WEFT_INLINE CallArgs ViewStep::call_args(Value base) const {
  CallArgs all{base};
  all.insert(all.end(), args.begin(), args.end());
  return all;
}

WEFT_INLINE std::optional<TensorMeta> ViewStep::result_meta(Value base) const {
  if (!op) return std::nullopt;
  Result<std::vector<Arg>> bound = detail::bind_and_normalise(*op, call_args(base));
  if (!bound) return std::nullopt;
  const Result<Inferred> inferred = infer(*op, *bound);
  const TensorMeta* meta = inferred && inferred->results.size() == 1 ? inferred->results[0].type.tensor() : nullptr;
  return meta && meta->layout ? std::optional(*meta) : std::nullopt;
}

WEFT_INLINE bool may_be_masked_scatter(Node node) {
  const Node comparison = node.is("aten.where.self") ? before_reshapes(node.operand(0)).producer() : node;
  return static_cast<bool>(detail::compared_range(comparison));
}

WEFT_INLINE std::optional<Scatter> scatter_of(Node node, const StorageAnalysis& storage) {
  std::optional<Scatter> scatter;
  if (node.is("aten.where.self")) {
    scatter = detail::masked_scatter(node, storage);
  } else if (node.has_role(OpRole::copy) && !node.effects().writes) {
    scatter = {node.operand(0), node.operand(1)};
  } else if (node && !node.op().view_twin.empty() && node.operand_count() >= 2 && node.result_count() == 1) {
    const std::vector<Arg> args = node.args();
    const OpDef* view = node.context().find_op(node.op().view_twin);
    scatter = {node.operand(0), node.operand(1), {{view, {args.begin() + 2, args.end()}}}};
  }
  if (!scatter || !scatter->base.meta().layout) return std::nullopt;
  const std::optional<TensorMeta> region =
      scatter->views.empty() ? scatter->base.meta() : scatter->views[0].result_meta(scatter->base);
  if (!region) return std::nullopt;
  scatter->region = *region;
  return scatter;
}

WEFT_INLINE std::optional<Scatter> merged_scatter_of(Node node, const StorageAnalysis& storage) {
  std::optional<Scatter> outer = scatter_of(node, storage);
  while (outer && outer->source.data_use_count() == 1 && outer->depth < max_view_steps) {
    const Node producer = outer->source.producer();
    const std::optional<Scatter> inner = scatter_of(producer, storage);
    if (!inner || inner->base.dtype() != outer->base.dtype()) break;
    const auto is_written_between = [&](Value value) {
      return static_cast<bool>(storage.first_writer(value, producer, node));
    };
    if (is_written_between(inner->source) || is_written_between(outer->source)) break;
    if (inner->views.empty()) {
      ++outer->inner_copies;
    } else {
      const bool continues = storage.origin_of(inner->base) == storage.origin_of(outer->base) &&
                             inner->base.sizes() == outer->region.sizes &&
                             same_elements(inner->base.meta(), outer->region);
      // An `as_strided` may address elements outside the view that it starts from, so it does not compose.
      const bool addresses = std::max(node.layout_use(), producer.layout_use()) == LayoutUse::addresses;
      if (!continues || addresses || is_written_between(inner->base)) break;
      outer->views.push_back(inner->views[0]);
      outer->region = inner->region;
    }
    outer->source = inner->source;
    ++outer->depth;
  }
  return outer;
}

}  // namespace pass_helpers

}  // namespace weft::inline v1
