// Lays out blocks that come and go in one range of memory, before that memory exists.
#pragma once

#include <cstddef>
#include <map>
#include <optional>

namespace weft::inline v1::detail {

/// Free neighbours merge, so blocks that keep growing, as a cache does under `cat`, reuse the room of earlier ones.
class Arena {
 public:
  /// The offset of a new block, in the smallest gap that holds it or else at the end. None if that overflows.
  std::optional<std::size_t> take(std::size_t size);
  void give_back(std::size_t offset, std::size_t size);
  /// What all blocks so far have needed.
  std::size_t size() const { return size_; }

 private:
  using BySize = std::multimap<std::size_t, std::size_t>;
  using ByOffset = std::map<std::size_t, BySize::iterator>;

  void add_gap(std::size_t offset, std::size_t size);
  /// Returns the gap's size.
  std::size_t remove_gap(ByOffset::iterator gap);

  BySize by_size_;
  ByOffset by_offset_;
  std::size_t size_ = 0;
};

}  // namespace weft::inline v1::detail
