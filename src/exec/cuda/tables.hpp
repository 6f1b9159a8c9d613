// The ops that the GPU has kernels for. This header needs nothing of CUDA, so that any build can list those ops.
#pragma once

#include "exec/cuda/loop.hpp"
#include "exec/kernel/lookups.hpp"
#include "exec/kernel/moves.hpp"
#include "exec/kernel/routed_product.hpp"
#include "exec/reference/reference.hpp"

namespace weft::inline v1::detail::gpu {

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
                                                                 {"var_mean", variance},
                                                                 {"std", deviation},
                                                                 {"std_mean", deviation},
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

/// The ways in which ops become loops. Each is a function of `LoopLowering`.
enum class OpGroup { pointwise, masked_fill, glu, fill, move, pieces, lookup, lines, sort, product, routed, experts };

inline const OpGroup* group_of(const OpDef& op) {
  using enum OpGroup;
  static const auto all = [] {
    std::map<std::string, OpGroup, std::less<>> table{
        {"masked_fill", masked_fill},  {"glu", glu}, {"sort", sort}, {"argsort", sort}, {"topk", sort},
        {"weft.expert_layer", experts}};
    for (const std::string& name : pointwise_ops()) table[name] = pointwise;
    for (const auto& [name, value] : fillers()) table[name] = fill;
    for (const auto& [name, mover] : movers()) table[name] = move;
    for (const auto& [name, cut] : piecewise_ops()) table[name] = pieces;
    for (const auto& [name, describe] : lookups()) table[name] = lookup;
    for (const char* name : product_ops) table[name] = product;
    for (const char* name : routed_product_ops) table[name] = routed;
    return table;
  }();
  static constexpr OpGroup on_lines = lines;
  return line_op_of(op) ? &on_lines : find_by_op(all, op);
}

inline bool has_kernel(const Context& /*context*/, const OpDef& op) {
  return op.role == OpRole::grouped || op.role == OpRole::foreach || group_of(op);
}

}  // namespace weft::inline v1::detail::gpu
