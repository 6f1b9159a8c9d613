// Products whose rows are routed to their groups on the GPU, and the layer of a mixture of experts that is made of
// them. The host never reads the routing, so a CUDA graph of `run` follows whatever routing it finds in memory.
#pragma once

#include "weft/exec/cuda/gemm.hpp"

namespace weft::inline v1::cuda {

/// A product whose consecutive groups of rows each have their own `b` and bias, as in `aten._grouped_mm`.
struct RoutedGemm {
  Gemm gemm{};                   ///< All rows of `a` and `c`, with the `b` and the bias of the first group.
  std::int64_t groups = 0;       ///< The number of groups, which is at most 8192.
  std::int64_t b_stride = 0;     ///< The distance from one group's `b` to the next, in elements.
  std::int64_t bias_stride = 0;  ///< The distance from one group's bias to the next, in elements.
  /// For each group, the row after its last, in device memory. Rows after the last group's are not written. An end is
  /// clamped between its group's start and `gemm.m`, and is out of range if that changes it.
  const std::int32_t* ends = nullptr;
  /// Null, or a flag that the GPU can write. A run sets the flag to 1 if an end is out of range, and never clears it.
  std::int32_t* out_of_range = nullptr;
};

/// A layer of gated MLPs, of which each token chooses some. All arrays are contiguous and in device memory.
///
///     y[t] = Σ weights[t, j] * down[e] (activation(gate[e] x[t]) * up[e] x[t]),  where e = ids[t, j]
///
/// The sum is taken in f32 and in the order of j, so every run gives the same result.
struct ExpertLayer {
  std::int64_t tokens = 0;        ///< The number of rows of `x` and `y`.
  std::int64_t experts = 0;       ///< The number of experts, from 1 to 8192.
  std::int64_t choices = 0;       ///< The number of experts for each token, which is at least 1.
  std::int64_t hidden = 0;        ///< The number of columns of `x` and `y`, which is at least 1.
  std::int64_t inner = 0;         ///< The width of an expert's MLP, which is at least 1.
  const void* x = nullptr;        ///< The input, `[tokens, hidden]`.
  const void* ids = nullptr;      ///< The chosen experts, `[tokens, choices]`. An id that is out of range adds nothing.
  const void* weights = nullptr;  ///< The weights of the chosen experts, `[tokens, choices]`.
  const void* gate_up = nullptr;  ///< Each expert's `gate` and then its `up`, `[experts, 2 * inner, hidden]`.
  const void* down = nullptr;     ///< Each expert's `down`, `[experts, hidden, inner]`.
  void* y = nullptr;              ///< The result, `[tokens, hidden]`, which is never read and must overlap nothing.
  DType id_dtype = DType::i64;    ///< The dtype of `ids`: i32 or i64.
  DType weight_dtype = DType::f32;           ///< The dtype of `weights`: f32, or the dtype of the matrices.
  Activation activation = Activation::silu;  ///< The function that is applied to the gate.
  /// Null, or a flag that the GPU can write. A run sets the flag to 1 if an id is out of range, and never clears it.
  std::int32_t* out_of_range = nullptr;
};

///@{
/// Prepares the launches for the current GPU, as `GroupedGemm::prepare` does. `allow_cublas` and `autotune` have no
/// effect. Whatever the ends or ids hold, a run touches no memory but its operands and its workspace.
Result<GroupedGemm> prepare_routed(const RoutedGemm& routed, const GemmOptions& options = {});
Result<GroupedGemm> prepare_experts(const ExpertLayer& layer, const GemmOptions& options = {});
///@}

}  // namespace weft::inline v1::cuda
