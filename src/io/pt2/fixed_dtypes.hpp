// Writes floating-point constants that `module.to()` must move to another device but not convert to another dtype. The
// folded result of `mask.float()` is an example.
//
// No floating-point tensor in PyTorch behaves that way: `to()` changes both the device and the dtype of a buffer, and
// neither of a plain attribute. But `to()` changes only the device of an integer buffer. So the constant is stored as
// integers with the same bits, and the graph views them as floats.
#pragma once

#include "io/pt2/module_stacks.hpp"
#include "weft/detail/analysis/module_state.hpp"

namespace weft::inline v1::detail::pt2 {

inline bool has_fixed_dtype(Value input) {
  return input.input()->kind == InputKind::constant && input.use_count() > 0 && is_floating(input.dtype()) &&
         conversion_of_input(input).follows_device && conversion_of_input(input).dtype == DTypeConversion::stays;
}

inline Status store_fixed_dtypes_as_bits(Graph& graph) {
  for (const Value constant : graph.inputs()) {
    if (!has_fixed_dtype(constant)) continue;
    TensorMeta meta = constant.meta();
    meta.dtype = item_size(meta.dtype) == 2 ? DType::i16 : item_size(meta.dtype) == 4 ? DType::i32 : DType::i64;
    WEFT_ASSIGN(const Value bits, graph.add_input(std::string(constant.name()), std::move(meta), *constant.input()));
    WEFT_ASSIGN(const OpDef* bit_cast, graph.context().op("aten.view.dtype"));
    WEFT_ASSIGN(const Node view, graph.create(*bit_cast, {bits, constant.dtype()}));
    Node first_user;
    constant.for_each_use([&](const Use& use) {
      if (use.user && (!first_user || use.user.is_before(first_user))) first_user = use.user;
    });
    graph.set_metadata(view, {{ModuleStacks::key, std::string(kept_text(first_user.metadata(), ModuleStacks::key))}});
    graph.insert(view, first_user);
    graph.replace_uses(constant, view.result());
    graph.erase_input(constant);
  }
  return graph.status();
}

}  // namespace weft::inline v1::detail::pt2
