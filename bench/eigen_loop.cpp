#include "eigen_loop.hpp"

// This file alone has -march=native. Under its own name, its copy of Eigen cannot be merged by the linker with the
// portable one in the library.
#define Eigen EigenNative
#include <Eigen/Core>

namespace weft::bench {

void eigen_loop(const cpu::Gemm* group, std::size_t count) {
  using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  for (std::size_t i = 0; i < count; ++i) {
    const cpu::Gemm& g = group[i];
    const Eigen::Map<const RowMajor> x(g.a.data, g.m, g.k), w(g.b.data, g.n, g.k);
    Eigen::Map<RowMajor>(g.c.data, g.m, g.n).noalias() = x * w.transpose();
  }
}

}  // namespace weft::bench
