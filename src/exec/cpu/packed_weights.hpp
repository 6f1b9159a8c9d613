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
  const float* of(cpu::Matrix<const float> b, std::int64_t k, std::int64_t n) {
    const float*& known = by_address_[{b.data, b.row_stride, b.column_stride, k, n}];
    if (known) return known;
    const std::size_t size = cpu::packed_size(k, n) * sizeof(float);
    const Result<std::shared_ptr<std::byte>> memory = allocate_bytes(size);
    if (!memory) return nullptr;
    std::fill_n(memory->get(), size, std::byte{0});  // `by_content_` compares the padding too.
    cpu::pack(b, k, n, reinterpret_cast<float*>(memory->get()));
    const auto [copy, is_new] = by_content_.try_emplace({reinterpret_cast<const char*>(memory->get()), size}, *memory);
    bytes_ += is_new ? size : 0;
    return known = reinterpret_cast<const float*>(copy->second.get());
  }

  std::size_t bytes() const { return bytes_; }

 private:
  std::map<std::tuple<const float*, std::int64_t, std::int64_t, std::int64_t, std::int64_t>, const float*> by_address_;
  std::unordered_map<std::string_view, std::shared_ptr<std::byte>> by_content_;
  std::size_t bytes_ = 0;
};

}  // namespace weft::inline v1::detail
