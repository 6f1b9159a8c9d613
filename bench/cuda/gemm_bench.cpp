// Times weft's grouped GEMM on a GPU, with bias and relu, against cuBLAS without them. Prints medians in microseconds.
//
//     weft_cuda_bench [bf16 | f16 | f32 | tf32]... [--sweep] [CASE | MEMBERSxMxKxN | drawn:SEED:COUNT |
//     layers:SEED:COUNT]...
//
// With --sweep, each promising tiling is timed, and the output is the CSV that `weft_cuda_fit` reads.
#include <fmt/format.h>

#include <map>

#include "cublas.hpp"
#include "exec/cuda/gemm.hpp"

namespace weft::bench {
namespace {

namespace gpu = detail::gpu;

struct Route {
  std::string name;
  Launch launch;
  bool is_weft = true;
  std::vector<double> times{};

  double median() {
    std::ranges::sort(times);
    return times[times.size() / 2];
  }
};

class Bench {
 public:
  Launch replayed(const Launch& launch) const {
    if (!launch) return nullptr;
    launch();  // cuBLAS sets itself up.
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    must(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal));
    launch();
    must(cudaStreamEndCapture(stream(), &graph));
    must(cudaGraphInstantiate(&ready, graph, 0));
    must(cudaGraphDestroy(graph));
    return [this, launch, owner = std::shared_ptr<CUgraphExec_st>(ready, cudaGraphExecDestroy)] {
      must(cudaGraphLaunch(owner.get(), stream()));
    };
  }

  Launch in_weft(std::span<const cuda::Gemm> group, const cuda::GemmOptions& options, std::size_t at_once,
                 std::optional<gpu::Tiling> tiling = std::nullopt) const {
    gpu::Program program(must(gpu::current_gpu()));
    for (std::size_t i = 0; i < group.size(); i += at_once)
      must(gpu::add_gemms(program, group.subspan(i, at_once), options, tiling));
    const std::shared_ptr<std::byte> tables = must(cuda::allocate(program.workspace_size()));
    must(program.load({tables.get(), program.workspace_size()}, stream()));
    return replayed([this, program, tables] { must(program.run(stream())); });
  }

  /// Times the routes alternately, for about `span` microseconds at a time, so that a change of clock speed affects all
  /// equally.
  void measure(std::span<Route> routes, int turns, double span) const {
    for (int turn = 0; turn <= turns; ++turn) {
      for (Route& route : routes) {
        const int count = turn == 0 ? 1 : static_cast<int>(std::ceil(span / route.times.back()));
        route.times.push_back(microseconds(route.launch, count));
      }
    }
    for (Route& route : routes) route.times.erase(route.times.begin());
  }

  /// Returns the bytes read plus the bytes written per microsecond by a copy on the GPU.
  double copy_rate() const {
    constexpr std::size_t size = 1 << 29;
    const std::shared_ptr<std::byte> memory = must(cuda::allocate(2 * size));
    const auto copy = [&] {
      must(cudaMemcpyAsync(memory.get() + size, memory.get(), size, cudaMemcpyDefault, stream()));
    };
    return 2.0 * size / microseconds(copy, 10);
  }

  cudaStream_t stream() const { return stream_.get(); }

 private:
  double microseconds(const Launch& launch, int count) const {
    return must(gpu::microseconds_of(stream(), count, [&] {
      launch();
      return Status();
    }));
  }

  gpu::OwnedStream stream_ = must(gpu::make_stream());
};

/// Runs the cases of one dtype.
class Comparison {
 public:
  Comparison(const Bench& bench, std::string dtype, const cuda::GemmOptions& options)
      : bench_(bench),
        dtype_(std::move(dtype)),
        options_(options),
        numbers_(options.dtype),
        cublas_(bench.stream(), options) {}

  void compare(const Case& c) {
    const GpuWorkload workload(c, numbers_);
    const std::vector<cuda::Gemm>& group = workload.group();
    cuda::GemmOptions tuned = options_;
    tuned.autotune = true;
    std::vector<Route> routes{{"fused", bench_.in_weft(group, options_, group.size())},
                              {"autotuned", bench_.in_weft(group, tuned, group.size())},
                              {"unfused", bench_.in_weft(group, options_, 1)},
                              {"loop", bench_.replayed(cublas_.loop(group)), false}};
    if (Launch batched = bench_.replayed(cublas_.batched(group)))
      routes.push_back({"batched", std::move(batched), false});
    // The grouped call copies from the host, so it cannot be captured in a CUDA graph.
    routes.push_back({"grouped", cublas_.grouped(group), false});
    check(workload, routes);
    bench_.measure(routes, 9, 2000);
    const double own = routes[0].median();
    double vendor = std::numeric_limits<double>::infinity();
    for (Route& route : routes) vendor = route.is_weft ? vendor : std::min(vendor, route.median());
    for (const int i : {0, 1}) ratios_[routes[i].name].push_back(vendor / routes[i].median());
    fmt::print("{:20}{:6.2f}× {:5.0f} TFLOP/s {:5.2f} TB/s", c.name, vendor / own, workload.flops() / own / 1e6,
               workload.bytes() / own / 1e6);
    for (Route& route : routes) fmt::print(" | {} {:.1f}", route.name, route.median());
    fmt::print("\n");
  }

  void sweep(const Case& c) {
    constexpr double margin = 4;
    const GpuWorkload workload(c, numbers_);
    const std::vector<cuda::Gemm>& group = workload.group();
    const gpu::Gpu card = must(gpu::current_gpu());
    std::vector<Route> routes;
    for (const gpu::Tiling& tiling : must(gpu::promising_tilings(card, group, options_, margin))) {
      routes.push_back({fmt::format("{},{},{},{},{}", static_cast<int>(tiling.kind), tiling.shape.rows,
                                    tiling.shape.columns, tiling.depth, static_cast<int>(tiling.sharing)),
                        bench_.in_weft(group, options_, group.size(), tiling)});
    }
    if (Launch batched = bench_.replayed(cublas_.batched(group)))
      routes.push_back({"batched,,,,", std::move(batched), false});
    check(workload, routes);
    bench_.measure(routes, 3, 400);
    for (Route& route : routes)
      fmt::print("{},{},{},{},{:.2f}\n", dtype_, c.name, card.multiprocessors, route.name, route.median());
  }

  /// Prints the summary of the compared cases, and returns whether all results were right.
  bool finish() const {
    for (const auto& [name, ratios] : ratios_) {
      double logarithms = 0;
      for (const double ratio : ratios) logarithms += std::log(ratio);
      fmt::print("{}, {}: {:.2f}× in the geometric mean, and at least {:.2f}×\n", dtype_, name,
                 std::exp(logarithms / static_cast<double>(ratios.size())), std::ranges::min(ratios));
    }
    return all_right_;
  }

 private:
  void check(const GpuWorkload& workload, std::span<Route> routes) {
    const double precision = options_.dtype == DType::f32 && !options_.allow_tf32 ? 1e-5 : 1e-2;
    for (Route& route : routes) {
      if (workload.is_computed_by(route.launch, route.is_weft, precision)) continue;
      route.name += " WRONG";
      all_right_ = false;
    }
  }

  const Bench& bench_;
  std::string dtype_;
  cuda::GemmOptions options_;
  Numbers numbers_;
  Cublas cublas_;
  std::map<std::string, std::vector<double>> ratios_;
  bool all_right_ = true;
};

int run_all(std::span<char*> arguments) {
  const std::map<std::string, cuda::GemmOptions> known{
      {"bf16", {DType::bf16}}, {"f16", {DType::f16}}, {"f32", {DType::f32}}, {"tf32", {DType::f32, true}}};
  std::vector<std::string> dtypes;
  std::vector<Case> cases;
  bool sweeps = false;
  for (const std::string given : arguments) {
    if (known.contains(given)) {
      dtypes.push_back(given);
    } else if (given == "--sweep") {
      sweeps = true;
    } else if (const std::vector<Case> named = cases_named(given, true); !named.empty()) {
      cases.insert(cases.end(), named.begin(), named.end());
    } else {
      fmt::print(stderr, "{} is no dtype, no case, and nothing like 64x256x128x128 or drawn:1:30\n", given);
      return 2;
    }
  }
  if (cases.empty()) cases = standard_cases(true);
  const std::string device = must(cuda::device_name());
  const Bench bench;
  if (!sweeps) {
    fmt::print("{}, which copies {:.2f} TB/s. Ratios are the fastest of cuBLAS's routes ÷ fused.\n", device,
               bench.copy_rate() / 1e6);
  }
  bool all_right = true;
  for (const std::string& name : dtypes.empty() ? std::vector<std::string>{"bf16", "f32"} : dtypes) {
    Comparison comparison(bench, name, known.at(name));
    if (!sweeps) fmt::print("{}\n", name);
    for (const Case& c : cases) sweeps ? comparison.sweep(c) : comparison.compare(c);
    all_right &= comparison.finish();
  }
  return all_right ? 0 : 1;
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  try {
    return weft::bench::run_all(std::span(argv, argc).subspan(1));
  } catch (const std::runtime_error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
