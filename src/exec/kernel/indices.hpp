// Reading index tensors.
#pragma once

#include "exec/kernel/view.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::detail {

inline bool is_index(const View& view) { return view.dtype == DType::i64 || view.dtype == DType::i32; }

inline std::int64_t index_at(const std::byte* data, bool is_i64, std::int64_t offset) {
  return is_i64 ? reinterpret_cast<const std::int64_t*>(data)[offset]
                : reinterpret_cast<const std::int32_t*>(data)[offset];
}

inline Error index_out_of_range(std::int64_t index, std::int64_t size) {
  return invalid("the index {} is out of range for size {}", index, size);
}

}  // namespace weft::inline v1::detail
