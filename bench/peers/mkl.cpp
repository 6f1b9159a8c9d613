// MKL is column-major, so it computes cᵀ = bᵀ aᵀ. It is called by its Fortran names, because OpenBLAS has some of the
// CBLAS names too.
#include <mkl_blas.h>

#include <algorithm>
#include <vector>

#include "peers.hpp"

namespace weft::bench {

Run mkl_batch(Group group) {
  std::vector<MKL_INT> m, n, k, counts;
  std::vector<const float*> a, b;
  std::vector<float*> c;
  for (const cpu::Gemm& g : group) {
    // Consecutive members of one shape form one of MKL's groups.
    if (counts.empty() || m.back() != g.m || n.back() != g.n || k.back() != g.k) {
      m.push_back(static_cast<MKL_INT>(g.m));
      n.push_back(static_cast<MKL_INT>(g.n));
      k.push_back(static_cast<MKL_INT>(g.k));
      counts.push_back(0);
    }
    ++counts.back();
    a.push_back(g.a.data);
    b.push_back(g.b.data);
    c.push_back(g.c.data);
  }
  const auto count = static_cast<MKL_INT>(counts.size());
  const std::vector<char> transposed(count, 'T'), plain(count, 'N');
  const std::vector<float> ones(count, 1), zeros(count, 0);
  return [=]() mutable {
    sgemm_batch(transposed.data(), plain.data(), n.data(), m.data(), k.data(), ones.data(), b.data(), k.data(),
                a.data(), k.data(), zeros.data(), c.data(), n.data(), &count, counts.data());
    std::ranges::for_each(group, finish);
  };
}

Run packed_mkl_loop(Group group) {
  struct Call {
    MKL_INT m, n, k;
    std::shared_ptr<float> packed;
  };
  static constexpr float one = 1, zero = 0;
  std::vector<Call> calls;
  for (const cpu::Gemm& g : group) {
    const auto m = static_cast<MKL_INT>(g.m), n = static_cast<MKL_INT>(g.n), k = static_cast<MKL_INT>(g.k);
    calls.push_back({m, n, k, allocate_aligned<float>(sgemm_pack_get_size("A", &n, &m, &k))});
    sgemm_pack("A", "T", &n, &m, &k, &one, g.b.data, &k, calls.back().packed.get());
  }
  return [=] {
    for (std::size_t i = 0; i < group.size(); ++i) {
      const auto& [m, n, k, packed] = calls[i];
      sgemm_compute("P", "N", &n, &m, &k, packed.get(), &k, group[i].a.data, &k, &zero, group[i].c.data, &n);
      finish(group[i]);
    }
  };
}

}  // namespace weft::bench
