// A group of GEMMs on random data, with reference results computed in f64.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <new>
#include <random>
#include <string>
#include <vector>

#include "gemm_cases.hpp"
#include "peers/peers.hpp"

namespace weft::bench {

/// Each operand has its own allocation, aligned to a cache line as PyTorch's are.
class Workload {
 public:
  explicit Workload(const Case& c) {
    for (Index i = 0; i < c.members; ++i) {
      const auto [m, k, n] = c.shape(i);
      const float *x = allocate(m * k), *w = allocate(n * k);
      group_.push_back({.m = m, .n = n, .k = k, .a = {x, k, 1}, .b = {w, 1, k}, .c = {allocate(m * n), n, 1}});
      flops_ += static_cast<double>(2 * m * n * k);
      std::vector<double>& expected = expected_.emplace_back(m * n);
      for (Index e = 0; e < m * n; ++e) expected[e] = dot(x + e / n * k, w + e % n * k, k);
    }
    packed_ = group_;
    for (cpu::Gemm& g : packed_) {
      float* packed = allocate(cpu::packed_size(g.k, g.n));
      cpu::pack(g.b, g.k, g.n, packed);
      g.packed_b = packed;
    }
  }

  Group group(bool is_packed) const { return is_packed ? packed_ : group_; }
  double flops() const { return flops_; }

  bool is_computed_by(const Run& run) {
    for (const cpu::Gemm& g : group_) std::fill_n(g.c.data, g.m * g.n, std::numeric_limits<float>::quiet_NaN());
    run();
    for (std::size_t i = 0; i < group_.size(); ++i) {
      const double tolerance = 1e-6 * static_cast<double>(group_[i].k);
      const auto close = [&](double expected, float actual) { return std::abs(actual - expected) <= tolerance; };
      if (!std::equal(expected_[i].begin(), expected_[i].end(), group_[i].c.data, close)) return false;
    }
    return true;
  }

 private:
  static double dot(const float* x, const float* w, Index k) {
    double sum = 0;
    for (Index p = 0; p < k; ++p) sum += static_cast<double>(x[p]) * w[p];
    return sum;
  }

  float* allocate(Index size) {
    constexpr std::align_val_t cache_line{64};
    auto* values = static_cast<float*>(::operator new(size * sizeof(float), cache_line));
    storage_.emplace_back(values, [](void* owned) { ::operator delete(owned, cache_line); });
    std::generate_n(values, size, [&] { return std::uniform_real_distribution<float>(-1, 1)(random_); });
    return values;
  }

  std::mt19937 random_{1};
  std::vector<std::shared_ptr<void>> storage_;
  std::vector<std::vector<double>> expected_;
  std::vector<cpu::Gemm> group_, packed_;
  double flops_ = 0;
};

}  // namespace weft::bench
