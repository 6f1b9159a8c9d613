// What the decompositions of the standard ops share: arithmetic in the precision that ATen uses, and sizes as
// arguments.
#pragma once

#include "weft/detail/ops/common.hpp"
#include "weft/ir/builder.hpp"

namespace weft::inline v1::detail {

inline Value converted(Builder& b, Value x, DType dtype) {
  return !x || x.dtype() == dtype ? x : b("aten._to_copy", {x, {"dtype", dtype}});
}

inline Value scaled(Builder& b, Value x, const Arg& factor) { return factor.number() == 1 ? x : b.mul(x, factor); }

/// Returns the product of the sizes of `x` from the dimension `first` up to `end`, times `factor`.
inline Arg size_product(Builder& b, Value x, std::int64_t first, std::int64_t end, std::int64_t factor = 1) {
  Arg symbolic;
  for (std::int64_t d = first; d < end; ++d) {
    if (x.size(d).is_constant()) {
      factor *= x.size(d).constant();
    } else {
      symbolic = symbolic.is_none() ? b.size(x, d) : b("python._operator.mul", {symbolic, b.size(x, d)});
    }
  }
  return symbolic.is_none() ? Arg(factor) : factor == 1 ? symbolic : b("python._operator.mul", {symbolic, factor});
}

/// Returns a vector with one element for each channel in a shape that broadcasts along the channels of `x`.
inline Value along_channels(Builder& b, Value vector, Value x) {
  if (!vector || (vector.rank() == 1 && x.rank() == 2)) return vector;
  Arg::List sizes(x.rank() - 1, 1);
  sizes[0] = b.size(x, 1);
  return b.reshape(vector, std::move(sizes));
}

/// A call whose floating operands are read in the dtype in which ATen computes, which is f32 for 16-bit floats. Their
/// intermediate results could otherwise overflow, or lose most of their digits.
struct WideCall {
  Builder& b;
  Node node;

  /// Returns an operand, or null if the call has none of that name.
  Value operator[](std::string_view name) const { return widen(node.operand(name)); }
  Value self() const { return widen(node.operand(0)); }
  Arg arg(std::string_view name) const { return node.arg(name); }
  Value widen(Value x) const { return converted(b, x, std::max(node.result().dtype(), DType::f32)); }
};

/// Returns the decomposition that computes the first result by `formula`, and leaves out any others. It applies only to
/// floats, and only if `formula` does not return null.
inline auto float_formula(Value (*formula)(Builder&, const WideCall&)) {
  return [formula](Builder& b, Node node) {
    const DType dtype = node.result().dtype();
    const Value result = is_floating(dtype) ? formula(b, {b, node}) : Value();
    Values results(result ? node.result_count() : 0);
    if (result) results[0] = converted(b, result, dtype);
    return results;
  };
}

/// Returns the decomposition that passes a call's arguments to another op.
inline auto same_call(std::string op) {
  return [op = std::move(op)](Builder& b, Node node) {
    const std::vector<Arg> args = node.args();
    return Values{b(op, {args.begin(), args.end()})};
  };
}

}  // namespace weft::inline v1::detail
