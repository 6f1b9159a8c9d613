// Whether two inputs could end up with their gradients in one piece of memory.
//
// The backward pass of an `add`, a view or a join makes no new tensor: it hands on the one that it gets, or views of
// it. PyTorch copies a tensor that reaches two leaves, but keeps a view as a leaf's `.grad`. So after `stack([a, b]) +
// stack([c, d])`, clipping or accumulating the gradient of `a` changes that of `c`, which `a + c` would not do.
#pragma once

#include "weft/detail/analysis/gradient_tracking.hpp"
#include "weft/detail/ir/inference.hpp"
#include "weft/ir/queries.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail {

/// Describes how the backward pass hands the memory of a value's gradient on to the graph's inputs.
struct Route {
  /// What the inputs receive: the gradient tensor itself, a view of the whole gradient, or pieces of the gradient.
  enum class Form : std::uint8_t { itself, view, pieces };

  /// The number of inputs that receive the memory, counted up to two.
  std::uint8_t inputs = 0;
  Form form = Form::itself;

  bool operator==(const Route&) const = default;

  /// Returns this route with `more_inputs` added, and with `other` as its form if that comes later in `Form`.
  Route with(int more_inputs, Form other) const {
    return {static_cast<std::uint8_t>(std::clamp(inputs + more_inputs, 0, 2)), std::max(form, other)};
  }
};

/// What the backward pass of `node` hands to the operand `index`.
inline GradientFlow gradient_flow(Node node, std::size_t index) {
  if (node.op().gradient_flow) return node.op().gradient_flow(node, index);
  if (is_join(node)) return GradientFlow::piece;
  if (index > 0) return node.has_role(OpRole::copy) ? GradientFlow::same : GradientFlow::fresh;
  if (node.op().reshapes || node.has_role(OpRole::transpose) || node.has_role(OpRole::permute))
    return GradientFlow::view;
  const bool is_same =
      is_cast(node) || node.has_role(OpRole::alias) || node.has_role(OpRole::clone) || node.has_role(OpRole::expand);
  return is_same ? GradientFlow::same : GradientFlow::fresh;
}

/// Given the `route` of the operand `index`, returns what that operand contributes to the route of the node's result.
/// The contribution is empty if the backward pass allocates a new gradient for the operand.
inline Route route_through(Node node, std::size_t index, Route route) {
  if (route.inputs == 0 || !node.op().is_known() || !passes_gradients(node) || node.result_count() != 1) return {};
  const Value operand = node.operand(index), result = node.result();
  if (!result.is_tensor() || result.dtype() != operand.dtype() || result.meta().device != operand.meta().device)
    return {};
  const GradientFlow flow = gradient_flow(node, index);
  if (flow == GradientFlow::piece) return route.with(0, Route::Form::pieces);
  if (flow == GradientFlow::view) return route.with(0, Route::Form::view);
  // PyTorch copies a broadcast gradient before it keeps it as a `.grad`, because only a dense view is kept. The memory
  // therefore stays shared only if the gradient is then cut into pieces, or if the broadcast adds no elements.
  if (flow == GradientFlow::expanded &&
      (route.form == Route::Form::pieces || possibly(equal(operand.meta().numel(), result.meta().numel()))))
    return route.with(0, Route::Form::view);

  return flow == GradientFlow::same && !sizes_conflict(operand.sizes(), result.sizes()) ? route : Route();
}

/// The `Route` of every value of a graph.
class GradientRoutes {
 public:
  /// The new routes of the values that a rewrite affects. They take effect when they are passed to `apply`.
  using Changes = std::map<ValueId, Route>;

  explicit GradientRoutes(const Graph& graph) {
    for (Node node = graph.first_node(); node; node = node.next()) add_node(node);
  }

  /// Computes the route of the results of a placed or staged node from the routes of its operands.
  void add_node(Node node) {
    Route all;
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      const Route own = route_through(node, i, of(node.operand(i), {}));
      all = all.with(own.inputs, own.form);
    }
    for (std::size_t i = 0; i < node.result_count(); ++i) routes_[node.result(i)] = all;
  }

  /// Whether the backward pass of this very node would hand two inputs the same memory, once `changes` are applied.
  bool shares(Node node, const Changes& changes = {}) const {
    std::size_t receivers = 0;
    Route::Form form = Route::Form::itself;
    for (std::size_t i = 0; node.op().gradient_flow && i < node.operand_count(); ++i) {
      const Route route = route_through(node, i, of(node.operand(i), changes));
      const GradientFlow flow = gradient_flow(node, i);
      if (flow == GradientFlow::expanded && route.inputs > 1 && route.form == Route::Form::pieces) return true;
      receivers += route.inputs > 0 && flow != GradientFlow::piece ? 1 : 0;
      form = std::max(form, route.form);
    }
    return receivers > 1 && form != Route::Form::itself;
  }

  /// Adds to `changes` the routes that change if `to` replaces `from`. Returns an error if two inputs would then share
  /// gradient memory, or if the search is too long. Routes only ever grow, which is conservative and keeps the work
  /// linear.
  Status follow(Value from, Value to, Changes& changes) const {
    struct Growth {
      Value value;
      Route before, after;
    };
    std::vector<Growth> pending;
    const auto grow = [&](Value value, int more_inputs, Route::Form form) {
      const Route before = of(value, changes), after = before.with(std::max(more_inputs, 0), form);
      if (after != before) pending.push_back({value, before, changes[value] = after});
    };
    grow(from, of(to, changes).inputs - of(from, changes).inputs, of(to, changes).form);
    for (std::size_t steps = 0; !pending.empty(); ++steps) {
      if (steps == max_steps)
        return unsupported("the gradient of {} passes through too many nodes to check for shared memory",
                           describe(from));
      const Growth next = pending.back();
      pending.pop_back();
      for (const Use& use : next.value.uses()) {
        const Route route = use.user ? route_through(use.user, use.index, next.after) : Route();
        if (route.inputs == 0) continue;
        if (shares(use.user, changes) && !shares(use.user)) return sharing_error(use.user);
        grow(use.user.result(), route.inputs - route_through(use.user, use.index, next.before).inputs, route.form);
      }
    }
    return {};
  }

  void apply(const Changes& changes) {
    for (const auto& [value, route] : changes) routes_[value] = route;
  }

  /// The reason to decline a rewrite after which `shares(node)` would be true.
  static Error sharing_error(Node node) {
    return unsupported("{} would give two inputs their gradients in the same memory", node.op().name);
  }

 private:
  static constexpr std::size_t max_steps = 4096;

  Route of(Value value, const Changes& changes) const {
    if (const Input* input = value.input()) {
      const bool is_leaf = input->kind == InputKind::user || input->requires_grad;
      return {.inputs = static_cast<std::uint8_t>(is_leaf && value.is_tensor() && may_have_gradient(value.dtype()))};
    }
    const auto changed = changes.find(value);
    return changed != changes.end() ? changed->second : routes_.get(value);
  }

  SideTable<ValueId, Route> routes_;
};

}  // namespace weft::inline v1::detail
