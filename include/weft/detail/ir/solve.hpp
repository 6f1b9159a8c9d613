// Finds the value of a symbol from the run-time value of a size.
#pragma once

#include "weft/detail/ir/polynomial.hpp"

namespace weft::inline v1::detail {

struct Solution {
  const Symbol* symbol;
  std::int64_t value;
};

/// Solves `size == value` for a size of the form `a*symbol + b`, which the dynamic size of an input always has. Returns
/// nothing if `size` has another form, or if there is no integer solution.
inline std::optional<Solution> solve(Size size, std::int64_t value) {
  if (size.is_constant() || size.is_unknown()) return std::nullopt;
  const std::vector<Term>& terms = size.polynomial()->terms;
  const Term &linear = terms.front(), &last = terms.back();
  if (linear.factors.size() != 1 || linear.factors[0]->kind != AtomKind::symbol) return std::nullopt;
  if (terms.size() > 2 || (terms.size() == 2 && !last.factors.empty())) return std::nullopt;
  const std::optional<Size> found =
      exact_div(Size(value) - (terms.size() == 2 ? last.coefficient : 0), linear.coefficient);
  if (!found || !found->is_constant()) return std::nullopt;
  return Solution{&linear.factors[0]->symbol, found->constant()};
}

}  // namespace weft::inline v1::detail
