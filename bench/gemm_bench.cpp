// Times weft's grouped GEMM against other libraries and the processor's peak rate, and prints a table of medians and
// their ratios.
//
//     weft_gemm_bench [--unpacked] [--relu] [--threads] [CASE]...
//
// A case is a standard case's name, MEMBERSxMxKxN or drawn:SEED:COUNT. Without any, the standard cases run.
// `--unpacked` lets nobody pack the weights in advance. `--relu` adds a bias and relu to each product. `--threads` also
// times weft on every processor. WEFT_INSTRUCTION_SET restricts weft and the peers to one of `cpu::instruction_sets()`.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <ctime>
#include <fstream>
#include <map>

#include "gemm_workload.hpp"

namespace weft::bench {
namespace {

struct Settings {
  bool packs = true, has_relu = false;
  std::string_view instruction_set;
  Parallel* pool = nullptr;
};

struct Contender {
  /// `peer` is another library in f32, and `half_peer` is one in bf16.
  enum class Role { weft, peer, half_peer };

  std::string name;
  Role role;
  Run run;
  /// A single thread is timed by its own clock, which does not count the time that other processes take from it.
  clockid_t clock = CLOCK_THREAD_CPUTIME_ID;
  std::vector<double> seconds{};
};

double seconds_for(const Contender& contender, Index repeats) {
  timespec start{}, end{};
  clock_gettime(contender.clock, &start);
  for (Index i = 0; i < repeats; ++i) contender.run();
  clock_gettime(contender.clock, &end);
  const double seconds =
      static_cast<double>(end.tv_sec - start.tv_sec) + 1e-9 * static_cast<double>(end.tv_nsec - start.tv_nsec);
  return seconds / static_cast<double>(repeats);
}

/// Takes short samples of the contenders in turn, so that drift in the machine's speed affects them all equally.
void race(std::vector<Contender>& all) {
  constexpr double sample_seconds = 1e-3, long_seconds = 0.03, case_seconds = 1.5;
  double spent = 0;
  for (int round = 0; round < 5 || spent < case_seconds; ++round) {
    for (Contender& each : all) {
      if (!each.run) continue;
      // The other contenders have used the caches, and it takes several runs to win a place there again.
      const bool is_long = round > 0 && each.seconds.back() > long_seconds;
      const Index warming_runs = is_long ? 0 : round > 0 && each.seconds.back() < 3 * sample_seconds ? 4 : 1;
      const double warming = is_long ? 0 : seconds_for(each, warming_runs);
      const auto repeats = static_cast<Index>(is_long ? 1 : std::ceil(sample_seconds / std::max(warming, 1e-7)));
      spent += static_cast<double>(warming_runs) * warming +
               static_cast<double>(repeats) * each.seconds.emplace_back(seconds_for(each, repeats));
    }
  }
}

double median(std::vector<double> all) {
  std::ranges::sort(all);
  return all[all.size() / 2];
}

/// The operands of one case, and everyone who multiplies them.
class Field {
 public:
  Field(const Case& c, const Settings& settings)
      : settings_(settings), f32_(c, settings.has_relu), bf16_(c, settings.has_relu), f16_(c, settings.has_relu) {
    using enum Contender::Role;
    // Eigen is compiled for the processor, and so cannot be restricted.
    if (settings.instruction_set == cpu::instruction_sets().front()) add("Eigen", peer, f32_, eigen_loop(f32_.typed));
#ifdef WEFT_HAS_OPENBLAS
    add("OpenBLAS", peer, f32_, openblas_loop(f32_.typed));
#endif
#ifdef WEFT_HAS_ONEDNN
    add("oneDNN", peer, f32_, onednn_loop(f32_.typed));
    if (settings.packs) add("oneDNN packed", peer, f32_, packed_onednn_loop(DType::f32, f32_.unpacked));
    if (settings.packs) add("oneDNN bf16", half_peer, bf16_, packed_onednn_loop(DType::bf16, bf16_.unpacked));
#endif
#ifdef WEFT_HAS_MKL
    add("MKL batch", peer, f32_, mkl_batch(f32_.typed));
    if (settings.packs) add("MKL packed", peer, f32_, packed_mkl_loop(f32_.typed));
#endif
#ifdef WEFT_HAS_LIBXSMM
    if (settings.packs) add("LIBXSMM", peer, f32_, libxsmm_loop(f32_.typed));
#endif
    add_weft("weft", f32_, nullptr, true);
    add_weft("unfused", f32_, nullptr, false);
    if (settings.pool) add_weft("threads", f32_, settings.pool, true);
    if (settings.pool) add_weft("unfused threads", f32_, settings.pool, false);
    add_weft("bf16", bf16_, nullptr, true);
    add_weft("f16", f16_, nullptr, true);
  }

  double flops() const { return f32_.flops; }

  std::vector<Contender> contenders;
  std::vector<std::string> wrong;

 private:
  void add(const std::string& name, Contender::Role role, const auto& workload, const Run& run) {
    const bool is_wrong = run && !workload.is_computed_by(run);
    if (is_wrong) wrong.push_back(name);
    contenders.push_back({name, role, is_wrong ? nullptr : run});
  }

  void add_weft(const std::string& name, const auto& workload, Parallel* parallel, bool is_fused) {
    const std::span<const cpu::AnyGemm> group = settings_.packs ? workload.packed : workload.unpacked;
    const std::size_t step = is_fused ? group.size() : 1;
    add(name, Contender::Role::weft, workload,
        [=, dtype = workload.dtype, options = cpu::GemmOptions{parallel, settings_.instruction_set}] {
          for (std::size_t i = 0; i < group.size(); i += step)
            (void)cpu::grouped_gemm_as(dtype, group.subspan(i, step), options);
        });
    if (parallel) contenders.back().clock = CLOCK_MONOTONIC;
  }

  Settings settings_;
  Workload<float> f32_;
  Workload<Eigen::bfloat16> bf16_;
  Workload<Eigen::half> f16_;
};

/// A line of the table: the name and the figure of each column. A figure of 0 stands for none.
using Line = std::vector<std::pair<std::string, double>>;

/// Returns each contender's GFLOP/s, followed by the ratios, whose names hold a division sign.
Line measure(Field& field, const Settings& settings) {
  const Run peak = [&] { peak_loop(settings.instruction_set); };
  field.contenders.push_back({"peak", Contender::Role::weft, peak});
  race(field.contenders);
  Line line;
  std::map<std::string, double> rate;
  std::map<Contender::Role, double> best;
  for (const Contender& each : field.contenders) {
    const double flops = each.name == "peak" ? peak_loop(settings.instruction_set) : field.flops();
    line.emplace_back(each.name, rate[each.name] = each.run ? flops / median(each.seconds) / 1e9 : 0);
    best[each.role] = std::max(best[each.role], rate[each.name]);
  }
  const auto divide = [&](const char* name, double x, double y) { line.emplace_back(name, y > 0 ? x / y : 0); };
  divide("÷ best peer", rate["weft"], best[Contender::Role::peer]);
  divide("÷ peak", rate["weft"], rate["peak"]);
  divide("bf16 ÷ f32", rate["bf16"], rate["weft"]);
  divide("f16 ÷ f32", rate["f16"], rate["weft"]);
  divide("bf16 ÷ peer", rate["bf16"], best[Contender::Role::half_peer]);
  return line;
}

void print_line(std::string_view title, const Line& line, bool is_head = false) {
  fmt::print("{:18}", title);
  for (const auto& [name, figure] : line) {
    const std::string number = fmt::format("{:.{}f}", figure, name.find("÷") == std::string::npos ? 1 : 2);
    fmt::print(" {:>{}}", is_head ? name : figure > 0 ? number : "-", std::max<std::size_t>(name.size(), 6));
  }
  fmt::print("\n");
  std::fflush(stdout);
}

void print_summary(const std::vector<Line>& lines) {
  Line mean = lines[0], lowest = lines[0];
  for (std::size_t column = 0; column < mean.size(); ++column) {
    mean[column].second = 1;
    for (const Line& line : lines) {
      mean[column].second *= std::pow(line[column].second, 1 / static_cast<double>(lines.size()));
      lowest[column].second = std::min(lowest[column].second, line[column].second);
    }
  }
  print_line("Geometric mean", mean);
  print_line("Lowest", lowest);
}

std::string processor() {
  std::string description;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::string key = line.substr(0, line.find('\t'));
    if (key == "cpu family" || key == "model" || key == "model name")
      description += key + line.substr(line.find(':')) + ", ";
  }
  return description;
}

int run_cases(const std::vector<Case>& cases, const Settings& settings) {
  fmt::print("In GFLOP/s. {}instruction set: {}\n", processor(), settings.instruction_set);
  std::vector<Line> lines;
  bool any_wrong = false;
  for (const Case& c : cases) {
    Field field(c, settings);
    for (const std::string& name : field.wrong) fmt::print(stderr, "{} is wrong on {}\n", name, c.name);
    any_wrong |= !field.wrong.empty();
    lines.push_back(measure(field, settings));
    if (lines.size() == 1) print_line("", lines[0], true);
    print_line(c.name, lines.back());
  }
  print_summary(lines);
  return any_wrong ? 1 : 0;
}

int run_all(int argc, char** argv) {
  const std::vector<std::string_view> sets = cpu::instruction_sets();
  const char* forced = std::getenv("WEFT_INSTRUCTION_SET");
  Settings settings{.instruction_set = forced ? forced : sets.front()};
  if (std::ranges::count(sets, settings.instruction_set) == 0) {
    fmt::print(stderr, "WEFT_INSTRUCTION_SET must be one of {}\n", fmt::join(sets, ", "));
    return 2;
  }
  configure_peers(argv, settings.instruction_set);
  std::optional<ThreadPool> pool;
  std::vector<Case> cases;
  for (const std::string given : std::span(argv, argc).subspan(1)) {
    if (given == "--unpacked") {
      settings.packs = false;
    } else if (given == "--relu") {
      settings.has_relu = true;
    } else if (given == "--threads") {
      settings.pool = &pool.emplace();
    } else if (const std::vector<Case> named = cases_named(given); !named.empty()) {
      cases.insert(cases.end(), named.begin(), named.end());
    } else {
      fmt::print(stderr, "{} is no option, and no case such as towers, 64x256x128x128 or drawn:1:30\n", given);
      return 2;
    }
  }
  return run_cases(cases.empty() ? standard_cases() : cases, settings);
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) { return weft::bench::run_all(argc, argv); }
