// Adds a group of products to a `Program`.
#pragma once

#include <optional>

#include "exec/cuda/program.hpp"
#include "exec/cuda/schedule.hpp"
#include "weft/exec/cuda/gemm.hpp"

namespace weft::inline v1::detail::gpu {

/// The largest size of a dimension, which leaves the kernels room to round up.
inline constexpr std::int64_t largest_size = std::numeric_limits<std::int32_t>::max() - (1 << 16);

Result<Arithmetic> arithmetic_of(const cuda::GemmOptions& options);

/// Checks a product, and returns it as one oversized tile, which is empty if there are no results.
Result<Tile> member_of(const cuda::Gemm& gemm, std::int64_t item_size);

/// Returns the kernel for a batch whose tiling is not one of Hopper's.
DeviceKernel portable_kernel_for(const Batch& batch, Arithmetic arithmetic, const Gpu& gpu);

/// Returns the tilings whose estimated time for the group is at most `margin` times the best estimate.
Result<std::vector<Tiling>> promising_tilings(const Gpu& gpu, std::span<const cuda::Gemm> group,
                                              const cuda::GemmOptions& options, double margin);

/// What a group knows of the program's other launches.
struct Surroundings {
  /// Whether no launch writes any member's b.
  bool has_constant_b = false;
  /// The kernel that most launches use.
  std::optional<KernelVariant> favourite{};
};

/// Appends the launches for a group. `forced`, if set, is used as in `choose_kernels`.
Status add_gemms(Program& program, std::span<const cuda::Gemm> group, const cuda::GemmOptions& options,
                 std::optional<Tiling> forced = std::nullopt, const Surroundings& surroundings = {});

/// Appends launches whose tables hold addresses in the program's scratch memory, which begins at `scratch`.
using AddLaunches = std::function<Status(Program& program, std::byte* scratch)>;

/// A program that is built anew for each workspace, if it needs to know the address of its scratch memory.
class PlacedProgram {
 public:
  explicit PlacedProgram(Program program) : program_(std::move(program)) {}
  static Result<PlacedProgram> create(const Gpu& gpu, AddLaunches add);

  const Program& program() const { return program_; }
  Status load(std::span<std::byte> workspace, cudaStream_t stream);

 private:
  Program program_;
  AddLaunches add_;
};

}  // namespace weft::inline v1::detail::gpu

struct weft::cuda::GroupedGemm::State : detail::gpu::PlacedProgram {};
