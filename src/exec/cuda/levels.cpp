#include "exec/cuda/levels.hpp"

#include <ranges>
#include <set>

#include "exec/cuda/chain_time.hpp"
#include "exec/kernel/overlap.hpp"

namespace weft::inline v1::detail::gpu {

void LevelBuilder::add(std::vector<Loop> loops, bool overwrites) {
  // Running a loop early keeps its result alive for longer, and gains nothing once there is this much other work.
  constexpr std::int64_t window_bytes = 64 << 20;
  const std::size_t first = loops_.size();
  std::vector<Needs> needs;
  needs.reserve(loops.size());
  for (Loop& loop : loops) needs.push_back(needs_of(loops_.emplace_back(std::move(loop)), overwrites));
  chain_of_.resize(loops_.size());

  const bool has_joined = try_to_join(first, needs);
  std::size_t level = floor_;
  for (const Needs& own : needs) level = std::max(level, own.level + (own.has_conflicts() && !has_joined ? 1 : 0));
  for (std::size_t i = first; i < loops_.size(); ++i) {
    if (!has_joined || !needs[i - first].has_conflicts()) place({Chain::of(loops_[i]), level, {i}});
  }
  for (std::size_t i = first; i < loops_.size(); ++i) {
    record_accesses(i);
    recent_bytes_ += loops_[i].result().without_repeats().numel() * item_size(loops_[i].result().dtype);
  }
  if (recent_bytes_ > window_bytes) floor_ = level_count_, recent_bytes_ = 0;
}

const Loop* LevelBuilder::latest_lone_loop() const {
  return !loops_.empty() && chains_[chain_of_.back()].loops.size() == 1 ? &loops_.back() : nullptr;
}

bool LevelBuilder::try_to_replace_latest(Loop loop) {
  const Needs needs = needs_of(loop, false);
  if (needs.level + (needs.has_conflicts() ? 1 : 0) > chains_[chain_of_.back()].level) return false;
  loops_.back() = std::move(loop);
  record_accesses(loops_.size() - 1);
  return true;
}

std::vector<std::vector<const Chain*>> LevelBuilder::levels() const {
  std::vector<std::vector<const Chain*>> levels(level_count_);
  for (const PlacedChain& chain : chains_) {
    if (!chain.loops.empty()) levels[chain.level].push_back(&chain);
  }
  return levels;
}

bool LevelBuilder::is_written(const View& view) const {
  const auto history = histories_.find(view.storage);
  return history != histories_.end() && !history->second.writes.listed.empty();
}

LevelBuilder::Needs LevelBuilder::needs_of(const Loop& loop, bool overwrites) const {
  Needs needs;
  const auto follow = [&](const Accesses& earlier, int own) {
    if (earlier.listed.empty() || earlier.level < needs.level) return;
    if (earlier.level > needs.level) needs = {earlier.level};
    needs.is_crowded |= earlier.is_crowded;
    for (const Access access : earlier.listed) {
      if (!needs.is_crowded && may_overlap(*loops_[access.loop].views[access.view], *loop.views[own]))
        needs.conflicts.emplace_back(access, own);
    }
  };
  for (int v = 0; v < loop_views; ++v) {
    const auto history = loop.views[v] ? histories_.find(loop.views[v]->storage) : histories_.end();
    const bool writes = is_result(loop.arguments.kind, v);
    if (history == histories_.end() || (writes && !overwrites)) continue;
    follow(history->second.writes, v);
    if (writes) follow(history->second.reads, v);
  }
  return needs;
}

std::optional<LevelBuilder::PlacedChain> LevelBuilder::joined(std::size_t loop, const Needs& needs) const {
  const Loop& own = loops_[loop];
  if (needs.is_crowded || !fits_chain(own)) return std::nullopt;
  std::set<std::size_t> touched;
  for (const auto& [access, view] : needs.conflicts) touched.insert(chain_of_[access.loop]);

  // Each axis begins with the loop's own dimension, which moves to the end when all chains have been added.
  PlacedChain result{Chain::of(own), needs.level};
  result.loops.clear();
  for (const std::size_t index : touched) {
    const PlacedChain& chain = chains_[index];
    if (result.loops.size() + chain.loops.size() >= most_chain_loops || !fits_chain(*chain.loops[0]))
      return std::nullopt;
    std::vector<ChainAxis> unmatched = chain.axes, matched;
    for (ChainAxis& axis : result.axes) {
      const auto other = std::ranges::find_if(unmatched, [&](const ChainAxis& candidate) {
        const std::int64_t parts = std::gcd(axis.parts, candidate.parts);
        return parts > 1 && std::ranges::all_of(needs.conflicts, [&](const std::pair<Access, int>& conflict) {
                 const auto& [access, view] = conflict;
                 if (chain_of_[access.loop] != index) return true;
                 const std::int64_t dim =
                     candidate.dims[std::ranges::find(chain.numbers, access.loop) - chain.numbers.begin()];
                 return have_matching_parts(*loops_[access.loop].views[access.view], dim, *own.views[view],
                                            axis.dims[0], parts);
               });
      });
      if (other == unmatched.end()) continue;
      axis.parts = std::gcd(axis.parts, other->parts);
      axis.dims.insert(axis.dims.end(), other->dims.begin(), other->dims.end());
      matched.push_back(std::move(axis));
      unmatched.erase(other);
    }
    result.axes = std::move(matched);
    result.loops.insert(result.loops.end(), chain.loops.begin(), chain.loops.end());
    result.numbers.insert(result.numbers.end(), chain.numbers.begin(), chain.numbers.end());
  }
  for (ChainAxis& axis : result.axes) std::ranges::rotate(axis.dims, axis.dims.begin() + 1);
  result.loops.push_back(&own);
  result.numbers.push_back(loop);
  return result;
}

bool LevelBuilder::try_to_join(std::size_t first, std::span<const Needs> needs) {
  const std::size_t chain_count = chains_.size();
  std::set<std::size_t> absorbed;
  std::vector<Chain> alone;
  bool can_join = true;
  for (std::size_t i = 0; i < needs.size() && can_join; ++i) {
    if (!needs[i].has_conflicts()) continue;
    std::optional<PlacedChain> chain = joined(first + i, needs[i]);
    can_join = chain.has_value();
    if (!chain) break;
    for (const auto& [access, view] : needs[i].conflicts) absorbed.insert(chain_of_[access.loop]);
    alone.push_back(Chain::of(loops_[first + i]));
    place(*std::move(chain));
  }
  if (alone.empty()) return false;

  const auto earlier = std::ranges::subrange(absorbed.begin(), absorbed.lower_bound(chain_count));
  std::vector<const Chain*> before, own, after;
  for (const std::size_t index : earlier) before.push_back(&chains_[index]);
  for (const Chain& chain : alone) own.push_back(&chain);
  for (std::size_t index = chain_count; index < chains_.size(); ++index) {
    if (!absorbed.contains(index)) after.push_back(&chains_[index]);
  }
  const auto time_of = [&](const std::vector<const Chain*>& chains) { return plan_level(chains, gpu_).time; };
  if (can_join && time_of(after) < time_of(before) + time_of(own)) {
    for (const std::size_t index : absorbed) chains_[index] = {};
    return true;
  }
  chains_.resize(chain_count);
  for (const std::size_t index : earlier) {
    for (const std::size_t loop : chains_[index].numbers) chain_of_[loop] = index;
  }
  return false;
}

void LevelBuilder::place(PlacedChain chain) {
  for (const std::size_t loop : chain.numbers) chain_of_[loop] = chains_.size();
  level_count_ = std::max(level_count_, chain.level + 1);
  chains_.push_back(std::move(chain));
}

void LevelBuilder::record_accesses(std::size_t loop) {
  constexpr std::size_t most_listed = 64;
  const std::size_t level = chains_[chain_of_[loop]].level;
  for (int v = 0; v < loop_views; ++v) {
    if (!loops_[loop].views[v]) continue;
    History& history = histories_[loops_[loop].views[v]->storage];
    Accesses& accesses = is_result(loops_[loop].arguments.kind, v) ? history.writes : history.reads;
    if (level > accesses.level) accesses = {level};
    if (level < accesses.level) continue;
    accesses.is_crowded = accesses.listed.size() == most_listed;
    if (!accesses.is_crowded) accesses.listed.push_back({loop, v});
  }
}

}  // namespace weft::inline v1::detail::gpu
