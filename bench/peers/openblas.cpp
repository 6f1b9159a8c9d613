#include <cblas.h>

#include "peers.hpp"

namespace weft::bench {

Run openblas_loop(Group group) {
  return [=] {
    for (const cpu::Gemm& g : group) {
      const int m = static_cast<int>(g.m), n = static_cast<int>(g.n), k = static_cast<int>(g.k);
      if (m == 1) {
        cblas_sgemv(CblasRowMajor, CblasNoTrans, n, k, 1, g.b.data, k, g.a.data, 1, 0, g.c.data, 1);
      } else {
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, g.a.data, k, g.b.data, k, 0, g.c.data, n);
      }
      finish(g);
    }
  };
}

}  // namespace weft::bench
