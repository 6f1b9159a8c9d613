// The ops that the GPU has kernels for. This header needs nothing of CUDA, so that any build can list those ops.
#pragma once

#include "exec/cuda/loop.hpp"
#include "exec/kernel/moves.hpp"

namespace weft::inline v1::detail::gpu {

inline const Formula* formula_of(const OpDef& op) {
#define WEFT_ROW(name, expression) {#name, Formula::name},
  static const std::map<std::string, Formula, std::less<>> all = {
      WEFT_GPU_FORMULAS(WEFT_ROW){"aten.max.other", Formula::maximum}, {"aten.min.other", Formula::minimum}};
#undef WEFT_ROW
  return find_by_op(all, op);
}

inline const LineOp* line_op_of(const OpDef& op) {
  using enum LineOp;
  static const std::map<std::string, LineOp, std::less<>> all = {{"sum", sum},
                                                                 {"mean", mean},
                                                                 {"amax", max},
                                                                 {"amin", min},
                                                                 {"aten.max", max},
                                                                 {"aten.min", min},
                                                                 {"linalg_vector_norm", norm},
                                                                 {"var", variance},
                                                                 {"std", deviation},
                                                                 {"logsumexp", log_sum_exp},
                                                                 {"softmax", softmax},
                                                                 {"_softmax", softmax},
                                                                 {"_safe_softmax", safe_softmax},
                                                                 {"log_softmax", log_softmax},
                                                                 {"_log_softmax", log_softmax},
                                                                 {"layer_norm", layer_norm},
                                                                 {"native_layer_norm", layer_norm},
                                                                 {"rms_norm", rms_norm}};
  return find_by_op(all, op);
}

/// Whether the pointwise kernel computes the op, which is then a formula, an activation or a fill.
inline bool is_pointwise(const OpDef& op) {
  const bool is_activation = fused::activation_of(op, "none") != nullptr;
  return formula_of(op) || is_activation || find_by_op(fillers(), op);
}

inline bool works_on_lines(const OpDef& op) { return line_op_of(op) != nullptr; }

inline bool is_product_op(const OpDef& op) {
  return op.is_known() && std::ranges::count(product_ops, kernel_name(op)) > 0;
}

inline bool has_kernel(const Context& /*context*/, const OpDef& op) {
  return op.role == OpRole::grouped || op.role == OpRole::foreach || is_product_op(op) || find_by_op(movers(), op) ||
         is_pointwise(op) || works_on_lines(op);
}

}  // namespace weft::inline v1::detail::gpu
