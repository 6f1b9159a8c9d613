// A directed graph of plain integers and its topological order, for algorithms that do not need weft's IR.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "weft/detail/config.hpp"

namespace weft::inline v1 {

/// An immutable directed graph whose vertices are the integers below `size()`. Edges may repeat.
class Dag {
 public:
  /// A directed edge.
  struct Edge {
    std::uint32_t from;  ///< The vertex that must come first.
    std::uint32_t to;    ///< The vertex that depends on `from`.
  };

  /// Builds the graph. Both ends of every edge must be below `vertex_count`. Cycles are not detected here.
  Dag(std::size_t vertex_count, std::span<const Edge> edges);

  /// Returns the number of vertices.
  std::size_t size() const { return starts_.size() - 1; }

  /// Returns the end of each edge that leaves `vertex`, which must be below `size()`.
  std::span<const std::uint32_t> successors(std::size_t vertex) const;

  /// Returns, for each vertex, the number of edges that enter it.
  std::vector<std::uint32_t> in_degrees() const;

 private:
  std::vector<std::size_t> starts_;
  std::vector<std::uint32_t> successors_;
};

/// Returns the topological order that always takes the ready vertex with the lowest rank, so that a vertex is delayed
/// only if it must be.
///
/// `ranks` must be empty or have an entry for each vertex. If `ranks` is empty, a vertex's number is its rank. Vertices
/// that lie on a cycle, or can be reached from a cycle, are left out.
std::vector<std::uint32_t> stable_topological_order(const Dag& dag, std::span<const std::uint32_t> ranks = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/support/dag_impl.hpp"
#endif
