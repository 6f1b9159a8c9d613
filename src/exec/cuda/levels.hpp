// Sorts loops into levels, and joins them into chains. The chains of a level do not depend on each other, so they run
// side by side, and a level is launched when the one before it has ended.
//
// A loop that depends on chains of the latest level that it needs may join them, and they then become one chain. That
// needs axes along which the loop touches only its own part of what those chains touch, and it must save time.
// Otherwise the loop begins a new chain in the next level.
#pragma once

#include <deque>
#include <unordered_map>

#include "exec/cuda/chain.hpp"

namespace weft::inline v1::detail::gpu {

class LevelBuilder {
 public:
  explicit LevelBuilder(const Gpu& gpu) : gpu_(gpu) {}

  /// Adds loops that do not depend on each other, such as the members of a group. Either all of them join chains, or
  /// none does. Unless `overwrites` is set, they write only elements that no earlier loop has touched.
  void add(std::vector<Loop> loops, bool overwrites);

  /// Returns the latest loop if it has joined no chain, and otherwise null.
  const Loop* latest_lone_loop() const;
  /// Replaces the loop that `latest_lone_loop` returns by one of the same shape, unless that needs a later level. The
  /// new loop overwrites nothing, and no loop may touch the old loop's result. Returns whether it was replaced.
  bool try_to_replace_latest(Loop loop);

  /// Returns the chains of each level, which live as long as the builder.
  std::vector<std::vector<const Chain*>> levels() const;

  /// Whether any loop writes to the view's storage.
  bool is_written(const View& view) const;

 private:
  /// One view of one loop.
  struct Access {
    std::size_t loop;
    int view;
  };

  /// The reads or the writes of one storage, in the latest level that has any.
  struct Accesses {
    std::size_t level = 0;
    std::vector<Access> listed{};
    /// Whether there are too many to list. The limit keeps the time for each loop constant.
    bool is_crowded = false;
  };

  struct History {
    Accesses reads, writes;
  };

  /// What a loop must follow.
  struct Needs {
    std::size_t level = 0;
    /// The accesses in that level, each with the loop's own view that conflicts with it.
    std::vector<std::pair<Access, int>> conflicts{};
    bool is_crowded = false;

    bool has_conflicts() const { return is_crowded || !conflicts.empty(); }
  };

  struct PlacedChain : Chain {
    std::size_t level = 0;
    /// The numbers of the loops.
    std::vector<std::size_t> numbers{};
  };

  Needs needs_of(const Loop& loop, bool overwrites) const;
  /// Returns the chain that the loop would form with the chains that it conflicts with, unless that is too long.
  std::optional<PlacedChain> joined(std::size_t loop, const Needs& needs) const;
  /// Joins the loops from `first` on to their chains, if all of them can and that saves time.
  bool try_to_join(std::size_t first, std::span<const Needs> needs);
  void place(PlacedChain chain);
  void record_accesses(std::size_t loop);

  Gpu gpu_;
  std::deque<Loop> loops_;
  /// A chain that has become part of a longer one has no loops.
  std::deque<PlacedChain> chains_;
  std::vector<std::size_t> chain_of_;
  std::unordered_map<std::byte* const*, History> histories_;
  /// No new chain goes before the level `floor_`. `recent_bytes_` counts the results since the floor last rose.
  std::size_t floor_ = 0, level_count_ = 0;
  std::int64_t recent_bytes_ = 0;
};

}  // namespace weft::inline v1::detail::gpu
