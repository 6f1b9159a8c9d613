#pragma once

#include "weft/pass/pipeline.hpp"
#include "weft/passes/cleanup.hpp"
#include "weft/passes/freezing/constant_fold.hpp"
#include "weft/passes/fusion/batch_linear.hpp"
#include "weft/passes/fusion/batch_linear_lhs.hpp"

namespace weft::inline v1 {

/// Adds weft's passes to the context's `PassRegistry`.
inline Status register_standard_passes(Context& context) {
  using namespace passes;
  for (const auto make :
       {remove_unused, batch_linear_lhs, batch_linear, batch_linear_post_grad, constant_fold, lower_to_aten}) {
    WEFT_TRY(context.registry<PassRegistry>().add(make()));
  }
  return {};
}

/// The pipeline for a mode, in which the cost model decides each fusion. Run it under a contract of the same mode.
inline Pipeline standard_pipeline(Mode mode) {
  using namespace passes;
  // A shared input comes first: one wide product reads it once, and a batch would stack it once for each member.
  Pipeline pipeline{{remove_unused(), batch_linear_lhs(), batch_linear(), batch_linear_post_grad()}, true};
  if (mode == Mode::frozen) pipeline.passes.push_back(constant_fold());
  return pipeline;
}

}  // namespace weft::inline v1
