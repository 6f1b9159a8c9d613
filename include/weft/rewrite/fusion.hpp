// A fusion is two functions: a node's key, and how to fuse independent nodes that have one key.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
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

  Key& add(const Arg& arg);

  Key& add(const Sizes& sizes);

  /// Lets keys index an unordered container.
  struct Hash {
    /// The key's `hash`.
    std::size_t operator()(const Key& key) const { return key.hash(); }
  };

  bool operator==(const Key&) const = default;
  std::size_t hash() const;

 private:
  enum class Tag : char { none, flag, integer, value, dtype, cpu, sizes, symbolic, other };

  Key& append(Tag tag, std::int64_t number);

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
Values operands_of(std::span<const Node> members, std::string_view name);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/fusion_impl.hpp"
#endif
