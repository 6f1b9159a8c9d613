#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {

Lower tuned_kernel(const OpDef& op) {
  static const LowerTable all = [] {
    LowerTable table;
    for (const auto add :
         {add_tuned_attention, add_tuned_bags, add_tuned_contractions, add_tuned_convolution, add_tuned_lookups,
          add_tuned_moves, add_tuned_norms, add_tuned_pointwise, add_tuned_products, add_tuned_reductions})
      add(table);
    return table;
  }();
  const Lower* found = find_by_op(all, op);
  return found ? *found : nullptr;
}

bool absorbs_activation(const OpDef& op) {
  const bool is_heavy =
      op.family == OpFamily::gemm || op.role == OpRole::convolution || op.param_index("normalized_shape");
  return is_heavy && tuned_kernel(op);
}

}  // namespace weft::inline v1::detail
