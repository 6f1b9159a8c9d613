#include "exec/plan/arena.hpp"

namespace weft::inline v1::detail {

std::optional<std::size_t> Arena::allocate(std::size_t size) {
  if (size == 0) return 0;
  if (const auto fitting = by_size_.lower_bound(size); fitting != by_size_.end()) {
    const std::size_t offset = fitting->second, left = remove_gap(by_offset_.find(offset)) - size;
    if (left > 0) add_gap(offset + size, left);
    return offset;
  }
  const auto last = by_offset_.empty() ? by_offset_.end() : std::prev(by_offset_.end());
  const bool ends_in_gap = last != by_offset_.end() && last->first + last->second->first == size_;
  const std::size_t offset = size_ - (ends_in_gap ? remove_gap(last) : 0);
  return __builtin_add_overflow(offset, size, &size_) ? std::nullopt : std::optional(offset);
}

void Arena::release(std::size_t offset, std::size_t size) {
  if (size == 0) return;
  if (const auto next = by_offset_.find(offset + size); next != by_offset_.end()) size += remove_gap(next);
  if (auto previous = by_offset_.lower_bound(offset); previous != by_offset_.begin()) {
    --previous;
    if (previous->first + previous->second->first == offset) {
      offset = previous->first;
      size += remove_gap(previous);
    }
  }
  add_gap(offset, size);
}

void Arena::add_gap(std::size_t offset, std::size_t size) {
  // Among gaps of equal size, the most recently freed gap is reused first, since its memory is still in the cache.
  by_offset_.emplace(offset, by_size_.emplace_hint(by_size_.lower_bound(size), size, offset));
}

std::size_t Arena::remove_gap(ByOffset::iterator gap) {
  const std::size_t size = gap->second->first;
  by_size_.erase(gap->second);
  by_offset_.erase(gap);
  return size;
}

}  // namespace weft::inline v1::detail
