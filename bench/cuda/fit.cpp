// Fits the table of src/exec/cuda/launch_time.hpp to the output of `weft_cuda_bench --sweep`, and prints the new table.
//
//     weft_cuda_fit < sweep.csv
//
// The fit starts from the present table. The report also says how well the present table chooses, so a sweep of another
// seed tests a table.
#include <fmt/format.h>

#include <bit>
#include <iostream>
#include <map>
#include <sstream>

#include "../gemm_cases.hpp"
#include "exec/cuda/launch_time.hpp"

namespace weft::bench {
namespace {

namespace gpu = detail::gpu;

using Costs = std::array<double, sizeof(gpu::KernelCosts) / sizeof(double)>;

struct Timing {
  gpu::TileKind kind;
  gpu::LaunchWork work;
  int multiprocessors;
  double measured, estimated = 0;
};

/// The timings of one dtype, by case, and the costs of each kind of tile.
class Fit {
 public:
  explicit Fit(gpu::Arithmetic arithmetic) : arithmetic_(arithmetic) {
    for (std::size_t kind = 0; kind < gpu::tile_kinds; ++kind)
      costs_[kind] = std::bit_cast<Costs>(gpu::costs_of(static_cast<gpu::TileKind>(kind), arithmetic));
  }

  void add(const Case& c, const gpu::Tiling& tiling, int multiprocessors, double nanoseconds) {
    std::vector<gpu::Tile> members;
    for (Index i = 0; i < c.members; ++i) {
      const auto [m, k, n] = c.shape(i);
      members.push_back(
          {.m = int(m), .n = int(n), .k = int(k), .a = {nullptr, k, 1}, .w = {nullptr, k, 1}, .c = {nullptr, n, 1}});
      // Such a timing is of two launches.
      if (is_hopper(tiling.kind) && !gpu::suits_hopper(members.back(), arithmetic_, false)) return;
    }
    const gpu::LaunchWork work = gpu::work_of(gpu::forms_of(members, arithmetic_), tiling, arithmetic_);
    cases_[c.name].push_back({tiling.kind, work, multiprocessors, std::log(nanoseconds)});
  }

  /// Scales a few random costs of one kernel at a time, and keeps the changes that lower the loss. At first, only the
  /// errors count, since the loss of the choices has many local minima.
  void improve() {
    constexpr int trials = 6000;
    std::mt19937 random(1);
    std::normal_distribution<double> normal;
    for (const double weight_of_choices : {0.0, 1.0}) {
      double least = loss(weight_of_choices);
      for (int trial = 0; trial < trials; ++trial) {
        const std::size_t kind = random() % gpu::tile_kinds;
        const Costs before = costs_[kind];
        const double spread = std::pow(0.4, random() % 4);
        for (auto count = 1 + random() % 3; count > 0; --count) {
          double& cost = costs_[kind][random() % before.size()];
          // A cost that has sunk to nothing could never recover.
          if (cost > 0) cost = std::max(cost * std::exp(spread * normal(random)), 0.05);
        }
        estimate(kind);
        if (const double now = loss(weight_of_choices); now < least * (1 - 1e-6)) {
          least = now;
        } else {
          costs_[kind] = before;
          estimate(kind);
        }
      }
    }
  }

  /// Prints how much slower than the fastest tiling the chosen tiling is.
  void report(std::string_view title) {
    for (std::size_t kind = 0; kind < gpu::tile_kinds; ++kind) estimate(kind);
    double sum = 0;
    std::pair<double, std::string> worst;
    for (const auto& [name, timings] : cases_) {
      const double regret = std::ranges::min(timings, {}, &Timing::estimated).measured - fastest(timings);
      sum += regret;
      worst = std::max(worst, {regret, name});
    }
    fmt::print(stderr, "{}: the choice takes {:.3f} times the best in the geometric mean, and {:.2f} times for {}\n",
               title, std::exp(sum / static_cast<double>(cases_.size())), std::exp(worst.first), worst.second);
  }

  void print(std::string_view dtype) const {
    fmt::print("      {{  // {}\n", dtype);
    for (const Costs& costs : costs_) {
      fmt::print("          {{{:.4g}}},\n", fmt::join(std::span(costs).first(costs[0] > 0 ? costs.size() : 0), ", "));
    }
    fmt::print("      }},\n");
  }

 private:
  static double fastest(const std::vector<Timing>& timings) {
    return std::ranges::min(timings, {}, &Timing::measured).measured;
  }

  void estimate(std::size_t kind) {
    const auto costs = std::bit_cast<gpu::KernelCosts>(costs_[kind]);
    for (auto& [name, timings] : cases_) {
      for (Timing& t : timings) {
        if (static_cast<std::size_t>(t.kind) == kind)
          t.estimated = std::log(gpu::launch_time(t.work, t.kind, costs, t.multiprocessors));
      }
    }
  }

  /// The errors of the estimates, plus the time that choosing by them loses. The choice is blurred, so that a small
  /// change of a cost changes the loss.
  double loss(double weight_of_choices) const {
    constexpr double blur = 0.03, weight_of_errors = 2;
    double total = 0;
    for (const auto& [name, timings] : cases_) {
      const double best = fastest(timings), lowest = std::ranges::min(timings, {}, &Timing::estimated).estimated;
      double errors = 0, chances = 0, lost = 0;
      for (const Timing& t : timings) {
        const double chance = std::exp((lowest - t.estimated) / blur), regret = t.measured - best;
        errors += (t.estimated - t.measured) * (t.estimated - t.measured);
        chances += chance;
        lost += chance * regret * (1 + 5 * regret);
      }
      total += weight_of_errors * errors / static_cast<double>(timings.size()) + weight_of_choices * lost / chances;
    }
    return total;
  }

  gpu::Arithmetic arithmetic_;
  std::array<Costs, gpu::tile_kinds> costs_{};
  /// Times are kept as logarithms.
  std::map<std::string, std::vector<Timing>> cases_;
};

int fit_all() {
  using enum gpu::Arithmetic;
  const std::map<std::string, gpu::Arithmetic> known{{"f32", f32}, {"tf32", tf32}, {"bf16", bf16}};
  std::map<std::string, Fit> fits;
  for (std::string line; std::getline(std::cin, line);) {
    std::ranges::replace(line, ',', ' ');
    std::string dtype, name;
    int multiprocessors = 0, kind = 0, sharing = 0;
    gpu::Tiling tiling;
    double microseconds = 0;
    std::istringstream fields(line);
    fields >> dtype >> name >> multiprocessors >> kind >> tiling.shape.rows >> tiling.shape.columns >> tiling.depth >>
        sharing >> microseconds;
    const std::vector<Case> named = cases_named(name, true);
    if (!fields || !known.contains(dtype) || named.empty()) continue;  // cuBLAS's lines have no tiling.
    tiling.kind = static_cast<gpu::TileKind>(kind);
    tiling.sharing = static_cast<gpu::Sharing>(sharing);
    fits.try_emplace(dtype, known.at(dtype)).first->second.add(named[0], tiling, multiprocessors, 1000 * microseconds);
  }
  for (auto& [dtype, fit] : fits) {
    fit.report(dtype + ", present");
    fit.improve();
    fit.report(dtype + ", fitted");
    fit.print(dtype);
  }
  return fits.empty() ? 1 : 0;
}

}  // namespace
}  // namespace weft::bench

int main() { return weft::bench::fit_all(); }
