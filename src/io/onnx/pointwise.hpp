// The pointwise ops that mean the same in ONNX and in ATen. The reader and the writer both go by this table.
#pragma once

#include <cstdint>
#include <string_view>

#include "weft/ir/dtype.hpp"

namespace weft::inline v1::detail::onnx {

struct PointwiseOp {
  /// The dtypes of the operands for which the two ops agree. The last two belong to comparisons.
  enum Operands : std::uint8_t { floats, numbers, booleans, ordered, comparable };

  std::string_view onnx_name, aten_name;
  int arity = 1;
  Operands operands = floats;
  /// The first opset that has the op, for all of `operands`.
  std::int64_t since = 11;
  /// An attribute of type float, ATen's name for it, and ONNX's default.
  std::string_view attribute{}, param{};
  double fallback = 0;
};

inline constexpr PointwiseOp pointwise_ops[] = {
    {"Abs", "aten.abs", 1, PointwiseOp::numbers},
    {"Acos", "aten.acos"},
    {"Acosh", "aten.acosh"},
    {"Add", "aten.add.Tensor", 2, PointwiseOp::numbers},
    {"And", "aten.logical_and", 2, PointwiseOp::booleans},
    {"Asin", "aten.asin"},
    {"Asinh", "aten.asinh"},
    {"Atan", "aten.atan"},
    {"Atanh", "aten.atanh"},
    {"Ceil", "aten.ceil"},
    {"Cos", "aten.cos"},
    {"Cosh", "aten.cosh"},
    {"Div", "aten.div.Tensor", 2},
    {"Elu", "aten.elu", 1, PointwiseOp::floats, 11, "alpha", "alpha", 1},
    {"Equal", "aten.eq.Tensor", 2, PointwiseOp::comparable},
    {"Erf", "aten.erf"},
    {"Exp", "aten.exp"},
    {"Floor", "aten.floor"},
    {"Greater", "aten.gt.Tensor", 2, PointwiseOp::ordered},
    {"GreaterOrEqual", "aten.ge.Tensor", 2, PointwiseOp::ordered, 12},
    {"HardSwish", "aten.hardswish", 1, PointwiseOp::floats, 14},
    {"IsNaN", "aten.isnan"},
    {"LeakyRelu", "aten.leaky_relu", 1, PointwiseOp::floats, 11, "alpha", "negative_slope", 0.01},
    {"Less", "aten.lt.Tensor", 2, PointwiseOp::ordered},
    {"LessOrEqual", "aten.le.Tensor", 2, PointwiseOp::ordered, 12},
    {"Log", "aten.log"},
    {"Max", "aten.maximum", 2, PointwiseOp::numbers},
    {"Min", "aten.minimum", 2, PointwiseOp::numbers},
    {"Mish", "aten.mish", 1, PointwiseOp::floats, 18},
    {"Mul", "aten.mul.Tensor", 2, PointwiseOp::numbers},
    {"Neg", "aten.neg", 1, PointwiseOp::numbers},
    {"Not", "aten.logical_not", 1, PointwiseOp::booleans},
    {"Or", "aten.logical_or", 2, PointwiseOp::booleans},
    {"Pow", "aten.pow.Tensor_Tensor", 2},
    {"Reciprocal", "aten.reciprocal"},
    {"Relu", "aten.relu"},
    {"Round", "aten.round"},
    {"Sigmoid", "aten.sigmoid"},
    {"Sin", "aten.sin"},
    {"Sinh", "aten.sinh"},
    {"Softplus", "aten.softplus"},
    {"Sqrt", "aten.sqrt"},
    {"Sub", "aten.sub.Tensor", 2, PointwiseOp::numbers},
    {"Tan", "aten.tan"},
    {"Tanh", "aten.tanh"},
    {"Xor", "aten.logical_xor", 2, PointwiseOp::booleans}};

constexpr bool accepts(const PointwiseOp& op, DType dtype) {
  switch (op.operands) {
    case PointwiseOp::floats: return is_floating(dtype);
    case PointwiseOp::numbers:
    case PointwiseOp::ordered: return dtype != DType::boolean;
    case PointwiseOp::booleans: return dtype == DType::boolean;
    default: return true;
  }
}

}  // namespace weft::inline v1::detail::onnx
