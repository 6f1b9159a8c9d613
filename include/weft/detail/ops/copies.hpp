// Ops that move or set elements without arithmetic: clones, casts, joins, copies and fills. Dropout is here too,
// because it usually returns its operand.
#pragma once

#include "weft/detail/ops/views.hpp"

namespace weft::inline v1::detail {

/// Infers `to`, `type_as` and `contiguous`, which return their operand itself if it already has the requested dtype,
/// device and memory format.
inline Status infer_conversion(Call& call) {
  const TensorMeta& self = call.self();
  const TensorMeta& wanted = call.has("other") ? call.tensor("other") : self;
  const MemoryFormat format = call.arg("memory_format").value_or(MemoryFormat::preserve);
  TensorMeta meta{call.arg("dtype").value_or(wanted.dtype), self.sizes, {}, call.arg("device").value_or(wanted.device)};
  WEFT_ASSIGN(meta.layout, layout_like(self, format));

  // The device "cuda" means the current GPU, which may be the GPU that holds `self`.
  const bool same_device = meta.device == self.device;
  const bool may_be_same_device = same_device || self.device.name.starts_with(meta.device.name + ":");
  if (call.flag("copy") || meta.dtype != self.dtype || !may_be_same_device) return call.exact_result(std::move(meta));

  Truth has_format = Truth::yes;
  if (format != MemoryFormat::preserve && call.op().name == "aten.contiguous") {
    has_format = same_strides(self, meta) ? Truth::yes : self.layout && is_static(self) ? Truth::no : Truth::unknown;
  } else if (format != MemoryFormat::preserve) {
    has_format = format == MemoryFormat::contiguous ? !looks_channels_last(self) : looks_channels_last(self);
  }
  if (surely(has_format) && same_device) return call.view(self);
  if (!possibly(has_format)) return call.exact_result(std::move(meta));
  // If `contiguous` returns its operand, a dimension of size 1 keeps its stride, by which ATen judges the format.
  const auto may_be_one = [](Size size) { return possibly(equal(size, 1)); };
  const bool may_look_otherwise = format != MemoryFormat::contiguous && std::ranges::any_of(meta.sizes, may_be_one);
  if (call.op().name != "aten.contiguous" || may_look_otherwise) meta.layout.reset();
  return call.view(std::move(meta), Aliasing::maybe_view);
}

inline Status infer_dropout(Call& call) {
  const TensorMeta& self = call.self();
  const bool is_random = call.flag("train") && call.arg("p").number() != 0.0;
  if (is_random) call.set_ordered();
  if (is_random && !possibly(equal(self.numel(), 0))) return infer_like(call);
  // With nothing to drop, eager PyTorch returns the operand, but tracing records a clone. The clone has the operand's
  // strides if the operand is dense.
  if (!is_random && (is_dense(self) || !self.layout)) return call.view(self);
  return call.view({self.dtype, self.sizes, {}, self.device}, Aliasing::maybe_view);
}

/// Infers the in-place, feature and alpha dropouts, which weft supports only in calls that drop nothing.
inline Status infer_inactive_dropout(Call& call) {
  if (call.flag("train") && call.arg("p").number() != 0.0) return unsupported("dropout in training mode is random");
  return call.op().name.ends_with('_') ? call.view(call.self()) : infer_dropout(call);
}

inline Result<TensorMeta> concatenated(Call& call, const std::vector<const TensorMeta*>& parts, std::int64_t dim) {
  TensorMeta meta{parts[0]->dtype, {}, {}, parts[0]->device};
  Truth channels_last = Truth::yes;
  for (const TensorMeta* part : parts) {
    if (part->dtype != meta.dtype && !(is_computable(part->dtype) && is_computable(meta.dtype))) {
      return unsupported("weft does not promote {} with {}", to_string(part->dtype), to_string(meta.dtype));
    }
    meta.dtype = promote(meta.dtype, part->dtype);
    if (const Truth own = looks_channels_last(*part); possibly(channels_last) && !surely(own)) channels_last = own;
    if (part->sizes == Sizes{0}) continue;  // ATen lets an empty vector join tensors of any shape.
    Sizes joined = part->sizes;
    if (!meta.sizes.empty() && joined.size() == meta.sizes.size()) joined[dim] = meta.sizes[dim];
    if (!meta.sizes.empty() && sizes_conflict(joined, meta.sizes)) {
      return invalid("{} does not match {} outside dimension {}", to_string(part->sizes), to_string(meta.sizes), dim);
    }
    joined[dim] = (meta.sizes.empty() ? 0 : meta.sizes[dim]) + part->sizes[dim];
    meta.sizes = std::move(joined);
  }
  if (meta.sizes.empty()) meta.sizes = {0};
  meta.layout = suggested_layout(meta.sizes, channels_last);
  if (meta.rank() != 4 && meta.rank() != 5) call.set_layout_use(LayoutUse::none);
  return meta;
}

inline Status infer_cat(Call& call) {
  const std::vector<const TensorMeta*>& parts = call.tensors();
  if (parts.empty()) return invalid("there is nothing to join");
  for (const TensorMeta* part : parts) WEFT_TRY(check_rank(*part, 1));
  const auto first = std::ranges::find_if(parts, [](const TensorMeta* part) { return part->sizes != Sizes{0}; });
  if (first == parts.end() && call.arg("dim") != Arg(0)) return unsupported("all parts are empty vectors");
  WEFT_ASSIGN(const std::int64_t dim, call.dim("dim", first == parts.end() ? 1 : (*first)->rank()));
  WEFT_ASSIGN(TensorMeta meta, concatenated(call, parts, dim));
  return call.result(std::move(meta));
}

/// ATen computes `stack` as a view of a `cat` or, for a new last dimension, as a `cat` of unsqueezed parts. Inference
/// takes the same steps in order to get the same strides.
inline Status infer_stack(Call& call) {
  std::vector<const TensorMeta*> parts = call.tensors();
  if (parts.empty()) return invalid("there is nothing to stack");
  WEFT_ASSIGN(const std::int64_t dim, call.dim("dim", call.self().rank() + 1));
  for (const TensorMeta* part : parts) {
    if (sizes_conflict(part->sizes, call.self().sizes)) {
      return invalid("{} and {} differ", to_string(call.self().sizes), to_string(part->sizes));
    }
  }
  std::vector<TensorMeta> widened;
  widened.reserve(dim == call.self().rank() ? parts.size() : 0);
  for (const TensorMeta*& part : parts) {
    if (dim == call.self().rank()) part = &widened.emplace_back(unsqueezed(*part, dim));
  }
  WEFT_ASSIGN(TensorMeta joined, concatenated(call, parts, dim));
  // PyTorch versions disagree on when a new last dimension gives a channels-last result.
  const auto is_plain = [](const TensorMeta& part) {
    return (part.rank() != 4 && part.rank() != 5) || is_contiguous(part);
  };
  if (!std::ranges::all_of(widened, is_plain)) joined.layout.reset();
  Sizes sizes = call.self().sizes;
  sizes.insert(sizes.begin() + dim, std::ssize(parts));
  return call.result({joined.dtype, sizes, view_layout(joined, sizes), joined.device});
}

inline Status infer_write(Call& call) {
  if (call.has("src")) WEFT_TRY(check_expands(call.tensor("src").sizes, call.self().sizes));
  if (call.op().params[0].written) return call.view(call.self());
  TensorMeta meta = call.self();
  if (!is_dense(meta) || meta.layout->offset != 0) meta.layout.reset();
  return call.result(std::move(meta));
}

inline Status infer_fill(Call& call) { return call.op().params[0].written ? call.view(call.self()) : infer_like(call); }

inline void add_copy_ops(OpTable& table, OpTable& fallbacks) {
  const OpDef clone{.infer = infer_like, .family = OpFamily::copy, .role = OpRole::clone};
  const OpDef cast{.infer = infer_like, .family = OpFamily::copy, .role = OpRole::cast};
  table.add("aten.clone(Tensor self, MemoryFormat? memory_format=None)", clone);
  table.add("aten.lift_fresh_copy(Tensor self)", clone);
  table.add("prims.convert_element_type(Tensor a, DType dtype)", cast);

  const std::string options = "DType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None";
  table.add("aten._to_copy(Tensor self, " + options + ", bool non_blocking=False, MemoryFormat? memory_format=None)",
            cast);

  const OpDef conversion{.infer = infer_conversion, .family = OpFamily::copy, .role = OpRole::cast};
  const std::string how = ", bool non_blocking=False, bool copy=False, MemoryFormat? memory_format=None)";
  table.add("aten.to.dtype(Tensor self, DType dtype" + how, conversion);
  table.add("aten.to.device(Tensor self, Device device, DType dtype" + how, conversion);
  table.add("aten.to.dtype_layout(Tensor self, " + options + how, conversion);
  table.add("aten.type_as(Tensor self, Like other)",
            {.infer = infer_conversion, .family = OpFamily::copy, .role = OpRole::cast_like});
  table.add("aten.contiguous(Tensor self, MemoryFormat memory_format=contiguous)",
            {.infer = infer_conversion, .family = OpFamily::copy, .gradient_flow = flows_to(0)});
  const auto unless_dropping = [](Node call, std::size_t) {
    return call.result().base() ? GradientFlow::same : GradientFlow::fresh;
  };
  table.add("aten.dropout(Tensor input, float p, bool train)",
            {.infer = infer_dropout, .gradient_flow = unless_dropping});
  const OpDef inactive{.infer = infer_inactive_dropout, .gradient_flow = unless_dropping};
  for (const std::string name : {"feature_dropout", "alpha_dropout", "feature_alpha_dropout"})
    table.add("aten." + name + "(Tensor input, float p, bool train)", inactive);
  for (const std::string name : {"dropout_", "feature_dropout_"})
    table.add("aten." + name + "(Tensor self, float p, bool train)", inactive);

  table.add("aten.cat(Tensor[] tensors, int dim=0)",
            {.infer = infer_cat, .family = OpFamily::copy, .role = OpRole::cat});
  table.add("aten.stack(Tensor[] tensors, int dim=0)",
            {.infer = infer_stack, .family = OpFamily::copy, .role = OpRole::stack});
  table.synonym("aten.concat", "aten.cat");
  table.synonym("aten.concatenate", "aten.cat");

  table.add_twins("aten.copy", ", Tensor src, bool non_blocking=False",
                  {.infer = infer_write, .family = OpFamily::copy, .role = OpRole::copy});
  table.add("aten.zero_(Tensor! self)",
            {.infer = infer_fill, .family = OpFamily::factory, .functional_twin = "aten.zero"});
  table.add("aten.fill_.Scalar(Tensor! self, Scalar value)",
            {.infer = infer_fill, .family = OpFamily::factory, .functional_twin = "aten.fill.Scalar"});
  fallbacks.add("aten.zero(Tensor self)", {.infer = infer_fill, .in_place_twin = "aten.zero_"});
  fallbacks.add("aten.fill.Scalar(Tensor self, Scalar value)",
                {.infer = infer_fill, .in_place_twin = "aten.fill_.Scalar"});
  fallbacks.add_twins("aten.fill.Tensor", ", Tensor value", {.infer = infer_fill});
}

}  // namespace weft::inline v1::detail
