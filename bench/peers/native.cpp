// This is the only file that is compiled with -march=native.
#include <unistd.h>

#include <cstdlib>

#include "peers.hpp"

// Rename the namespace, so that the linker cannot merge this copy of Eigen with the portable copy in the library.
#define Eigen EigenNative
#include <Eigen/Core>

namespace weft::bench {

Run eigen_loop(Group group) {
  using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  return [=] {
    for (const cpu::Gemm& g : group) {
      const Eigen::Map<const RowMajor> x(g.a.data, g.m, g.k), w(g.b.data, g.n, g.k);
      Eigen::Map<RowMajor>(g.c.data, g.m, g.n).noalias() = x * w.transpose();
    }
  };
}

void configure_peers(char** argv) {
  if (std::getenv("WEFT_PEERS_CONFIGURED")) return;
  for (const char* name : {"WEFT_PEERS_CONFIGURED", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"}) setenv(name, "1", 1);
  // An OpenBLAS that is older than the processor would fall back to its slowest kernels.
#if defined(__AVX512F__)
  setenv("OPENBLAS_CORETYPE", "SkylakeX", 1);
#elif defined(__AVX2__)
  setenv("OPENBLAS_CORETYPE", "Haswell", 1);
#endif
  execv("/proc/self/exe", argv);
}

double peak_loop() {
  using Packet = Eigen::internal::packet_traits<float>::type;
  constexpr int sums = 12, rounds = 100000, lanes = sizeof(Packet) / sizeof(float);
  static volatile float seed = 0.5F;
  const Packet factor = Eigen::internal::pset1<Packet>(float{seed});
  Packet sum[sums];
  for (Packet& each : sum) each = Eigen::internal::pset1<Packet>(float{seed});
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Packet& each : sum) each = Eigen::internal::pmadd(each, factor, factor);
  }
  for (const Packet& each : sum) seed = Eigen::internal::predux(each) / (2 * lanes);
  return 2.0 * sums * rounds * lanes;
}

}  // namespace weft::bench
