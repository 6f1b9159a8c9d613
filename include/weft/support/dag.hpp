#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "weft/detail/config.hpp"

namespace weft::inline v1 {

/// A directed graph on the integers below `size()`, in compressed rows. Edges may repeat.
class Dag {
 public:
  struct Edge {
    std::uint32_t from, to;
  };

  /// Both ends of every edge must be below `vertex_count`.
  Dag(std::size_t vertex_count, std::span<const Edge> edges);

  std::size_t size() const { return starts_.size() - 1; }

  std::span<const std::uint32_t> successors(std::size_t vertex) const;

  std::vector<std::uint32_t> in_degrees() const;

 private:
  std::vector<std::size_t> starts_;
  std::vector<std::uint32_t> successors_;
};

/// The topological order that always takes the ready vertex of the lowest rank, so that a vertex is delayed only if
/// it must be. Without `ranks`, a vertex's number is its rank. Vertices on or behind a cycle are left out.
std::vector<std::uint32_t> stable_topological_order(const Dag& dag, std::span<const std::uint32_t> ranks = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/support/dag_impl.hpp"
#endif
