#pragma once

#include "weft/detail/passes/helpers/reshapes.hpp"
#include "weft/passes/helpers/reshaping.hpp"

namespace weft::inline v1::passes::detail {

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

}  // namespace weft::inline v1::passes::detail

namespace weft::inline v1::pass_helpers {

WEFT_INLINE CallArgs args_with_input(Node node, Value x) {
  std::vector<Arg> args = node.args();
  args[0] = x;
  return {args.begin(), args.end()};
}

WEFT_INLINE bool can_express_sizes(const Sizes& sizes, const Sizes& known) {
  const auto is_unknown = [&](Size size) { return !passes::detail::factors_of(size, known); };
  const auto unknowns = std::ranges::count_if(sizes, is_unknown);
  // PyTorch lets a symbolic size be 0 even if its range starts at 2, and a -1 beside a 0 is an error.
  const auto is_unknown_or_positive = [&](Size size) {
    return is_unknown(size) || (size.is_constant() && size.constant() > 0);
  };
  return unknowns == 0 || (unknowns == 1 && std::ranges::all_of(sizes, is_unknown_or_positive));
}

WEFT_INLINE Value reshape_with(Rewrite& rw, Value x, const Sizes& sizes, const Values& others) {
  using namespace passes::detail;
  if (!rw.ok() || x.sizes() == sizes) return x;
  Values sources;
  if (!can_express_sizes(sizes, {})) {
    sources = others;
    sources.insert(sources.begin(), x);
  }
  Sizes known;
  for (const Value source : sources) std::ranges::copy(sizes_in(source), std::back_inserter(known));
  if (!can_express_sizes(sizes, known))
    rw.decline("no operand has the symbolic sizes needed to reshape to {}", to_string(sizes));
  Arg::List args;
  for (const Size size : sizes) {
    const std::optional<Sizes> factors = factors_of(size, known);
    args.push_back(factors ? product_of(rw, *factors, sources) : -1);
  }
  return rw.reshape(ready_for_reshape(rw, x, sizes), std::move(args));
}

WEFT_INLINE Value reshape_to(Rewrite& rw, Value x, const Sizes& sizes, Value other) {
  return reshape_with(rw, x, sizes, {other});
}

WEFT_INLINE Value merge_dims(Rewrite& rw, Value x, std::int64_t first, std::int64_t last) {
  if (!rw.ok() || first == last) return x;
  Sizes sizes = x.sizes();
  sizes[last] = product(Sizes(sizes.begin() + first, sizes.begin() + last + 1));
  sizes.erase(sizes.begin() + first, sizes.begin() + last);
  return rw.flatten(passes::detail::ready_for_reshape(rw, x, sizes), first, last);
}

WEFT_INLINE Value move_dim(Rewrite& rw, Value x, std::int64_t from, std::int64_t to) {
  if (!rw.ok() || from == to) return x;
  Dims order = all_dims(x.meta());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return rw.permute(x, order);
}

WEFT_INLINE Sizes with_dim(Sizes sizes, std::int64_t dim, Size size) {
  sizes.insert(sizes.begin() + dim, size);
  return sizes;
}

}  // namespace weft::inline v1::pass_helpers
