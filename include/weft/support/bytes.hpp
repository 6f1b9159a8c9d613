#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace weft::inline v1 {

/// A shared, immutable handle on bytes that someone else may own, such as a mapped file or a host's buffer.
/// A default handle has no data, which differs from having zero bytes.
class Bytes {
 public:
  Bytes() = default;

  /// `owner` keeps the bytes alive. It may be null if they outlive every copy of the handle.
  Bytes(const void* data, std::size_t size, std::shared_ptr<const void> owner = nullptr)
      : data_(data ? static_cast<const std::byte*>(data) : &nothing), size_(size), owner_(std::move(owner)) {}

  static Bytes own(std::string content) {
    auto owner = std::make_shared<const std::string>(std::move(content));
    return {owner->data(), owner->size(), owner};
  }

  explicit operator bool() const { return data_ != nullptr; }
  const std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

  /// Part of the same memory. The range must lie inside.
  Bytes slice(std::size_t offset, std::size_t size) const { return {data_ + offset, size, owner_}; }

 private:
  alignas(16) static constexpr std::byte nothing{};

  const std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::shared_ptr<const void> owner_;
};

}  // namespace weft::inline v1
