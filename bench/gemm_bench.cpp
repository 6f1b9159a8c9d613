// Times weft's grouped GEMM against other libraries and the processor's peak rate, and prints tables of medians and
// their ratios.
//
//     weft_gemm_bench [--benchmark_…] [MEMBERSxMxKxN]...
//
// Shapes on the command line replace the standard cases. WEFT_INSTRUCTION_SET restricts weft to one instruction set.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <map>

#include "gemm_workload.hpp"

namespace weft::bench {
namespace {

struct Variant {
  enum class Role { weft, library, generator };

  std::string name;
  bool is_packed;
  std::function<Run(Group)> prepare;
  /// LIBXSMM generates code for each shape, and is compared apart from the general libraries.
  Role role = Role::weft;
};

std::vector<Variant> variants(Parallel& pool) {
  using enum Variant::Role;
  const char* forced = std::getenv("WEFT_INSTRUCTION_SET");
  const auto weft_run = [set = forced ? forced : ""](bool is_fused, Parallel* parallel) {
    return [=, options = cpu::GemmOptions{parallel, set}](Group group) -> Run {
      if (is_fused) return [=] { cpu::grouped_gemm(group, options); };
      return [=] { std::ranges::for_each(group, [&](const cpu::Gemm& g) { cpu::grouped_gemm({&g, 1}, options); }); };
    };
  };
  std::vector<Variant> all{{"Eigen", false, eigen_loop, library}};
#ifdef WEFT_HAS_OPENBLAS
  all.push_back({"OpenBLAS", false, openblas_loop, library});
#endif
#ifdef WEFT_HAS_ONEDNN
  all.push_back({"oneDNN", false, onednn_loop, library});
  all.push_back({"oneDNN", true, packed_onednn_loop, library});
#endif
#ifdef WEFT_HAS_LIBXSMM
  all.push_back({"LIBXSMM", true, libxsmm_loop, generator});
#endif
  for (const bool is_packed : {false, true}) {
    all.push_back({"fused", is_packed, weft_run(true, nullptr)});
    all.push_back({"unfused", is_packed, weft_run(false, nullptr)});
    all.push_back({"fused_threads", is_packed, weft_run(true, &pool)});
    all.push_back({"unfused_threads", is_packed, weft_run(false, &pool)});
  }
  return all;
}

std::string name_of(const Case& c, const std::string& variant, bool is_packed) {
  return fmt::format("{}/{}/{}", c.name, is_packed ? "packed" : "unpacked", variant);
}

/// GFLOP/s, by name.
std::map<std::string, std::vector<double>> samples;
bool any_wrong = false;

/// Registers a benchmark. `prepare` returns the function to time and its number of floating-point operations, and is
/// called once, when the benchmark first runs.
void add(const std::string& name, const std::function<std::pair<Run, double>()>& prepare) {
  const auto measure = [=, prepared = std::make_shared<std::pair<Run, double>>()](benchmark::State& state) {
    if (!prepared->first) *prepared = prepare();
    const auto& [run, flops] = *prepared;
    if (!run) return state.SkipWithError("the result differs from the f64 product");
    run();  // Warm the cache, which another case has used since.
    for ([[maybe_unused]] auto iteration : state) run();
    state.counters["GFLOP"] = {flops / 1e9, benchmark::Counter::kIsIterationInvariantRate};
  };
  benchmark::RegisterBenchmark(name.c_str(), measure)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

struct Collector final : benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type == Run::RT_Iteration && run.counters.contains("GFLOP"))
        samples[run.run_name.function_name].push_back(run.counters.at("GFLOP"));
    }
  }
};

/// Returns the median GFLOP/s of a benchmark, or 0 if the benchmark did not run.
double median(const std::string& name) {
  std::vector<double>& all = samples[name];
  std::ranges::sort(all);
  return all.empty() ? 0 : all[all.size() / 2];
}

void print_table(const std::vector<Case>& cases, const std::vector<Variant>& all, bool is_packed) {
  std::string head = fmt::format("\n{:18}", is_packed ? "Packed" : "Unpacked");
  for (const Variant& each : all) head += each.is_packed == is_packed ? fmt::format("  {:>8}", each.name) : "";
  fmt::print("{}  ÷ libraries  ÷ any peer  ÷ peak  threads ÷ one\n", head);
  std::vector<double> logarithms;
  for (const Case& c : cases) {
    const double own = median(name_of(c, "fused", is_packed));
    if (own == 0) continue;
    double best_library = 0, best_peer = 0;
    fmt::print("{:18}", c.name);
    for (const auto& [name, packs, prepare, role] : all) {
      const double rate = packs && !is_packed ? 0 : median(name_of(c, name, packs));
      if (packs == is_packed) fmt::print("  {:{}.1f}", rate, std::max<std::size_t>(name.size(), 8));
      if (role == Variant::Role::library) best_library = std::max(best_library, rate);
      if (role != Variant::Role::weft) best_peer = std::max(best_peer, rate);
    }
    fmt::print("{:13.2f}{:12.2f}{:8.2f}{:15.2f}\n", own / best_library, own / best_peer, own / median("peak"),
               median(name_of(c, "fused_threads", is_packed)) / own);
    logarithms.push_back(std::log(own / best_peer));
  }
  double mean = 0;
  for (const double each : logarithms) mean += each / static_cast<double>(logarithms.size());
  fmt::print("Fused ÷ the fastest peer, in the geometric mean: {:.2f}\n", std::exp(mean));
}

int run_all(int argc, char** argv) {
  std::vector<Case> cases;
  for (const char* given : std::span(argv, argc).subspan(1)) {
    const std::optional<Case> parsed = parse_case(given);
    if (!parsed) {
      fmt::print(stderr, "{} is no option, and no shape such as 64x256x128x128\n", given);
      return 2;
    }
    cases.push_back(*parsed);
  }
  if (cases.empty()) cases = standard_cases();

  ThreadPool pool;
  const std::vector<Variant> all = variants(pool);
  std::map<std::string, Workload> workloads;  // All variants of a case see the same addresses.
  add("peak", [] { return std::pair<Run, double>(peak_loop, peak_loop()); });
  for (const Case& c : cases) {
    for (const Variant& variant : all) {
      add(name_of(c, variant.name, variant.is_packed), [&] {
        Workload& workload = workloads.try_emplace(c.name, c).first->second;
        const Run run = variant.prepare(workload.group(variant.is_packed));
        const bool is_right = workload.is_computed_by(run);
        if (!is_right) fmt::print(stderr, "{} is wrong\n", name_of(c, variant.name, variant.is_packed));
        any_wrong |= !is_right;
        return std::pair(is_right ? run : nullptr, workload.flops());
      });
    }
  }
  Collector collector;
  benchmark::RunSpecifiedBenchmarks(&collector);
  // The benchmarks hold memory of peer libraries, which shut down earlier at exit.
  benchmark::ClearRegisteredBenchmarks();
  fmt::print("In GFLOP/s. One core's peak is {:.0f}, the best instruction set is {}, and there are {} threads.\n",
             median("peak"), cpu::instruction_sets().front(), pool.concurrency());
  for (const bool is_packed : {false, true}) print_table(cases, all, is_packed);
  return any_wrong ? 1 : 0;
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  weft::bench::configure_peers(argv);
  // Use many short runs in random order, so that drift in the machine's speed affects all cases equally. Flags on the
  // command line override these defaults.
  std::string defaults[] = {"--benchmark_min_time=0.03", "--benchmark_repetitions=15",
                            "--benchmark_enable_random_interleaving=true"};
  std::vector<char*> arguments(argv, argv + argc);
  for (std::string& flag : defaults) arguments.insert(arguments.begin() + 1, flag.data());
  argc = static_cast<int>(arguments.size());
  benchmark::Initialize(&argc, arguments.data());
  return weft::bench::run_all(argc, arguments.data());
}
