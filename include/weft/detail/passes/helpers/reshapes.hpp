// The building blocks of `reshape_to`, for a pass that needs a reshape node even if the sizes do not change.
#pragma once

#include "weft/ir/layout.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::passes::detail {

using namespace pass_helpers;

/// Returns a contiguous copy of `x` if inference could not tell whether reshaping `x` to `sizes` gives a view.
/// Otherwise returns `x`.
inline Value ready_for_reshape(Rewrite& rw, Value x, const Sizes& sizes) {
  const bool is_decided = !x.meta().layout || is_static(x.meta()) || view_layout(x.meta(), sizes);
  return is_decided ? x : rw.contiguous_copy(x);
}

/// Writes `size` as a product of sizes in `known` and, last, a constant. Returns none if that is not possible.
inline std::optional<Sizes> factors_of(Size size, const Sizes& known) {
  if (!size.is_constant() && std::ranges::count(known, size) > 0) return Sizes{size, 1};
  Sizes factors;
  for (const Size each : known) {
    const std::optional<Size> rest = size.is_constant() || each.is_constant() ? std::nullopt : exact_div(size, each);
    if (!rest) continue;
    factors.push_back(each);
    size = *rest;
  }
  factors.push_back(size);
  return size.is_constant() ? std::optional(factors) : std::nullopt;
}

/// Implements `can_express_sizes`.
inline bool is_expressible(const Sizes& sizes, const Sizes& known) {
  const auto is_unknown = [&](Size size) { return !factors_of(size, known); };
  const auto unknowns = std::ranges::count_if(sizes, is_unknown);
  // PyTorch lets a symbolic size be 0 even if its range starts at 2, and a -1 beside a 0 is an error.
  const auto is_unknown_or_positive = [&](Size size) {
    return is_unknown(size) || (size.is_constant() && size.constant() > 0);
  };
  return unknowns == 0 || (unknowns == 1 && std::ranges::all_of(sizes, is_unknown_or_positive));
}

/// Returns the sizes that can be read from `source`, which is a tensor or an integer.
inline Sizes sizes_in(Value source) {
  return source.is_tensor() ? source.sizes() : Sizes{source.type().scalar()->value};
}

/// Builds the product of `factors` as an argument. Each symbolic factor is read from the first of `sources` that has
/// it.
inline Arg product_of(Rewrite& rw, const Sizes& factors, const Values& sources) {
  Arg total = factors.back().constant();
  for (const Size factor : std::span(factors).first(factors.size() - 1)) {
    const Value source =
        *std::ranges::find_if(sources, [&](Value each) { return std::ranges::count(sizes_in(each), factor) > 0; });
    const Arg read = source.is_tensor()
                         ? rw.size(source, std::ranges::find(source.sizes(), factor) - source.sizes().begin())
                         : source;
    total = total == 1 ? read : rw("python._operator.mul", {read, total});
  }
  return total;
}

/// Builds a reshape of `x` to `sizes`. Symbolic sizes are written as -1 where that suffices, and are otherwise read
/// from `x` or from `others`. Declines the rewrite if the sizes cannot be written in these ways.
inline Value explicit_reshape(Rewrite& rw, Value x, const Sizes& sizes, Values others = {}) {
  const bool needs_no_query = is_expressible(sizes, {});
  others.insert(others.begin(), x);
  Sizes known;
  for (const Value source : needs_no_query ? Values() : others)
    std::ranges::copy(sizes_in(source), std::back_inserter(known));
  if (!is_expressible(sizes, known))
    rw.decline("no operand has the symbolic sizes needed to reshape to {}", to_string(sizes));
  Arg::List args;
  for (const Size size : sizes) {
    const std::optional<Sizes> factors = factors_of(size, known);
    args.push_back(factors ? product_of(rw, *factors, others) : -1);
  }
  return rw.reshape(ready_for_reshape(rw, x, sizes), std::move(args));
}

/// Like `reshape_to`, with several sources of symbolic sizes.
inline Value reshape_with(Rewrite& rw, Value x, const Sizes& sizes, const Values& others) {
  return !rw.ok() || x.sizes() == sizes ? x : explicit_reshape(rw, x, sizes, others);
}

}  // namespace weft::inline v1::passes::detail
