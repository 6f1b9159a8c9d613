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

inline void add_scalar_ops(OpTable& table, OpTable& fallbacks) {
  const auto add = [&](const std::string& schema, std::function<Status(Call&)> infer, OpRole role = OpRole::none,
                       bool ordered = false) {
    table.add(schema, {.infer = std::move(infer),
                       .family = OpFamily::scalar,
                       .ordered = ordered,
                       .differentiable = false,
                       .role = role});
  };
  add("aten.sym_size.int(Like self, int dim)", infer_sym_size, OpRole::size_query);
  add("aten.sym_numel(Like self)", [](Call& call) { return add_integer_result(call, call.self().numel()); });
  add("aten._assert_tensor_metadata(Like a, int[]? size=None, int[]? stride=None, DType? dtype=None, "
      "Device? device=None, Layout? layout=None)",
      infer_assert_metadata, OpRole::metadata_check);
  add("aten._assert_scalar(Scalar self, str assert_msg)", infer_assert_scalar, OpRole::none, true);
  fallbacks.add(fmt::format("{}()", module_boundary), {.infer = [](Call&) { return Status(); },
                                                       .family = OpFamily::scalar,
                                                       .ordered = true,
                                                       .differentiable = false,
                                                       .barrier = true});

  using Arithmetic = Size (*)(Size, Size);
  const std::pair<const char*, Arithmetic> arithmetic[] = {{"_operator.add", [](Size a, Size b) { return a + b; }},
                                                           {"_operator.sub", [](Size a, Size b) { return a - b; }},
                                                           {"_operator.mul", [](Size a, Size b) { return a * b; }},
                                                           {"_operator.floordiv", floor_div},
                                                           {"_operator.mod", mod},
                                                           {"torch.sym_min", min},
                                                           {"torch.sym_max", max}};
  for (const auto& [name, apply] : arithmetic) {
    add(fmt::format("python.{}(int a, int b)", name), [apply](Call& call) {
      return add_integer_result(call, apply(call.size(call.arg("a")), call.size(call.arg("b"))));
    });
  }

  fallbacks.add("python._operator.neg(int a)",
                {.infer = [](Call& call) { return add_integer_result(call, Size(0) - call.size(call.arg("a"))); },
                 .family = OpFamily::scalar,
                 .differentiable = false});

  using Comparison = Truth (*)(Size, Size);
  const std::pair<const char*, Comparison> comparisons[] = {{"eq", equal},
                                                            {"ne", [](Size a, Size b) { return !equal(a, b); }},
                                                            {"lt", less},
                                                            {"le", less_equal},
                                                            {"gt", [](Size a, Size b) { return less(b, a); }},
                                                            {"ge", [](Size a, Size b) { return less_equal(b, a); }}};
  for (const auto& [name, compare] : comparisons) {
    add(fmt::format("python._operator.{}(int a, int b)", name), [compare](Call& call) {
      const Size a = call.size(call.arg("a")), b = call.size(call.arg("b"));
      // Only constants are compared. A symbol's range is enforced by assertions on such comparisons, so the range
      // must not be used to prove them.
      const Size value = a.is_constant() && b.is_constant() ? Size(surely(compare(a, b)) ? 1 : 0) : Size::unknown();
      return call.exact_result(ScalarMeta{ScalarMeta::Kind::boolean, value});
    });
  }
}

}  // namespace weft::inline v1::detail
