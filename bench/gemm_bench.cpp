// Groups of y[m, n] = x[m, k] w[n, k]ᵀ: one grouped call, one call for each member, and a loop of Eigen products.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <random>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "eigen_loop.hpp"
#include "weft/exec/gemm.hpp"
#include "weft/exec/thread_pool.hpp"

namespace {

using weft::cpu::Gemm;
using Index = std::int64_t;
using Runner = std::function<void(std::span<const Gemm>)>;

struct Shape {
  Index m, k, n;
};

struct Case {
  const char* name;
  Index members;
  Shape (*shape)(Index member);
};

constexpr Case cases[] = {
    {"serve", 64, [](Index) { return Shape{1, 128, 128}; }},
    {"micro", 300, [](Index) { return Shape{16, 32, 32}; }},
    {"tiny", 300, [](Index) { return Shape{64, 64, 64}; }},
    {"towers", 64, [](Index) { return Shape{256, 128, 128}; }},
    {"wide", 4, [](Index) { return Shape{2048, 512, 512}; }},
    {"ragged", 64, [](Index i) { return Shape{512, 32 + 32 * (7 * i % 16), 32 + 32 * (5 * i % 8)}; }},
    {"odd", 64, [](Index i) { return Shape{200, 17 + 37 * i % 240, 9 + 23 * i % 120}; }},
};

/// Random operands, each in its own allocation, and their products in f64.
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
  }

  std::span<const Gemm> group() const { return group_; }
  double flops() const { return flops_; }

  bool is_computed_by(const Runner& run) {
    for (const Gemm& g : group_) std::fill_n(g.c.data, g.m * g.n, std::numeric_limits<float>::quiet_NaN());
    run(group_);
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
    std::vector<float>& values = storage_.emplace_back(size);
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (float& value : values) value = uniform(random_);
    return values.data();
  }

  std::mt19937 random_{1};
  std::vector<std::vector<float>> storage_;
  std::vector<std::vector<double>> expected_;
  std::vector<Gemm> group_;
  double flops_ = 0;
};

/// Built on first use and kept, so that all runners of a case see the same addresses.
Workload& workload_of(const Case& c) {
  static std::unique_ptr<Workload> workloads[std::size(cases)];
  std::unique_ptr<Workload>& workload = workloads[&c - cases];
  if (!workload) workload = std::make_unique<Workload>(c);
  return *workload;
}

bool any_wrong = false;

void add(const Case& c, const std::string& variant, const Runner& run) {
  const auto measure = [&c, run](benchmark::State& state) {
    Workload& workload = workload_of(c);
    if (!workload.is_computed_by(run)) {
      any_wrong = true;
      return state.SkipWithError("the result differs from the f64 product");
    }
    for ([[maybe_unused]] auto iteration : state) {
      run(workload.group());
      benchmark::ClobberMemory();
    }
    state.counters["GFLOP"] = {workload.flops() / 1e9, benchmark::Counter::kIsIterationInvariantRate};
  };
  const std::string name = c.name + ("/" + variant);
  benchmark::RegisterBenchmark(name.c_str(), measure)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("instruction_set", std::string(weft::cpu::instruction_sets().front()));

  weft::ThreadPool pool;
  for (const Case& c : cases) {
    add(c, "eigen_native", [](std::span<const Gemm> group) { weft::bench::eigen_loop(group.data(), group.size()); });
    for (const int threads : std::set{1, pool.concurrency()}) {
      const weft::cpu::GemmOptions options{.parallel = threads > 1 ? &pool : nullptr};
      const std::string suffix = "/threads:" + std::to_string(threads);
      add(c, "fused" + suffix, [options](std::span<const Gemm> group) { weft::cpu::grouped_gemm(group, options); });
      add(c, "unfused" + suffix, [options](std::span<const Gemm> group) {
        for (const Gemm& g : group) weft::cpu::grouped_gemm({&g, 1}, options);
      });
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return any_wrong ? 1 : 0;
}
