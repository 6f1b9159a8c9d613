// Ops that normalise sets of elements, and then scale and shift them.
#pragma once

#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ops/batch/channels.hpp"
#include "weft/detail/ops/batch/elementwise.hpp"
#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

inline Status check_normalized_shape(const Call& call) {
  const TensorMeta& input = call.self();
  WEFT_ASSIGN(const Sizes shape, call.sizes("normalized_shape"));
  WEFT_TRY(check_rank(input, std::max<std::int64_t>(std::ssize(shape), 1)));
  bool matches = !sizes_conflict(Sizes(input.sizes.end() - std::ssize(shape), input.sizes.end()), shape);
  for (const TensorMeta* affine : std::span(call.tensors()).subspan(1))
    matches &= !sizes_conflict(affine->sizes, shape);
  return matches ? Status() : invalid("an operand does not match the normalised shape {}", to_string(shape));
}

inline Status check_one_for_each_channel(const Call& call) {
  const Size channels = call.self().size(1);
  for (const TensorMeta* operand : std::span(call.tensors()).subspan(1)) {
    if (!possibly(equal(operand->numel(), channels)))
      return invalid("{} does not hold one value for each of {} channels", to_string(operand->sizes),
                     to_string(channels));
  }
  return {};
}

inline Status infer_layer_norm(Call& call, bool with_statistics) {
  const TensorMeta& input = call.self();
  WEFT_TRY(check_normalized_shape(call));
  Sizes outer(input.sizes.begin(), input.sizes.end() - std::ssize(call.arg("normalized_shape").items()));
  WEFT_TRY(call.result(input.dtype, input.sizes));
  outer.resize(input.sizes.size(), 1);
  for (int i = 0; with_statistics && i < 2; ++i) WEFT_TRY(call.varying_result(input.dtype, outer));
  return {};
}

inline Status infer_batch_norm(Call& call, bool with_statistics) {
  const TensorMeta& input = call.self();
  WEFT_TRY(check_rank(input, 2));
  WEFT_TRY(check_one_for_each_channel(call));
  const bool returns_running = call.op().name.ends_with("_functional");
  // In training the op updates the running statistics, although ATen's schema does not mark them as written.
  for (const std::string_view name : {"running_mean", "running_var"}) {
    if (call.flag("training") && call.has(name) && !returns_running) call.set_written(name);
  }
  TensorMeta meta = contiguous_tensor(input.dtype, input.sizes, input.device);
  if (!is_contiguous(input)) meta.layout.reset();
  WEFT_TRY(call.result(std::move(meta)));
  const Sizes saved{call.flag("training") ? input.size(1) : 0};
  for (int i = 0; with_statistics && i < 2; ++i) WEFT_TRY(call.varying_result(input.dtype, saved));
  for (const std::string_view name : {"running_mean", "running_var"}) {
    if (returns_running) WEFT_TRY(call.varying_result(call.tensor(name).dtype, call.tensor(name).sizes));
  }
  return {};
}

/// Infers a group norm or an instance norm. An instance norm is a group norm with one group for each channel.
inline Status infer_group_norm(Call& call, bool with_statistics) {
  const TensorMeta& input = call.self();
  WEFT_TRY(check_rank(input, 2));
  if (call.has("running_mean") || call.has("running_var") || call.arg("use_input_stats") == false)
    return unsupported("the norm has running statistics");
  WEFT_TRY(check_one_for_each_channel(call));
  WEFT_ASSIGN(const Size groups, call.size(with_statistics ? "group" : "num_groups", input.size(1)));
  if (input.size(1) == 0) return unsupported("the input has no channels");
  if (surely(less(groups, 1)) || !possibly(equal(mod(input.size(1), groups), 0)))
    return invalid("{} channels do not form {} groups", to_string(input.size(1)), to_string(groups));
  WEFT_TRY(add_plain_result(call, input.dtype, input.sizes));
  for (int i = 0; with_statistics && i < 2; ++i) WEFT_TRY(call.varying_result(input.dtype, {input.size(0), groups}));
  return {};
}

inline Status infer_rms_norm(Call& call) {
  WEFT_TRY(check_normalized_shape(call));
  if (call.has("weight") && call.tensor("weight").dtype != call.self().dtype) return unsupported("the dtypes differ");
  return add_plain_result(call, call.self().dtype, call.self().sizes);
}

/// Infers v * g / |v|, with one norm for each index along `dim`. A `dim` of -1 means a single norm over all of v.
inline Status infer_weight_norm(Call& call, bool with_norms) {
  const TensorMeta &v = call.self(), &g = call.tensor("g");
  const auto dim = call.arg("dim").value_or(v.rank());
  Sizes norms(dim == -1 ? 0 : v.sizes.size(), 1);
  if (dim >= 0 && dim < v.rank()) norms[dim] = v.size(dim);
  const bool is_usual = dim >= (with_norms ? 0 : -1) && dim < v.rank() && g.sizes == norms;
  if (!is_usual || g.dtype != v.dtype || !is_floating(v.dtype))
    return unsupported("g must hold one factor for each norm, in the floating dtype of v");
  WEFT_TRY(add_plain_result(call, v.dtype, v.sizes));
  return with_norms ? call.varying_result(promote(v.dtype, DType::f32), norms) : Status();
}

inline void add_norm_ops(OpTable& table, OpTable& fallbacks) {
  const auto add = [](OpTable& to, const std::string& schema, auto infer, bool with_statistics) {
    OpDef op{.infer = [=](Call& call) { return infer(call, with_statistics); }, .family = OpFamily::reduction};
    if (infer == infer_layer_norm) op.layout_use = LayoutUse::none;
    op.role = infer == infer_layer_norm   ? OpRole::layer_norm
              : infer == infer_batch_norm ? OpRole::batch_norm
                                          : OpRole::none;
    op.finite_derivative = infer != infer_weight_norm;
    if (infer == infer_group_norm) op.batch = channels_rule();
    to.add("aten." + schema + ")", std::move(op));
  };
  const std::string affine = "Tensor? weight, Tensor? bias, ",
                    optional_affine = "Tensor? weight=None, Tensor? bias=None, ";
  const std::string shaped = "(Tensor input, int[] normalized_shape, ";
  add(table, "layer_norm" + shaped + optional_affine + "float eps=1e-05, bool cudnn_enable=True", infer_layer_norm,
      false);
  add(table, "native_layer_norm" + shaped + affine + "float eps", infer_layer_norm, true);
  fallbacks.add("aten.rms_norm" + shaped + "Tensor? weight=None, float? eps=None)",
                {.infer = infer_rms_norm, .family = OpFamily::reduction, .batch = {batch_layer_norm}});

  const std::string head = "(Tensor input, " + affine, running = head + "Tensor? running_mean, Tensor? running_var, ";
  const std::string tail = "float momentum, float eps";
  add(table, "batch_norm" + running + "bool training, " + tail + ", bool cudnn_enabled", infer_batch_norm, false);
  add(table, "_native_batch_norm_legit_no_training" + running + tail, infer_batch_norm, true);
  add(table, "_native_batch_norm_legit.no_stats" + head + "bool training, " + tail, infer_batch_norm, true);
  add(fallbacks,
      "_native_batch_norm_legit_functional" + head + "Tensor running_mean, Tensor running_var, bool training, " + tail,
      infer_batch_norm, true);
  // The schema declares a write even outside training, so no pass can remove a call, and the op has no role.
  fallbacks.add("aten._native_batch_norm_legit" + head + "Tensor! running_mean, Tensor! running_var, bool training, " +
                    tail + ")",
                {.infer = [](Call& call) { return infer_batch_norm(call, true); }, .family = OpFamily::reduction});

  add(fallbacks, "instance_norm" + running + "bool use_input_stats, " + tail + ", bool cudnn_enabled", infer_group_norm,
      false);
  add(fallbacks,
      "group_norm(Tensor input, int num_groups, " + optional_affine + "float eps=1e-05, bool cudnn_enabled=True",
      infer_group_norm, false);
  add(fallbacks, "native_group_norm" + head + "int N, int C, int HxW, int group, float eps", infer_group_norm, true);

  add(fallbacks, "_weight_norm(Tensor v, Tensor g, int dim=0", infer_weight_norm, false);
  add(fallbacks, "_weight_norm_interface(Tensor v, Tensor g, int dim=0", infer_weight_norm, true);
}

}  // namespace weft::inline v1::detail
