// `Bytes` lets graphs hold weights and other data without copying them.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace weft::inline v1 {

/// A shared, immutable handle on bytes that someone else may own, such as a mapped file or a host's buffer.
class Bytes {
 public:
  /// Makes a handle that has no data, which differs from having zero bytes.
  Bytes() = default;

  /// Refers to `size` bytes at `data`, without copying them. `owner` keeps the bytes alive, and may be null if the
  /// bytes outlive every copy of the handle. `data` may be null only if `size` is 0, and the handle then has zero
  /// bytes.
  Bytes(const void* data, std::size_t size, std::shared_ptr<const void> owner = nullptr)
      : data_(data ? static_cast<const std::byte*>(data) : &nothing), size_(size), owner_(std::move(owner)) {}

  /// Returns a handle that owns `content`.
  static Bytes own(std::string content) {
    auto owner = std::make_shared<const std::string>(std::move(content));
    return {owner->data(), owner->size(), owner};
  }

  /// Whether the handle has data, even if that data is zero bytes long.
  explicit operator bool() const { return data_ != nullptr; }
  /// Returns the address of the first byte, or null if the handle has no data.
  const std::byte* data() const { return data_; }
  /// Returns the number of bytes.
  std::size_t size() const { return size_; }
  /// Views the bytes as characters.
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

  /// Returns a handle on the `size` bytes that start at `offset`, which shares this handle's memory and owner. The
  /// range must lie inside the data, and is not checked.
  Bytes slice(std::size_t offset, std::size_t size) const { return {data_ + offset, size, owner_}; }

 private:
  alignas(16) static constexpr std::byte nothing{};

  const std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::shared_ptr<const void> owner_;
};

}  // namespace weft::inline v1
