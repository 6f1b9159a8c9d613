// A group of GEMMs on random data, with reference results computed in f64.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "gemm_cases.hpp"
#include "peers/peers.hpp"

namespace weft::bench {

/// Each operand has its own allocation. `T` is `float`, `Eigen::bfloat16` or `Eigen::half`.
template <class T>
class Workload {
 public:
  static constexpr DType dtype = std::is_same_v<T, float>         ? DType::f32
                                 : std::is_same_v<T, Eigen::half> ? DType::f16
                                                                  : DType::bf16;

  Workload(const Case& c, bool has_relu) {
    const cpu::Activation activation = has_relu ? cpu::Activation::relu : cpu::Activation::none;
    for (Index i = 0; i < c.members; ++i) {
      const auto [m, k, n] = c.shape(i);
      const T *x = allocate(m * k), *w = allocate(n * k), *bias = has_relu ? allocate(n) : nullptr;
      T* const y = allocate(m * n);
      typed.push_back({m, n, k, {x, k, 1}, {w, 1, k}, {bias, 0, 1}, {y, n, 1}, 1, 1, activation});
      unpacked.push_back({m, n, k, {x, k, 1}, {w, 1, k}, {bias, 0, 1}, {y, n, 1}, 1, 1, activation});
      flops += static_cast<double>(2 * m * n * k);
      // A few hundred elements of each member are checked, starting from the last.
      for (Index e = m * n - 1; e >= 0; e -= 1 + static_cast<Index>(draw() % (1 + m * n / 100))) {
        double sum = has_relu ? static_cast<float>(bias[e % n]) : 0;
        for (Index p = 0; p < k; ++p)
          sum += double{static_cast<float>(x[e / n * k + p])} * static_cast<float>(w[e % n * k + p]);
        const double rounding = std::ldexp(std::abs(sum), -std::numeric_limits<T>::digits);
        checks_.push_back({y + e, has_relu ? std::max(sum, 0.0) : sum, 1e-6 * static_cast<double>(k) + rounding});
      }
    }
    packed = unpacked;
    for (cpu::AnyGemm& g : packed) {
      T* const copy = allocate(cpu::packed_size(g.k, g.n));
      if (cpu::pack_as(dtype, g.b, g.k, g.n, copy)) g.packed_b = copy;
    }
  }

  /// Whether `run` writes every element, and those that are checked are right.
  bool is_computed_by(const Run& run) const {
    for (const auto& g : typed) std::fill_n(g.c.data, g.m * g.n, std::numeric_limits<T>::quiet_NaN());
    run();
    const auto is_written = [](const auto& g) {
      return std::none_of(g.c.data, g.c.data + g.m * g.n, [](T y) { return std::isnan(static_cast<float>(y)); });
    };
    const auto is_close = [](const Check& each) {
      return std::abs(static_cast<float>(*each.actual) - each.expected) <= each.tolerance;
    };
    return std::ranges::all_of(typed, is_written) && std::ranges::all_of(checks_, is_close);
  }

  std::vector<cpu::BasicGemm<T>> typed;
  std::vector<cpu::AnyGemm> unpacked, packed;
  double flops = 0;

 private:
  struct Check {
    const T* actual;
    double expected, tolerance;
  };

  /// Filling gigabytes with a standard distribution would take longer than the benchmark.
  std::uint64_t draw() { return (state_ = state_ * 6364136223846793005U + 1) >> 40; }

  T* allocate(Index size) {
    T* const values = storage_.emplace_back(allocate_aligned<T>(size * sizeof(T))).get();
    std::generate_n(values, size, [&] { return static_cast<T>(static_cast<float>(draw()) * 0x1p-23F - 1); });
    return values;
  }

  std::uint64_t state_ = 1;
  std::vector<std::shared_ptr<T>> storage_;
  std::vector<Check> checks_;
};

}  // namespace weft::bench
