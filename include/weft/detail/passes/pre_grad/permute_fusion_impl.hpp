#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/pre_grad/permute_fusion.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// If `value` is a transpose of the last two dimensions of some tensor, returns that tensor. `value` may also be a copy
/// of such a transpose, provided that the copy has only one reader. Otherwise returns null.
inline Value swapped_source(Value value) {
  const bool is_copy = value.producer().is("aten.contiguous") || value.producer().is("aten.clone");
  if (is_copy && value.data_use_count() == 1) value = value.producer().operand(0);
  return transposed_source(value);
}

/// Builds a · b + bias, where `a` or `b` is a matrix and `bias` may be null. With at most one batch dimension, the
/// product and the addition are a single kernel.
inline Value product_with_bias(Rewrite& rw, Value a, Value b, Value bias) {
  const Value batched = a.rank() > b.rank() ? a : b;
  if (batched.rank() == 2) return bias ? rw("aten.addmm", {bias, a, b}) : rw("aten.mm", {a, b});
  if (batched.rank() > 3) return bias ? rw.add(rw("aten.matmul", {a, b}), bias) : rw("aten.matmul", {a, b});
  Value& matrix = a.rank() == 2 ? a : b;
  matrix = rw.expand(matrix, {rw.size(batched, 0), -1, -1});
  return bias ? rw("aten.baddbmm", {bias, a, b}) : rw("aten.bmm", {a, b});
}

/// Returns whether a batched product would read a large weight many times, for only a few rows of `x` each time. A
/// `linear` reads its weight once for all rows, but a batched product reads it again for each matrix in the batch.
inline bool rereads_a_large_weight(Value x, Value weight) {
  constexpr double large_bytes = 1 << 16, many_rows = 64;

  return x.rank() > 2 && estimated_bytes(weight) > large_bytes && estimated(x.size(-2)) < many_rows &&
         estimated(x.meta().numel()) > estimated(x.size(-2) * x.size(-1));
}

/// The metadata key that marks a product which a permute fusion has already rewritten. In ATen the rewritten product
/// again reads a transposed view, so without the mark it would be rewritten in every round.
inline constexpr std::string_view transposed_mark = "weft.reads_transposed";

/// linear(x, w, b)ᵀ = w · xᵀ + bᵀ
inline void fuse_linear_permute(const Match& m, Rewrite& rw, bool only_if_profitable) {
  if (!swaps_last_axes(m.root()) || m["w"].rank() != 2) return;
  if (m["y"].data_use_count() > 1) return rw.decline("{} has other users", describe(m["y"]));
  if (only_if_profitable && rereads_a_large_weight(m["x"], m["w"]))
    return rw.decline("a large weight would be read again for each small matrix of the batch");
  Value bias = m["b"];
  if (bias.rank() > 0) bias = bias.rank() == 1 ? rw.unsqueeze(bias, 1) : rw.transpose(bias, -2, -1);
  rw.replace(m.root(), product_with_bias(rw, m["w"], rw.transpose(m["x"], -2, -1), bias));
}

/// linear(xᵀ, w, b) = xᵀ · wᵀ + b
inline void fuse_permute_linear(const Match& m, Rewrite& rw, bool only_if_profitable) {
  const Value source = swapped_source(m["x"]);
  if (!source || m["w"].rank() != 2) return;
  if (only_if_profitable && rereads_a_large_weight(m["x"], m["w"]))
    return rw.decline("a large weight would be read again for each small matrix of the batch");
  const Value x = rw.transpose(source, -2, -1);
  rw.replace(m.root(), product_with_bias(rw, x, rw.transpose(m["w"], 0, 1), m["b"]));
}

/// matmul(aᵀ, b) = transposed_matmul(a, b, true, false), and likewise for b
///
/// A target that lacks the fused op gets the original op on transposed views, which drops any copy of a transpose.
inline void fuse_permute_matmul(const Match& m, Rewrite& rw, bool /*only_if_profitable*/) {
  const Value a = swapped_source(m["a"]), b = swapped_source(m["b"]);
  if (!a && !b) return;
  if (rw.can_emit(fused::transposed_matmul)) {
    return rw.replace(m.root(), rw(fused::transposed_matmul,
                                   {a ? a : m["a"], b ? b : m["b"], static_cast<bool>(a), static_cast<bool>(b)}));
  }
  const bool drops_a_copy = (a && !transposed_source(m["a"])) || (b && !transposed_source(m["b"]));
  if (!drops_a_copy && m.root().metadata().contains(transposed_mark)) return;
  const Value left = a ? rw.transpose(a, -2, -1) : m["a"];
  const Value right = b ? rw.transpose(b, -2, -1) : m["b"];
  rw.replace(m.root(), rw(m.root().op().name, {left, right}));
}

/// Returns a pass that offers each node which matches `pattern` to the rule `fuse`, once. The pass uses no worklist,
/// because a worklist would also offer the transposes that the rule itself builds.
inline Pass permute_pass(std::string name, std::string description, Pattern pattern,
                         void (*fuse)(const Match&, Rewrite&, bool)) {
  const auto run = [fuse, pattern = std::move(pattern)](PassContext& pass) {
    Rewriter& rewriter = pass.rewriter;
    const bool only_if_profitable = pass.option<bool>("only_if_profitable");
    if (only_if_profitable && !pass.permute_fusion && !rewriter.can_emit(fused::transposed_matmul)) return Status();
    for (const Node node : rewriter.graph().nodes()) {
      if (!node.is_placed() || !pattern.matches_op(node.op())) continue;
      const std::optional<Match> match = Match::of(pattern, node, rewriter.constness());
      // The product is the root of the match, or else the root is a transpose of the product.
      if (!match || is_quantized(node.op().family == OpFamily::gemm ? node : node.operand(0).producer())) continue;
      const std::optional<Edit> edit =
          rewriter.attempt({&node, 1}, [&](Rewrite& rw) { fuse(*match, rw, only_if_profitable); });
      for (std::size_t i = 0; edit && i < edit->added.size(); ++i) {
        if (node.op().family == OpFamily::gemm && &edit->added[i].op() == &node.op())
          rewriter.annotate(edit->added[i], transposed_mark, "true");
      }
    }
    return Status();
  };
  return {.name = std::move(name),
          .description = std::move(description),
          .run = run,
          .options = {{"only_if_profitable", false,
                       "the pass runs only if the target has fused ops or permute_fusion is set, and skips a linear "
                       "that would reread a large weight"}}};
}

inline Pattern any_linear() { return pattern::op("aten.linear", {"x", "w", pattern::maybe("b")}); }

}  // namespace detail

WEFT_INLINE Pass linear_permute_fusion() {
  const Pattern swap = pattern::with_role({OpRole::transpose, OpRole::permute}, {detail::any_linear().as("y")});
  return detail::permute_pass("linear_permute_fusion", "a linear and a transpose of its result become one product",
                              swap, detail::fuse_linear_permute);
}

WEFT_INLINE Pass permute_linear_fusion() {
  return detail::permute_pass("permute_linear_fusion", "a linear reads its input transposed", detail::any_linear(),
                              detail::fuse_permute_linear);
}

WEFT_INLINE Pass permute_matmul_fusion() {
  return detail::permute_pass("permute_matmul_fusion", "a bmm or matmul reads its operands transposed",
                              pattern::one_of({"aten.bmm", "aten.matmul"}, {"a", "b"}), detail::fuse_permute_matmul);
}

}  // namespace weft::inline v1::passes
