// The packed copies of an executor's constant weights. All plans of the executor share the copies, and weights with
// equal contents share one copy.
#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "support/memory.hpp"
#include "weft/exec/gemm.hpp"

namespace weft::inline v1::detail {

class PackedWeights {
 public:
  /// Returns b[k, n] as packed by `cpu::pack`, or null if memory runs out. The contents of `b` must never change.
  const void* of(DType dtype, cpu::Matrix<const void> b, std::int64_t k, std::int64_t n) {
    const void*& known = by_address_[{dtype, b.data, b.row_stride, b.column_stride, k, n}];
    if (known) return known;
    const std::size_t size = cpu::packed_size(k, n) * item_size(dtype);
    const Result<std::shared_ptr<std::byte>> memory = allocate_bytes(size);
    if (!memory) return nullptr;
    std::fill_n(memory->get(), size, std::byte{0});  // `by_content_` compares the padding too.
    if (!cpu::pack_as(dtype, b, k, n, memory->get())) return nullptr;
    const auto [copy, is_new] = by_content_.try_emplace({reinterpret_cast<const char*>(memory->get()), size}, *memory);
    bytes_ += is_new ? size : 0;
    return known = copy->second.get();
  }

  std::size_t bytes() const { return bytes_; }

 private:
  std::map<std::tuple<DType, const void*, std::int64_t, std::int64_t, std::int64_t, std::int64_t>, const void*>
      by_address_;
  std::unordered_map<std::string_view, std::shared_ptr<std::byte>> by_content_;
  std::size_t bytes_ = 0;
};

}  // namespace weft::inline v1::detail
