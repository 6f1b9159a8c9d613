// How far two results of one dtype may lie apart.
#pragma once

#include "weft/ir/dtype.hpp"

namespace weft::inline v1::detail {

struct Accuracy {
  /// As a share of a tensor's largest magnitude.
  double tolerance;
  /// A few roundings' worth.
  double jitter;
};

constexpr Accuracy accuracy_of(DType dtype) {
  switch (dtype) {
    case DType::f64: return {1e-10, 1e-13};
    case DType::f32: return {1e-4, 1e-5};
    case DType::f16: return {5e-3, 2e-3};
    case DType::bf16: return {4e-2, 16e-3};
    default: return {0, 0};
  }
}

}  // namespace weft::inline v1::detail
