#pragma once

#include "weft/pass/pipeline.hpp"
#include "weft/passes/cleanup.hpp"
#include "weft/passes/freezing/binary_folding.hpp"
#include "weft/passes/freezing/concat_linear.hpp"
#include "weft/passes/freezing/constant_fold.hpp"
#include "weft/passes/freezing/prepack_weights.hpp"
#include "weft/passes/fusion/batch_conv_lhs.hpp"
#include "weft/passes/fusion/batch_layernorm.hpp"
#include "weft/passes/fusion/batch_linear.hpp"
#include "weft/passes/fusion/batch_linear_lhs.hpp"
#include "weft/passes/fusion/batch_pointwise.hpp"
#include "weft/passes/fusion/group_linear.hpp"
#include "weft/passes/pre_grad/across_views.hpp"
#include "weft/passes/pre_grad/efficient_conv_bn_eval.hpp"
#include "weft/passes/pre_grad/fuse_split_linear_add.hpp"
#include "weft/passes/pre_grad/identities.hpp"
#include "weft/passes/pre_grad/permute_fusion.hpp"
#include "weft/passes/pre_grad/remove_reshape.hpp"
#include "weft/passes/pre_grad/split_cat.hpp"
#include "weft/passes/reinplace/reinplace.hpp"

namespace weft::inline v1 {

/// Adds weft's passes to the context's `PassRegistry`.
inline Status register_standard_passes(Context& context) {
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
  return {};
}

/// The pipeline for a mode, in which the cost model decides each fusion. Run it under a contract of the same mode.
inline Pipeline standard_pipeline(Mode mode) {
  using namespace passes;
  Pipeline pipeline{{}, true};
  const auto add = [&](Stage stage, std::vector<Pass> more) {
    for (Pass& pass : more) {
      pass.stage = stage;
      pass.repeatable = true;
      pipeline.passes.push_back(std::move(pass));
    }
  };
  add(Stage::pre_grad, {remove_unused(), remove_identity(), unnecessary_dtype_convert(), remove_reshape(),
                        quant_lift_up(), split_cat(), fuse_split_linear_add()});
  // Computed weights, such as those under weight norm, are folded first, so that the next passes see plain constants.
  if (mode == Mode::frozen) add(Stage::pre_grad, {detail::constant_fold_pass(true)});
  // Before the fusions, which hide each layer from what follows it. The first takes the arithmetic around a batch norm
  // along, so that a weight is rounded once.
  if (mode == Mode::frozen) add(Stage::pre_grad, {detail::conv_bn_pass(true), binary_folding()});
  if (mode != Mode::frozen) add(Stage::pre_grad, {efficient_conv_bn_eval()});
  add(Stage::pre_grad, {detail::sink_cat_pass(true)});
  // The fusions up to the next `split_cat` are planned together, so their order only breaks ties.
  add(Stage::pre_grad, {batch_linear_lhs(), batch_linear(), batch_layernorm(), batch_tanh(), batch_sigmoid(),
                        batch_relu(), batch_pointwise()});
  add(Stage::post_grad, {batch_linear_post_grad(), group_linear(), batch_aten_add(), batch_aten_sub(), batch_aten_mul(),
                         batch_aten_div()});
  add(Stage::post_grad, {remove_reshape(), split_cat(), remove_reshape()});
  // After the fusions, since a linear that takes in a swap can no longer join a group.
  add(Stage::post_grad,
      {detail::linear_permute_pass(true), detail::permute_linear_pass(true), detail::permute_matmul_pass(true)});
  // Late, since a write keeps other nodes from moving, but before `constant_fold` hides the masks of core ATen's
  // scatters.
  if (mode != Mode::training) add(Stage::post_grad, {detail::reinplace_pass(mode == Mode::frozen)});
  if (mode == Mode::frozen) add(Stage::freezing, {batch_conv_lhs(), constant_fold(), detail::prepack_pass(true)});
  return pipeline;
}

}  // namespace weft::inline v1
