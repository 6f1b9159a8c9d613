// Matrix products. Their results are contiguous, whatever the strides of the operands.
#pragma once

#include "weft/detail/ops/batch/products.hpp"
#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline Result<Sizes> matmul_sizes(const Sizes& a, const Sizes& b) {
  if (a.empty() || b.empty()) return invalid("an operand has no dimensions");
  if (!possibly(equal(a.back(), b[b.size() - std::min<std::size_t>(b.size(), 2)]))) {
    return invalid("{} cannot be multiplied with {}", to_string(a), to_string(b));
  }
  const auto batch = [](const Sizes& s) {
    return Sizes(s.begin(), s.end() - std::min<std::ptrdiff_t>(std::ssize(s), 2));
  };
  WEFT_ASSIGN(Sizes sizes, broadcast(batch(a), batch(b)));
  if (a.size() > 1) sizes.push_back(a[a.size() - 2]);
  if (b.size() > 1) sizes.push_back(b.back());
  return sizes;
}

inline Status add_product_result(Call& call, const TensorMeta& a, const TensorMeta& b, const TensorMeta* bias) {
  // Under autocast the operands' dtypes may differ, and then they do not determine the result's dtype.
  if (a.dtype != b.dtype || (bias && bias->dtype != a.dtype)) return unsupported("the operands differ in dtype");
  WEFT_ASSIGN(Sizes sizes, matmul_sizes(a.sizes, b.sizes));
  if (bias) WEFT_TRY(check_expands(bias->sizes, sizes));
  return call.result(contiguous_tensor(a.dtype, std::move(sizes), a.device));
}

inline Status add_linear_result(Call& call, const TensorMeta& input, const TensorMeta& weight, const TensorMeta* bias) {
  WEFT_TRY(check_rank(weight, 1, 2));
  if (bias && bias->rank() > input.rank())
    return unsupported("the bias has a higher rank than the input, which PyTorch accepts only in some cases");
  return add_product_result(call, input, {weight.dtype, Sizes(weight.sizes.rbegin(), weight.sizes.rend())}, bias);
}

/// Returns the definition of `mm`, `addmm`, `bmm` or `baddbmm`. Each takes an optional bias, and then two operands that
/// have `rank` dimensions.
inline OpDef product_op(std::int64_t rank) {
  const auto infer = [rank](Call& call) -> Status {
    const std::vector<const TensorMeta*>& operands = call.tensors();
    const TensorMeta &a = *operands[operands.size() - 2], &b = *operands.back();
    WEFT_TRY(check_rank(a, rank, rank));
    WEFT_TRY(check_rank(b, rank, rank));
    if (rank == 3 && !possibly(equal(a.size(0), b.size(0)))) return invalid("the batch sizes differ");
    return add_product_result(call, a, b, operands.size() == 3 ? operands[0] : nullptr);
  };
  const auto flow = [](Node call, std::size_t index) {
    const bool is_bias = index == 0 && call.op().param_index("beta") && may_be_unscaled(call, "beta");
    return is_bias ? GradientFlow::same : GradientFlow::fresh;
  };
  return {.infer = infer,
          .family = OpFamily::gemm,
          .layout_use = LayoutUse::none,
          .role = rank == 3 ? OpRole::batched_product : OpRole::none,
          .gradient_flow = flow,
          .batch = product_rule()};
}

inline Status infer_transposed_matmul(Call& call) {
  TensorMeta a = call.self(), b = call.tensor("other");
  for (const auto& [operand, name] : {std::pair{&a, "transpose_self"}, {&b, "transpose_other"}}) {
    if (!call.flag(name)) continue;
    WEFT_TRY(check_rank(*operand, 2));
    std::swap(operand->sizes.end()[-2], operand->sizes.back());
  }
  return add_product_result(call, a, b, nullptr);
}

inline void add_gemm_ops(OpTable& table) {
  table.add("aten.mm(Tensor self, Tensor mat2)", product_op(2));
  table.add("aten.addmm(Tensor self, Tensor mat1, Tensor mat2, Scalar beta=1, Scalar alpha=1)", product_op(2));
  table.add("aten.bmm(Tensor self, Tensor mat2)", product_op(3));
  table.add("aten.baddbmm(Tensor self, Tensor batch1, Tensor batch2, Scalar beta=1, Scalar alpha=1)", product_op(3));

  OpDef op{.family = OpFamily::gemm, .layout_use = LayoutUse::none, .batch = product_rule()};
  op.infer = [](Call& call) { return add_product_result(call, call.self(), call.tensor("other"), nullptr); };
  table.add("aten.matmul(Tensor self, Tensor other)", op);
  op.infer = [](Call& call) {
    return add_linear_result(call, call.self(), call.tensor("weight"), call.meta(call.arg("bias")));
  };
  op.gradient_flow = flows_to(2);
  table.add("aten.linear(Tensor input, Tensor weight, Tensor? bias=None)", op);
  op.gradient_flow = nullptr;
  op.batch = {};

  // `weft.transposed_matmul` is a `matmul` that can read either operand with its last two dimensions swapped.
  op.infer = infer_transposed_matmul;
  op.lower = [](Builder& b, Node node) {
    const Value left = node.arg("transpose_self") == true ? b.transpose(node.operand(0), -2, -1) : node.operand(0);
    const Value right = node.arg("transpose_other") == true ? b.transpose(node.operand(1), -2, -1) : node.operand(1);
    return Values{b("aten.matmul", {left, right})};
  };
  table.add("weft.transposed_matmul(Tensor self, Tensor other, bool transpose_self, bool transpose_other)", op);
}

}  // namespace weft::inline v1::detail
