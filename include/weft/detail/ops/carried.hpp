// What is known of some ATen ops that weft only carries, beyond the effects that their calls declare.
#pragma once

#include "weft/ir/context.hpp"

namespace weft::inline v1::detail {

inline void add_carried_ops(Context& context) {
  CarriedOps& ops = context.registry<CarriedOps>();
  // These can reach elements of a storage that lie outside the tensor which they are given, or can tell its size.
  ops.addressing.insert({"aten.as_strided",
                         "aten.as_strided_",
                         "aten.as_strided_copy",
                         "aten.as_strided_scatter",
                         "aten._reshape_alias",
                         "aten._reshape_alias_copy",
                         "aten.resize",
                         "aten.resize_",
                         "aten.resize_as",
                         "aten.resize_as_",
                         "aten._resize_output",
                         "aten._resize_output_",
                         "aten.set",
                         "aten.set_",
                         "aten.is_set_to",
                         "aten._has_same_storage_numel",
                         "prims.as_strided",
                         "prims.as_strided_scatter",
                         "prims.resize",
                         "inductor._reinterpret_tensor",
                         "inductor._alloc_from_pool",
                         "inductor.resize_storage_bytes_"});
  // Ops that make integers of floats, such as `bucketize`, need no entry.
  ops.discontinuous.insert({"aten.round",
                            "aten.round_",
                            "aten.special_round",
                            "aten.fix",
                            "aten.fix_",
                            "aten.sgn",
                            "aten.sgn_",
                            "aten.heaviside",
                            "aten.heaviside_",
                            "aten.copysign",
                            "aten.copysign_",
                            "aten.floor_divide",
                            "aten.floor_divide_",
                            "aten.remainder",
                            "aten.divide",
                            "aten.divide_",
                            "aten.grid_sampler",
                            "aten.grid_sampler_2d",
                            "aten.grid_sampler_3d",
                            "aten.histc",
                            "aten.histogram",
                            "aten.histogramdd",
                            "aten._histogramdd_from_bin_tensors",
                            "aten.mode",
                            "aten._unique",
                            "aten._unique2",
                            "aten.unique_dim",
                            "aten.unique_consecutive",
                            "aten.fake_quantize_per_tensor_affine",
                            "aten.fake_quantize_per_tensor_affine_cachemask",
                            "aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
                            "aten.fake_quantize_per_channel_affine",
                            "aten.fake_quantize_per_channel_affine_cachemask",
                            "aten._fake_quantize_learnable_per_tensor_affine",
                            "aten._fake_quantize_learnable_per_channel_affine",
                            "aten.fused_moving_avg_obs_fake_quant",
                            "aten._fused_moving_avg_obs_fq_helper",
                            "aten._fused_moving_avg_obs_fq_helper_functional",
                            "quantized_decomposed.fake_quant_per_channel"});
  // Ops on complex tensors, such as `conj`, need no entry.
  ops.lazy.insert({"aten._neg_view", "aten._efficientzerotensor"});
}

}  // namespace weft::inline v1::detail
