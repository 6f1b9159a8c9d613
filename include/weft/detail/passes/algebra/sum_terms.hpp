// Finds the terms of a sum, for the passes that regroup sums.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

/// Returns whether `node` is an `add` with an alpha of 1, whose result has the shape and dtype of `sum`.
inline bool is_part_of_sum(Node node, Value sum) {
  return node.is("aten.add.Tensor") && node.arg("alpha").number() == 1.0 && node.result().sizes() == sum.sizes() &&
         node.result().dtype() == sum.dtype();
}

/// Returns the terms of the sum that `root` computes, as a tree of adds or as a sum along a stack. Returns no terms if
/// `root` is neither, or is an inner add of a larger tree.
inline std::vector<Arg> terms_of(Node root) {
  const Value sum = root.result();
  if (const Node stack = root.operand(0).producer(); root.is("aten.sum.dim_IntList")) {
    const bool sums_parts = stack.has_role(OpRole::stack) && stack.result().data_use_count() == 1 &&
                            root.arg("keepdim") == false && root.arg("dim") == Arg::list({dim_of(stack)}) &&
                            stack.result().dtype() == sum.dtype();
    return sums_parts ? stack.arg("tensors").items() : Arg::List();
  }
  if (!is_part_of_sum(root, sum) || is_part_of_sum(sole_user(sum), sum)) return {};
  std::vector<Arg> terms, pending{sum};
  while (!pending.empty()) {
    const Arg term = std::move(pending.back());
    pending.pop_back();
    const Value value = term.value_or(Value());
    if (value == sum || (value.data_use_count() == 1 && is_part_of_sum(value.producer(), sum))) {
      pending.insert(pending.end(), {value.producer().arg("other"), value.producer().arg("self")});
    } else {
      terms.push_back(term);
    }
  }
  return terms;
}

/// Returns `term` if it is a tensor with the shape, dtype and device of `sum`, and otherwise null.
inline Value full_term(const Arg& term, Value sum) {
  const Value value = term.value_or(Value());
  const bool is_full = value && value.is_tensor() && value.sizes() == sum.sizes() && value.dtype() == sum.dtype() &&
                       value.meta().device == sum.meta().device;
  return is_full ? value : Value();
}

/// Builds the sum of `x` along `dim`.
inline Value sum_along(Rewrite& rw, Value x, std::int64_t dim) {
  return rw.with_gradients_apart(rw("aten.sum.dim_IntList", {x, dim}));
}

/// Builds the sum of `parts`, which have one shape. Returns null if there are no parts.
inline Value sum_of(Rewrite& rw, const Values& parts) {
  if (parts.size() > 2) return sum_along(rw, rw.stack(parts), 0);
  return parts.size() == 2 ? rw.with_gradients_apart(rw.add(parts[0], parts[1])) : parts.empty() ? Value() : parts[0];
}

}  // namespace weft::inline v1::passes::detail
