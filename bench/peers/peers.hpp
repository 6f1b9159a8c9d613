// The peers of the GEMM benchmark. Each computes c = a b on one thread, for dense row-major a and c and a dense
// column-major b. If a member has a bias, which is one row, the peer adds the bias and applies relu.
#pragma once

#include <functional>
#include <memory>
#include <new>
#include <span>
#include <string_view>

#include "weft/exec/gemm.hpp"

namespace weft::bench {

using Group = std::span<const cpu::Gemm>;
/// The function that is timed. Creating it is not timed, so a peer packs weights and generates code at creation. It is
/// empty if the peer has no kernel for the group.
using Run = std::function<void()>;

Run eigen_loop(Group group);
Run openblas_loop(Group group);
Run onednn_loop(Group group);
/// Packs the weights in advance into oneDNN's preferred layout, and applies relu as a post-op.
Run packed_onednn_loop(DType dtype, std::span<const cpu::AnyGemm> group);
Run mkl_batch(Group group);
Run packed_mkl_loop(Group group);
/// Transposes the weights in advance.
Run libxsmm_loop(Group group);

/// Adds the bias and applies relu, if there is a bias, for a peer that cannot do so itself.
void finish(const cpu::Gemm& g);

/// Restricts the peers to one thread, and to one of weft's x86 instruction sets. They read their settings when they are
/// loaded, so this may start the program again.
void configure_peers(char** argv, std::string_view instruction_set);

/// Runs independent multiply-adds on the vectors of an instruction set, at a core's peak rate. Returns the number of
/// operations.
double peak_loop(std::string_view instruction_set);

/// Returns memory that is aligned to a cache line, as PyTorch's is.
template <class T>
std::shared_ptr<T> allocate_aligned(std::size_t bytes) {
  static constexpr std::align_val_t line{64};
  return {static_cast<T*>(::operator new(bytes, line)), [](void* owned) { ::operator delete(owned, line); }};
}

}  // namespace weft::bench
