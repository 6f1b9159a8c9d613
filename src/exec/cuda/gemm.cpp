// Turns a group of products into tiles and launches.
#include "exec/cuda/gemm.hpp"

#include <bit>

#include "exec/cuda/autotune.hpp"
#include "exec/cuda/chain_launch.hpp"
#include "exec/cuda/cublas.hpp"
#include "exec/cuda/hopper_launch.hpp"
#include "exec/cuda/series.hpp"
#include "support/memory.hpp"

namespace weft::inline v1 {
namespace detail::gpu {
namespace {

/// The stride of a dimension of size 1 is arbitrary, so this function picks the stride that suits the kernels best.
template <class T>
cpu::Matrix<T> with_preferred_strides(cpu::Matrix<T> matrix, std::int64_t rows, std::int64_t columns) {
  if (columns == 1) matrix.column_stride = 1;
  if (rows == 1) matrix.row_stride = round_up(columns, 8);
  return matrix;
}

/// Returns the members that have results.
Result<std::vector<Tile>> members_of(std::span<const cuda::Gemm> group, Arithmetic arithmetic) {
  std::vector<Tile> members;
  for (std::size_t i = 0; i < group.size(); ++i) {
    const Result<Tile> member = member_of(group[i], bytes_of(arithmetic));
    if (!member) return member.error().at(fmt::format("member {}", i));
    if (member->m > 0) members.push_back(*member);
  }
  return members;
}

Status add_portable_launch(Program& program, const Batch& batch, Arithmetic arithmetic) {
  const DeviceKernel kernel = portable_kernel_for(batch, arithmetic, program.gpu());
  WEFT_ASSIGN(const int blocks, program.resident_blocks(kernel));
  const auto [tiles, slots] = schedule(batch.members, batch.tiling, arithmetic, blocks);
  program.add(kernel, std::min<std::size_t>(blocks, tiles.size()), tiles, std::vector<std::byte>(),
              LaunchConstants{batch.tiling.shape}, slots);
  return {};
}

/// Appends a launch that applies each member's activation, if any, to its result in place.
Status add_activations(Program& program, std::span<const Tile> members, DType dtype) {
  std::vector<std::byte*> addresses(members.size());
  std::vector<Loop> loops;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Tile& member = members[i];
    if (member.activation == cuda::Activation::none) continue;
    addresses[i] = static_cast<std::byte*>(member.c.data);
    const View c{&addresses[i], dtype, {member.m, member.n}, {member.c.row_stride, member.c.column_stride}};
    WEFT_ASSIGN(loops.emplace_back(), map_loop({.activation = member.activation}, c, std::array{std::optional(c)}));
  }
  return add_loops(program, loops);
}

/// Appends calls for the members that cuBLASLt computes faster, and returns the other members.
Result<std::vector<Tile>> add_cublas_calls(Program& program, std::span<const Tile> members, DType dtype,
                                           Arithmetic arithmetic) {
  std::vector<Tile> for_cublas, kept;
  while (!members.empty()) {
    const std::span<const Tile> series = leading_series(members, bytes_of(arithmetic));
    const bool pays =
        !series.empty() && is_cublas_faster(series, arithmetic, program.gpu().multiprocessors, program.gpu().is_hopper);
    const auto call = pays ? cublas_call(series, arithmetic, program.gpu()) : std::nullopt;
    if (call) program.add(*call);
    const std::size_t count = std::max<std::size_t>(series.size(), 1);
    std::ranges::copy(members.first(count), std::back_inserter(call ? for_cublas : kept));
    members = members.subspan(count);
  }
  WEFT_TRY(add_activations(program, for_cublas, dtype));
  return kept;
}

}  // namespace

Result<Arithmetic> arithmetic_of(const cuda::GemmOptions& options) {
  if (options.dtype == DType::f32) return options.allow_tf32 ? Arithmetic::tf32 : Arithmetic::f32;
  if (options.dtype == DType::bf16) return Arithmetic::bf16;
  if (options.dtype == DType::f16) return Arithmetic::f16;
  return unsupported("the GPU multiplies f32, bf16 and f16, not {}", to_string(options.dtype));
}

Result<Tile> member_of(const cuda::Gemm& gemm, std::int64_t item_size) {
  const auto& [m, n, k, a, b, bias, c, alpha, beta, activation] = gemm;
  if (std::min({m, n, k}) < 0 || std::max({m, n, k}) > largest_size)
    return invalid("the sizes {}, {} and {} are not all between 0 and {}", m, n, k, largest_size);
  if (m == 0 || n == 0) return Tile{};
  if (!c.data || (k > 0 && (!a.data || !b.data))) return invalid("a matrix is null");
  Tile member{static_cast<std::int32_t>(m), static_cast<std::int32_t>(n), static_cast<std::int32_t>(k)};
  if (k > 0) {
    member.a = with_preferred_strides(a, m, k);
    member.w = with_preferred_strides(transposed(b), n, k);
  }
  member.c = with_preferred_strides(c, m, n);
  if (bias.data && beta != 0) {
    member.bias = {bias.data, m == 1 ? 0 : bias.row_stride, bias.column_stride};
    member.beta = beta;
  }
  member.alpha = alpha;
  member.activation = activation;
  for (const void* address : {member.a.data, member.w.data, member.bias.data, static_cast<const void*>(c.data)}) {
    if (reinterpret_cast<std::uintptr_t>(address) % item_size != 0)
      return invalid("a matrix is not aligned to its elements");
  }
  return member;
}

DeviceKernel portable_kernel_for(const Batch& batch, Arithmetic arithmetic, const Gpu& gpu) {
  const TileKind kind = batch.tiling.kind;
  if (kind == TileKind::dot) return dot_gemm_kernel(arithmetic);
  if (kind == TileKind::panel) {
    const std::int32_t k = std::ranges::max(batch.members, {}, &Tile::k).k;
    return panel_gemm_kernel(arithmetic, static_cast<int>(batch.tiling.panel_bytes(k, arithmetic)));
  }
  const bool all_in_chunks = std::ranges::all_of(
      batch.members, [&](const Tile& member) { return piece_of(member, bytes_of(arithmetic)) == 16; });
  if (kind == TileKind::direct) return direct_gemm_kernel(arithmetic, all_in_chunks);
  if (arithmetic != Arithmetic::f32) return mma_gemm_kernel(kind, arithmetic, all_in_chunks, gpu.most_shared_bytes);
  return float_gemm_kernel(kind, all_in_chunks);
}

Result<std::vector<Tiling>> promising_tilings(const Gpu& gpu, std::span<const cuda::Gemm> group,
                                              const cuda::GemmOptions& options, double margin) {
  WEFT_ASSIGN(const Arithmetic arithmetic, arithmetic_of(options));
  WEFT_ASSIGN(const std::vector<Tile> members, members_of(group, arithmetic));
  const std::vector<Form> forms = forms_of(members, arithmetic);
  const auto time_with = [&](std::optional<Tiling> tiling) {
    double time = 0;
    bool is_used = false;
    for (const Batch& batch : choose_kernels(members, arithmetic, gpu.multiprocessors, gpu.is_hopper, tiling)) {
      time += batch.time;
      is_used |= !tiling || batch.tiling == *tiling;
    }
    return is_used ? std::optional(time) : std::nullopt;
  };
  const std::optional<double> best = time_with(std::nullopt);
  std::vector<Tiling> tilings;
  for (const bool on_hopper : {false, true}) {
    for (const Tiling& tiling : candidates_for(forms, arithmetic, gpu.multiprocessors, on_hopper)) {
      if (const std::optional<double> time = time_with(tiling); best && time && *time <= margin * *best)
        tilings.push_back(tiling);
    }
  }
  return tilings;
}

Status add_gemms(Program& program, std::span<const cuda::Gemm> group, const cuda::GemmOptions& options,
                 std::optional<Tiling> forced, const Surroundings& surroundings) {
  WEFT_ASSIGN(const Arithmetic arithmetic, arithmetic_of(options));
  WEFT_ASSIGN(std::vector<Tile> members, members_of(group, arithmetic));
  const Gpu& gpu = program.gpu();
  if (options.autotune && !forced) {
    WEFT_ASSIGN(forced, fastest_tiling(gpu, group, options));
  }
  if (options.allow_cublas && !forced) {
    WEFT_ASSIGN(members, add_cublas_calls(program, members, options.dtype, arithmetic));
  }
  for (Batch& batch : choose_kernels(std::move(members), arithmetic, gpu.multiprocessors, gpu.is_hopper, forced,
                                     surroundings.favourite)) {
    WEFT_TRY(is_hopper(batch.tiling.kind)
                 ? add_hopper_launch(program, std::move(batch), arithmetic, surroundings.has_constant_b)
                 : add_portable_launch(program, batch, arithmetic));
  }
  return {};
}

Result<PlacedProgram> PlacedProgram::create(const Gpu& gpu, AddLaunches add) {
  // The sizes of the tables and of the scratch memory are the same at every aligned address.
  PlacedProgram placed{Program(gpu)};
  WEFT_TRY(add(placed.program_, std::bit_cast<std::byte*>(memory_alignment)));
  placed.add_ = std::move(add);
  return placed;
}

Status PlacedProgram::load(std::span<std::byte> workspace, cudaStream_t stream) {
  if (add_ && program_.workspace_size() > 0) {
    WEFT_TRY(program_.check_workspace(workspace));
    Program placed(program_.gpu());
    WEFT_TRY(guarded([&] { return add_(placed, workspace.data() + program_.tables_size()); }));
    program_ = std::move(placed);
  }
  return program_.load(workspace, stream);
}

}  // namespace detail::gpu

namespace cuda {

GroupedGemm::GroupedGemm(std::unique_ptr<State> state) : state_(std::move(state)) {}
GroupedGemm::GroupedGemm(GroupedGemm&&) noexcept = default;
GroupedGemm& GroupedGemm::operator=(GroupedGemm&&) noexcept = default;
GroupedGemm::~GroupedGemm() = default;

Result<GroupedGemm> GroupedGemm::prepare(std::span<const Gemm> group, const GemmOptions& options) {
  return detail::guarded([&]() -> Result<GroupedGemm> {
    WEFT_ASSIGN(const detail::gpu::Gpu gpu, detail::gpu::current_gpu());
    detail::gpu::Program program(gpu);
    WEFT_TRY(detail::gpu::add_gemms(program, group, options));
    return GroupedGemm(std::make_unique<State>(State{detail::gpu::PlacedProgram(std::move(program))}));
  });
}

std::size_t GroupedGemm::workspace_size() const { return state_->program().workspace_size(); }
Status GroupedGemm::load(std::span<std::byte> workspace, Stream stream) { return state_->load(workspace, stream); }
Status GroupedGemm::run(Stream stream) const { return state_->program().run(stream); }

}  // namespace cuda
}  // namespace weft::inline v1
