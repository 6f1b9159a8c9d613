// The strided matrix that the kernels on plain pointers take, on the CPU and on a GPU.
#pragma once

#include <cstdint>

#include "weft/ops/activations.hpp"

namespace weft::inline v1::cpu {

/// A view of a matrix, whose element (i, j) is `data[i * row_stride + j * column_stride]`. A stride of 0 broadcasts an
/// operand.
template <class T>
struct Matrix {
  T* data = nullptr;               ///< The address of element (0, 0).
  std::int64_t row_stride = 0;     ///< The distance from one row to the next, in elements.
  std::int64_t column_stride = 1;  ///< The distance from one column to the next, in elements.
};

using fused::Activation;

}  // namespace weft::inline v1::cpu
