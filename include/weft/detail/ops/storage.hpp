// Ops that ask or say how a tensor lies in its storage.
#pragma once

#include "weft/detail/ops/factories.hpp"
#include "weft/detail/ops/scalars.hpp"

namespace weft::inline v1::detail {

inline Status infer_sym_stride(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, existing_dim(call));
  const TensorMeta& self = call.self();
  // Inference does not track the strides that no element depends on.
  const bool is_known = self.layout && !possibly(equal(self.size(dim), 1)) && !possibly(equal(self.numel(), 0));
  return add_integer_result(call, is_known ? self.layout->strides[dim] : Size::unknown());
}

inline Status infer_empty_strided(Call& call) {
  WEFT_ASSIGN(Sizes sizes, call.sizes("size"));
  WEFT_ASSIGN(Sizes strides, call.sizes("stride"));
  if (sizes.size() != strides.size()) return invalid("there must be one stride for each size");
  TensorMeta meta{call.arg("dtype").value_or(call.default_dtype()), std::move(sizes), Layout{std::move(strides)},
                  call.arg("device").value_or(Device{})};
  WEFT_TRY(check_meta(meta));
  if (!is_dense(meta)) return unsupported("the elements may overlap or have gaps between them");
  return call.exact_result(std::move(meta));
}

inline void add_storage_ops(OpTable& table) {
  table.add("aten.sym_stride.int(Tensor self, int dim)",
            scalar_op(infer_sym_stride, {.layout_use = LayoutUse::opaque}));
  // An archive that has been saved a second time has lost its offsets, so the value is not taken from the layout.
  table.add("aten.sym_storage_offset(Tensor self)",
            scalar_op([](Call& call) { return add_integer_result(call, Size::unknown()); },
                      {.layout_use = LayoutUse::addresses}));
  table.add("aten.sym_is_contiguous(Tensor self, MemoryFormat memory_format=contiguous)",
            scalar_op([](Call& call) { return call.exact_result(ScalarMeta{ScalarMeta::Kind::boolean}); },
                      {.layout_use = LayoutUse::opaque}));
  table.add(
      "aten.empty_strided(int[] size, int[] stride, DType? dtype=None, Layout? layout=None, Device? device=None, "
      "bool? pin_memory=None)",
      {.infer = infer_empty_strided, .family = OpFamily::factory, .differentiable = false});
  // A call that fails as unsupported is carried as an unknown op, with the traits that carried.hpp gives it.
  table.add("aten.resize_(Tensor! self, int[] size, MemoryFormat? memory_format=None)",
            {.infer = [](Call&) -> Status { return unsupported("the op changes the type of its operand"); },
             .layout_use = LayoutUse::addresses});
}

}  // namespace weft::inline v1::detail
