// The peers of the GEMM benchmark. Each computes c = a b on one thread, member by member, for dense row-major a and c
// and a dense column-major b.
#pragma once

#include <functional>
#include <span>

#include "weft/exec/gemm.hpp"

namespace weft::bench {

using Group = std::span<const cpu::Gemm>;
/// What is timed. Making it is not, so that is where weights are packed and code is generated.
using Run = std::function<void()>;

Run eigen_loop(Group group);
Run openblas_loop(Group group);
Run onednn_loop(Group group);
/// With the weights in the layout that oneDNN likes best.
Run packed_onednn_loop(Group group);
/// With the weights transposed in advance.
Run libxsmm_loop(Group group);

/// OpenBLAS and oneDNN read their settings when they are loaded, so this may start the program again.
void configure_peers(char** argv);

/// Independent multiply-adds on the widest vectors, as fast as a core does them. Returns the number of operations.
double peak_loop();

}  // namespace weft::bench
