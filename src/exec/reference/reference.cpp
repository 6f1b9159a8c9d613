#include "exec/reference/reference.hpp"

namespace weft::inline v1::detail {

const Kernel* reference_kernel(const OpDef& op) {
  static const KernelTable all = [] {
    KernelTable table;
    for (const auto add :
         {add_reference_bags, add_reference_contractions, add_reference_convolution, add_reference_copies,
          add_reference_indexing, add_reference_layers, add_reference_norms, add_reference_pointwise,
          add_reference_pooling, add_reference_products, add_reference_quantized, add_reference_rearrangements,
          add_reference_reductions, add_reference_resampling, add_reference_scale, add_reference_sorting})
      add(table);
    return table;
  }();
  return find_by_op(all, op);
}

Result<Step> prepare_reference(const KernelCall& call) {
  const bool only_moves = call.op.family == OpFamily::copy || call.op.family == OpFamily::view;
  DType last = DType::f32;
  if (!only_moves && !call.all_views([&](const View& view) { return is_computable(last = view.dtype); }))
    return unsupported("weft does not compute with {}", to_string(last));
  // An empty result needs no work, and its other dimensions may be too large for the tables that kernels build.
  if (call.results.size() == 1 && call.result().numel() == 0) return in_sequence({});
  const Kernel* kernel = reference_kernel(call.op);
  Step step = kernel ? (*kernel)(call) : nullptr;
  return step ? Result<Step>(std::move(step)) : unsupported("there is no kernel for {}", call.op.name);
}

}  // namespace weft::inline v1::detail
