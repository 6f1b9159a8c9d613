#pragma once

#include "weft/detail/passes/algebra/sum_terms.hpp"
#include "weft/detail/passes/fusion/products.hpp"
#include "weft/passes/pre_grad/fuse_split_linear_add.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// A term of a sum that is a matrix product of a piece of some tensor. `term` is its index among the terms.
struct PieceProduct {
  std::size_t term;
  Node node;
  Piece piece;
};

/// Describes `terms[index]` as a product that can be fused, or returns none. The product must have no other user, and
/// its input must be a constant range of the last dimension of some tensor.
inline std::optional<PieceProduct> piece_product(const Rewrite& rw, const std::vector<Arg>& terms, std::size_t index,
                                                 Value sum) {
  Value value = terms[index].value_or(Value());
  if (!value || !value.is_tensor() || value.sizes() != sum.sizes() || value.dtype() != sum.dtype()) return std::nullopt;
  while (value.data_use_count() == 1 && is_reshape(value.producer())) value = value.producer().operand(0);
  const std::optional<MatrixProduct> product =
      value.data_use_count() == 1 ? matrix_product(value.producer()) : std::nullopt;
  if (!product || product->is_scaled() || (product->bias && product->bias.sizes() != Sizes{product->width()}))
    return std::nullopt;
  if (is_quantized(value.producer())) return std::nullopt;
  const std::optional<Piece> piece = rw.pieces().of(before_reshapes(product->input));
  const bool is_columns = piece && piece->dim == piece->source.rank() - 1 && piece->length == product->depth() &&
                          piece->start.is_constant() && piece->length.is_constant();
  return is_columns ? std::optional(PieceProduct{index, value.producer(), *piece}) : std::nullopt;
}

/// Builds one `linear` that computes the sum of the products in `run`, whose pieces are consecutive. The result has the
/// shape of `sum`.
inline Value product_of_run(Rewrite& rw, std::span<const PieceProduct> run, Value sum) {
  std::vector<Node> nodes;
  for (const PieceProduct& each : run) nodes.push_back(each.node);
  const MatrixProducts products(nodes);
  Piece block = run.front().piece;
  block.length = run.back().piece.end() - block.start;
  const Value x = slice_of(rw, block), weight = products.joined_weight(rw, 1);
  Values biases = products.all(&MatrixProduct::bias);
  std::erase(biases, Value());
  if (biases.size() > 1) biases = {rw.with_gradients_apart(rw("aten.sum.dim_IntList", {rw.stack(biases), 0}))};
  return reshape_to(rw, rw.linear(x, weight, biases.empty() ? Value() : biases[0]), sum.sizes());
}

/// Σ (split(x)[i] · w_iᵀ + b_i) = linear(x, cat(w, 1), Σ b_i)
///
/// Each run of two or more neighbouring pieces becomes one `linear`, and the remaining terms are added afterwards.
inline void fuse_sum_of_products(const Match& match, Rewrite& rw) {
  const Value sum = match.root().result();
  std::vector<Arg> terms = terms_of(match.root());
  std::vector<PieceProduct> found;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (const std::optional<PieceProduct> product = piece_product(rw, terms, i, sum)) found.push_back(*product);
  }
  std::ranges::sort(found, {}, [](const PieceProduct& p) {
    return std::tuple(p.piece.source.id(), p.piece.start.constant(), p.term);
  });
  Value total;
  for (auto first = found.begin(), end = first; first != found.end(); first = end) {
    for (end = first + 1; end != found.end() && end[-1].piece.is_followed_by(end->piece);) ++end;
    if (end - first < 2) continue;
    const Value wide = product_of_run(rw, {first, end}, sum);
    total = total ? rw.add(total, wide) : wide;
    for (auto each = first; each != end; ++each) terms[each->term] = {};
  }
  if (!total) return;
  if (const Status may = rw.may_reassociate(sum); !may) return rw.decline(may.error());
  for (const Arg& term : terms) {
    if (!term.is_none() && term.number() != 0.0) total = rw.add(total, term);  // Python's `sum` starts from 0.
  }
  rw.replace(sum, total);
}

}  // namespace detail

WEFT_INLINE Pass fuse_split_linear_add() {
  Pass made = rule_pass("fuse_split_linear_add", Stage::pre_grad,
                        "the sum of linears on the pieces of a split becomes one linear",
                        {{pattern::one_of({"aten.add.Tensor", "aten.sum.dim_IntList"}), detail::fuse_sum_of_products}});
  made.may_not_pay = made.hides_private_writes = true;
  return made;
}

}  // namespace weft::inline v1::passes
