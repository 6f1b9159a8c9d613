#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/detail/passes/helpers/reshapes.hpp"
#include "weft/passes/pre_grad/remove_reshape.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// reshape(reshape(x, a), b) = reshape(x, b), and reshape(x, sizes of x) = x
inline void collapse_reshapes(const Match& match, Rewrite& rw) {
  const Node last = match.root();
  // Only the last reshape of a chain collapses the chain, so that no node is built only to be replaced again.
  if (!is_reshape(last) || is_reshape(sole_user(last.result()))) return;
  // In core ATen a linear is a product between two reshapes, and a back end looks for all three nodes.
  if (const Node origin = before_reshapes(last.result()).producer();
      (origin.op().family == OpFamily::gemm && is_quantized(origin)) || origin.has_role(OpRole::dequantize))
    return;
  const auto continues = [](Value value) { return is_reshape(value.producer()) && value.data_use_count() == 1; };
  const Sizes& sizes = last.result().sizes();
  Value source = last.operand(0);
  bool copies = last.result().aliasing() == Aliasing::fresh;
  for (std::size_t i = 0; i < max_view_steps && continues(source); ++i) {
    copies |= source.aliasing() == Aliasing::fresh;
    source = source.producer().operand(0);
  }
  if (source.sizes() == sizes && !continues(source)) return rw.replace(last, source);

  const bool needs_copy = source.meta().layout && !view_layout(source.meta(), sizes);
  if (source == last.operand(0) || (needs_copy && !copies)) return;
  for (const char* given : {"size", "shape"}) {
    if (last.op().reshapes && !last.arg(given).is_none())
      return rw.replace(last, rw.reshape(ready_for_reshape(rw, source, sizes), last.arg(given).items()));
  }
  if (!can_express_sizes(sizes, {})) return;
  Arg::List written;
  for (const Size size : sizes) written.emplace_back(size.is_constant() ? size.constant() : -1);
  rw.replace(last, rw.reshape(ready_for_reshape(rw, source, sizes), std::move(written)));
}

/// cat([unsqueeze(x, d), unsqueeze(y, d)], d) = stack([x, y], d)
inline void stack_unsqueezed(const Match& match, Rewrite& rw) {
  const Node cat = match.root();
  if (cat.operand_count() < 2 || !is_reshape(cat.operand(0).producer())) return;
  const std::int64_t dim = dim_of(cat);
  Values sources;
  for (const Value part : cat.operands()) {
    const Value source = sources.emplace_back(part.producer().operand(0));
    if (!is_reshape(part.producer()) || source.rank() != cat.result().rank() - 1 ||
        source.dtype() != cat.result().dtype() || with_dim(source.sizes(), dim, 1) != part.sizes())
      return;
  }
  if (!is_quantized(cat)) rw.replace(cat, rw.stack(sources, dim));
}

/// Whether the node is a view that keeps all elements of its operand, each once.
inline bool is_rearranging_view(Node node) {
  const bool rearranges = is_reshape(node) || node.has_role(OpRole::permute) || node.has_role(OpRole::transpose);
  return rearranges && node.result().aliasing() == Aliasing::view && node.result().meta().layout;
}

/// Returns the order of the dimensions of `source` that gives the sizes and strides of `wanted`, if there is one.
inline std::optional<Dims> permutation_to(const TensorMeta& source, const TensorMeta& wanted) {
  Dims order, left = all_dims(source);
  for (std::int64_t d = 0; d < wanted.rank(); ++d) {
    const auto found = std::ranges::find_if(left, [&](std::int64_t own) {
      return source.sizes[own] == wanted.sizes[d] &&
             (wanted.sizes[d] == 1 || source.layout->strides[own] == wanted.layout->strides[d]);
    });
    if (found == left.end()) return std::nullopt;
    order.push_back(*found);
    left.erase(found);
  }
  return left.empty() ? std::optional(order) : std::nullopt;
}

/// Returns the view that reshapes `source` to `sizes`, if there is one and its sizes can be written as an argument.
inline std::optional<TensorMeta> reshaped_view(const TensorMeta& source, const Sizes& sizes) {
  const std::optional<Layout> layout = can_express_sizes(sizes, {}) ? view_layout(source, sizes) : std::nullopt;
  return layout ? std::optional(TensorMeta{source.dtype, sizes, layout}) : std::nullopt;
}

/// Returns the dimensions of a tensor from the largest stride to the smallest, as far as estimates can tell.
inline Dims outermost_first(const TensorMeta& meta) {
  Dims order = all_dims(meta);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t d) { return estimated(meta.layout->strides[d]); });
  return order;
}

/// Whether two indices of the tensor might name one address.
inline bool may_overlap_itself(const TensorMeta& meta) {
  const Dims order = outermost_first(meta);
  Size extent = 1;
  for (auto d = order.rbegin(); d != order.rend(); ++d) {
    if (meta.sizes[*d] == 1) continue;
    if (!surely(less_equal(extent, meta.layout->strides[*d]))) return true;
    extent = meta.layout->strides[*d] * meta.sizes[*d];
  }
  return false;
}

/// Replaces a chain of views by a shorter one. If a tensor does not overlap itself, two views of it that have the same
/// sizes and strides are equal, so the rule only compares layouts.
inline void shorten_views(const Match& match, Rewrite& rw) {
  const Node last = match.root();
  if (!is_rearranging_view(last) || is_rearranging_view(sole_user(last.result())) || is_empty(last.result().meta()) ||
      is_quantized(last))
    return;
  Values chain{last.operand(0)};
  while (chain.size() < max_view_steps && is_rearranging_view(chain.back().producer()) &&
         chain.back().data_use_count() == 1)
    chain.push_back(chain.back().producer().operand(0));
  const TensorMeta& wanted = last.result().meta();
  for (; chain.size() > 1; chain.pop_back()) {
    const Value x = chain.back();
    if (!x.meta().layout || may_overlap_itself(x.meta())) continue;
    const auto is_wanted = [&](const std::optional<TensorMeta>& meta) { return meta && same_strides(*meta, wanted); };
    if (is_wanted(reshaped_view(x.meta(), wanted.sizes))) return rw.replace(last, reshape_to(rw, x, wanted.sizes));
    if (const std::optional<Dims> order = permutation_to(x.meta(), wanted))
      return rw.replace(last, rw.permute(x, *order));
    if (chain.size() == 2) return;
    Sizes sorted;
    for (const std::int64_t d : outermost_first(wanted)) sorted.push_back(wanted.sizes[d]);
    const std::optional<TensorMeta> reshaped = reshaped_view(x.meta(), sorted);
    if (const std::optional<Dims> order = reshaped ? permutation_to(*reshaped, wanted) : std::nullopt)
      return rw.replace(last, rw.permute(reshape_to(rw, x, sorted), *order));
  }
}

}  // namespace detail

WEFT_INLINE Pass merge_views() {
  const Pattern view = pattern::op_if(
      [](const OpDef& op) { return op.reshapes || op.role == OpRole::permute || op.role == OpRole::transpose; });
  return rule_pass("merge_views", Stage::post_grad, "shortens chains of reshapes and permutations",
                   {{view, detail::shorten_views}});
}

WEFT_INLINE Pass remove_reshape() {
  const Pattern reshape = pattern::op_if([](const OpDef& op) { return op.reshapes || op.role == OpRole::expand; });
  return rule_pass(
      "remove_reshape", Stage::pre_grad, "drops reshapes that change nothing, and collapses chains of them",
      {{reshape, detail::collapse_reshapes}, {pattern::with_role({OpRole::cat}), detail::stack_unsqueezed}});
}

}  // namespace weft::inline v1::passes
