// A race between chains may show on a GPU only once in many runs, so the order of the loops is checked on the host.
#include "exec/cuda/levels.hpp"

#include "exec/kernel/overlap.hpp"
#include "exec/random_views.hpp"
#include "support/support.hpp"

namespace weft::test {
namespace {

namespace gpu = detail::gpu;

/// Draws maps, sums and products that read views of earlier results, and at times write into one.
class RandomLoops {
 public:
  explicit RandomLoops(unsigned seed) : random_(seed) {}

  /// Adds a group of loops that do not depend on each other. `integers[3]` numbers all loops in the program's order.
  void add_group(gpu::LevelBuilder& builder) {
    std::vector<gpu::Loop> group;
    std::vector<detail::View> results;
    const bool overwrites = random_.below(3) == 0;
    for (std::int64_t members = overwrites ? 1 : 1 + random_.below(3); members > 0; --members) {
      group.push_back(overwrites ? update() : computation(results.emplace_back()));
      group.back().arguments.integers[3] = count_++;
    }
    tensors_.insert(tensors_.end(), results.begin(), results.end());
    builder.add(std::move(group), overwrites);
  }

 private:
  detail::View fresh(const detail::Extents& sizes) {
    return detail::View::row_major(&storages_.emplace_back(), DType::f32, sizes);
  }

  /// Returns a part of a recent tensor, or of a new input.
  detail::View operand() {
    if (tensors_.empty() || random_.below(8) == 0) tensors_.push_back(fresh({4, 6, 8}));
    const detail::View tensor = tensors_.end()[-1 - random_.below(std::min<std::int64_t>(std::ssize(tensors_), 4))];
    return random_.part_of(random_.below(4) == 0 ? random_.whole(tensor.storage, tensor.numel()) : tensor);
  }

  /// Returns an operand with these sizes, which is a new input if several tries find none.
  detail::View operand_for(const detail::Extents& sizes) {
    for (int tries = 0; tries < 10; ++tries) {
      if (const detail::View view = operand(); view.broadcasts_to(sizes)) return view.broadcast_to(sizes);
    }
    return fresh(sizes);
  }

  static gpu::Loop sum_of(const detail::View& result, const detail::View& x, const detail::View& y) {
    const std::optional<detail::View> operands[] = {x, y};
    return *gpu::map_loop({.formula = gpu::Formula::add}, result, operands);
  }

  gpu::Loop update() {
    const detail::View target = operand(), added = operand_for(target.sizes);
    return sum_of(target, target, detail::is_free_of_races(added, target) ? added : target);
  }

  gpu::Loop computation(detail::View& result) {
    const detail::View x = operand();
    detail::Extents sizes = x.sizes;
    const std::int64_t kind = random_.below(3), last = x.rank() - 1;
    if (kind == 0 || x.rank() < 2) return sum_of(result = fresh(sizes), x, operand_for(sizes));
    if (kind == 1) {
      sizes[last] = 1;
      result = fresh(sizes);
      return *gpu::line_loop({{.kind = gpu::LoopKind::lines}, {result.broadcast_to(x.sizes), x}, x.rank()}, {last});
    }
    result = fresh(sizes);
    sizes[last - 1] = sizes[last];
    return gpu::product_loop({x, operand_for(sizes), result, {}}, gpu::Arithmetic::f32, cpu::Activation::none);
  }

  RandomViews random_;
  std::deque<std::byte*> storages_;
  std::vector<detail::View> tensors_;
  std::int64_t count_ = 0;
};

/// When and where a loop touches an element.
struct Touch {
  std::int64_t number;
  std::size_t level;
  const gpu::Chain* chain;
  std::size_t position;
  bool writes;
  /// The smallest tile, by its part of each axis.
  gpu::TileSizes parts{};

  bool surely_precedes(const Touch& other) const {
    return level < other.level || (chain == other.chain && position < other.position && parts == other.parts);
  }
};

using Touches = std::map<std::pair<std::byte* const*, std::int64_t>, std::vector<Touch>>;

void note_touches(const gpu::Chain& chain, std::size_t level, Touches& touches) {
  for (std::size_t i = 0; i < chain.loops.size(); ++i) {
    const gpu::Loop& loop = *chain.loops[i];
    for (int v = 0; v < gpu::loop_views; ++v) {
      if (!loop.views[v]) continue;
      for_each_element(*loop.views[v], [&](const auto& at, std::int64_t offset) {
        Touch touch{loop.arguments.integers[3], level, &chain, i, gpu::is_result(loop.arguments.kind, v)};
        for (std::size_t a = 0; a < chain.axes.size(); ++a) {
          const std::int64_t d = chain.axes[a].dims[i];
          touch.parts[a] = at[d] * chain.axes[a].parts / loop.result().sizes[d];
        }
        std::vector<Touch>& own = touches[{loop.views[v]->storage, offset}];
        // A product touches each element many times in the same way.
        if (own.empty() || own.back().number != touch.number || own.back().parts != touch.parts ||
            own.back().writes != touch.writes)
          own.push_back(touch);
      });
    }
  }
}

TEST(GpuLevels, KeepEachWriteInOrderWithAllElseThatTouchesItsElement) {
  int cut_chains = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    gpu::LevelBuilder builder({.multiprocessors = 132, .is_hopper = true});
    RandomLoops loops(seed);
    for (int i = 0; i < 12; ++i) loops.add_group(builder);
    Touches touches;
    const std::vector<std::vector<const gpu::Chain*>> levels = builder.levels();
    for (std::size_t level = 0; level < levels.size(); ++level) {
      for (const gpu::Chain* chain : levels[level]) {
        note_touches(*chain, level, touches);
        cut_chains += chain->loops.size() > 1 && !chain->axes.empty();
      }
    }
    for (const auto& [element, all] : touches) {
      for (const Touch& first : all) {
        for (const Touch& second : all) {
          if (first.number >= second.number || !(first.writes || second.writes)) continue;
          ASSERT_TRUE(first.surely_precedes(second))
              << "seed " << seed << ", loops " << first.number << " and " << second.number;
        }
      }
    }
  }
  EXPECT_GT(cut_chains, 100);
}

}  // namespace
}  // namespace weft::test
