#include "exec/cuda/routed_products.hpp"

#include <ranges>

namespace weft::inline v1::detail::gpu {
namespace {

/// Returns a member for each group, with the rows of all groups.
Result<std::vector<Tile>> members_of_groups(const cuda::RoutedGemm& product, std::int64_t item_size) {
  const auto move = [&](cpu::Matrix<const void>& matrix, std::int64_t elements) {
    if (matrix.data) matrix.data = static_cast<const char*>(matrix.data) + elements * item_size;
  };
  WEFT_ASSIGN(const Tile first, member_of(product.gemm, item_size));
  std::vector<Tile> members(product.groups, first);
  for (std::int64_t group = 0; group < product.groups; ++group) {
    move(members[group].w, group * product.b_stride);
    move(members[group].bias, group * product.bias_stride);
  }
  return members;
}

/// Chooses the tiling that suits groups whose sizes vary around the mean.
Batch routed_batch(std::vector<Tile> members, Arithmetic arithmetic, const Gpu& gpu, bool is_gated,
                   std::optional<Tiling> forced) {
  constexpr std::int64_t swizzled_rows = 8, most_times_the_mean = 4;
  Batch batch{std::move(members)};
  const auto all_suit = [&](bool w_is_transposed) {
    return gpu.is_hopper && std::ranges::all_of(batch.members, [&](const Tile& member) {
             return suits_hopper(member, arithmetic, w_is_transposed);
           });
  };
  const bool can_use_hopper = all_suit(false) || all_suit(true);
  batch.w_is_transposed = !all_suit(false);

  Form form = form_of(batch.members.back(), arithmetic);
  const std::int64_t used = std::min(form.m, std::ssize(batch.members)), mean = divide_up(form.m, used);
  if (is_gated) form.n *= 2;
  std::array<Form, 2> forms{form, form};
  forms[0].m = mean + mean / 4, forms[0].count = used - used / 2;
  forms[1].m = mean - mean / 4, forms[1].count = used / 2;
  const auto is_possible = [&](const Tiling& tiling) {
    if (is_gated && (tiling.kind != TileKind::hopper_large || tiling.shape.columns % (2 * box_side) != 0)) return false;
    return tiling.sharing == Sharing::none && tiling.supports(forms, arithmetic) &&
           (can_use_hopper || !is_hopper(tiling.kind));
  };
  if (forced && is_possible(*forced)) {
    batch.tiling = *forced;
  } else {
    batch.tiling = std::ranges::min(whole_tilings | std::views::filter(is_possible), {}, [&](const Tiling& tiling) {
      return launch_time(forms, tiling, arithmetic, gpu.multiprocessors);
    });
    // The copy engine loads as many rows as a tile can have, even for a small group.
    int& rows = batch.tiling.shape.rows;
    if (is_hopper(batch.tiling.kind))
      rows = static_cast<int>(std::min<std::int64_t>(rows, round_up(most_times_the_mean * mean, 2 * swizzled_rows)));
  }
  if (is_gated) batch.tiling.shape.columns /= 2;
  return batch;
}

}  // namespace

Status RoutedProducts::plan(const cuda::RoutedGemm& product, const std::int32_t* sources) {
  WEFT_ASSIGN(std::vector<Tile> members, members_of_groups(product, bytes_of(arithmetic_)));
  auto& [launch, routed] = planned_.emplace_back();
  const std::int64_t rows = members[0].m;
  if (rows == 0) return {};
  Batch batch = routed_batch(std::move(members), arithmetic_, program_.gpu(), sources != nullptr, forced_);
  const TileShape shape = batch.tiling.shape;
  // The strips are most if every group that has rows ends with a strip of one row.
  const std::int64_t used = std::min(rows, product.groups), across = divide_up(product.gemm.n, shape.columns);
  const std::int64_t tiles = (used + (rows - used) / shape.rows) * across;
  if (tiles > largest_size / 2) return unsupported("the product has too many results");
  if (is_hopper(batch.tiling.kind)) {
    WEFT_ASSIGN(launch, routed_hopper_launch(program_.gpu(), batch, arithmetic_, tiles, sources != nullptr));
    launch.constants.sources = sources;
  } else {
    launch = {.kernel = portable_kernel_for(batch, arithmetic_, program_.gpu()), .constants = {shape}};
    WEFT_ASSIGN(const int resident, program_.resident_blocks(launch.kernel));
    launch.blocks = std::min<std::int64_t>(resident, tiles);
  }
  routed = {take<Tile>(tiles), shape, static_cast<int>(across), static_cast<int>(launch.blocks)};
  members_.insert(members_.end(), batch.members.begin(), batch.members.end());
  most_tiles_ = std::max(most_tiles_, tiles);
  return {};
}

Status RoutedProducts::add_routing(Routing routing) {
  // Every block reads all ids, so there are only enough blocks to spread the writing.
  constexpr std::int64_t tiles_each = 32, rows_each = 1024, most_blocks = 64, least_threads = 128;
  routing.item_size = static_cast<int>(bytes_of(arithmetic_));
  for (const Planned& planned : planned_) routing.launches[routing.launch_count++] = planned.routed;
  const std::int64_t sorted = routing.ids ? routing.rows : 0;
  const std::int64_t writers = std::clamp<std::int64_t>(
      std::max(divide_up(most_tiles_, tiles_each), sorted / rows_each), 1, most_blocks / routing.launch_count);
  DeviceKernel kernel = routing_kernel();
  kernel.threads = static_cast<int>(std::clamp<std::int64_t>(round_up(sorted / 4, 32), least_threads, kernel.threads));
  kernel.shared_bytes = routing.groups * routing_bytes_per_group;
  WEFT_TRY(grant_shared_memory(kernel, most_groups * routing_bytes_per_group));
  program_.add(kernel, writers * routing.launch_count, members_, std::vector<std::byte>(), routing);
  return {};
}

void RoutedProducts::add_product(std::size_t index) {
  const auto& [launch, routed] = planned_[index];
  program_.add(launch.kernel, routed, launch.maps, launch.constants);
}

}  // namespace weft::inline v1::detail::gpu
