// Uses only weft's group planner, which works on integers and needs no IR.
#include "weft/rewrite/planner.hpp"

int main() {
  // Two towers of a product (key 0) and an activation (key 1), and a vertex that joins them.
  const std::vector<weft::Dag::Edge> edges = {{0, 1}, {2, 3}, {1, 4}, {3, 4}};
  const std::vector<weft::Candidate> candidates = {{.key = 0}, {.key = 1}, {.key = 0}, {.key = 1}, {}};
  const weft::Dag dag(candidates.size(), edges);
  const weft::Result<std::vector<weft::Group>> groups = weft::plan_groups(dag, candidates);  // {0, 2}, {1, 3}
  if (!groups) return 1;
  const std::vector<std::uint32_t> order = weft::order_for_groups(dag, *groups);  // 0, 2, 1, 3, 4

  for (const weft::Group& group : *groups) fmt::print("fuse {} and {}\n", group.front(), group.back());
  const bool is_right =
      *groups == std::vector<weft::Group>{{0, 2}, {1, 3}} && order == std::vector<std::uint32_t>{0, 2, 1, 3, 4};
  return is_right ? 0 : 1;
}
