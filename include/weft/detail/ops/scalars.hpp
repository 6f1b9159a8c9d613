// Ops on sizes at run time: size queries, Python's arithmetic on sizes, and assertions.
#pragma once

#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

/// The op that marks where a module begins or ends, if an archive preserves the module's call signature. The op is a
/// barrier, so that the module can still be swapped for another after rewriting.
inline constexpr std::string_view module_boundary = "weft.module_boundary";

inline Status add_integer_result(Call& call, Size value) {
  return call.exact_result(ScalarMeta{ScalarMeta::Kind::integer, value});
}

inline Status infer_sym_size(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, existing_dim(call));
  return add_integer_result(call, call.self().size(dim));
}

/// Succeeds only if the assertion can be proved. Any rewrite after which inference still succeeds therefore keeps the
/// assertion true.
inline Status infer_assert_metadata(Call& call) {
  const TensorMeta& meta = call.self();
  WEFT_ASSIGN(const Sizes sizes, call.sizes("size"));
  WEFT_ASSIGN(const Sizes strides, call.sizes("stride"));
  const bool holds = call.arg("dtype").value_or(meta.dtype) == meta.dtype &&
                     call.arg("device").value_or(meta.device) == meta.device &&
                     (!call.has("size") || sizes == meta.sizes) &&
                     (!call.has("stride") || (meta.layout && strides == meta.layout->strides));
  return holds ? Status() : unsupported("cannot prove the assertion of {}", to_string(meta));
}

inline Status infer_assert_scalar(Call& call) {
  if (call.size(call.arg("self")) != 0) return {};
  return invalid("the assertion fails: {}", *call.arg("assert_msg").get<std::string>());
}

/// Returns the definition of an op on scalars, which has any other traits that `op` gives.
inline OpDef scalar_op(std::function<Status(Call&)> infer, OpDef op = {}) {
  op.infer = std::move(infer);
  op.family = OpFamily::scalar;
  op.differentiable = false;
  return op;
}

inline void add_scalar_ops(OpTable& table, OpTable& fallbacks) {
  table.add("aten.sym_size.int(Like self, int dim)", scalar_op(infer_sym_size, {.role = OpRole::size_query}));
  table.add("aten.sym_numel(Like self)",
            scalar_op([](Call& call) { return add_integer_result(call, call.self().numel()); }));
  table.add(
      "aten._assert_tensor_metadata(Like a, int[]? size=None, int[]? stride=None, DType? dtype=None, "
      "Device? device=None, Layout? layout=None)",
      scalar_op(infer_assert_metadata, {.role = OpRole::metadata_check}));
  table.add("aten._assert_scalar(Scalar self, str assert_msg)", scalar_op(infer_assert_scalar, {.ordered = true}));
  fallbacks.add(fmt::format("{}()", module_boundary), scalar_op([](Call&) { return Status(); }, {.barrier = true}));

  using Arithmetic = Size (*)(Size, Size);
  const std::pair<const char*, Arithmetic> arithmetic[] = {{"_operator.add", [](Size a, Size b) { return a + b; }},
                                                           {"_operator.sub", [](Size a, Size b) { return a - b; }},
                                                           {"_operator.mul", [](Size a, Size b) { return a * b; }},
                                                           {"_operator.floordiv", floor_div},
                                                           {"_operator.mod", mod},
                                                           {"torch.sym_min", min},
                                                           {"torch.sym_max", max}};
  for (const auto& [name, apply] : arithmetic) {
    const auto infer = [apply](Call& call) {
      return add_integer_result(call, apply(call.size(call.arg("a")), call.size(call.arg("b"))));
    };
    table.add(fmt::format("python.{}(int a, int b)", name), scalar_op(infer));
  }

  const auto negate = [](Call& call) { return add_integer_result(call, Size(0) - call.size(call.arg("a"))); };
  fallbacks.add("python._operator.neg(int a)", scalar_op(negate));

  using Comparison = Truth (*)(Size, Size);
  const std::pair<const char*, Comparison> comparisons[] = {{"eq", equal},
                                                            {"ne", [](Size a, Size b) { return !equal(a, b); }},
                                                            {"lt", less},
                                                            {"le", less_equal},
                                                            {"gt", [](Size a, Size b) { return less(b, a); }},
                                                            {"ge", [](Size a, Size b) { return less_equal(b, a); }}};
  for (const auto& [name, compare] : comparisons) {
    const auto infer = [compare](Call& call) {
      const Size a = call.size(call.arg("a")), b = call.size(call.arg("b"));
      // Only constants are compared. A symbol's range is enforced by assertions on such comparisons, so the range
      // must not be used to prove them.
      const Size value = a.is_constant() && b.is_constant() ? Size(surely(compare(a, b)) ? 1 : 0) : Size::unknown();
      return call.exact_result(ScalarMeta{ScalarMeta::Kind::boolean, value});
    };
    table.add(fmt::format("python._operator.{}(int a, int b)", name), scalar_op(infer));
  }
}

}  // namespace weft::inline v1::detail
