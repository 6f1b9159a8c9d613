#pragma once

#include "weft/detail/support/interner.hpp"
#include "weft/ir/arg.hpp"

namespace weft::inline v1 {

WEFT_INLINE Arg::Arg(Value value) {
  if (value) content_ = value;
}

WEFT_INLINE std::optional<double> Arg::number() const {
  if (get<bool>()) return *get<bool>() ? 1.0 : 0.0;
  if (get<std::int64_t>()) return static_cast<double>(*get<std::int64_t>());
  return get<double>() ? std::optional(*get<double>()) : std::nullopt;
}

WEFT_INLINE const Arg::List& Arg::items() const {
  static const List none;
  return get<List>() ? *get<List>() : none;
}

WEFT_INLINE bool Arg::operator==(const Arg& other) const {
  const double *a = get<double>(), *b = other.get<double>();
  if (a && b) return std::bit_cast<std::uint64_t>(*a) == std::bit_cast<std::uint64_t>(*b);
  return content_ == other.content_;
}

WEFT_INLINE std::size_t Arg::hash() const {
  std::size_t seed = content_.index();
  if (get<bool>()) return detail::mix(seed, *get<bool>() ? 1 : 0);
  if (get<std::int64_t>()) return detail::mix(seed, static_cast<std::size_t>(*get<std::int64_t>()));
  if (get<double>()) return detail::mix(seed, static_cast<std::size_t>(std::bit_cast<std::uint64_t>(*get<double>())));
  if (get<Value>()) return detail::mix(seed, get<Value>()->id().index);
  if (get<std::string>()) return detail::hash_text(*get<std::string>());
  if (get<Foreign>()) return detail::hash_text(get<Foreign>()->text);
  if (get<Subgraph>()) return std::hash<Subgraph>{}(*get<Subgraph>());
  for (const Arg& item : items()) seed = detail::mix(seed, item.hash());
  return seed;
}

}  // namespace weft::inline v1
