#include "exec/cuda/chain_launch.hpp"

#include <bit>

#include "exec/cuda/chain_time.hpp"
#include "exec/cuda/plain_forms.hpp"
#include "exec/cuda/shared_layout.hpp"
#include "exec/plan/arena.hpp"

namespace weft::inline v1::detail::gpu {
namespace {

std::uint32_t narrow(std::int64_t value) { return static_cast<std::uint32_t>(value); }
std::uint32_t bits_of(std::int64_t power) { return std::countr_zero(static_cast<std::uint64_t>(power)); }
std::int64_t distinct_bytes(const View& view) { return view.without_repeats().numel() * item_size(view.dtype); }

/// A loop that has been cut down to the first of some equal tiles.
struct TileLoop {
  Loop loop;
  /// The fields that say where the views lie.
  DeviceLoop device{};
};

/// Moves the storages that only this chain touches into shared memory from `start` on, as far as they fit. Returns the
/// end of the memory that they take.
std::int64_t place_in_shared_memory(std::vector<TileLoop>& loops, std::int64_t start,
                                    FunctionRef<bool(ChainLaunch::Storage)> is_private) {
  struct Use {
    View* view;
    DeviceView* device;
    std::size_t loop;
    bool is_factor;
  };
  std::vector<std::vector<Use>> storages;  // In the order of their first use.
  for (std::size_t i = 0; i < loops.size(); ++i) {
    for (int v = 0; v < loop_views; ++v) {
      std::optional<View>& view = loops[i].loop.views[v];
      if (!view || !is_private(view->storage)) continue;
      const auto known =
          std::ranges::find(storages, view->storage, [](const auto& uses) { return uses[0].view->storage; });
      (known == storages.end() ? storages.emplace_back() : *known)
          .push_back({&*view, &loops[i].device.views[v], i, loops[i].loop.is_product() && (v == 1 || v == 2)});
    }
  }
  Arena arena;
  std::int64_t end = start;
  std::multimap<std::size_t, std::pair<std::size_t, std::size_t>> live;  // The offset and size, by the last loop.
  for (const std::vector<Use>& uses : storages) {
    for (; !live.empty() && live.begin()->first < uses[0].loop; live.erase(live.begin()))
      arena.release(live.begin()->second.first, live.begin()->second.second);
    const Use& whole = *std::ranges::max_element(
        uses, {}, [](const Use& use) { return std::pair(distinct_bytes(*use.view), use.is_factor); });
    const auto moves_alike = [&](const Use& use) {
      return use.view->dtype == whole.view->dtype &&
             std::ranges::equal(use.device->tile_strides, whole.device->tile_strides);
    };
    if (!std::ranges::all_of(uses, moves_alike)) continue;
    for (const bool pads_rows : {std::ranges::any_of(uses, &Use::is_factor), false}) {
      const std::optional<SharedLayout> layout = SharedLayout::of(*whole.view, pads_rows);
      const auto is_described = [&](const Use& use) { return layout->translated(*use.view).has_value(); };
      if (!layout || !std::ranges::all_of(uses, is_described)) continue;
      const std::int64_t item = item_size(whole.view->dtype), size = round_up(layout->size() * item, 16);
      const std::optional<std::size_t> offset = size < most_chain_shared_bytes ? arena.allocate(size) : std::nullopt;
      if (!offset) continue;
      const std::int64_t own_start = start + static_cast<std::int64_t>(*offset);
      if (own_start + size > most_chain_shared_bytes) {
        arena.release(*offset, size);
        continue;
      }
      end = std::max(end, own_start + size);
      live.insert({uses.back().loop, {*offset, size}});
      for (const Use& use : uses) {
        *use.view = *layout->translated(*use.view);
        *use.device = {.home = Home::shared, .shared_offset = own_start + use.view->offset * item};
      }
      break;
    }
  }
  return end;
}

/// Makes a copy move adjacent elements as one item of up to 16 bytes, as far as the views' strides allow.
void widen_items(const Loop& loop, DeviceLoop& device) {
  std::uint64_t bits = std::uint64_t{device.sizes[0]} * device.item_size | 16;
  for (int v = 0; v < loop_views; ++v) {
    const DeviceView& view = device.views[v];
    if (view.strides[0] != (v < 2 ? device.item_size : 0)) return;
    if (v >= 2) continue;
    bits |= loop.views[v]->offset * device.item_size;
    for (const std::int64_t stride : std::span(view.strides).subspan(1)) bits |= stride;
    for (const std::int64_t stride : view.tile_strides) bits |= stride;
  }
  const std::uint32_t size = 1U << std::countr_zero(bits);
  device.sizes[0] /= size / std::exchange(device.item_size, size);
  device.views[0].strides[0] = device.views[1].strides[0] = size;
}

/// Returns the number of threads for each row with which a block needs the fewest rounds.
std::int64_t lanes_for_rows(std::int64_t rows, std::int64_t runs) {
  constexpr std::int64_t least_for_coalescing = 8;
  const auto rounds = [&](std::int64_t lanes) {
    return divide_up(rows, chain_threads / lanes) * divide_up(runs, lanes);
  };
  std::int64_t best = std::min<std::int64_t>(power_of_two_from(runs), chain_threads);
  for (std::int64_t lanes = best / 2; lanes >= least_for_coalescing; lanes /= 2) {
    if (rounds(lanes) < rounds(best)) best = lanes;
  }
  return best;
}

/// A line gets more than a warp, or more than one thread if the lines are interleaved in memory, only while the lines
/// are too few to occupy the block.
std::int64_t lanes_for_lines(const DeviceLoop& device) {
  const bool are_interleaved = device.views[1].strides[0] > device.views[1].item_size;
  return std::min(power_of_two_from(divide_up(device.sizes[0], octet)),
                  std::max<std::int64_t>(are_interleaved ? 1 : 32, chain_threads / power_of_two_from(device.rows)));
}

/// Chooses the short code that a described loop may run, if all its tiles are aligned as the first is.
void choose_plain_form(const Loop& loop, DeviceLoop& device) {
  const auto keeps_alignment = [&](int v, std::int64_t bytes) {
    return std::ranges::all_of(device.views[v].tile_strides, [&](std::int64_t stride) { return stride % bytes == 0; });
  };
  if (loop.is_product()) {
    device.has_plain_operands = has_plain_operands(loop) && keeps_alignment(1, 16) && keeps_alignment(2, 16);
    device.has_plain_results = has_plain_results(loop) && keeps_alignment(0, 8) && keeps_alignment(3, 8);
  }
  const PlainForm form = plain_form_of(loop);
  for (int v = 0; v < loop_views; ++v) {
    if (moves_in_octets(loop, form, v) && !keeps_alignment(v, 16)) return;
  }
  device.form = form;
  device.lines = narrow(loop.result().numel(0, loop.rank - 1));
  device.plain_lane_bits = static_cast<std::uint8_t>(bits_of(plain_lanes(form, device.lines, device.sizes[0])));
}

/// Merges the loop's dimensions, and fills in the rest of its description.
void describe(Loop& loop, DeviceLoop& device) {
  const LoopKind kind = loop.arguments.kind;
  if (loop.is_product()) {
    merge_batch(loop);
  } else {
    loop.rank = merge_dimensions(loop.present_views(), 0, loop.rank - loop.combined) + loop.combined;
  }
  const std::int64_t rank = loop.rank;
  device.arguments = loop.arguments;
  device.rank = narrow(rank);
  for (int v = 0; v < loop_views; ++v) {
    if (!loop.views[v]) continue;
    const View& view = *loop.views[v];
    DeviceView& walker = device.views[v];
    walker.element = static_cast<Element>(view.dtype);
    walker.item_size = static_cast<std::uint8_t>(item_size(view.dtype));
    for (std::int64_t d = 0; d < view.rank(); ++d) {
      const std::int64_t place = d < rank ? rank - 1 - d : d;
      device.sizes[place] = narrow(view.sizes[d]);
      walker.strides[place] = view.strides[d] * walker.item_size;
    }
    walker.has_octets = is_floating(view.dtype) && view.dtype < DType::f64 && view.strides[rank - 1] == 1;
  }
  const View& result = loop.result();
  device.rows = narrow(result.numel(0, rank - (loop.is_product() ? 3 : std::max<std::int64_t>(loop.combined, 1))));
  device.item_size = device.views[0].item_size;
  if (loop.is_product()) {
    const auto [rows, columns, team] = squares_for(device.rows, device.sizes[2], device.sizes[1], device.sizes[0]);
    device.square_rows = narrow(rows), device.square_columns = narrow(columns), device.team_bits = bits_of(team);
  } else if (kind == LoopKind::lines) {
    device.segments = narrow(result.numel(rank - loop.combined, rank - 1));
    device.lane_bits = bits_of(lanes_for_lines(device));
    if (loop.combines_nothing) device.sizes[0] = 0;
  } else {
    if (kind == LoopKind::copy || kind == LoopKind::scatter) widen_items(loop, device);
    const std::int64_t runs = divide_up(device.sizes[0], kind == LoopKind::map ? octet : 1);
    device.lane_bits = bits_of(lanes_for_rows(device.rows, runs));
  }
}

}  // namespace

class ChainLaunch::Builder {
 public:
  Builder(ChainLaunch& launch, FunctionRef<bool(Storage)> is_private) : launch_(launch), is_private_(is_private) {}

  /// The tiles at the end of an axis may be smaller. Each combination of whole and smaller sides is described apart, so
  /// that the kernel knows nothing of edges.
  void add(const TiledChain& tiled) {
    const std::vector<ChainAxis>& axes = tiled.chain->axes;
    for (unsigned edges = 0; edges < 1U << axes.size(); ++edges) {
      std::vector<TileLoop> loops;
      Slice slice{0, narrow(std::ssize(launch_.addresses_)), narrow(std::ssize(tiled.chain->loops)), 0, 1, {1, 1, 1}};
      const auto is_edge = [&](std::size_t a) { return (edges >> a & 1) != 0; };
      for (std::size_t a = 0; a < axes.size(); ++a) {
        // Consecutive tiles lie along the last axis, which is usually the densest.
        slice.tile_count *= slice.grid[axes.size() - 1 - a] = narrow(
            is_edge(a) ? std::min<std::int64_t>(axes[a].parts % tiled.tile[a], 1) : axes[a].parts / tiled.tile[a]);
      }
      if (slice.tile_count == 0) continue;
      for (const Loop* whole : tiled.chain->loops) {
        auto& [loop, device] = loops.emplace_back(TileLoop{*whole});
        for (int v = 0; v < loop_views; ++v) {
          if (!loop.views[v]) continue;
          View& view = *loop.views[v];
          device.views[v].home = Home::global;
          for (std::size_t a = 0; a < axes.size(); ++a) {
            const std::int64_t d = axes[a].dims[loops.size() - 1], size = view.sizes[d];
            const std::int64_t side = size / axes[a].parts * tiled.tile[a];
            if (slice.grid[axes.size() - 1 - a] > 1)
              device.views[v].tile_strides[axes.size() - 1 - a] = side * view.strides[d] * item_size(view.dtype);
            view = is_edge(a) ? view.narrowed(d, size - size % side, size % side) : view.narrowed(d, 0, side);
          }
        }
      }
      add(slice, std::move(loops));
    }
  }

  /// Each block waits for two dependent loads from the table, so a block takes several tiles if there are very many.
  void finish(const Gpu& gpu) {
    constexpr std::int64_t most_blocks_each = 24;
    std::int64_t tiles = 0;
    for (const Slice& slice : slices_) tiles += slice.tile_count;
    const std::int64_t each = divide_up(tiles, most_blocks_each * gpu.multiprocessors);
    std::vector<Slice> blocks;
    for (const Slice& slice : slices_) {
      for (std::int64_t first = 0; first < slice.tile_count; first += each) {
        Slice& block = blocks.emplace_back(slice);
        block.first_tile = narrow(first);
        block.tile_count = narrow(std::min(each, slice.tile_count - first));
      }
    }
    for (Slice& block : blocks) block.loops += narrow(std::ssize(blocks) * std::int64_t{sizeof(Slice) / 16});
    launch_.blocks_ = blocks.size();
    for (const auto part : {std::as_bytes(std::span(blocks)), std::as_bytes(std::span(descriptions_))})
      launch_.table_.insert(launch_.table_.end(), part.begin(), part.end());
  }

 private:
  void add(Slice slice, std::vector<TileLoop> loops) {
    const bool has_products = std::ranges::any_of(loops, [](const TileLoop& own) { return own.loop.is_product(); });
    const std::int64_t start = std::ssize(loops) * std::int64_t{sizeof(DeviceLoop)} +
                               (has_products ? chain_threads * team_bytes_per_thread : 0);
    launch_.kernel_.shared_bytes =
        std::max(launch_.kernel_.shared_bytes, static_cast<int>(place_in_shared_memory(loops, start, is_private_)));

    std::string description;
    for (auto& [loop, device] : loops) {
      describe(loop, device);
      choose_plain_form(loop, device);
      description.append(reinterpret_cast<const char*>(&device), sizeof device);
      for (int v = 0; v < loop_views; ++v) {
        Address& address = launch_.addresses_.emplace_back();
        if (device.views[v].home == Home::global)
          address = {loop.views[v]->storage, loop.views[v]->offset * device.views[v].item_size};
      }
    }
    // The members of a group mostly differ only in their addresses.
    const auto [known, is_new] = positions_.try_emplace(description, descriptions_.size() / 16);
    if (is_new) descriptions_ += description;
    slice.loops = static_cast<std::uint32_t>(known->second);
    slices_.push_back(slice);
  }

  ChainLaunch& launch_;
  FunctionRef<bool(Storage)> is_private_;
  /// One slice for all the tiles of each shape.
  std::vector<Slice> slices_;
  std::string descriptions_;
  std::unordered_map<std::string, std::size_t> positions_;
};

ChainLaunch::ChainLaunch(const LevelPlan& plan, const Gpu& gpu, FunctionRef<bool(Storage)> is_private) {
  std::vector<TiledChain> chains = plan.chains;
  kernel_ =
      chain_kernel(std::ranges::any_of(chains, [](const TiledChain& tiled) { return tiled.chain->has_products(); }));

  // The longest tiles start first, so that short ones are left to balance the multiprocessors at the end.
  std::ranges::stable_sort(chains, std::greater(), &TiledChain::tile_time);
  Builder builder(*this, is_private);
  for (const TiledChain& tiled : chains) builder.add(tiled);
  builder.finish(gpu);
}

std::set<ChainLaunch::Storage> ChainLaunch::storages() const {
  std::set<Storage> all;
  for (const Address& address : addresses_) all.insert(address.storage);
  all.erase(nullptr);
  return all;
}

Status ChainLaunch::add_to(Program& program, ChainConstants constants) const {
  if (blocks_ == 0) return {};
  WEFT_TRY(grant_shared_memory(kernel_, most_chain_shared_bytes));
  // A multiprocessor cannot enlarge its shared memory while a block runs on it, so the next launch would crowd onto the
  // idle ones. Only products gain enough from a larger L1 cache to make up for that.
  if (kernel_.function == chain_kernel(false).function) WEFT_TRY(prefer_shared_memory(kernel_));
  std::vector<std::byte*> addresses;
  addresses.reserve(addresses_.size());
  for (const auto& [storage, offset] : addresses_) addresses.push_back(storage ? *storage + offset : nullptr);
  constants.is_aligned = std::ranges::all_of(addresses_, [](const Address& address) {
    return !address.storage || reinterpret_cast<std::uintptr_t>(*address.storage) % 16 == 0;
  });
  program.add(kernel_, blocks_, table_, addresses, constants);
  return {};
}

Status add_loops(Program& program, std::span<const Loop> loops) {
  std::vector<Chain> chains(loops.size());
  std::vector<const Chain*> level(loops.size());
  for (std::size_t i = 0; i < loops.size(); ++i) level[i] = &(chains[i] = Chain::of(loops[i]));
  const auto is_private = [](ChainLaunch::Storage) { return false; };
  return ChainLaunch(plan_level(level, program.gpu()), program.gpu(), is_private).add_to(program, {});
}

}  // namespace weft::inline v1::detail::gpu
