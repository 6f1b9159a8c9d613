#include <vector>

#include "peers.hpp"

// LIBXSMM comes last, because its header changes macros that the standard library depends on.
#include <libxsmm.h>

namespace weft::bench {

/// LIBXSMM is column-major, so it computes cᵀ = bᵀ aᵀ.
Run libxsmm_loop(Group group) {
  std::vector<std::pair<libxsmm_gemmfunction, std::shared_ptr<float>>> calls;
  for (const cpu::Gemm& g : group) {
    const int m = static_cast<int>(g.m), n = static_cast<int>(g.n), k = static_cast<int>(g.k);
    const auto b = allocate_aligned<float>(g.k * g.n * sizeof(float));
    for (std::int64_t p = 0; p < k; ++p) {
      for (std::int64_t j = 0; j < n; ++j) b.get()[p * n + j] = g.b.data[j * k + p];
    }
    constexpr libxsmm_datatype f32 = LIBXSMM_DATATYPE_F32;
    const libxsmm_gemm_shape shape = libxsmm_create_gemm_shape(n, m, k, n, k, n, f32, f32, f32, f32);
    const libxsmm_gemmfunction kernel =
        libxsmm_dispatch_gemm(shape, LIBXSMM_GEMM_FLAG_BETA_0, LIBXSMM_GEMM_PREFETCH_NONE);
    if (!kernel) return nullptr;
    calls.emplace_back(kernel, b);
  }
  return [=] {
    libxsmm_gemm_param operands{};
    for (std::size_t i = 0; i < group.size(); ++i) {
      operands.a.primary = calls[i].second.get();
      operands.b.primary = const_cast<float*>(group[i].a.data);
      operands.c.primary = group[i].c.data;
      calls[i].first(&operands);
      finish(group[i]);
    }
  };
}

}  // namespace weft::bench
