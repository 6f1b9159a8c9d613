// Ops that give the same elements another shape. The result is a view where strides can express the new shape.
// Otherwise the op copies or fails.
#pragma once

#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

/// Replaces the size -1, if `given` has one, so that the product of the sizes is `numel`.
inline Result<Sizes> complete_sizes(const Sizes& given, Size numel) {
  Sizes sizes = given;
  if (const auto open = std::ranges::find(sizes, Size(-1)); open != sizes.end()) {
    *open = 1;
    // If another size is 0, any value would fit, and the division gives the unknown size.
    *open = floor_div(numel, product(sizes));
  }
  if (const Size total = product(sizes); !total.is_unknown() && possibly(equal(total, numel))) return sizes;
  return invalid("{} elements do not fit the shape {}", to_string(numel), to_string(given));
}

inline Status add_reshaped_result(Call& call, Sizes sizes, bool may_copy) {
  TensorMeta meta{call.self().dtype, std::move(sizes), {}, call.self().device};
  meta.layout = view_layout(call.self(), meta.sizes);
  if (meta.layout) return call.view(std::move(meta));
  if (!call.self().layout || !is_static(call.self()) || !is_static(meta)) {
    return call.view(std::move(meta), may_copy ? Aliasing::maybe_view : Aliasing::view);
  }
  if (may_copy) return call.result(meta.dtype, std::move(meta.sizes));
  return invalid("the strides of {} allow no view of shape {}", to_string(call.self()), to_string(meta.sizes));
}

inline OpDef reshape_op(std::string_view sizes_name, bool may_copy) {
  const auto infer = [=](Call& call) -> Status {
    WEFT_ASSIGN(Sizes sizes, call.has("other") ? Result<Sizes>(call.tensor("other").sizes) : call.sizes(sizes_name));
    WEFT_ASSIGN(sizes, complete_sizes(sizes, call.self().numel()));
    return add_reshaped_result(call, std::move(sizes), may_copy);
  };
  return {.infer = infer, .family = OpFamily::view, .reshapes = true};
}

inline Status infer_flatten(Call& call) {
  Sizes sizes = call.self().rank() == 0 ? Sizes{1} : call.self().sizes;
  WEFT_ASSIGN(const std::int64_t first, call.dim("start_dim", call.self().rank()));
  WEFT_ASSIGN(const std::int64_t last, call.dim("end_dim", call.self().rank()));
  if (first > last) return invalid("start_dim comes after end_dim");
  sizes[last] = product(Sizes(sizes.begin() + first, sizes.begin() + last + 1));
  sizes.erase(sizes.begin() + first, sizes.begin() + last);
  return add_reshaped_result(call, std::move(sizes), true);
}

inline Status infer_unflatten(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, existing_dim(call));
  WEFT_ASSIGN(Sizes parts, call.sizes("sizes"));
  WEFT_ASSIGN(parts, complete_sizes(parts, call.self().size(dim)));
  Sizes sizes = call.self().sizes;
  sizes.insert(sizes.erase(sizes.begin() + dim), parts.begin(), parts.end());
  return add_reshaped_result(call, std::move(sizes), false);
}

inline void add_reshape_ops(OpTable& table) {
  table.add("aten.view(Tensor self, int[] size)", reshape_op("size", false));
  table.add("aten._unsafe_view(Tensor self, int[] size)", reshape_op("size", false));
  table.add("aten.view_as(Tensor self, Like other)", reshape_op("", false));
  table.add("aten.reshape(Tensor self, int[] shape)", reshape_op("shape", true));
  table.add("aten.reshape_as(Tensor self, Like other)", reshape_op("", true));
  table.add("aten.flatten.using_ints(Tensor self, int start_dim=0, int end_dim=-1)",
            {.infer = infer_flatten, .family = OpFamily::view, .reshapes = true, .may_return_operand = true});
  table.add("aten.unflatten.int(Tensor self, int dim, int[] sizes)",
            {.infer = infer_unflatten, .family = OpFamily::view, .reshapes = true});
}

}  // namespace weft::inline v1::detail
