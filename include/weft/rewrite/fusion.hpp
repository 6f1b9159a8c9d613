// A fusion is two functions: a node's key, and how to fuse independent nodes that have one key.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1 {

/// All that the members of a group must share: `Key(x.sizes(), x.dtype(), node.arg("eps"))`.
class Key {
 public:
  template <class... Parts>
  explicit Key(const Parts&... parts) {
    (add(parts), ...);
  }

  Key& add(const Arg& arg) {
    if (const auto* flag = arg.get<bool>()) return append(Tag::flag, *flag ? 1 : 0);
    if (const auto* integer = arg.get<std::int64_t>()) return append(Tag::integer, *integer);
    if (const auto* value = arg.get<Value>()) return append(Tag::value, value->id().index);
    if (const auto* dtype = arg.get<DType>()) return append(Tag::dtype, static_cast<std::int64_t>(*dtype));
    if (arg.is_none()) return append(Tag::none, 0);
    if (arg.get<Device>() && *arg.get<Device>() == Device{}) return append(Tag::cpu, 0);
    others_.push_back(arg);
    return append(Tag::other, 0);
  }

  Key& add(const Sizes& sizes) {
    append(Tag::sizes, std::ssize(sizes));
    for (const Size size : sizes) {
      const auto address = reinterpret_cast<std::intptr_t>(size.polynomial());  // They are interned.
      size.is_constant() ? append(Tag::integer, size.constant()) : append(Tag::symbolic, address);
    }
    return *this;
  }

  bool operator==(const Key&) const = default;
  std::size_t hash() const {
    std::size_t seed = detail::hash_text(bytes_);
    for (const Arg& arg : others_) seed = detail::mix(seed, arg.hash());
    return seed;
  }

 private:
  enum class Tag : char { none, flag, integer, value, dtype, cpu, sizes, symbolic, other };

  /// Seven bits to a byte, since a graph may have a key for each of a million nodes.
  Key& append(Tag tag, std::int64_t number) {
    bytes_.push_back(static_cast<char>(tag));
    auto rest = static_cast<std::uint64_t>(number);
    for (; rest >= 0x80; rest >>= 7) bytes_.push_back(static_cast<char>(rest | 0x80));
    bytes_.push_back(static_cast<char>(rest));
    return *this;
  }

  std::string bytes_;
  std::vector<Arg> others_;
};

struct Fusion {
  /// None if the node is no candidate. The op, the dtype and device of the first result, and whether autograd tracks
  /// it, are added for every fusion. Only known ops with a tensor result and no effects are offered.
  std::function<std::optional<Key>(Node)> key;
  /// Replaces the results of independent nodes that have one key. They come in graph order.
  std::function<void(std::span<const Node>, Rewrite&)> fuse;
  /// The op is not added to the key, so that one group may hold several.
  bool mixes_ops = false;
};

/// The operand `name` of each member; null where it is none.
inline Values operands_of(std::span<const Node> members, std::string_view name) {
  Values values;
  values.reserve(members.size());
  for (const Node member : members) values.push_back(member.operand(name));
  return values;
}

}  // namespace weft::inline v1
