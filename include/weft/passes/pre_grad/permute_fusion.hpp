// A product takes in a swap of the last two axes beside it, and reads that operand transposed:
//
//     linear(x, w, b)ᵀ = w · xᵀ + bᵀ          linear(xᵀ, w, b) = xᵀ · wᵀ + b          matmul(aᵀ, b)
#pragma once

#include "weft/detail/ops/gemm.hpp"
#include "weft/detail/passes/fusion/matrix_product.hpp"
#include "weft/detail/passes/helpers/reshaping.hpp"
#include "weft/pass/pass.hpp"

namespace weft::inline v1 {
namespace detail {

inline constexpr std::string_view transposed_matmul = "weft.transposed_matmul";

/// The tensor of which `value` is the swap, or a copy of the swap that is made for this one reader; else null.
inline Value swapped_source(Value value) {
  const bool is_copy = value.producer().is("aten.contiguous") || value.producer().is("aten.clone");
  if (is_copy && value.data_use_count() == 1) value = value.producer().operand(0);
  return transposed_source(value);
}

/// a · b + bias, where one of the two is a matrix. Up to one batch dimension it is a single kernel.
inline Value product_with_bias(Rewrite& rw, Value a, Value b, Value bias) {
  const Value batched = a.rank() > b.rank() ? a : b;
  if (batched.rank() == 2) return bias ? rw("aten.addmm", {bias, a, b}) : rw("aten.mm", {a, b});
  if (batched.rank() > 3) return bias ? rw.add(rw("aten.matmul", {a, b}), bias) : rw("aten.matmul", {a, b});
  Value& matrix = a.rank() == 2 ? a : b;
  matrix = rw.expand(matrix, {rw.size(batched, 0), -1, -1});
  return bias ? rw("aten.baddbmm", {bias, a, b}) : rw("aten.bmm", {a, b});
}

/// A linear reads its weight once for all rows of a batch. As a batched product it would read it for each few.
inline bool rereads_a_large_weight(Node linear) {
  constexpr double large_bytes = 1 << 16, many_rows = 64;
  const Value x = linear.operand(0);
  return x.rank() > 2 && estimated_bytes(linear.operand(1)) > large_bytes && estimated(x.size(-2)) < many_rows &&
         estimated(x.meta().numel()) > estimated(x.size(-2) * x.size(-1));
}

inline bool is_matrix_linear(Node node) { return node.is("aten.linear") && node.operand(1).rank() == 2; }

inline void fuse_linear_permute(Node swap, Rewrite& rw, bool must_pay) {
  const Node linear = swap.operand(0).producer();
  if (linear.result().data_use_count() > 1) return rw.decline("{} has other users", describe(linear.result()));
  if (must_pay && rereads_a_large_weight(linear)) return rw.decline("the weight would be read for every few rows");
  Value bias = linear.operand("bias");
  if (bias.rank() > 0) bias = bias.rank() == 1 ? rw.unsqueeze(bias, 1) : rw.transpose(bias, -2, -1);
  rw.replace(swap, product_with_bias(rw, linear.operand(1), rw.transpose(linear.operand(0), -2, -1), bias));
}

inline void fuse_permute_linear(Node linear, Rewrite& rw, bool must_pay) {
  if (must_pay && rereads_a_large_weight(linear)) return rw.decline("the weight would be read for every few rows");
  const Value x = rw.transpose(swapped_source(linear.operand(0)), -2, -1);
  rw.replace(linear, product_with_bias(rw, x, rw.transpose(linear.operand(1), 0, 1), linear.operand("bias")));
}

/// In ATen a transposed read is spelled as a swap again, so only this tells that the product has had its turn.
inline constexpr std::string_view transposed_mark = "weft.reads_transposed";

inline void fuse_permute_matmul(Node product, Rewrite& rw, bool /*must_pay*/) {
  const Value a = swapped_source(product.operand(0)), b = swapped_source(product.operand(1));
  const auto is_copy = [&](Value source, std::size_t i) {
    return source && !swaps_last_axes(product.operand(i).producer());
  };
  const bool is_done = product.metadata().contains(transposed_mark) && !is_copy(a, 0) && !is_copy(b, 1);
  if (is_done && !rw.can_emit(transposed_matmul)) return;
  const Value left = a ? a : product.operand(0), right = b ? b : product.operand(1);
  const bool swaps_left = static_cast<bool>(a), swaps_right = static_cast<bool>(b);
  rw.replace(product, rw.can_emit(transposed_matmul)
                          ? rw(transposed_matmul, {left, right, swaps_left, swaps_right})
                          : transposed_product(rw, product.op().name, left, right, swaps_left, swaps_right));
}

/// `is_optional` is for a standard pipeline.
inline Pass permute_pass(std::string name, std::string description, bool (*matches)(Node),
                         void (*fuse)(Node, Rewrite&, bool), bool is_optional) {
  const auto run = [=](PassContext& pass) {
    Rewriter& rewriter = pass.rewriter;
    if (is_optional && !pass.permute_fusion && !rewriter.can_emit(transposed_matmul)) return Status();
    for (const Node node : rewriter.graph().nodes()) {
      if (!node.is_placed() || !matches(node)) continue;
      const std::optional<Edit> edit = rewriter.attempt({&node, 1}, [&](Rewrite& rw) { fuse(node, rw, is_optional); });
      for (std::size_t i = 0; edit && i < edit->added.size(); ++i) {
        if (node.op().family == OpFamily::gemm && &edit->added[i].op() == &node.op())
          rewriter.annotate(edit->added[i], transposed_mark, "true");
      }
    }
    return Status();
  };
  return {.name = std::move(name), .description = std::move(description), .run = run};
}

inline Pass linear_permute_pass(bool is_optional) {
  const auto matches = [](Node node) { return swaps_last_axes(node) && is_matrix_linear(node.operand(0).producer()); };
  return permute_pass("linear_permute_fusion", "a linear gives its result with the last two axes swapped", matches,
                      fuse_linear_permute, is_optional);
}

inline Pass permute_linear_pass(bool is_optional) {
  const auto matches = [](Node node) { return is_matrix_linear(node) && swapped_source(node.operand(0)); };
  return permute_pass("permute_linear_fusion", "a linear reads its input transposed", matches, fuse_permute_linear,
                      is_optional);
}

inline Pass permute_matmul_pass(bool is_optional) {
  const auto matches = [](Node node) {
    return (node.is("aten.bmm") || node.is("aten.matmul")) &&
           (swapped_source(node.operand(0)) || swapped_source(node.operand(1)));
  };
  return permute_pass("permute_matmul_fusion", "a bmm or matmul reads its operands transposed", matches,
                      fuse_permute_matmul, is_optional);
}

}  // namespace detail

namespace passes {

inline Pass linear_permute_fusion() { return detail::linear_permute_pass(false); }
inline Pass permute_linear_fusion() { return detail::permute_linear_pass(false); }
inline Pass permute_matmul_fusion() { return detail::permute_matmul_pass(false); }

}  // namespace passes
}  // namespace weft::inline v1
