// The distances between all pairs of rows.
#pragma once

#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline Status infer_cdist(Call& call) {
  const TensorMeta &a = call.self(), &b = call.tensor("x2");
  WEFT_TRY(check_rank(a, 2));
  WEFT_TRY(check_rank(b, 2));
  if (a.dtype != b.dtype) return unsupported("the operands differ in dtype");
  WEFT_ASSIGN(Sizes sizes, broadcast({a.sizes.begin(), a.sizes.end() - 2}, {b.sizes.begin(), b.sizes.end() - 2}));
  sizes.insert(sizes.end(), {a.size(-2), b.size(-2)});
  return add_plain_result(call, a.dtype, std::move(sizes));
}

inline Status infer_pdist(Call& call) {
  WEFT_TRY(check_rank(call.self(), 2, 2));
  const Size rows = call.self().size(0);
  return add_plain_result(call, call.self().dtype, {floor_div(rows * (rows - 1), 2)});
}

inline void add_distance_ops(OpTable& table) {
  const auto add = [&](std::string_view schema, Status (*infer)(Call&), LayoutUse layout_use) {
    // The distance of order 0 counts the elements that differ.
    table.add(schema, {.infer = infer,
                       .family = OpFamily::reduction,
                       .layout_use = layout_use,
                       .is_discontinuous = [](Node call) { return call.arg("p").number() == 0; },
                       .finite_derivative = false});
  };
  add("aten.cdist(Tensor x1, Tensor x2, float p=2.0, int? compute_mode=None)", infer_cdist, LayoutUse::inferred);
  add("aten._cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode)", infer_cdist, LayoutUse::inferred);
  add("aten.pdist(Tensor self, float p=2.0)", infer_pdist, LayoutUse::inferred);
  // This op fails unless its operand is contiguous.
  add("aten._pdist_forward(Tensor self, float p=2.0)", infer_pdist, LayoutUse::opaque);
}

}  // namespace weft::inline v1::detail
