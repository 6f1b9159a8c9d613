#pragma once

#include <cstdint>
#include <vector>

namespace weft::inline v1 {

/// An index into one of a graph's arrays. `Tag` keeps the indices of different arrays apart.
template <class Tag>
struct Id {
  static constexpr std::uint32_t none = UINT32_MAX;
  std::uint32_t index = none;

  constexpr Id() = default;
  constexpr explicit Id(std::size_t position) : index(static_cast<std::uint32_t>(position)) {}
  constexpr explicit operator bool() const { return index != none; }
  friend constexpr auto operator<=>(Id, Id) = default;
};

/// A `T` for every id. Ids that were never assigned read as the default, so the graph may grow under it.
template <class Key, class T>
class SideTable {
 public:
  explicit SideTable(T fallback = {}) : fallback_{std::move(fallback)} {}

  const T& get(Key key) const { return (key.index < cells_.size() ? cells_[key.index] : fallback_).value; }

  /// The reference holds until a larger key is used.
  T& operator[](Key key) {
    if (key.index >= cells_.size()) cells_.resize(std::size_t{key.index} + 1, fallback_);
    return cells_[key.index].value;
  }

 private:
  struct Cell {  // Spares us std::vector<bool>.
    T value;
  };
  std::vector<Cell> cells_;
  Cell fallback_;
};

}  // namespace weft::inline v1
