#pragma once

#include "weft/detail/passes/fusion/batching.hpp"
#include "weft/detail/passes/fusion/products.hpp"
#include "weft/passes/fusion/batch_ops.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Returns the key of a node that none of the other batching passes selects. Views are left out, because they are
/// batched with the groups that read them.
inline std::optional<Key> remaining_op_key(Node node) {
  const OpFamily family = node.op().family;
  if (family == OpFamily::pointwise || family == OpFamily::view || node.has_role(OpRole::layer_norm) ||
      node.result().base())
    return std::nullopt;
  const std::optional<MatrixProduct> product = matrix_product(node);
  return product && product->input.rank() >= 2 ? std::nullopt : batch_key(node);
}

/// Returns a key that is equal for products with constant weights that differ only slightly in width.
inline std::optional<Key> near_width_key(Node node, const Constness& constness) {
  const std::optional<MatrixProduct> product = matrix_product(node);
  const auto is_fixed = [&](Value value) { return !value || constness.is_constant(value); };
  if (!product || product->is_scaled() || !is_fixed(product->weight) || !is_fixed(product->right) ||
      !is_fixed(product->bias))
    return std::nullopt;
  const Size width = product->width();
  if (!width.is_constant() || width == 0 || (product->bias && product->bias.sizes() != Sizes{width}))
    return std::nullopt;
  return Key(product->input.sizes(), std::lround(std::log2(width.constant())), static_cast<bool>(product->bias));
}

/// x_i · w_iᵀ + b_i = (x_i · pad(w_i)ᵀ + pad(b_i))[..., :width_i], and the padded products are batched
inline void fuse_padded(std::span<const Node> members, Rewrite& rw, const Target* target) {
  const MatrixProducts products(members);
  std::vector<std::int64_t> widths;
  for (const MatrixProduct& product : products) widths.push_back(product.width().constant());
  const auto [narrowest, widest] = std::ranges::minmax(widths);
  if (narrowest == widest) return fuse_by_rule(members, rw, target);
  std::vector<Node> padded;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const auto pad = [&, missing = widest - widths[i]](Value x) {
      Arg::List amounts(2 * x.sizes().size(), 0);
      if (x) amounts.back() = missing;
      return !x || missing == 0 ? x : rw("aten.constant_pad_nd", {x, amounts});
    };
    const Value weight = pad(products[i].as_weight(rw));
    padded.push_back(rw.linear(products[i].input, weight, pad(products[i].bias)).producer());
  }
  if (!rw.ok()) return;
  Bundler batch(rw, padded, target && target->fuses_pointwise());
  padded[0].op().batch.build(batch);
  const Bundle all = batch.results().at(0);
  // Neighbours of one width are cut together, so that the next group finds them as pieces of one tensor.
  for (std::size_t first = 0, end = 0; first < members.size(); first = end) {
    while (end < members.size() && widths[end] == widths[first]) ++end;
    const std::int64_t axis = all.axis.value_or(0), count = static_cast<std::int64_t>(end - first);
    const Value run = slice_of(rw, {all.value, axis, static_cast<std::int64_t>(first), count});
    rw.replace(members.subspan(first, end - first),
               rw.unbind(slice_of(rw, {run, run.rank() - 1, 0, widths[first]}), end - first, axis));
  }
}

inline Fusion padded_fusion(const PassContext& pass) {
  // Only the keys that products of several widths have are offered, since `batch_linear` already takes the others.
  const Rewriter& rewriter = pass.rewriter;
  const auto widths = std::make_shared<std::unordered_map<Key, std::set<std::int64_t>, Key::Hash>>();
  const bool applies = rewriter.contract().mode == Mode::frozen && !rewriter.can_emit(fused::grouped_linear);
  for (Node node = rewriter.graph().first_node(); applies && node; node = node.next()) {
    if (std::optional<Key> key = near_width_key(node, rewriter.constness()))
      (*widths)[*std::move(key)].insert(node.result().size(-1).constant());
  }
  std::erase_if(*widths, [](const auto& entry) { return entry.second.size() < 2; });
  const auto key = [widths, &rewriter](Node node) {
    const std::optional<Key> own = widths->empty() ? std::nullopt : near_width_key(node, rewriter.constness());
    return own && widths->contains(*own) ? own : std::nullopt;
  };
  return {key,
          [target = pass.target](std::span<const Node> members, Rewrite& rw) { fuse_padded(members, rw, target); }};
}

}  // namespace detail

WEFT_INLINE Pass batch_ops() {
  return pass_helpers::fusion_pass_of(
      "batch_ops", Stage::post_grad, "independent calls of any other op with a batch rule become one",
      [](const PassContext& pass) { return detail::batching(pass, detail::remaining_op_key); });
}

WEFT_INLINE Pass batch_linear_padded() {
  return pass_helpers::fusion_pass_of("batch_linear_padded", Stage::freezing,
                                      "linears with constant weights of near widths are padded and become one",
                                      detail::padded_fusion);
}

}  // namespace weft::inline v1::passes
