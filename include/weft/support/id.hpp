// Typed indices, and tables that attach data to them.
#pragma once

#include <cstdint>
#include <vector>

namespace weft::inline v1 {

/// An index into one of a graph's arrays. `Tag` gives the indices of each array a type of their own.
template <class Tag>
struct Id {
  static constexpr std::uint32_t none = UINT32_MAX;  ///< The index of a null id.
  std::uint32_t index = none;                        ///< The position in the array.

  /// Makes a null id.
  constexpr Id() = default;
  /// Makes the id of the element at `position`, which must be below `none`.
  constexpr explicit Id(std::size_t position) : index(static_cast<std::uint32_t>(position)) {}

  /// Whether the id is not null.
  constexpr explicit operator bool() const { return index != none; }
  /// Compares ids by index.
  friend constexpr auto operator<=>(Id, Id) = default;
};

/// A table that has a `T` for every id of type `Key`. An entry that was never assigned has a default value, so the
/// table stays usable while its graph grows.
template <class Key, class T>
class SideTable {
 public:
  /// Makes a table in which every entry is `fallback`.
  explicit SideTable(T fallback = {}) : fallback_{std::move(fallback)} {}

  /// Returns the entry for `key`, without growing the table. A null key gives the default value.
  const T& get(Key key) const { return (key.index < cells_.size() ? cells_[key.index] : fallback_).value; }

  /// Returns the entry for `key`, which must not be null, and grows the table if necessary. References to entries stay
  /// valid until this operator is called with a key larger than any before.
  T& operator[](Key key) {
    if (key.index >= cells_.size()) cells_.resize(std::size_t{key.index} + 1, fallback_);
    return cells_[key.index].value;
  }

 private:
  struct Cell {  // The wrapper avoids std::vector<bool>, which cannot return a reference to an element.
    T value;
  };
  std::vector<Cell> cells_;
  Cell fallback_;
};

}  // namespace weft::inline v1
