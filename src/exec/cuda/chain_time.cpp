// Times are in nanoseconds, for Hopper. They only choose between ways to compute the same results.
#include "exec/cuda/chain_time.hpp"

#include <bit>
#include <cmath>

#include "exec/cuda/launch_time.hpp"
#include "exec/cuda/plain_forms.hpp"
#include "exec/cuda/product_time.hpp"

namespace weft::inline v1::detail::gpu {
namespace {

// The constants began as readings of traces and counts of instructions. A search on an H200 then scaled them, to
// shorten the models of bench/parallel.py at an eighth of their rows, at all of them and at four times as many. A count
// of instructions therefore also stands for stalls that the model leaves out.

constexpr double chain_launch_time = 1500, tile_latency = 400, loop_latency = 250, load_latency = 210;
/// The time for which starting a tile occupies the multiprocessor.
constexpr double tile_time = 130;
/// What a launch loses if its blocks fill the multiprocessors, so that it cannot start beside the launch before it, nor
/// the next launch beside it.
constexpr double crowding_time = 850;
/// The time for which one instruction of a warp occupies the multiprocessor, and the time for which the warp waits.
constexpr double issue_time = 0.11, instruction_latency = 2.6;
/// The instructions with which a warp finds its square of a product, and those for a quarter of a square and 32 of its
/// k.
constexpr double square_instructions = 290, step_instructions = 14;
/// The instructions that store a quarter, in the short code and in the general code.
constexpr double plain_store_instructions = 58, store_instructions = 550;
/// The instructions for an octet in the short code, and those that a curve such as tanh adds.
constexpr double map_instructions = 83, line_instructions = 170, curve_instructions = 520;
/// The bandwidth of one multiprocessor, and that of the L2 cache, in bytes for each nanosecond.
constexpr double own_bandwidth = 30, cache_bandwidth = 2200;
/// What a launch of the GEMM kernels adds to its own estimate when it stands between other launches, and what a launch
/// of chains beside it adds.
constexpr double gemm_launch_time = 270, overlap_time = 500;
/// Makes this file's estimates comparable with those of the GEMM kernels.
constexpr double chain_margin = 0.942;

double real(std::int64_t value) { return static_cast<double>(value); }

struct TileCost {
  /// The time of one block that has its multiprocessor to itself, and the time for which a block keeps others waiting.
  double latency = 0, busy = 0;
  /// The bytes that go to and from global memory, and the most that one loop has in shared memory.
  double traffic = 0, shared = 0;
};

/// The time of one loop, as a function of its tile.
class LoopModel {
 public:
  /// Bit v of `passed` is set if view v passes between loops of the chain.
  LoopModel(const Loop& loop, unsigned passed) : loop_(loop), passed_(passed) {
    const LoopArguments& arguments = loop.arguments;
    const auto slowdown = [&](int v) {
      const std::optional<View>& view = loop.views[v];
      if (!view || is_aligned_along(*view, loop.rank - 1)) return 1.0;
      return view->strides[loop.rank - 1] != 1 ? 5.0 : (passed >> v & 1) != 0 ? 1.0 : 3.0;
    };
    const bool is_curved = arguments.activation > cpu::Activation::relu ||
                           formulas::definition(arguments.formula).domain == formulas::Domain::real;
    instructions_ = is_curved ? curve_instructions : 0;
    form_ = plain_form_of(loop);
    if (loop.is_product() && form_ == PlainForm::none) {
      const bool is_exact = arguments.arithmetic == Arithmetic::f32;
      slowdown_ = has_plain_operands(loop)
                      ? 1
                      : (slowdown(1) + slowdown(2)) * (is_exact                                   ? 6
                                                       : arguments.arithmetic == Arithmetic::tf32 ? 2
                                                                                                  : 1);
      instructions_ += has_plain_results(loop) ? plain_store_instructions : store_instructions;
    } else if (form_ != PlainForm::none) {
      run_ = form_ == PlainForm::softmax ? softmax_elements : form_ == PlainForm::dots ? 4 * octet : octet;
      instructions_ = form_ == PlainForm::map ? instructions_ / 2 + map_instructions : line_instructions;
    } else if (arguments.kind == LoopKind::map || arguments.kind == LoopKind::lines) {
      run_ = octet;
      instructions_ += (arguments.kind == LoopKind::map ? 160 : 500) + 30 * slowdown(1);
    } else {
      const bool widens = arguments.kind == LoopKind::copy && slowdown(0) == 1 && slowdown(1) == 1;
      run_ = widens ? std::max<std::int64_t>(16 / item_size(loop.result().dtype), 1) : 1;
      instructions_ = arguments.kind == LoopKind::sort ? 15 * real(loop.result().sizes[loop.rank - 1])
                      : arguments.arity > 0            ? 100
                                                       : 50;
    }
  }

  PlainForm form() const { return form_; }

  void add_cost(std::span<const std::int64_t> sizes, TileCost& cost) const {
    const auto count_before = [&](std::size_t end) {
      return std::accumulate(sizes.begin(), sizes.end() - static_cast<std::ptrdiff_t>(end), std::int64_t{1},
                             std::multiplies());
    };
    if (loop_.is_product() && form_ == PlainForm::none) {
      const std::int64_t matrices = count_before(3), m = sizes.end()[-3], n = sizes.end()[-2], k = sizes.back();
      const auto [rows, columns, team] = squares_for(matrices, m, n, k);
      const double quarters = real(matrices * divide_up(m, 16) * divide_up(n, 16));
      const std::int64_t count = matrices * divide_up(m, rows) * divide_up(n, columns),
                         rounds = divide_up(count, chain_threads / 32);
      const double squares = real(count), steps = real(divide_up(k, 32)) * slowdown_;
      const double each =
          square_instructions + quarters / squares * (instructions_ + step_instructions * steps / real(team));
      cost.busy += squares * real(team) * each * issue_time;
      cost.latency +=
          loop_latency + real(rounds) * (each * instruction_latency + steps / real(2 * team) * load_latency);
    } else {
      // A row that has been cut short wastes a part of each memory transaction.
      const bool is_cut = sizes.back() < loop_.result().sizes[loop_.rank - 1];
      // The threads of a fold across lines take octets of adjacent lines, and a few steps along them at once.
      const std::int64_t items =
          form_ == PlainForm::columns
              ? divide_up(sizes.end()[-2], std::int64_t{4} * octet) * count_before(2) * sizes.back()
              : count_before(1) * divide_up(round_up(sizes.back(), is_cut ? 32 : 1), run_);
      cost.busy += real(divide_up(items, 32)) * instructions_ * issue_time;
      cost.latency += loop_latency +
                      real(divide_up(items, chain_threads)) * (instructions_ * instruction_latency + load_latency / 2);
    }
    double shared = 0;
    for (int v = 0; v < loop_views; ++v) {
      if (!loop_.views[v]) continue;
      const View& view = *loop_.views[v];
      double bytes = real(item_size(view.dtype));
      for (std::int64_t d = 0; d < loop_.rank; ++d)
        bytes *= view.strides[d] == 0 && view.rank() == loop_.rank ? 1 : real(sizes[d]);
      ((passed_ >> v & 1) != 0 ? shared : cost.traffic) += bytes;
    }
    cost.shared = std::max(cost.shared, shared);
  }

 private:
  const Loop& loop_;
  unsigned passed_;
  /// How many elements a thread takes at a time, and the instructions that it spends on them.
  std::int64_t run_ = 1;
  double instructions_ = 0;
  PlainForm form_ = PlainForm::none;
  /// How much longer a product takes than one of aligned halves.
  double slowdown_ = 1;
};

/// Returns the next smaller size of a tile: 96, 64, 48, 32, 16, 8 and so on, which the kernel's steps divide.
std::int64_t next_smaller(std::int64_t size) {
  const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(size - 1)));
  return power >= 32 && power + power / 2 < size ? power + power / 2 : power;
}

class ChainModel {
 public:
  explicit ChainModel(const Chain& chain) : chain_(chain) {
    std::vector<std::byte* const*> written, read;
    for (const Loop* loop : chain.loops) {
      for (int v = 0; v < loop_views; ++v) {
        if (loop->views[v]) (is_result(loop->arguments.kind, v) ? written : read).push_back(loop->views[v]->storage);
      }
    }
    for (const Loop* loop : chain.loops) {
      unsigned passed = 0;
      for (int v = 0; v < loop_views && chain.loops.size() > 1; ++v) {
        const auto is_in = [&](const auto& list) { return std::ranges::count(list, loop->views[v]->storage) > 0; };
        if (loop->views[v] && is_in(written) && is_in(read)) passed |= 1U << v;
      }
      loops_.emplace_back(*loop, passed);
    }
    whole_.fill(1);
    std::ranges::transform(chain.axes, whole_.begin(), &ChainAxis::parts);
    // A tile keeps whole octets of a contiguous dimension.
    least_.fill(1);
    for (std::size_t a = 0; a < chain.axes.size(); ++a) {
      for (std::size_t i = 0; i < chain.loops.size(); ++i) {
        const View& result = chain.loops[i]->result();
        const std::int64_t d = chain.axes[a].dims[i];
        if (result.strides[d] == 1 && result.sizes[d] == whole_[a] && loops_[i].form() != PlainForm::dots)
          least_[a] = octet;
      }
    }
    const TileCost cost = cost_of(whole_);
    weight_ = cost.latency + cost.busy + cost.traffic / own_bandwidth;
  }

  /// A measure of the chain's work, by which the chains of a launch share the GPU.
  double weight() const { return weight_; }

  /// Shrinks the tile step by step, each time along the best axis. Returns the best tile on the way, and its time.
  /// `copies` chains like this one run side by side.
  std::pair<TiledChain, double> best_tile(double copies, int resident, const Gpu& gpu) const {
    const auto evaluate = [&](const TileSizes& tile) {
      const TileCost cost = cost_of(tile);
      double tiles = copies;
      for (std::size_t a = 0; a < tile.size(); ++a) tiles *= real(divide_up(whole_[a], tile[a]));
      const double waves = std::ceil(tiles / gpu.multiprocessors * 0.99),
                   busy = cost.busy + cost.traffic / own_bandwidth;
      const double time = overlapped(cost.latency * std::ceil(waves / resident) + busy * waves,
                                     tiles * cost.traffic / cache_bandwidth) +
                          (waves >= resident ? crowding_time : 0);
      return std::pair(TiledChain{&chain_, tile, cost.latency + busy}, time);
    };
    auto best = evaluate(whole_);
    for (auto current = best; current.second < 2 * best.second;) {
      const TileSizes tile = current.first.tile;
      current.second = std::numeric_limits<double>::infinity();
      for (std::size_t a = 0; a < tile.size(); ++a) {
        if (tile[a] <= least_[a]) continue;
        TileSizes smaller = tile;
        smaller[a] = next_smaller(tile[a]);
        if (const auto tried = evaluate(smaller); tried.second < current.second) current = tried;
      }
      if (current.second < best.second) best = current;
    }
    return best;
  }

 private:
  TileCost cost_of(const TileSizes& tile) const {
    TileCost cost{.latency = tile_latency, .busy = tile_time};
    for (std::size_t i = 0; i < loops_.size(); ++i) {
      const Loop& loop = *chain_.loops[i];
      std::array<std::int64_t, most_loop_dimensions> sizes{};
      std::copy_n(loop.result().sizes.begin(), loop.rank, sizes.begin());
      for (std::size_t a = 0; a < chain_.axes.size(); ++a) {
        std::int64_t& size = sizes[chain_.axes[a].dims[i]];
        size = size / whole_[a] * tile[a];
      }
      loops_[i].add_cost(std::span(sizes).first(loop.rank), cost);
    }
    // What does not fit in shared memory passes through global memory.
    if (cost.shared > 0.75 * most_chain_shared_bytes) cost.traffic += cost.shared * real(std::ssize(loops_));
    return cost;
  }

  const Chain& chain_;
  std::vector<LoopModel> loops_;
  TileSizes whole_{}, least_{};
  double weight_ = 0;
};

/// Returns the plan of one launch of the chain kernel.
LevelPlan plan_chains(std::span<const Chain* const> chains, const Gpu& gpu) {
  LevelPlan plan;
  std::vector<ChainModel> models;
  bool has_products = false;
  for (const Chain* chain : chains) {
    models.emplace_back(*chain);
    has_products |= chain->has_products();
  }
  double total = 0;
  for (const ChainModel& model : models) total += model.weight();
  for (const ChainModel& model : models) {
    const auto [tiled, time] = model.best_tile(total / model.weight(), resident_chain_blocks(has_products), gpu);
    plan.chains.push_back(tiled);
    plan.time = std::max(plan.time, chain_launch_time + time);
  }
  return plan;
}

}  // namespace

SquareShape squares_for(std::int64_t matrices, std::int64_t m, std::int64_t n, std::int64_t k) {
  SquareShape shape;
  const auto leaves_half_idle = [&] {
    return 2 * shape.team * matrices * divide_up(m, shape.rows) * divide_up(n, shape.columns) <= chain_threads / 32;
  };
  // Narrow squares come first, because low ones would load the weights twice.
  if (leaves_half_idle()) shape.columns = 16;
  if (leaves_half_idle()) shape.rows = 16;
  while (leaves_half_idle() && k >= 128 * shape.team) shape.team *= 2;
  return shape;
}

LevelPlan plan_level(std::span<const Chain* const> chains, const Gpu& gpu) {
  std::vector<const Chain*> all, longer;
  std::vector<const Loop*> products, large_products, others;
  for (const Chain* chain : chains) {
    const Loop* const first = chain->loops[0];
    if (!fits_chain(*first)) {
      (first->is_product() ? large_products : others).push_back(first);
      continue;
    }
    all.push_back(chain);
    chain->is_lone_product() ? products.push_back(first) : longer.push_back(chain);
  }
  LevelPlan plan = plan_chains(longer, gpu);
  if (!products.empty()) {
    plan.time =
        overlapped(plan.time, gemm_launch_time + gemm_time(products, gpu)) + (longer.empty() ? 0 : overlap_time);
    plan.products = std::move(products);
    if (LevelPlan together = plan_chains(all, gpu); chain_margin * together.time < plan.time)
      plan = std::move(together);
  }
  plan.products.insert(plan.products.end(), large_products.begin(), large_products.end());
  plan.others = std::move(others);
  return plan;
}

}  // namespace weft::inline v1::detail::gpu
