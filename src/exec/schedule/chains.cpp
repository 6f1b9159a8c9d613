#include "exec/schedule/chains.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

namespace weft::inline v1::detail {
namespace {

/// Each merge examines the whole chain, so a limit keeps the time linear.
constexpr std::size_t max_chain_tasks = 64;

/// The most tiles that are made only to give threads their share.
constexpr double max_shared_tiles = 64;

/// How the rows of a view divide the first `bytes` of its buffer: into `count` equal parts, which the rows touch one
/// after another. A count of 1 means that the view does not divide its buffer.
struct Division {
  std::int64_t count = 1, bytes = 0;
};

Division division_by(const View& view, std::int64_t outer) {
  std::int64_t count = 1, stride = 0, d = 0;
  for (; d < outer && (view.sizes[d] == 1 || count == 1 || stride == view.sizes[d] * view.strides[d]); ++d) {
    if (view.sizes[d] > 1) stride = view.strides[d];
    count *= view.sizes[d];
  }
  return view.offset + view.span(d) <= stride ? Division{count, count * stride * item_size(view.dtype)} : Division{};
}

/// What the tasks of a chain do with one buffer.
struct Traffic {
  std::size_t uses = 0;
  bool is_written = false, is_read = false;
  Division division{0};

  void add(const Division& own) {
    division = uses++ == 0 || own.bytes == division.bytes ? Division{std::gcd(division.count, own.count), own.bytes}
                                                          : Division{};
  }
};

Chain make_chain(const TaskGraph& graph, std::span<const std::size_t> tasks, std::int64_t cache_bytes) {
  Chain chain{tasks, 0};
  std::map<std::size_t, Traffic> traffic;
  std::int64_t most_tiles = std::numeric_limits<std::int64_t>::max(), shared_bytes = 0;
  for (const std::size_t id : tasks) {
    const Task& task = graph.tasks[id];
    chain.units = std::gcd(chain.units, task.rows());
    chain.nanoseconds += task.nanoseconds;
    most_tiles = std::min(most_tiles, task.rows() / task.least_rows);
    shared_bytes += static_cast<std::int64_t>(task.shared_bytes);
    for (std::size_t v = 0; tasks.size() > 1 && v < task.views.size(); ++v) {
      Traffic& own = traffic[graph.uses[id][v]];
      own.is_read |= v > 0 || (task.overwrites && own.uses > 0);
      own.is_written |= v == 0;
      own.add(division_by(task.views[v], task.outer));
    }
  }
  std::erase_if(traffic, [](const auto& entry) { return !entry.second.is_written || !entry.second.is_read; });
  const auto bytes_of = [&](std::size_t memory) {
    return std::max(static_cast<std::int64_t>(graph.memories[memory].buffer->size), traffic[memory].division.bytes);
  };
  for (const auto& [memory, own] : traffic) {
    chain.units = std::gcd(chain.units, own.division.count);
    chain.linked_bytes += bytes_of(memory);
  }
  // Weights that do not stay in the cache would be fetched again for each tile.
  if (shared_bytes > cache_bytes * 5 / 8) most_tiles = 1;
  const auto for_threads =
      static_cast<std::uint64_t>(std::min(chain.nanoseconds / min_shared_nanoseconds, max_shared_tiles));
  const std::uint64_t for_cache = std::bit_ceil(static_cast<std::uint64_t>(chain.linked_bytes / (cache_bytes / 8)));
  const auto limit = static_cast<std::uint64_t>(std::min(most_tiles, chain.units));
  chain.tiles = static_cast<std::int64_t>(std::bit_floor(std::min(std::max(for_threads, for_cache), limit)));
  // A single tile needs no division, and holds its local buffers whole.
  if (chain.tiles == 1) chain.units = 1;
  for (const auto& [memory, own] : traffic) {
    const TaskGraph::Memory& whole = graph.memories[memory];
    if (whole.starts_here && whole.ends_here && whole.uses == own.uses)
      chain.locals.push_back({memory, chain.tiles == 1 ? bytes_of(memory) : own.division.bytes / chain.units});
  }
  return chain;
}

/// Returns the memory that `first` writes last, among those that `second` reads.
std::optional<std::size_t> link_between(const TaskGraph& graph, const Chain& first, const Chain& second) {
  for (auto writer = first.tasks.rbegin(); writer != first.tasks.rend(); ++writer) {
    const std::size_t written = graph.uses[*writer][0];
    const auto reads = [&](std::size_t task) {
      return std::ranges::count(std::span(graph.uses[task]).subspan(1), written) > 0;
    };
    if (std::ranges::any_of(second.tasks, reads)) return written;
  }
  return std::nullopt;
}

std::optional<Chain> merged(const TaskGraph& graph, const Chain& first, const Chain& second, std::int64_t cache_bytes) {
  const std::size_t size = first.tasks.size() + second.tasks.size();
  const auto runs_alone = [&](const Chain& chain) { return graph.tasks[chain.tasks[0]].kind == Task::Kind::whole; };
  if (size > max_chain_tasks || runs_alone(first) || runs_alone(second)) return std::nullopt;
  const std::optional<std::size_t> link = link_between(graph, first, second);
  if (!link) return std::nullopt;
  Chain chain = make_chain(graph, {first.tasks.data(), size}, cache_bytes);
  // With few tiles, threads can share the work only by taking different chains. If other tasks use the link too, they
  // could have run beside one of these chains, but would have to wait for the merged one.
  const bool keeps_threads_busy =
      chain.tiles >= 4 || std::ranges::count(chain.locals, *link, &Chain::Local::memory) > 0;
  const bool fits = chain.linked_bytes / chain.tiles <= cache_bytes / 2;
  return fits && keeps_threads_busy ? std::optional(std::move(chain)) : std::nullopt;
}

}  // namespace

std::int64_t Chain::start_of(std::int64_t tile) const {
  if (tile == tiles) return units;
  // A multiple of 6 rows fills the register tiles of a product, and a multiple of 16 elements fills vectors.
  const std::int64_t each = units / tiles, multiple = each >= 192 ? 48 : each >= 24 ? 6 : 1;
  return (tile * each + tile * (units % tiles) / tiles) / multiple * multiple;
}

std::vector<Chain> form_chains(const TaskGraph& graph, const TaskOrder& order, std::int64_t cache_bytes, bool links) {
  std::vector<Chain> chains;
  for (const std::size_t& task : order) {
    Chain chain = make_chain(graph, {&task, 1}, cache_bytes);
    while (links && !chains.empty()) {
      std::optional<Chain> longer = merged(graph, chains.back(), chain, cache_bytes);
      if (!longer) break;
      chain = std::move(*longer);
      chains.pop_back();
    }
    chains.push_back(std::move(chain));
  }
  return chains;
}

}  // namespace weft::inline v1::detail
