// The decompositions of matrix products, contractions and attention. `matmul` and the pair of `mm` and `bmm` are each
// other's decompositions, so a target needs only one of the two.
#pragma once

#include "weft/detail/ops/contractions.hpp"
#include "weft/detail/ops/decompositions/formula.hpp"

namespace weft::inline v1::detail {

/// addmm(c, a, b) = alpha * mm(a, b) + beta * c, and likewise for `baddbmm`
inline Values decompose_scaled_product(Builder& b, Node node) {
  const Arg alpha = node.arg("alpha"), beta = node.arg("beta");
  // ATen ignores a term whose factor is 0, even if the term holds NaNs.
  if (alpha.number().value_or(0) == 0 || !beta.number()) return {};
  const DType dtype = node.result().dtype();
  if (!is_floating(dtype) && (alpha.get<double>() || beta.get<double>())) return {};
  // A 16-bit product may overflow before it is scaled down.
  const DType wide = is_floating(dtype) && alpha.number() != 1 ? std::max(dtype, DType::f32) : dtype;
  const auto operand = [&](std::size_t i) { return converted(b, node.operand(i), wide); };
  Value result = scaled(b, b(node.result().rank() == 2 ? "aten.mm" : "aten.bmm", {operand(1), operand(2)}), alpha);
  if (beta.number() != 0) result = b.add(result, scaled(b, operand(0), beta));
  return {converted(b, result, dtype)};
}

/// linear(x, w, c) = x wᵀ + c
inline Values decompose_linear(Builder& b, Node node) {
  const Value x = node.operand(0), weight = node.operand(1), bias = node.operand("bias");
  const Value columns = weight.rank() == 2 ? b.transpose(weight, 0, 1) : weight;
  if (bias && x.rank() == 2 && weight.rank() == 2) return {b("aten.addmm", {bias, x, columns})};
  const Value product = b("aten.matmul", {x, columns});
  return {bias ? b.add(product, bias) : product};
}

/// A `matmul` is one `mm` if its right operand is a single matrix, and otherwise a `bmm` of the broadcast operands.
inline Values decompose_matmul(Builder& b, Node node) {
  const Value left = node.operand(0), right = node.operand(1);
  const std::int64_t batch_rank = std::max<std::int64_t>(std::max(left.rank(), right.rank()) - 2, 0);
  Arg::List batch;
  for (std::int64_t d = 0; d < batch_rank; ++d) {
    const std::int64_t from_end = d - batch_rank - 2;
    const bool is_lefts = left.rank() + from_end >= 0 && left.size(from_end) == node.result().size(d);
    batch.push_back(b.size(is_lefts ? left : right, from_end));
  }
  Arg::List sizes = batch;
  if (left.rank() > 1) sizes.push_back(b.size(left, -2));
  if (right.rank() > 1) sizes.push_back(b.size(right, -1));

  const Value rows = left.rank() == 1 ? b.unsqueeze(left, 0) : left;
  const Value columns = right.rank() == 1 ? b.unsqueeze(right, 1) : right;
  const auto batched = [&](Value x) {
    Arg::List full = batch;
    full.insert(full.end(), {b.size(x, -2), b.size(x, -1)});
    const bool is_full =
        x.rank() == batch_rank + 2 && std::equal(x.sizes().begin(), x.sizes().end() - 2, node.result().sizes().begin());
    if (!is_full) x = b.expand(x, std::move(full));
    return batch_rank == 1 ? x : b.flatten(x, 0, -3);
  };
  const Value product = columns.rank() > 2 ? b("aten.bmm", {batched(rows), batched(columns)})
                                           : b("aten.mm", {rows.rank() > 2 ? b.flatten(rows, 0, -2) : rows, columns});
  return {product.sizes() == node.result().sizes() ? product : b.reshape(product, std::move(sizes))};
}

/// Returns `x`, whose dimensions have `labels`, with its dimensions in the order of `wanted`.
inline Value in_label_order(Builder& b, Value x, const Dims& labels, const Dims& wanted) {
  Dims order;
  for (const std::int64_t label : wanted) order.push_back(std::ranges::find(labels, label) - labels.begin());
  return labels == wanted ? x : b.permute(x, order);
}

/// A contraction of two operands is a product of [batch, rows, summed] and [batch, summed, columns], unless it takes a
/// diagonal, broadcasts, or sums over a label that only one operand has.
inline Values decompose_contraction(Builder& b, Node node) {
  if (node.operand_count() != 2) return {};
  const Value left = node.operand(0), right = node.operand(1);
  // Inference has parsed the call.
  const Contraction labels = *contraction_of(node.op(), node.args(), {left.rank(), right.rank()});
  const Dims &of_left = labels.operands[0], &of_right = labels.operands[1];
  const auto size_in = [](Value x, const Dims& own, std::int64_t label) {
    return x.size(std::ranges::find(own, label) - own.begin());
  };
  std::set<std::int64_t> all(of_left.begin(), of_left.end());
  all.insert(of_right.begin(), of_right.end());
  Dims batch, rows, summed, columns;
  for (const std::int64_t label : all) {
    const auto in_left = std::ranges::count(of_left, label), in_right = std::ranges::count(of_right, label);
    const bool is_kept = std::ranges::count(labels.result, label) > 0, is_in_both = in_left > 0 && in_right > 0;
    if (in_left > 1 || in_right > 1) return {};
    if (is_in_both ? size_in(left, of_left, label) != size_in(right, of_right, label) : !is_kept) return {};
    (!is_kept ? summed : is_in_both ? batch : in_left > 0 ? rows : columns).push_back(label);
  }

  const auto joined = [&](const Dims& second, const Dims& third) {
    Dims order = batch;
    for (const Dims* part : {&second, &third}) order.insert(order.end(), part->begin(), part->end());
    return order;
  };
  const Value x = in_label_order(b, left, of_left, joined(rows, summed));
  const Value y = in_label_order(b, right, of_right, joined(summed, columns));
  const auto matrices = [&](Value operand, const Dims& inner) {
    const std::int64_t first = std::ssize(batch), second = first + std::ssize(inner);
    Arg::List sizes{size_product(b, operand, first, second), size_product(b, operand, second, operand.rank())};
    if (first > 0) sizes.insert(sizes.begin(), size_product(b, operand, 0, first));
    const bool fits = first <= 1 && second == first + 1 && operand.rank() == second + 1;
    return fits ? operand : b.reshape(operand, std::move(sizes));
  };
  Value product = b(batch.empty() ? "aten.mm" : "aten.bmm", {matrices(x, rows), matrices(y, summed)});
  Arg::List sizes;
  for (std::int64_t d = 0; d < x.rank() - std::ssize(summed); ++d) sizes.push_back(b.size(x, d));
  for (std::int64_t d = y.rank() - std::ssize(columns); d < y.rank(); ++d) sizes.push_back(b.size(y, d));
  if (batch.size() > 1 || rows.size() != 1 || columns.size() != 1) product = b.reshape(product, std::move(sizes));
  return {in_label_order(b, product, joined(rows, columns), labels.result)};
}

/// attention(q, k, v) = softmax(scale * q kᵀ + mask) v, where a query whose keys are all masked gives zeros
inline Value attention_formula(Builder& b, const WideCall& call) {
  const Value mask = call.node.operand("attn_mask"), query = call.self();
  Arg scale = call.arg("scale");
  if (call.arg("enable_gqa") == true || (scale.is_none() && !query.size(-1).is_constant())) return {};
  if (scale.is_none()) scale = 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(query.size(-1).constant(), 1)));
  Value scores = scaled(b, b("aten.matmul", {query, b.transpose(call["key"], -2, -1)}), scale);
  const auto keep = [&](Value kept) {
    scores = b("aten.where.ScalarOther", {kept, scores, -std::numeric_limits<double>::infinity()});
  };
  if (mask && mask.dtype() == DType::boolean) keep(mask);
  if (mask && mask.dtype() != DType::boolean) scores = b.add(scores, call.widen(mask));
  if (call.arg("is_causal") == true) {
    const Arg sizes = Arg::list({b.size(query, -2), b.size(call.node.operand("key"), -2)});
    keep(b("aten.tril", {b("aten.ones", {sizes, {"dtype", DType::boolean}, {"device", query.meta().device}})}));
  }
  return b("aten.matmul", {b(mask ? "aten._safe_softmax" : "aten.softmax.int", {scores, -1}), call["value"]});
}

inline void add_product_decompositions(Decompositions& table) {
  table["aten.addmm"] = table["aten.baddbmm"] = decompose_scaled_product;
  table["aten.linear"] = decompose_linear;
  table["aten.matmul"] = decompose_matmul;
  for (const std::string name : {"mm", "bmm", "mv", "dot", "vdot"}) table["aten." + name] = same_call("aten.matmul");
  table["aten.outer"] = [](Builder& b, Node node) {
    return Values{b.mul(b.unsqueeze(node.operand(0), 1), node.operand(1))};
  };
  table["aten.einsum"] = table["aten.tensordot"] = decompose_contraction;
  table["aten.scaled_dot_product_attention"] = float_formula(attention_formula);
}

}  // namespace weft::inline v1::detail
