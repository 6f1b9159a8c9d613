#include <libxsmm.h>

#include <memory>
#include <vector>

#include "peers.hpp"

namespace weft::bench {

/// LIBXSMM is column-major, so it computes cᵀ = bᵀ aᵀ.
Run libxsmm_loop(Group group) {
  std::vector<std::pair<libxsmm_smmfunction, std::shared_ptr<float>>> calls;
  for (const cpu::Gemm& g : group) {
    const std::shared_ptr<float> b(static_cast<float*>(libxsmm_aligned_malloc(g.k * g.n * sizeof(float), 64)),
                                   libxsmm_free);
    for (std::int64_t i = 0; i < g.k * g.n; ++i) b.get()[i] = g.b.data[i % g.n * g.k + i / g.n];
    const float alpha = 1, beta = 0;
    const int prefetch = LIBXSMM_PREFETCH_NONE;
    calls.emplace_back(libxsmm_smmdispatch(static_cast<int>(g.n), static_cast<int>(g.m), static_cast<int>(g.k), nullptr,
                                           nullptr, nullptr, &alpha, &beta, nullptr, &prefetch),
                       b);
  }
  return [=] {
    for (std::size_t i = 0; i < group.size(); ++i) {
      // If LIBXSMM has no kernel for the shape, the result stays wrong and the benchmark reports that.
      if (calls[i].first) calls[i].first(calls[i].second.get(), group[i].a.data, group[i].c.data);
    }
  };
}

}  // namespace weft::bench
