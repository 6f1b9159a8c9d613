#pragma once

#include "weft/detail/ops/batch/channels.hpp"
#include "weft/detail/ops/batch/dims.hpp"
#include "weft/detail/ops/batch/elementwise.hpp"
#include "weft/detail/ops/batch/joins.hpp"
#include "weft/ops/batch_rule.hpp"

namespace weft::inline v1 {

WEFT_INLINE const BatchRule* batch_rule(const OpDef& op) {
  using namespace detail;
  using enum OpRole;
  static const BatchRule elementwise = elementwise_rule();
  static const std::map<OpRole, BatchRule> by_role{{cast, elementwise},
                                                   {cast_like, elementwise},
                                                   {expand, {batch_expand}},
                                                   {transpose, {batch_permute}},
                                                   {permute, {batch_permute}},
                                                   {diagonal, dims_rule()},
                                                   {select, dims_rule()},
                                                   {slice, dims_rule()},
                                                   {cat, {batch_cat, pass_helpers::is_plain_join}},
                                                   {stack, {batch_stack, pass_helpers::is_plain_join}},
                                                   {convolution, convolution_rule()},
                                                   {transposed_convolution, convolution_rule()},
                                                   {batch_norm, channels_rule()},
                                                   {layer_norm, {batch_layer_norm}}};
  if (op.batch.build) return &op.batch;
  if (const auto found = by_role.find(op.role); found != by_role.end()) return &found->second;
  return op.family == OpFamily::pointwise ? &elementwise : nullptr;
}

}  // namespace weft::inline v1
