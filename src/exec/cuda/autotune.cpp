#include "exec/cuda/autotune.hpp"

namespace weft::inline v1::detail::gpu {
namespace {

/// Points the results at new memory, in which their rows are as well aligned as before. Returns that memory.
Result<std::shared_ptr<std::byte>> redirect_results(std::span<cuda::Gemm> group, std::int64_t item_size) {
  std::vector<std::size_t> offsets;
  std::size_t size = 0;
  for (cuda::Gemm& gemm : group) {
    const bool is_aligned = has_aligned_rows(gemm.c, item_size);
    gemm.c = {nullptr, is_aligned ? round_up(gemm.n, 16 / item_size) : gemm.n | 1, 1};
    offsets.push_back(size);
    size += aligned_size(gemm.m * gemm.c.row_stride * item_size);
  }
  WEFT_ASSIGN(std::shared_ptr<std::byte> memory, cuda::allocate(size));
  for (std::size_t i = 0; i < group.size(); ++i) group[i].c.data = memory.get() + offsets[i];
  return memory;
}

/// Returns the shortest of a few timings, each of a CUDA graph that runs the program several times.
Result<double> time_of(Program& program, cudaStream_t stream) {
  constexpr int runs = 4, timings = 3;
  WEFT_ASSIGN(const std::shared_ptr<std::byte> workspace, cuda::allocate(program.workspace_size()));
  WEFT_TRY(program.load({workspace.get(), program.workspace_size()}, stream));
  WEFT_ASSIGN(const OwnedGraph graph, capture(stream, [&]() -> Status {
                for (int run = 0; run < runs; ++run) WEFT_TRY(program.run(stream));
                return {};
              }));
  const auto replay = [&] { return check(cudaGraphLaunch(graph.get(), stream), "launch a graph"); };
  double shortest = std::numeric_limits<double>::infinity();
  for (int timing = 0; timing < timings; ++timing) {
    WEFT_ASSIGN(const double time, microseconds_of(stream, 2, replay));
    shortest = std::min(shortest, time);
  }
  return shortest;
}

}  // namespace

Result<std::optional<Tiling>> fastest_tiling(const Gpu& gpu, std::span<const cuda::Gemm> group,
                                             cuda::GemmOptions options) {
  constexpr double margin = 1.5;
  options.autotune = false;
  WEFT_ASSIGN(const std::vector<Tiling> tilings, promising_tilings(gpu, group, options, margin));
  std::optional<Tiling> fastest;
  if (tilings.empty()) return fastest;
  std::vector<cuda::Gemm> trial(group.begin(), group.end());
  WEFT_ASSIGN(const std::shared_ptr<std::byte> results, redirect_results(trial, item_size(options.dtype)));
  WEFT_ASSIGN(const OwnedStream stream, make_stream());
  const auto time_with = [&](std::optional<Tiling> tiling) -> Result<double> {
    Program program(gpu);
    WEFT_TRY(add_gemms(program, trial, options, tiling));
    return time_of(program, stream.get());
  };
  WEFT_ASSIGN(double shortest, time_with(std::nullopt));
  for (const Tiling& tiling : tilings) {
    WEFT_ASSIGN(const double time, time_with(tiling));
    if (time < shortest) fastest = tiling, shortest = time;
  }
  return fastest;
}

}  // namespace weft::inline v1::detail::gpu
