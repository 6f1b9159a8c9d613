#include "exec/cuda/hopper_launch.hpp"

#include <bit>
#include <map>
#include <utility>

namespace weft::inline v1::detail::gpu {
namespace {

/// Shared maps make a block start more slowly, and so pay only if it has several tiles of one form.
constexpr std::int64_t least_rounds_to_share = 3;

/// Looks up the driver's function for making tensor maps. The driver is not linked, so that weft can start without it.
Result<decltype(&cuTensorMapEncodeTiled)> tensor_map_encoder() {
  void* function = nullptr;
  WEFT_TRY(check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
                 "search its driver"));
  if (!function) return unsupported("NVIDIA's driver has no tensor maps");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

/// A matrix as the copy engine sees it.
struct Mapped {
  std::uintptr_t address = 0;
  std::int64_t rows = 0, columns = 0, row_stride = 0, box_rows = 0;

  template <class T>
  static Mapped of(const cpu::Matrix<T>& matrix, std::int64_t rows, std::int64_t columns, std::int64_t box_rows) {
    return {reinterpret_cast<std::uintptr_t>(matrix.data), rows, columns, matrix.row_stride, box_rows};
  }
  auto operator<=>(const Mapped&) const = default;
};

/// Returns the member's a, w and c. The last is empty unless the copy engine stores the results.
std::array<Mapped, 3> mapped_matrices(const Tile& member, bool w_is_transposed, const LaunchConstants& constants) {
  const auto own_share = [&](int rows, Sharing operand) { return constants.sharing == operand ? rows / 2 : rows; };
  return {Mapped::of(member.a, member.m, member.k, own_share(member.copied_rows, Sharing::a)),
          w_is_transposed ? Mapped::of(transposed(member.w), member.k, member.n, box_side)
                          : Mapped::of(member.w, constants.first_up_row + member.n, member.k,
                                       own_share(member.copied_columns, Sharing::w)),
          constants.copies_results ? Mapped::of(member.c, member.m, member.n, patch_rows) : Mapped()};
}

/// Returns the tensor maps, and tells each member where it is in them. The copy engine stalls whenever it meets another
/// map, so with `shares`, members that differ only in their addresses share maps, whose third dimension steps through
/// the addresses.
Result<std::vector<MemberMaps>> map_members(Batch& batch, Arithmetic arithmetic, const LaunchConstants& constants,
                                            bool shares) {
  // A coordinate has 31 bits, which limits the addresses that one map reaches.
  constexpr std::uintptr_t step = 16, reach = step << 31;
  std::map<std::array<Mapped, 3>, std::vector<Tile*>> alike;
  for (Tile& member : batch.members) {
    std::array<Mapped, 3> key = mapped_matrices(member, batch.w_is_transposed, constants);
    for (Mapped& matrix : key) matrix.address /= shares ? reach : 1;
    alike[key].push_back(&member);
  }
  WEFT_ASSIGN(const auto encode, tensor_map_encoder());
  const std::int64_t item_size = bytes_of(arithmetic);
  std::vector<MemberMaps> maps;
  for (const auto& [matrices, members] : alike) {
    for (Tile* member : members) member->maps = static_cast<std::int32_t>(maps.size());
    MemberMaps& made = maps.emplace_back();
    for (std::size_t i = 0; i < (constants.copies_results ? 3 : 2); ++i) {
      const auto address_of = [&](const Tile* member) {
        return mapped_matrices(*member, batch.w_is_transposed, constants)[i].address;
      };
      const auto [lowest, highest] = std::ranges::minmax(members, {}, address_of);
      const std::uintptr_t start = address_of(lowest);
      for (Tile* member : members)
        *std::array{&member->a_place, &member->w_place, &member->c_place}[i] =
            static_cast<std::int32_t>((address_of(member) - start) / step);
      const Mapped& matrix = matrices[i];
      const cuuint64_t sizes[] = {cuuint64_t(matrix.columns), cuuint64_t(matrix.rows),
                                  (address_of(highest) - start) / step + 1};
      const cuuint64_t strides[] = {cuuint64_t(item_size * matrix.row_stride), step};
      const cuuint32_t box[] = {cuuint32_t(box_row_bytes / item_size), cuuint32_t(matrix.box_rows), 1},
                       ones[] = {1, 1, 1};
      // The copy engine rounds operands to TF32, where a warpgroup product would only drop their last bits.
      const CUtensorMapDataType type = item_size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                       : i < 2        ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                                      : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
      const CUresult status = encode(&made[i], type, 3, std::bit_cast<void*>(start), sizes, strides, box, ones,
                                     CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
      if (status != CUDA_SUCCESS) return invalid("CUDA cannot make a tensor map: error {}", static_cast<int>(status));
    }
  }
  return maps;
}

/// Inserts a copy of the maps of block b's first tile at index b of `maps`. The block can then fetch these maps without
/// waiting for its tile to load.
void put_first_maps_first(std::span<Tile> tiles, std::size_t blocks, std::vector<MemberMaps>& maps) {
  maps.insert(maps.begin(), blocks, {});
  for (Tile& tile : tiles) tile.maps += static_cast<std::int32_t>(blocks);
  for (std::size_t b = 0; b < blocks; ++b) maps[b] = maps[std::exchange(tiles[b].maps, static_cast<std::int32_t>(b))];
}

/// Whether the copy engine can store the member's results. It stores whole patches, except at the member's edges.
bool can_copy_results(const Tile& member, TileShape shape, Arithmetic arithmetic) {
  const std::int64_t size = bytes_of(arithmetic);
  const bool has_simple_epilogue = member.bias.row_stride == 0 && member.activation <= cpu::Activation::relu;
  return has_mappable_rows({member.c.data, member.c.row_stride, member.c.column_stride}, size) &&
         member.n * size % 16 == 0 && shape.columns % box_side == 0 && has_simple_epilogue;
}

/// Sets how many rows of a and w a stage holds for each member, and returns the largest numbers.
TileShape size_stages(Batch& batch) {
  const auto copied = [&](int size, int side, Sharing operand) {
    constexpr std::int64_t swizzled_rows = 8;
    const std::int64_t unit = operand == Sharing::w && batch.w_is_transposed ? box_side
                              : operand == batch.tiling.sharing              ? 2 * swizzled_rows
                                                                             : swizzled_rows;
    return static_cast<std::int16_t>(round_up(std::min(size, side), unit));
  };
  TileShape most;
  for (Tile& member : batch.members) {
    member.copied_rows = copied(member.m, batch.tiling.shape.rows, Sharing::a);
    member.copied_columns = copied(member.n, batch.tiling.shape.columns, Sharing::w);
    most = {std::max<int>(most.rows, member.copied_rows), std::max<int>(most.columns, member.copied_columns)};
  }
  return most;
}

/// Lets the L2 cache drop an operand that is loaded only once, if the cache can then keep all the rest. Otherwise the
/// rest would crowd that operand out before both steps that share a cache line have read it.
void choose_streamed_operands(LaunchConstants& constants, std::span<const Form> forms, const Tiling& tiling,
                              std::int64_t item_size) {
  constexpr double most_kept_bytes = 20e6, most_cached_bytes = 40e6;
  const TileShape covered = tiling.cluster_shape();
  const bool a_once = std::ranges::all_of(forms, [&](const Form& form) { return form.n <= covered.columns; });
  const bool w_once = std::ranges::all_of(forms, [&](const Form& form) { return form.m <= covered.rows; });
  double kept = 0, streamed = 0;
  for (const Form& form : forms) {
    const auto bytes = [&](std::int64_t elements) {
      return static_cast<double>(form.count * item_size) * static_cast<double>(elements);
    };
    (a_once ? streamed : kept) += bytes(form.m * form.k);
    (w_once ? streamed : kept) += bytes(form.n * form.k);
    kept += bytes(form.m * form.n);
  }
  if (kept > most_kept_bytes || kept + streamed <= most_cached_bytes) return;
  constants.streams_a = a_once;
  constants.streams_w = w_once;
}

/// Chooses the number of blocks for `tiles` tiles with a k of up to `deepest`, and divides their shared memory.
/// `can_copy` allows the copy engine to store the results. Returns how many tiles a block has at most.
Result<std::int64_t> fit_ring(GemmLaunch& launch, const Gpu& gpu, TileKind kind, std::int64_t item_size,
                              std::int64_t tiles, std::int64_t deepest, bool can_copy) {
  // A multiprocessor has this much shared memory, of which CUDA reserves a little for each block.
  constexpr std::int64_t shared_bytes = 228 << 10, reserved_bytes = 1 << 10, least_stages = 3;
  DeviceKernel& kernel = launch.kernel;
  LaunchConstants& constants = launch.constants;
  WEFT_TRY(grant_shared_memory(kernel, shared_bytes - reserved_bytes));
  constants.staging_bytes = item_size == 2 ? patch_bytes : float_staging_bytes;
  const int stage_bytes = (constants.shape.rows + constants.shape.columns) * box_row_bytes,
            warps = consumer_warps(kind);
  const auto stages_with = [&](std::int64_t blocks_each, int staging_bytes) {
    return (shared_bytes / blocks_each - reserved_bytes - kernel.shared_bytes - std::int64_t{warps} * staging_bytes) /
           stage_bytes;
  };
  std::int64_t blocks_each = blocks_per_multiprocessor(kind);
  while (stages_with(blocks_each, constants.staging_bytes) < least_stages) --blocks_each;
  launch.blocks = std::min(
      tiles, std::max<std::int64_t>(blocks_each * gpu.multiprocessors / kernel.cluster_size, 1) * kernel.cluster_size);
  blocks_each = std::min(blocks_each, divide_up(launch.blocks, gpu.multiprocessors));

  const std::int64_t steps = divide_up(deepest * item_size, box_row_bytes), rounds = divide_up(tiles, launch.blocks);
  constants.copies_results = can_copy && stages_with(blocks_each, 2 * patch_bytes) >= std::min(least_stages, steps + 1);
  if (constants.copies_results) {
    const bool has_room = stages_with(blocks_each, 4 * patch_bytes) >= std::min<std::int64_t>(steps + 1, 4);
    constants.staging_bytes = (has_room ? 4 : 2) * patch_bytes;
  }
  // The ring takes the rest of the block's memory, unless the block has fewer steps to make. A consumer releases a
  // stage only when the next one has arrived, so the ring has at least two.
  constants.stages = static_cast<int>(
      std::min<std::int64_t>({most_stages, stages_with(blocks_each, constants.staging_bytes), steps * rounds + 1}));
  kernel.shared_bytes += constants.stages * stage_bytes + warps * constants.staging_bytes;
  return rounds;
}

}  // namespace

Result<GemmLaunch> routed_hopper_launch(const Gpu& gpu, Batch& batch, Arithmetic arithmetic, std::int64_t tiles,
                                        bool is_gated) {
  const TileKind kind = batch.tiling.kind;
  GemmLaunch launch{is_gated ? gated_gemm_kernel(arithmetic)
                             : hopper_gemm_kernel(kind, arithmetic, batch.w_is_transposed)};
  launch.constants.shape = size_stages(batch);
  if (is_gated) {
    launch.constants.shape.columns = 2 * batch.tiling.shape.columns;
    launch.constants.first_up_row = batch.members[0].n;
  }
  // The copy engine would store whole patches, and so overwrite the first rows of the next group.
  WEFT_TRY(fit_ring(launch, gpu, kind, bytes_of(arithmetic), tiles, batch.members[0].k, false));
  WEFT_ASSIGN(launch.maps, map_members(batch, arithmetic, launch.constants, true));
  return launch;
}

Status add_hopper_launch(Program& program, Batch batch, Arithmetic arithmetic, bool has_constant_w) {
  const Tiling& tiling = batch.tiling;
  GemmLaunch launch{.kernel = hopper_gemm_kernel(tiling.kind, arithmetic, batch.w_is_transposed),
                    .constants = {size_stages(batch), tiling.depth, tiling.sharing}};
  auto& [kernel, blocks, constants, maps] = launch;
  kernel.cluster_size = tiling.cluster_size();
  const std::vector<Form> forms = forms_of(batch.members, arithmetic);
  // The caller's earlier kernels may write w. They have all ended before any of weft's kernels lets the next one start.
  constants.has_constant_w = has_constant_w && program.ends_with_own_kernel();
  choose_streamed_operands(constants, forms, tiling, bytes_of(arithmetic));
  const std::int64_t count = std::llround(work_of(forms, tiling, arithmetic).all.tiles),
                     k = std::ranges::max(forms, {}, &Form::k).k;
  const auto parts = static_cast<int>(tiling.parts_of(k));
  if (parts > 1) kernel.shared_bytes += std::max(parts - 1, slot_warps) * partial_patch_bytes;
  const bool can_copy = parts == 1 && forms.size() == 1 && std::ranges::all_of(batch.members, [&](const Tile& member) {
                          return can_copy_results(member, batch.tiling.shape, arithmetic);
                        });
  WEFT_ASSIGN(const std::int64_t rounds, fit_ring(launch, program.gpu(), tiling.kind, bytes_of(arithmetic), count,
                                                  parts > 1 ? tiling.depth : k, can_copy));
  WEFT_ASSIGN(maps, map_members(batch, arithmetic, constants, rounds >= least_rounds_to_share && forms.size() == 1));
  std::vector<Tile> tiles = parts > 1 ? tiles_in_clusters(batch.members, tiling, arithmetic, parts)
                                      : schedule(batch.members, tiling, arithmetic, static_cast<int>(blocks)).tiles;
  if (parts > 1) kernel.cluster_size = parts, blocks = std::ssize(tiles);
  constants.has_many_maps = maps.size() > 1;
  if (constants.has_many_maps) put_first_maps_first(tiles, blocks, maps);
  program.add(kernel, blocks, tiles, maps, constants);
  return {};
}

}  // namespace weft::inline v1::detail::gpu
