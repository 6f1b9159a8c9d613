// One description of "base, with the elements of a view replaced by source", however a graph spells it: as one of the
// four scatters, as a functional `copy`, as core ATen's `where(arange(n) == i, source, base)`, or as a nest of these.
#pragma once

#include <optional>
#include <vector>

#include "weft/analysis/storage.hpp"
#include "weft/detail/analysis/pieces.hpp"

namespace weft::inline v1::detail {

/// A call of a view op, without the tensor that it views.
struct ViewStep {
  const OpDef* op = nullptr;
  std::vector<Arg> args{};

  CallArgs on(Value base) const {
    CallArgs all{base};
    all.insert(all.end(), args.begin(), args.end());
    return all;
  }

  /// None if the call is wrong, or if its layout is not known.
  std::optional<TensorMeta> meta_on(Value base) const {
    Result<std::vector<Arg>> bound = op ? bind(*op, on(base)) : unsupported("there is no such view");
    for (std::size_t i = 0; bound && i < bound->size(); ++i) {
      if (!normalise(op->params[i], (*bound)[i])) return std::nullopt;
    }
    if (!bound) return std::nullopt;
    const Result<Inferred> inferred = infer(*op, *bound);
    const TensorMeta* meta = inferred && inferred->results.size() == 1 ? inferred->results[0].type.tensor() : nullptr;
    return meta && meta->layout ? std::optional(*meta) : std::nullopt;
  }
};

struct Scatter {
  Value base;
  /// It is broadcast and cast, as by `copy_`.
  Value source;
  /// From the base to the `region`.
  std::vector<ViewStep> views{};
  /// Within the base's storage.
  TensorMeta region{};
  /// Among the node's operands.
  std::size_t base_operand = 0;
  /// The nodes that it stands for, and how many of those are functional `copy`s inside another.
  std::size_t depth = 1, inner_copies = 0;
};

/// A scatter's result lies in a copy of its first operand's whole storage, at the same offset.
inline bool copies_the_storage(Node node) { return !node.op().view_twin.empty() || node.is("aten.copy"); }

/// The `arange(n)` of which the node is `== i`, in any shape, with `i` in range or a literal that may be; else null.
inline Value compared_range(Node comparison) {
  const Value range = comparison.is("aten.eq.Scalar") ? before_reshapes(comparison.operand(0)) : Value();
  const Node maker = range.producer();
  if (!maker.is("aten.arange") && !maker.is("aten.arange.start") && !maker.is("aten.arange.start_step")) return {};
  const auto is = [&](std::string_view name, std::int64_t wanted) {
    return maker.arg(name).is_none() || maker.arg(name) == wanted;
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

/// Whether the node may be the `eq` or the `where` of a `select_scatter` in core ATen.
inline bool spells_a_scatter(Node node) {
  const Node comparison = node.is("aten.where.self") ? before_reshapes(node.operand(0)).producer() : node;
  return static_cast<bool>(compared_range(comparison));
}

inline std::optional<Scatter> masked_scatter(Node where, const StorageAnalysis& storage) {
  const Value mask = where.operand(0), base = where.operand(2), result = where.result();
  const Node comparison = before_reshapes(mask).producer();
  const Value range = compared_range(comparison);
  Value source = where.operand(1);
  if (!range || storage.is_written(range) || storage.is_written(mask) || base.sizes() != result.sizes() ||
      base.dtype() != result.dtype() || source.dtype() != result.dtype()) {
    return std::nullopt;
  }
  if (source.producer().is("aten.expand")) source = source.base();
  if (range.size(0) == 1) return Scatter{.base = base, .source = source, .base_operand = 2};

  const auto found = std::ranges::find(mask.sizes(), range.size(0));
  const std::int64_t from_end = found - mask.sizes().end(), dim = base.rank() + from_end;
  if (from_end == 0 || base.size(dim) != *found || (source.rank() + from_end >= 0 && source.size(from_end) != 1))
    return std::nullopt;
  const Context& context = where.context();
  const Arg index = comparison.arg("other");
  // Like the mask, a slice selects nothing past the end.
  if (const std::int64_t* literal = index.get<std::int64_t>(); literal && !surely(less(*literal, *found)))
    return Scatter{base, source, {{context.find_op("aten.slice.Tensor"), {dim, index, *literal + 1}}}, {}, 2};
  if (source.producer().is("aten.unsqueeze") && dim_of(source.producer()) - source.rank() == from_end)
    return Scatter{base, source.base(), {{context.find_op("aten.select.int"), {dim, index}}}, {}, 2};
  return Scatter{base, source, {{context.find_op("aten.narrow"), {dim, index, 1}}}, {}, 2};
}

/// None unless the node is a scatter into a tensor with a layout.
inline std::optional<Scatter> scatter_of(Node node, const StorageAnalysis& storage) {
  std::optional<Scatter> scatter;
  if (node.is("aten.where.self")) {
    scatter = masked_scatter(node, storage);
  } else if (node.is("aten.copy")) {
    scatter = {node.operand(0), node.operand(1)};
  } else if (node && !node.op().view_twin.empty() && node.operand_count() >= 2 && node.result_count() == 1) {
    const std::vector<Arg> args = node.args();
    const OpDef* view = node.context().find_op(node.op().view_twin);
    scatter = {node.operand(0), node.operand(1), {{view, {args.begin() + 2, args.end()}}}};
  }
  if (!scatter || !scatter->base.meta().layout) return std::nullopt;
  const std::optional<TensorMeta> region =
      scatter->views.empty() ? scatter->base.meta() : scatter->views[0].meta_on(scatter->base);
  if (!region) return std::nullopt;
  scatter->region = *region;
  return scatter;
}

/// The same, with the scatters that only feed it merged in:
///
///     scatter(x, scatter(view(x), y, inner), view) = scatter(x, y, inner ∘ view)
///     scatter(x, copy(old, y), view)               = scatter(x, y, view)
inline std::optional<Scatter> merged_scatter_of(Node node, const StorageAnalysis& storage) {
  std::optional<Scatter> outer = scatter_of(node, storage);
  while (outer && outer->source.data_use_count() == 1 && outer->depth < max_view_steps) {
    const Node producer = outer->source.producer();
    const std::optional<Scatter> inner = scatter_of(producer, storage);
    if (!inner || inner->base.dtype() != outer->base.dtype()) break;
    const auto is_rewritten = [&](Value value) {
      return static_cast<bool>(storage.first_writer(value, producer, node));
    };
    if (is_rewritten(inner->source) || is_rewritten(outer->source)) break;
    if (inner->views.empty()) {
      ++outer->inner_copies;
    } else {
      const bool continues = storage.origin_of(inner->base) == storage.origin_of(outer->base) &&
                             inner->base.sizes() == outer->region.sizes &&
                             same_elements(inner->base.meta(), outer->region);
      // An `as_strided` may leave the view that it starts from, so it does not compose.
      const bool addresses = std::max(node.layout_use(), producer.layout_use()) == LayoutUse::addresses;
      if (!continues || addresses || is_rewritten(inner->base)) break;
      outer->views.push_back(inner->views[0]);
      outer->region = inner->region;
    }
    outer->source = inner->source;
    ++outer->depth;
  }
  return outer;
}

}  // namespace weft::inline v1::detail
