// The batch rules of matrix products.
//
// An operand that all members share is never repeated. The other operand's members become more rows or more columns of
// one plain product instead. Only members that share neither operand need a batched product.
#pragma once

#include "weft/detail/ops/batch/elementwise.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail {

/// Returns a factor of a product that may have the parameters `alpha` and `beta`.
inline Arg factor_of(Node product, std::string_view name) {
  return product.arg(name).is_none() || product.arg(name).number() == 1.0 ? 1 : product.arg(name);
}

/// Swaps the last two dimensions of each member's value.
inline Bundle transposed(Batch& batch, Bundle x) {
  if (x.axis > x.rank() - 2) x = {batch.along(x, 0), 0};
  return {batch.builder().transpose(x.value, -2, -1), x.axis};
}

/// Returns rows · matrix + bias, where the matrix is [n, k] if `is_weight`, and otherwise [k, n].
inline Value plain_product(Batch& batch, Value rows, Value matrix, bool is_weight, Value bias) {
  Builder& b = batch.builder();
  if (!b.ok()) return {};
  if (is_weight && (rows.rank() <= 2 || is_contiguous(rows.meta()))) return b.linear(rows, matrix, bias);
  // The rows are merged explicitly, since `matmul` would otherwise expand a matrix that does not require grad.
  const Value flat = rows.rank() == 1 ? b.unsqueeze(rows, 0) : batch.merge(rows, 0, rows.rank() - 2);
  const Arg beta = factor_of(batch.first(), "beta"), alpha = factor_of(batch.first(), "alpha");
  const Value y = is_weight ? b.linear(flat, matrix, bias)
                  : bias    ? b("aten.addmm", {bias, flat, matrix, beta, alpha})
                            : b("aten.mm", {flat, matrix});
  Sizes sizes = rows.sizes();
  sizes.back() = y.size(-1);
  return batch.reshape({y}, sizes).value;
}

/// Returns left · right + bias, for two stacks of matrices. `bias` may be null.
inline Value stacked_product(Batch& batch, Value left, Value right, Value bias) {
  Builder& b = batch.builder();
  const Arg beta = factor_of(batch.first(), "beta"), alpha = factor_of(batch.first(), "alpha");
  if (!bias) return b("aten.bmm", {left, right});
  // `baddbmm` first copies the bias into its result, which takes a kernel that a fused addition does not need.
  if (batch.fuses_pointwise() && batch.may_round_twice() && beta == 1 && alpha == 1)
    return b.add(b("aten.bmm", {left, right}), bias);
  return b("aten.baddbmm", {bias, left, right, beta, alpha});
}

/// Returns the biases as one tensor that broadcasts to [members, rows, columns], where the rows are all dimensions of
/// `inputs` between the first and the last.
inline Value stacked_biases(Batch& batch, Values biases, Value inputs, Value right) {
  Builder& b = batch.builder();
  Arg::List full = b.sizes(inputs);
  full.back() = b.size(right, 2);
  if (std::ranges::any_of(biases, [&](Value bias) { return bias.sizes() != biases[0].sizes(); })) {
    for (Value& bias : biases) bias = b.expand(bias, {full.begin() + 1, full.end()});
  }
  const bool is_one_row = biases[0].rank() == 0 || biases[0].meta().numel() == biases[0].size(-1);
  const std::int64_t rank = is_one_row ? std::max<std::int64_t>(biases[0].rank(), 2) : inputs.rank() - 1;
  Value all = batch.broadcast({batch.stacked(biases), 0}, rank, 0);
  if (!is_one_row && all.rank() > 3) all = b.expand(all, full);
  return batch.merge(all, 1, all.rank() - 2);
}

/// x_i · m_i + b_i, for rows x of any rank. A matrix m is [n, k] if `is_weight`, and a vector counts as [1, k].
inline Bundle batch_rows_times_matrix(Batch& batch, Bundle x, const Values& matrices, bool is_weight,
                                      const Values& biases) {
  Builder& b = batch.builder();
  is_weight |= matrices[0].rank() == 1;
  Bundle m = batch.bundle(matrices, x.axis || is_weight ? 0 : 1);
  if (m.rank() == 1) m = batch.reshape(m, {1, matrices[0].size(0)});
  if (!b.ok()) return {};
  // Live weights that are stored as [k, n] are joined in that form, which copies whole rows and not single elements.
  if (is_weight && !x.axis && m.axis == 0 && m.value.meta().layout && m.value.meta().layout->strides[1] == 1 &&
      m.value.meta().layout->strides[2] != 1 && !batch.is_constant(m.value)) {
    m = transposed(batch, m);
    is_weight = false;
  }
  const std::int64_t columns = is_weight ? 0 : 1;
  Sizes sizes = x.sizes();
  sizes.back() = m.sizes()[columns];
  const bool has_plain_bias =
      !biases[0] || std::ranges::all_of(biases, [&](Value bias) { return bias.sizes() == Sizes{sizes.back()}; });

  if (x.axis && !m.axis && has_plain_bias && batch.is_shared(biases)) {
    const std::int64_t axis = x.axis == x.rank() ? 0 : *x.axis;
    return {plain_product(batch, batch.along(x, axis), m.value, is_weight, biases[0]), axis};
  }
  if (!x.axis && m.axis && has_plain_bias) {
    const Value wide = batch.merge(batch.along(m, columns), columns, columns + 1);
    const Value bias = biases[0] ? batch.merge(batch.stacked(biases), 0, 1) : Value();
    sizes.insert(sizes.end() - 1, batch.count());
    return {batch.reshape({plain_product(batch, x.value, wide, is_weight, bias)}, sizes).value, x.rank() - 1};
  }
  Value right = is_weight ? b.transpose(batch.along(m, 0), 1, 2) : batch.along(m, 0);
  // On a CPU, a product of few rows is faster if the matrix is stored as [k, n]. For frozen weights that costs nothing.
  if (m.axis && right.meta().layout && right.meta().device == Device{} && !batch.fuses_pointwise() &&
      batch.is_constant(right) && !is_contiguous(right.meta()))
    right = b.contiguous_copy(right);
  const Value inputs = x.rank() == 1 ? b.unsqueeze(batch.along(x, 0), 1) : batch.along(x, 0);
  if (!b.ok()) return {};
  const Value left = batch.merge(inputs, 1, inputs.rank() - 2);
  const Value bias = biases[0] ? stacked_biases(batch, biases, inputs, right) : Value();
  return batch.reshape({stacked_product(batch, left, right, bias), 0}, sizes);
}

/// a_i · b_i + c_i, where both a and b are batches of matrices
inline Bundle batch_batches(Batch& batch, const Values& lefts, const Values& rights, const Values& biases) {
  Builder& b = batch.builder();
  const Sizes& sizes = batch.first().result().sizes();
  const std::int64_t rank = std::ssize(sizes);
  const Bundle left = batch.bundle(lefts), right = batch.bundle(rights);
  if (!biases[0] && (!left.axis || !right.axis)) {
    const Bundle& own = left.axis ? left : right;
    const std::int64_t dim = own.rank() - (left.axis ? 2 : 1), axis = rank - (left.axis ? 2 : 1);
    const Value more = batch.merge(batch.along(own, dim), dim, dim + 1);
    Sizes all = sizes;
    all.insert(all.begin() + axis, batch.count());
    return {batch.reshape({batch.call({left.axis ? more : left.value, left.axis ? right.value : more})[0]}, all).value,
            axis};
  }
  // The copies that `matmul` would make are built as nodes, so that the cost model sees them.
  const std::int64_t axis = left.rank() == rank && left.axis <= rank - 2 ? left.axis.value_or(0) : 0;
  const Value a = batch.broadcast(left, rank, axis), c = batch.broadcast(right, rank, axis);
  const auto flat = [&](Value x) {
    Arg::List full(rank + 1, -1);
    for (std::int64_t d = 0; d < rank - 1; ++d) {
      const Size wanted = d == axis ? batch.count() : sizes[d > axis ? d - 1 : d];
      if (x.size(d - rank - 1) == wanted) continue;
      full[d] = wanted.is_constant() ? wanted.constant() : b.size(a.size(d - rank - 1) == wanted ? a : c, d - rank - 1);
    }
    const bool is_full = std::ranges::count(full, Arg(-1)) == rank + 1 && x.rank() == rank + 1;
    for (std::int64_t d = x.rank(); d <= rank && !is_full; ++d) x = b.unsqueeze(x, 0);
    return batch.merge(is_full ? x : b.expand(x, std::move(full)), 0, rank - 2);
  };
  const Value bias = biases[0] ? flat(broadcast_operand(batch, biases, rank, axis)) : Value();
  Sizes all = sizes;
  all.insert(all.begin() + axis, batch.count());
  const Value flat_left = flat(a), flat_right = flat(c);
  return {batch.reshape({stacked_product(batch, flat_left, flat_right, bias)}, all).value, axis};
}

/// Replaces each of `operands` with the matrix that it repeats, provided that all of them repeat one.
inline void unexpand(Values& operands) {
  Values matrices;
  for (const Value operand : operands) matrices.push_back(pass_helpers::expanded_matrix(operand));
  if (std::ranges::count(matrices, Value()) == 0) operands = std::move(matrices);
}

/// The rule of `linear`, `matmul`, `mm`, `addmm`, `bmm` and `baddbmm`.
inline void batch_product(Batch& batch) {
  const OpDef& op = batch.first().op();
  const bool is_linear = op.param_index("weight").has_value(), adds = op.param_index("beta").has_value();
  Values lefts = batch.operands(adds ? 1 : 0), rights = batch.operands(adds ? 2 : 1);
  const Values biases = batch.operands(adds ? "self" : "bias");
  if (op.role == OpRole::batched_product && !adds) unexpand(rights);
  if (op.role == OpRole::batched_product && !adds && rights[0].rank() > 2) unexpand(lefts);
  Bundle y;
  if (rights[0].rank() <= 2) {
    y = batch_rows_times_matrix(batch, batch.bundle(lefts), rights, is_linear, biases);
  } else if (lefts[0].rank() <= 2) {
    // m · x = (xᵀ · mᵀ)ᵀ
    y = transposed(batch, batch_rows_times_matrix(batch, transposed(batch, batch.bundle(rights)), lefts, true, biases));
  } else {
    y = batch_batches(batch, lefts, rights, biases);
  }
  batch.result(batch.reshape(y, batch.first().result().sizes()));
}

inline BatchRule product_rule() {
  // With an alpha of 0, some of ATen's kernels ignore the NaNs of the product and others do not.
  const auto accepts = [](Node node) {
    return factor_of(node, "alpha").number().value_or(0) != 0 && !(node.operand("bias") && node.operand(1).rank() == 1);
  };
  return {batch_product, accepts};
}

}  // namespace weft::inline v1::detail
