// The activations that a fused op or a kernel can apply to its result.
#pragma once

#include <array>
#include <string_view>

namespace weft::inline v1::fused {

/// An activation that is applied in the same pass over memory as the op before it. Each activation computes what its
/// PyTorch counterpart does, to a relative error of about 1e-6.
enum class Activation {
  none,       ///< The identity.
  relu,       ///< max(x, 0)
  tanh,       ///< The hyperbolic tangent.
  sigmoid,    ///< 1 / (1 + exp(-x))
  silu,       ///< x * sigmoid(x)
  gelu,       ///< x * Φ(x), where Φ is the normal distribution function.
  gelu_tanh,  ///< The approximation of `gelu` with `tanh`.
};

/// Relates an `Activation` to the names by which a graph refers to it.
struct ActivationDef {
  Activation kind;             ///< The enumerator that the kernels take.
  std::string_view name;       ///< The activation's name in the argument `activations` of a fused op.
  std::string_view op;         ///< The ATen op that computes the activation.
  std::string_view variant{};  ///< The argument `approximate` of `op`, or empty if `op` has no such parameter.
};

/// The definition of every activation but `none`. A new activation needs an entry here, an enumerator in `Activation`,
/// and a formula in both the CPU's and the GPU's kernels.
inline constexpr auto activations =
    std::to_array<ActivationDef>({{Activation::relu, "relu", "aten.relu"},
                                  {Activation::tanh, "tanh", "aten.tanh"},
                                  {Activation::sigmoid, "sigmoid", "aten.sigmoid"},
                                  {Activation::silu, "silu", "aten.silu"},
                                  {Activation::gelu, "gelu", "aten.gelu", "none"},
                                  {Activation::gelu_tanh, "gelu_tanh", "aten.gelu", "tanh"}});

}  // namespace weft::inline v1::fused
