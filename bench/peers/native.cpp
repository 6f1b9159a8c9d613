// This is the only file that is compiled with -march=native.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "peers.hpp"

// Rename the namespace, so that the linker cannot merge this copy of Eigen with the portable copy in the library.
#define Eigen EigenNative
#include <Eigen/Core>

namespace weft::bench {
namespace {

template <class Packet>
double peak_loop_on() {
  constexpr int sums = 12, rounds = 20000, lanes = sizeof(Packet) / sizeof(float);
  static volatile float seed = 0.5F;
  const Packet factor = Packet{} + seed;
  Packet sum[sums];
  for (Packet& each : sum) each = Packet{} + seed;
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Packet& each : sum) each = each * factor + factor;
  }
  for (const Packet& each : sum) {
    for (int lane = 0; lane < lanes; ++lane) seed = each[lane] / 2;
  }
  return 2.0 * sums * rounds * lanes;
}

}  // namespace

Run eigen_loop(Group group) {
  using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  return [=] {
    for (const cpu::Gemm& g : group) {
      const Eigen::Map<const RowMajor> x(g.a.data, g.m, g.k), w(g.b.data, g.n, g.k);
      Eigen::Map<RowMajor>(g.c.data, g.m, g.n).noalias() = x * w.transpose();
      finish(g);
    }
  };
}

void finish(const cpu::Gemm& g) {
  for (std::int64_t i = 0; g.bias.data && i < g.m; ++i) {
    float* const row = g.c.data + i * g.n;
    for (std::int64_t j = 0; j < g.n; ++j) row[j] = std::max(row[j] + g.bias.data[j], 0.0F);
  }
}

void configure_peers(char** argv, std::string_view instruction_set) {
  if (std::getenv("WEFT_PEERS_CONFIGURED")) return;
  for (const char* name : {"WEFT_PEERS_CONFIGURED", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"}) setenv(name, "1", 1);
  setenv("MKL_THREADING_LAYER", "SEQUENTIAL", 1);
  struct Names {
    const char *weft, *openblas, *onednn, *mkl, *libxsmm;
  };
  for (const Names& names : {Names{"AVX3", "SkylakeX", "ALL", "AVX512", "skx"},
                             {"AVX2", "Haswell", "AVX2", "AVX2", "hsw"},
                             {"SSE4", "Nehalem", "SSE41", "SSE4_2", "wsm"}}) {
    if (instruction_set != names.weft) continue;
    // OpenBLAS is always told, because a version that is older than the processor would use its slowest kernels.
    setenv("OPENBLAS_CORETYPE", names.openblas, 1);
    if (instruction_set == cpu::instruction_sets().front()) continue;
    setenv("ONEDNN_MAX_CPU_ISA", names.onednn, 1);
    setenv("MKL_ENABLE_INSTRUCTIONS", names.mkl, 1);
    setenv("LIBXSMM_TARGET", names.libxsmm, 1);
  }
  execv("/proc/self/exe", argv);
}

double peak_loop(std::string_view instruction_set) {
  if (instruction_set == "AVX3") return peak_loop_on<float __attribute__((vector_size(64)))>();
  if (instruction_set == "AVX2") return peak_loop_on<float __attribute__((vector_size(32)))>();
  return peak_loop_on<float __attribute__((vector_size(16)))>();
}

}  // namespace weft::bench
