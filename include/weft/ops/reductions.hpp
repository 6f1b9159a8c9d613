// Ops that combine elements along dimensions: reductions, softmax and the norms.
#pragma once

#include <span>

#include "weft/ops/common.hpp"

namespace weft::inline v1::detail {

/// With no `dim`, or an empty one, all dimensions are reduced.
inline Status state_reduction(Call& call, DType dtype) {
  const TensorMeta& self = call.self();
  WEFT_ASSIGN(const Dims dims, call.dims("dim", self.rank()));
  Sizes sizes;
  for (std::int64_t d = 0; d < self.rank(); ++d) {
    const bool reduced = dims.empty() || std::ranges::count(dims, d) > 0;
    if (!reduced || call.flag("keepdim")) sizes.push_back(reduced ? 1 : self.size(d));
  }
  return call.result(call.arg("dtype").value_or(dtype), std::move(sizes));
}

inline DType sum_dtype(const Call& call) { return is_floating(call.self().dtype) ? call.self().dtype : DType::i64; }

inline Status state_scan(Call& call, DType dtype) {
  WEFT_TRY(call.dim("dim", call.self().rank()));
  return call.result(call.arg("dtype").value_or(dtype), call.self().sizes);
}

inline Status infer_layer_norm(Call& call, bool with_statistics) {
  const TensorMeta& input = call.self();
  WEFT_ASSIGN(const Sizes shape, call.sizes("normalized_shape"));
  WEFT_TRY(check_rank(input, std::max<std::int64_t>(std::ssize(shape), 1)));
  Sizes outer(input.sizes.begin(), input.sizes.end() - std::ssize(shape));
  bool matches = !sizes_conflict(Sizes(input.sizes.end() - std::ssize(shape), input.sizes.end()), shape);
  for (const TensorMeta* affine : std::span(call.tensors()).subspan(1))
    matches &= !sizes_conflict(affine->sizes, shape);
  if (!matches) return invalid("an operand does not match the normalised shape {}", to_string(shape));
  WEFT_TRY(call.result(input.dtype, input.sizes));
  outer.resize(input.sizes.size(), 1);
  for (int i = 0; with_statistics && i < 2; ++i) WEFT_TRY(call.varying_result(input.dtype, outer));
  return {};
}

inline Status infer_batch_norm(Call& call, bool with_statistics) {
  const TensorMeta& input = call.self();
  WEFT_TRY(check_rank(input, 2));
  for (const TensorMeta* operand : std::span(call.tensors()).subspan(1)) {
    if (!possibly(equal(operand->numel(), input.size(1)))) {
      return invalid("{} is not one value for each of {} channels", to_string(operand->sizes),
                     to_string(input.size(1)));
    }
  }
  // No schema says so, but training updates the running statistics.
  for (const std::string_view name : {"running_mean", "running_var"}) {
    if (call.flag("training") && call.has(name)) call.set_written(name);
  }
  TensorMeta meta = contiguous_tensor(input.dtype, input.sizes, input.device);
  if (!is_contiguous(input)) meta.layout.reset();
  WEFT_TRY(call.result(std::move(meta)));
  const Sizes saved{call.flag("training") ? input.size(1) : 0};
  for (int i = 0; with_statistics && i < 2; ++i) WEFT_TRY(call.varying_result(input.dtype, saved));
  return {};
}

inline void add_reduction_ops(OpTable& table) {
  const auto add = [&](const std::string& schema, std::function<Status(Call&)> infer, LayoutUse use = LayoutUse::none) {
    table.add(schema, {.infer = std::move(infer), .family = OpFamily::reduction, .layout_use = use});
  };
  const auto sum = [](Call& call) { return state_reduction(call, sum_dtype(call)); };
  const auto same = [](Call& call) { return state_reduction(call, call.self().dtype); };
  const auto test = [](Call& call) {
    return state_reduction(call, call.self().dtype == DType::u8 ? DType::u8 : DType::boolean);
  };
  add("aten.sum(Tensor self, DType? dtype=None)", sum);
  add("aten.sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, DType? dtype=None)", sum);
  add("aten.mean(Tensor self, DType? dtype=None)", same);
  add("aten.mean.dim(Tensor self, int[1]? dim, bool keepdim=False, DType? dtype=None)", same);
  add("aten.amax(Tensor self, int[1] dim=[], bool keepdim=False)", same);
  add("aten.amin(Tensor self, int[1] dim=[], bool keepdim=False)", same);
  add("aten.any.dim(Tensor self, int dim, bool keepdim=False)", test);
  add("aten.all.dim(Tensor self, int dim, bool keepdim=False)", test);

  const auto softmax = [](Call& call) {
    return state_scan(call, call.flag("half_to_float") ? DType::f32 : call.self().dtype);
  };
  for (const std::string name : {"softmax", "log_softmax"}) {
    add("aten." + name + ".int(Tensor self, int dim, DType? dtype=None)", softmax);
    add("aten._" + name + "(Tensor self, int dim, bool half_to_float)", softmax);
  }
  add("aten.cumsum(Tensor self, int dim, DType? dtype=None)",
      [](Call& call) { return state_scan(call, sum_dtype(call)); });

  add("aten.layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
      "bool cudnn_enable=True)",
      [](Call& call) { return infer_layer_norm(call, false); });
  add("aten.native_layer_norm(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, float eps)",
      [](Call& call) { return infer_layer_norm(call, true); });

  const auto add_batch_norm = [&](const std::string& name, const std::string& rest, bool with_statistics) {
    add(
        name + "(Tensor input, Tensor? weight, Tensor? bias, " + rest,
        [=](Call& call) { return infer_batch_norm(call, with_statistics); }, LayoutUse::inferred);
  };
  const std::string running = "Tensor? running_mean, Tensor? running_var, ";
  add_batch_norm("aten.batch_norm", running + "bool training, float momentum, float eps, bool cudnn_enabled)", false);
  add_batch_norm("aten._native_batch_norm_legit_no_training", running + "float momentum, float eps)", true);
  add_batch_norm("aten._native_batch_norm_legit.no_stats", "bool training, float momentum, float eps)", true);
}

}  // namespace weft::inline v1::detail
