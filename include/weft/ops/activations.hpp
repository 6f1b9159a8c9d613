// The activations that a fused op or a kernel can apply to its result.
#pragma once

#include <array>
#include <string_view>

namespace weft::inline v1::fused {

/// An activation that is applied in the same pass over memory as the op before it. It means what it does in PyTorch, to
/// a relative error of about 1e-6.
enum class Activation {
  none,       ///< The identity.
  relu,       ///< max(x, 0)
  tanh,       ///< The hyperbolic tangent.
  sigmoid,    ///< 1 / (1 + exp(-x))
  silu,       ///< x * sigmoid(x)
  gelu,       ///< x * Φ(x), where Φ is the normal distribution function.
  gelu_tanh,  ///< The approximation of `gelu` with `tanh`.
};

/// How a graph refers to an activation.
struct ActivationDef {
  Activation kind;             ///< What the kernels call it.
  std::string_view name;       ///< Its name in the argument `activations` of a fused op.
  std::string_view op;         ///< The ATen op that computes it.
  std::string_view variant{};  ///< The second argument of that op, if it has one.
};

/// Every activation but `none`. A new one needs an entry here and in the enum, and a formula in the CPU's and the GPU's
/// kernels.
inline constexpr auto activations =
    std::to_array<ActivationDef>({{Activation::relu, "relu", "aten.relu"},
                                  {Activation::tanh, "tanh", "aten.tanh"},
                                  {Activation::sigmoid, "sigmoid", "aten.sigmoid"},
                                  {Activation::silu, "silu", "aten.silu"},
                                  {Activation::gelu, "gelu", "aten.gelu", "none"},
                                  {Activation::gelu_tanh, "gelu_tanh", "aten.gelu", "tanh"}});

}  // namespace weft::inline v1::fused
