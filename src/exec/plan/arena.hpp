// Assigns offsets in one range of memory to blocks that are allocated and released, before the memory itself exists.
#pragma once

#include <cstddef>
#include <map>
#include <optional>

namespace weft::inline v1::detail {

/// Adjacent gaps merge, so a block that keeps growing, such as a cache that `cat` extends, can reuse the space of its
/// earlier versions.
class Arena {
 public:
  /// Returns the offset of a new block, which goes in the smallest gap that holds it, or otherwise at the end. Returns
  /// nothing if the arena's size would overflow.
  std::optional<std::size_t> allocate(std::size_t size);
  void release(std::size_t offset, std::size_t size);
  /// The number of bytes needed for all the blocks allocated so far.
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
