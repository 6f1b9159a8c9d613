// Times weft's grouped GEMM on a GPU, with bias and relu, against cuBLAS without them. Prints medians in microseconds.
//
//     weft_cuda_bench [bf16 | f16 | f32 | tf32]... [--tiles] [CASE | MEMBERSxMxKxN]...
//
// With --tiles, each kind of tile is timed instead of the unfused loop, and shown with the scheduler's estimate.
#include <fmt/format.h>

#include <map>

#include "cublas.hpp"
#include "exec/cuda/gemm.hpp"
#include "exec/cuda/schedule.hpp"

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
                 std::optional<gpu::TileKind> kind = std::nullopt) const {
    gpu::Program program(must(gpu::current_gpu()));
    for (std::size_t i = 0; i < group.size(); i += at_once)
      must(gpu::add_gemms(program, group.subspan(i, at_once), options, kind));
    const std::shared_ptr<std::byte> tables = must(cuda::allocate(program.workspace_size()));
    must(program.load({tables.get(), program.workspace_size()}, stream()));
    return replayed([this, program, tables] { must(program.run(stream())); });
  }

  /// Times the routes alternately, two milliseconds at a time, so that a change of clock speed affects all equally.
  void measure(std::span<Route> routes) const {
    for (int turn = 0; turn <= 9; ++turn) {
      for (Route& route : routes) {
        const int count = turn == 0 ? 2 : static_cast<int>(std::ceil(2000 / route.times.back()));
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
    cudaEvent_t events[2];
    for (cudaEvent_t& event : events) must(cudaEventCreate(&event));
    launch();
    must(cudaEventRecord(events[0], stream()));
    for (int i = 0; i < count; ++i) launch();
    must(cudaEventRecord(events[1], stream()));
    must(cudaEventSynchronize(events[1]));
    float milliseconds = 0;
    must(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    for (cudaEvent_t event : events) must(cudaEventDestroy(event));
    return 1000.0 * milliseconds / count;
  }

  gpu::OwnedStream stream_ = must(gpu::make_stream());
};

void add_tile_routes(const Bench& bench, const GpuWorkload& workload, const cuda::GemmOptions& options,
                     std::vector<Route>& routes) {
  using enum gpu::TileKind;
  const std::vector<cuda::Gemm>& group = workload.group();
  std::vector<gpu::Tile> members;
  members.reserve(group.size());
  for (const cuda::Gemm& g : group)
    members.push_back({static_cast<int>(g.m), static_cast<int>(g.n), static_cast<int>(g.k)});
  const gpu::Arithmetic arithmetic = must(gpu::arithmetic_of(options));
  for (const auto& [name, kind] : {std::pair{"dot", dot}, {"small", small}, {"large", large}, {"hopper", hopper}}) {
    if ((kind == hopper && options.dtype == DType::f32) || (kind == dot && workload.flops() > 1e9)) continue;
    const double expected = gpu::estimated_time(members, kind, arithmetic, must(gpu::current_gpu()).multiprocessors);
    routes.push_back(
        {fmt::format("{} ({:.1f})", name, expected / 1000), bench.in_weft(group, options, group.size(), kind)});
  }
}

/// Returns whether all results were right.
bool compare(const Bench& bench, const Cublas& cublas, const Case& c, const Numbers& numbers,
             const cuda::GemmOptions& options, bool times_tiles) {
  const GpuWorkload workload(c, numbers);
  const std::vector<cuda::Gemm>& group = workload.group();
  std::vector<Route> routes{{"fused", bench.in_weft(group, options, group.size())}};
  if (times_tiles) {
    add_tile_routes(bench, workload, options, routes);
  } else {
    routes.push_back({"unfused", bench.in_weft(group, options, 1)});
  }
  routes.push_back({"loop", bench.replayed(cublas.loop(group)), false});
  if (Launch batched = bench.replayed(cublas.batched(group))) routes.push_back({"batched", std::move(batched), false});
  // The grouped call copies from the host, so it cannot be captured in a CUDA graph.
  routes.push_back({"grouped", cublas.grouped(group), false});

  bool all_right = true;
  const double precision = options.dtype == DType::f32 && !options.allow_tf32 ? 1e-5 : 1e-2;
  for (Route& route : routes) {
    if (workload.is_computed_by(route.launch, route.is_weft, precision)) continue;
    route.name += " WRONG";
    all_right = false;
  }
  bench.measure(routes);
  const double own = routes[0].median();
  double vendor = std::numeric_limits<double>::infinity();
  for (Route& route : routes) vendor = route.is_weft ? vendor : std::min(vendor, route.median());
  fmt::print("{:18}{:6.2f}× {:5.0f} TFLOP/s {:5.2f} TB/s", c.name, vendor / own, workload.flops() / own / 1e6,
             workload.bytes() / own / 1e6);
  for (Route& route : routes) fmt::print(" | {} {:.1f}", route.name, route.median());
  fmt::print("\n");
  return all_right;
}

int run_all(std::span<char*> arguments) {
  const std::map<std::string, cuda::GemmOptions> known{
      {"bf16", {DType::bf16}}, {"f16", {DType::f16}}, {"f32", {DType::f32}}, {"tf32", {DType::f32, true}}};
  const std::vector<Case> standard = standard_cases(true);
  std::vector<std::string> dtypes;
  std::vector<Case> cases;
  bool times_tiles = false;
  for (const std::string given : arguments) {
    const auto named = std::ranges::find(standard, given, &Case::name);
    if (known.contains(given)) {
      dtypes.push_back(given);
    } else if (given == "--tiles") {
      times_tiles = true;
    } else if (const std::optional<Case> c = named == standard.end() ? parse_case(given.c_str()) : *named) {
      cases.push_back(*c);
    } else {
      fmt::print(stderr, "{} is no dtype, no case, and no shape such as 64x256x128x128\n", given);
      return 2;
    }
  }
  const std::string device = must(cuda::device_name());
  const Bench bench;
  fmt::print("{}, which copies {:.2f} TB/s. Ratios are the fastest of cuBLAS's routes ÷ fused.\n", device,
             bench.copy_rate() / 1e6);
  bool all_right = true;
  for (const std::string& name : dtypes.empty() ? std::vector<std::string>{"bf16", "f32"} : dtypes) {
    fmt::print("{}\n", name);
    const cuda::GemmOptions& options = known.at(name);
    const Numbers numbers(options.dtype);
    const Cublas cublas(bench.stream(), options);
    for (const Case& c : cases.empty() ? standard : cases)
      all_right &= compare(bench, cublas, c, numbers, options, times_tiles);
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
