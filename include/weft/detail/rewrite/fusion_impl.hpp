#pragma once

#include "weft/detail/support/interner.hpp"
#include "weft/rewrite/fusion.hpp"

namespace weft::inline v1 {

WEFT_INLINE Key& Key::add(const Arg& arg) {
  if (const auto* flag = arg.get<bool>()) return append(Tag::flag, *flag ? 1 : 0);
  if (const auto* integer = arg.get<std::int64_t>()) return append(Tag::integer, *integer);
  if (const auto* value = arg.get<Value>()) return append(Tag::value, value->id().index);
  if (const auto* dtype = arg.get<DType>()) return append(Tag::dtype, static_cast<std::int64_t>(*dtype));
  if (arg.is_none()) return append(Tag::none, 0);
  if (arg.get<Device>() && *arg.get<Device>() == Device{}) return append(Tag::cpu, 0);
  others_.push_back(arg);
  return append(Tag::other, 0);
}

WEFT_INLINE Key& Key::add(const Sizes& sizes) {
  append(Tag::sizes, std::ssize(sizes));
  for (const Size size : sizes) {
    const auto address = reinterpret_cast<std::intptr_t>(size.polynomial());  // Polynomials are interned.
    size.is_constant() ? append(Tag::integer, size.constant()) : append(Tag::symbolic, address);
  }
  return *this;
}

WEFT_INLINE std::size_t Key::hash() const {
  std::size_t seed = detail::hash_text(bytes_);
  for (const Arg& arg : others_) seed = detail::mix(seed, arg.hash());
  return seed;
}

/// Stores `number` as a varint, seven bits to a byte. Keys must be small, since a graph may have a key for each of a
/// million nodes.
WEFT_INLINE Key& Key::append(Tag tag, std::int64_t number) {
  bytes_.push_back(static_cast<char>(tag));
  auto rest = static_cast<std::uint64_t>(number);
  for (; rest >= 0x80; rest >>= 7) bytes_.push_back(static_cast<char>(rest | 0x80));
  bytes_.push_back(static_cast<char>(rest));
  return *this;
}

WEFT_INLINE Values operands_of(std::span<const Node> members, std::string_view name) {
  Values values;
  values.reserve(members.size());
  for (const Node member : members) values.push_back(member.operand(name));
  return values;
}

}  // namespace weft::inline v1
