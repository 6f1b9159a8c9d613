// Traits of some PyTorch and ONNX ops that have no definition in weft. weft carries such ops through a graph as unknown
// ops, and would otherwise know only the effects that their calls declare.
#pragma once

#include "weft/detail/ir/schema.hpp"
#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline void add_carried_ops(Context& context) {
  using Names = std::set<std::string, std::less<>>;
  // These ops can reach elements of a storage that lie outside their operand, or can observe the storage's size.
  Names addressing({"aten.as_strided",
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
  // The results of these ops can jump when an operand is rounded differently. An op that turns floats into integers,
  // such as `bucketize`, counts as discontinuous without an entry.
  Names discontinuous({"aten.round",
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
                       "quantized_decomposed.fake_quant_per_channel",
                       "onnx.Bernoulli",
                       "onnx.Ceil",
                       "onnx.Floor",
                       "onnx.GridSample",
                       "onnx.Hardmax",
                       "onnx.If",
                       "onnx.Loop",
                       "onnx.Mod",
                       "onnx.Round",
                       "onnx.Scan",
                       "onnx.Shrink",
                       "onnx.Sign",
                       "onnx.ThresholdedRelu",
                       "onnx.Unique"});
  context.registry<CarriedOps>().add_traits = [addressing = std::move(addressing),
                                               discontinuous = std::move(discontinuous)](OpDef& op,
                                                                                         bool has_scalar_operand) {
    const std::string_view name = std::string_view(op.name).substr(0, op.name.find('.', op.name.find('.') + 1));
    if (addressing.contains(name)) op.layout_use = LayoutUse::addresses;
    if (discontinuous.contains(name)) op.is_discontinuous = every_call;
    // Ops such as `conj` need no entry, because the storage analysis assumes that every result of an unknown op on
    // complex tensors may be lazy.
    op.lazy_results = name == "aten._neg_view" || name == "aten._efficientzerotensor";
    op.differentiable = name != "aten.detach_";
    // An ATen op that has scalar operands but no tensors is a check of sizes, and changes no global state.
    if (has_scalar_operand && name.starts_with("aten.")) op.barrier = false;
  };
}

}  // namespace weft::inline v1::detail
