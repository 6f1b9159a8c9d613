// A table that stores each distinct object once, and the hash functions that go with it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::inline v1::detail {

/// Combines `value` into the hash `seed`.
constexpr std::size_t mix(std::size_t seed, std::size_t value) {
  const std::uint64_t mixed = (std::uint64_t{seed} ^ value) * 0x9e3779b97f4a7c15U + 1;
  return static_cast<std::size_t>(mixed ^ (mixed >> 29));
}

inline std::size_t hash_text(std::string_view text) { return std::hash<std::string_view>{}(text); }

/// Stores each distinct `T` once, at a stable address. `T` must have `==` and `hash()`.
template <class T>
class Interner {
 public:
  /// Returns the index of the stored item that equals `item`, and stores `item` first if it is new.
  std::uint32_t intern(T item) {
    if (2 * items_.size() >= cells_.size()) grow();
    const auto hash = static_cast<std::uint32_t>(mix(0, item.hash()));
    Cell& cell = probe(hash, [&](Cell taken) { return taken.hash == hash && items_[taken.index] == item; });
    if (cell.index == Cell::empty) {
      cell = {hash, static_cast<std::uint32_t>(items_.size())};
      items_.push_back(std::move(item));
    }
    return cell.index;
  }

  const T& operator[](std::uint32_t index) const { return items_[index]; }

 private:
  struct Cell {
    static constexpr std::uint32_t empty = UINT32_MAX;
    std::uint32_t hash = 0, index = empty;
  };

  template <class Matches>
  Cell& probe(std::uint32_t hash, const Matches& matches) {
    for (std::size_t at = hash;; ++at) {
      Cell& cell = cells_[at & (cells_.size() - 1)];
      if (cell.index == Cell::empty || matches(cell)) return cell;
    }
  }

  void grow() {
    for (const Cell cell : std::exchange(cells_, std::vector<Cell>(std::max<std::size_t>(2 * cells_.size(), 8)))) {
      if (cell.index != Cell::empty) probe(cell.hash, [](Cell) { return false; }) = cell;
    }
  }

  std::deque<T> items_;
  /// The hash table uses open addressing, so that a look-up in a large table costs one cache miss rather than three.
  std::vector<Cell> cells_;
};

}  // namespace weft::inline v1::detail
