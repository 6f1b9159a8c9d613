// How far two results of one dtype may differ before verification treats them as unequal.
#pragma once

#include "weft/ir/dtype.hpp"

namespace weft::inline v1::detail {

struct Accuracy {
  /// The largest error that is accepted, as a fraction of the tensor's largest magnitude.
  double tolerance;
  /// The relative error of a few roundings. Inputs are perturbed by this much to see whether rounding explains a
  /// difference.
  double jitter;
};

/// Any dtype other than these four must match exactly.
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
