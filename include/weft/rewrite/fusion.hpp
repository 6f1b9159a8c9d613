// Describes a horizontal fusion, which replaces a group of independent, similar nodes with one larger computation.
//
// A `Fusion` is two functions. The first gives each candidate node a key, and the second fuses a group of independent
// nodes that have equal keys. The nodes of a group are called its members.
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

/// Holds everything that the members of a group must have in common.
///
///     Key(x.sizes(), x.dtype(), node.arg("eps"))
///
/// Two keys are equal if they have equal parts in the same order.
class Key {
 public:
  /// Makes a key by calling `add` on each of `parts`.
  template <class... Parts>
  explicit Key(const Parts&... parts) {
    (add(parts), ...);
  }

  /// Appends an argument, and returns this key. A `Value` is compared by identity, not by its type or its contents.
  Key& add(const Arg& arg);

  /// Appends a list of sizes, and returns this key.
  Key& add(const Sizes& sizes);

  /// Lets keys index an unordered container.
  struct Hash {
    /// Returns `key.hash()`.
    std::size_t operator()(const Key& key) const { return key.hash(); }
  };

  /// Returns whether both keys have equal parts in the same order.
  bool operator==(const Key&) const = default;

  /// Returns a hash of the parts.
  std::size_t hash() const;

 private:
  enum class Tag : char { none, flag, integer, value, dtype, cpu, sizes, symbolic, other };

  Key& append(Tag tag, std::int64_t number);

  std::string bytes_;
  std::vector<Arg> others_;
};

/// A horizontal fusion, which `apply_fusion` or `fusion_pass` applies to a graph.
struct Fusion {
  /// Returns the key of a node, or none if the node is not a candidate.
  ///
  /// The function is called only for nodes that have a known op, no effects, and a tensor as their first result. It
  /// need not put these into the key, because weft adds them: the op, whether the node is constant, the dtype and
  /// device of the first result, and whether autograd tracks that result.
  std::function<std::optional<Key>(Node)> key;

  /// Builds the fused computation for one group, and replaces the results of the members.
  ///
  /// The members are independent and have equal keys. They come in graph order, after weft has reordered the graph to
  /// make them adjacent.
  std::function<void(std::span<const Node>, Rewrite&)> fuse;

  /// If true, the op is not added to the key, so that one group may hold calls of different ops.
  bool mixes_ops = false;
};

/// Returns the operand called `name` of each member. An entry is null if that member's argument is not a value.
Values operands_of(std::span<const Node> members, std::string_view name);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/fusion_impl.hpp"
#endif
