#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/standard.hpp"

namespace weft::inline v1 {

WEFT_INLINE Status register_standard_passes(Context& context) {
  using namespace passes;
  for (const auto make : {remove_unused,
                          remove_identity,
                          remove_reshape,
                          split_cat,
                          fuse_split_linear_add,
                          fuse_conv_bn,
                          efficient_conv_bn_eval,
                          quant_lift_up,
                          sink_cat_after_pointwise,
                          linear_permute_fusion,
                          permute_linear_fusion,
                          permute_matmul_fusion,
                          batch_linear_lhs,
                          batch_linear,
                          batch_layernorm,
                          batch_tanh,
                          batch_sigmoid,
                          batch_relu,
                          batch_pointwise,
                          batch_linear_post_grad,
                          group_linear,
                          batch_aten_tanh,
                          batch_aten_sigmoid,
                          batch_aten_relu,
                          batch_aten_add,
                          batch_aten_sub,
                          batch_aten_mul,
                          batch_aten_div,
                          reinplace,
                          unnecessary_dtype_convert,
                          binary_folding,
                          concat_linear,
                          batch_conv_lhs,
                          constant_fold,
                          prepack_weights,
                          lower_to_aten}) {
    WEFT_TRY(context.registry<PassRegistry>().add(make()));
  }
  // A host that was written for an earlier release may have passes of its own under these names.
  for (const auto make : {remove_duplicates, merge_sums, flatten_matmul, batch_ops, batch_linear_padded, merge_views,
                          recompose_layers, transpose_weights, legalize, fuse_experts})
    WEFT_TRY(context.registry<PassRegistry>().add_fallback(make()));
  return {};
}

WEFT_INLINE Pipeline standard_pipeline(Mode mode) {
  using namespace passes;
  using passes::detail::with_default;
  Pipeline pipeline{{}, true};
  const auto add = [&](Stage stage, std::vector<Pass> more) {
    for (Pass& pass : more) {
      pass.stage = stage;
      pass.repeatable = true;
      // The cost model judges large groups, and a limit would only cut them into unequal parts.
      if (pass.request) pass = with_default(std::move(pass), "max_fuse_set_size", 4096);
      pipeline.passes.push_back(std::move(pass));
    }
  };
  const auto fallback = [](Pass pass) {
    pass.may_share_name = true;
    return pass;
  };
  // `remove_unused` runs again to drop the checks that stood before needless casts.
  add(Stage::pre_grad, {remove_unused(), remove_identity(), unnecessary_dtype_convert(), remove_unused(),
                        remove_reshape(), fallback(remove_duplicates()), fallback(recompose_layers()),
                        fallback(with_default(fuse_experts(), "only_if_profitable", true)), quant_lift_up(),
                        split_cat(), fuse_split_linear_add()});
  // Computed weights, such as those under weight norm, are folded first, so that the next passes see plain constants.
  if (mode == Mode::frozen) add(Stage::pre_grad, {with_default(constant_fold(), "only_weights", true)});
  // Adapters merge into their base weight before `binary_folding` would round their factors into them.
  add(Stage::pre_grad, {fallback(merge_sums())});
  // Folding into layers comes before the fusions, which would separate each layer from the ops that follow it.
  // `fuse_conv_bn` also folds the arithmetic around a batch norm, so that each weight is rounded only once.
  if (mode == Mode::frozen)
    add(Stage::pre_grad, {with_default(fuse_conv_bn(), "fold_arithmetic", true), binary_folding()});
  if (mode != Mode::frozen) add(Stage::pre_grad, {efficient_conv_bn_eval()});
  // An activation costs nothing once a fused op applies it, so the cost model is not consulted.
  Pass sink = with_default(sink_cat_after_pointwise(), "only_into_epilogues", true);
  sink.may_not_pay = false;
  add(Stage::pre_grad, {std::move(sink)});
  // Consecutive fusions are planned together and run as one sweep, so their order only breaks ties.
  add(Stage::pre_grad, {batch_linear_lhs(), batch_linear(), batch_layernorm(), batch_tanh(), batch_sigmoid(),
                        batch_relu(), batch_pointwise()});
  add(Stage::post_grad, {batch_linear_post_grad(), group_linear(), batch_aten_add(), batch_aten_sub(), batch_aten_mul(),
                         batch_aten_div(), fallback(batch_ops())});
  if (mode == Mode::frozen) add(Stage::post_grad, {fallback(batch_linear_padded())});
  add(Stage::post_grad, {remove_reshape(), split_cat(), remove_reshape()});
  // The fusions may have stacked the same operands twice, and leave sums of the pieces of their results.
  add(Stage::post_grad, {fallback(remove_duplicates()), fallback(merge_sums()), fallback(merge_views())});
  // The permute fusions come after the other fusions, since a linear that has absorbed a transpose can no longer join a
  // group.
  for (const auto make : {linear_permute_fusion, permute_linear_fusion, permute_matmul_fusion})
    add(Stage::post_grad, {with_default(make(), "only_if_profitable", true)});
  // `reinplace` runs late, because a write keeps other nodes from moving. It must still precede the full
  // `constant_fold`, which folds the masks by which `reinplace` recognises the scatters of core ATen.
  if (mode != Mode::training)
    add(Stage::post_grad,
        {with_default(with_default(reinplace(), "batched_pointwise", true), "skip_constants", mode == Mode::frozen)});
  if (mode == Mode::frozen)
    add(Stage::freezing, {batch_conv_lhs(), constant_fold(), fallback(flatten_matmul()), fallback(transpose_weights()),
                          with_default(prepack_weights(), "require_fused_ops", true)});
  return pipeline;
}

}  // namespace weft::inline v1
