// Ops that rearrange an operand's elements, and may repeat or drop some of them: padding, flips, rolls, repeats and
// triangles.
#pragma once

#include "weft/detail/ops/batch/channels.hpp"
#include "weft/detail/ops/batch/dims.hpp"
#include "weft/detail/ops/common.hpp"
#include "weft/detail/support/text.hpp"

namespace weft::inline v1::detail {

/// Returns the mode of a padding op: "constant", "reflect", "replicate" or "circular".
inline std::string padding_mode(const OpDef& op, const Arg& mode) {
  if (op.name.starts_with("aten.reflection")) return "reflect";
  return op.name.starts_with("aten.replication") ? "replicate" : mode.value_or(std::string("constant"));
}

/// The amounts of padding come in pairs, starting with the last dimension. A negative amount removes elements.
inline Status infer_pad(Call& call) {
  WEFT_ASSIGN(const Sizes amounts, call.sizes(call.op().params[1].name));
  const std::string mode = padding_mode(call.op(), call.arg("mode"));
  if (mode != "constant" && mode != "reflect" && mode != "replicate" && mode != "circular")
    return invalid("there is no mode {}", quote(mode));
  Sizes sizes = call.self().sizes;
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * sizes.size()) return invalid("the padding has the wrong length");
  for (std::size_t i = 0; i < amounts.size(); ++i) {
    const Size size = call.self().sizes[sizes.size() - 1 - i / 2];
    if (mode == "circular" && possibly(less(amounts[i], 0)))
      return unsupported("cannot prove that the circular padding is not negative");
    if (mode != "constant" && amounts[i] != 0 &&
        (size == 0 || (mode == "reflect" && surely(less_equal(size, amounts[i])))))
      return invalid("a size of {} is too small for a padding of {}", to_string(size), to_string(amounts[i]));
    Size& padded = sizes[sizes.size() - 1 - i / 2];
    padded = padded + amounts[i];
  }
  return add_plain_result(call, call.self().dtype, std::move(sizes));
}

inline Status infer_flip_or_roll(Call& call) {
  const Result<Dims> dims = call.dims("dims", call.self().rank());
  if (call.has("shifts") && (!dims || call.arg("shifts").items().size() != dims->size()))
    return unsupported("each shift needs a distinct dimension");
  WEFT_TRY(dims);
  return add_plain_result(call, call.self().dtype, call.self().sizes);
}

inline Status infer_repeat(Call& call) {
  WEFT_ASSIGN(Sizes sizes, call.sizes("repeats"));
  WEFT_TRY(check_rank(call.self(), 0, std::ssize(sizes)));
  for (std::int64_t d = 1; d <= call.self().rank(); ++d) sizes.end()[-d] = sizes.end()[-d] * call.self().size(-d);
  return add_plain_result(call, call.self().dtype, std::move(sizes));
}

inline Status infer_triangle(Call& call) {
  WEFT_TRY(check_rank(call.self(), 2));
  return add_plain_result(call, call.self().dtype, call.self().sizes);
}

inline void add_rearranging_ops(OpTable& table) {
  const OpDef pad = exact_op(infer_pad, planes_rule([](Node call) { return std::ssize(call.args()[1].items()) / 2; }));
  table.add("aten.pad(Tensor self, int[] pad, str mode='constant', float? value=None)", pad);
  table.add("aten.constant_pad_nd(Tensor self, int[] pad, Scalar value=0)", pad);
  for (const int n : {1, 2, 3}) {
    for (const char* kind : {"reflection", "replication"})
      table.add(fmt::format("aten.{}_pad{}d(Tensor self, int[{}] padding)", kind, n, 2 * n), pad);
  }
  table.add("aten.flip(Tensor self, int[] dims)", exact_op(infer_flip_or_roll, dims_rule()));
  table.add("aten.roll(Tensor self, int[1] shifts, int[1] dims=[])", exact_op(infer_flip_or_roll, dims_rule()));
  table.add("aten.repeat(Tensor self, int[] repeats)", exact_op(infer_repeat));
  table.add("aten.tril(Tensor self, int diagonal=0)", exact_op(infer_triangle, planes_rule(2)));
  table.add("aten.triu(Tensor self, int diagonal=0)", exact_op(infer_triangle, planes_rule(2)));
}

}  // namespace weft::inline v1::detail
