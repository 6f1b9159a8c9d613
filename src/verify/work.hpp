// Keeps the total cost of checking regions proportional to the size of the graph.
//
// A single region can be as large as the graph, for example for each rewrite near a wide `unbind`, or for each view of
// one large tensor. So each rewrite has an allowance in proportion to its own size, and a region that costs more draws
// on a shared budget. Once the budget is spent, such rewrites are checked only by the comparison of the whole graphs.
#pragma once

#include "weft/detail/ir/walk.hpp"
#include "weft/detail/pass/node_work.hpp"
#include "weft/ir/estimate.hpp"
#include "weft/pass/cost_model.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1::detail {

// Work is counted in elements that are loaded or stored.

inline constexpr double work_per_value = 64;

inline double elements_of(Value value) { return value.is_tensor() ? estimated(value.meta().numel()) : 0; }

/// Estimates the work of copying the node into a graph and planning its execution.
inline double planning_work(Node node) {
  return work_per_value * static_cast<double>(node.operand_count() + node.result_count());
}

inline double running_work(Node node) {
  constexpr double flops_per_element = 64;
  if (node.result_count() == 0 || (node.op().family == OpFamily::view && node.result().base())) return 0;
  double work = flops(node) / flops_per_element;
  for (const Values& values : {node.operands(), node.results()}) {
    for (const Value value : values) work += elements_of(value);
  }
  return work;
}

class WorkBudget {
 public:
  explicit WorkBudget(const Graph& graph) {
    constexpr double times_the_whole = 3;
    for (const Value input : graph.inputs()) left_ += times_the_whole * elements_of(input);
    for_each_nested_node(graph,
                         [&](Node node) { left_ += times_the_whole * (planning_work(node) + running_work(node)); });
  }

  /// Returns the most work that the edit's region may take.
  double available(const Edit& edit) const { return own_share(edit) + left_; }
  void spend(const Edit& edit, double work) { left_ -= std::max(work - own_share(edit), 0.0); }

 private:
  /// Returns the work that an edit's region may take without drawing on the shared budget.
  static double own_share(const Edit& edit) {
    double work = 1 << 13;
    for (const std::vector<Node>* nodes : {&edit.removed, &edit.added}) {
      for (const Node node : *nodes) work += 8 * planning_work(node);
    }
    return work;
  }

  /// The remaining budget. The initial value lets small graphs be checked in full.
  double left_ = 1 << 22;
};

}  // namespace weft::inline v1::detail
