// The peers of the GEMM benchmark. Each computes c = a b on one thread, member by member, for dense row-major a and c
// and a dense column-major b.
#pragma once

#include <functional>
#include <span>

#include "weft/exec/gemm.hpp"

namespace weft::bench {

using Group = std::span<const cpu::Gemm>;
/// The function that is timed. Creating it is not timed, so a peer packs weights and generates code at creation.
using Run = std::function<void()>;

Run eigen_loop(Group group);
Run openblas_loop(Group group);
Run onednn_loop(Group group);
/// Packs the weights in advance into oneDNN's preferred layout.
Run packed_onednn_loop(Group group);
/// Transposes the weights in advance.
Run libxsmm_loop(Group group);

/// OpenBLAS and oneDNN read their settings when they are loaded, so this may start the program again.
void configure_peers(char** argv);

/// Runs independent multiply-adds on the widest vectors, at a core's peak rate. Returns the number of operations.
double peak_loop();

}  // namespace weft::bench
