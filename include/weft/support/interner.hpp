#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace weft::inline v1::detail {

constexpr std::size_t mix(std::size_t seed, std::size_t value) {
  const std::uint64_t mixed = (std::uint64_t{seed} ^ value) * 0x9e3779b97f4a7c15U + 1;
  return static_cast<std::size_t>(mixed ^ (mixed >> 29));
}

inline std::size_t hash_text(std::string_view text) { return std::hash<std::string_view>{}(text); }

/// Stores each distinct `T` once, at a stable address. `T` has `==` and `hash()`.
template <class T>
class Interner {
 public:
  std::uint32_t intern(T item) {
    const std::size_t hash = item.hash();
    for (auto [it, end] = by_hash_.equal_range(hash); it != end; ++it) {
      if (items_[it->second] == item) return it->second;
    }
    const auto index = static_cast<std::uint32_t>(items_.size());
    items_.push_back(std::move(item));
    by_hash_.emplace(hash, index);
    return index;
  }

  const T& operator[](std::uint32_t index) const { return items_[index]; }
  std::size_t size() const { return items_.size(); }

 private:
  std::deque<T> items_;
  std::unordered_multimap<std::size_t, std::uint32_t> by_hash_;
};

}  // namespace weft::inline v1::detail
