// Ops that draw from the global random generator. Their calls are ordered, so that a seed gives the same numbers.
#pragma once

#include "weft/detail/ops/factories.hpp"

namespace weft::inline v1::detail {

inline Status infer_randperm(Call& call) {
  WEFT_ASSIGN(const Size count, call.size("n", 0));
  return add_factory_result(call, DType::i64, {count});
}

inline Status infer_native_dropout(Call& call) {
  const TensorMeta& input = call.self();
  if (possibly(equal(input.numel(), 0))) return unsupported("the input may be empty, and is then returned itself");
  if (call.arg("train") != false) call.set_ordered();
  WEFT_TRY(add_plain_result(call, input.dtype, input.sizes));
  return add_plain_result(call, DType::boolean, input.sizes);
}

inline void add_random_ops(OpTable& table) {
  const auto add = [&](std::string_view head, Status (*infer)(Call&)) {
    table.add(fmt::format("aten.{}, DType? dtype=None, Layout? layout=None, Device? device=None, "
                          "bool? pin_memory=None{})",
                          head, infer == infer_like ? ", MemoryFormat? memory_format=None" : ""),
              {.infer = infer, .family = OpFamily::factory, .ordered = true, .differentiable = false});
  };
  add("rand(int[] size", infer_filled);
  add("randn(int[] size", infer_filled);
  add("rand_like(Like self", infer_like);
  add("randn_like(Like self", infer_like);
  add("randperm(int n", infer_randperm);
  table.add("aten.native_dropout(Tensor input, float p, bool? train)", {.infer = infer_native_dropout});
}

}  // namespace weft::inline v1::detail
