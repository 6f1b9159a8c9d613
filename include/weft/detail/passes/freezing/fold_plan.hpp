// Chooses which nodes on constants to fold, so that the graph's weights stay within one budget.
//
// The cost of folding cannot be judged one node at a time. Folding `w * v` stores a second tensor as large as `w`, but
// only until the sum that follows it is folded too. And a `cat` that is repeated in each iteration of an unrolled loop
// needs room only once.
//
// The plan therefore gives equal nodes the same storage, and puts nodes that read or produce a common storage into one
// component. For each component it simulates the stored bytes, node by node in graph order. It chooses the longest
// prefix of the nodes that ends within the budget, and then any later node that still fits.
#pragma once

#include "weft/detail/passes/freezing/folder.hpp"
#include "weft/detail/support/disjoint_sets.hpp"

namespace weft::inline v1::passes::detail {

using weft::detail::DisjointSets;

struct FoldLimits {
  /// A result that is stored may take `max_growth` times the bytes of its operands, or `small_bytes` if that is more.
  double max_growth = 0, small_bytes = 0;
  /// The most bytes that all weights and constants may take together.
  double weight_limit = 0;
  /// Fold only values that are computed from weights or other stored constants, and only where that adds no bytes.
  /// Views of the folded values stay in the graph.
  bool only_weights = false;
};

/// Returns the operands whose elements the node reads, as opposed to only their metadata.
inline Values read_operands(Node node) {
  Values operands;
  for (std::size_t i = 0; i < node.operand_count(); ++i) {
    if (node.access(i) != Access::metadata) operands.push_back(node.operand(i));
  }
  return operands;
}

struct FoldPlan {
  /// A node that could be folded.
  struct Step {
    Node node;
    /// The index of the first step with the same op and equal arguments, which may be this step.
    std::uint32_t first_equal = 0;
    /// Whether the plan folds the node.
    bool is_chosen = false;
    /// Set if the weights exceed the budget after this step. It is the index of the next step that must be folded too,
    /// to bring them back within the budget.
    std::optional<std::uint32_t> must_follow{};
  };

  /// All steps, chosen or not, in graph order.
  std::vector<Step> steps;
  /// The nodes on constants that are not folded, each with the reason.
  std::map<NodeId, std::string> decline_reasons;
};

/// Makes a `FoldPlan`. The planner's tables are several times as large as the plan, so they are freed before folding.
class FoldPlanner {
 public:
  FoldPlanner(const Rewriter& rewriter, const FoldLimits& limits) : rewriter_(rewriter), limits_(limits) {}

  FoldPlan plan() && {
    std::vector<Node> nodes = foldable_nodes();
    drop_stored_oversized_nodes(nodes);
    if (limits_.only_weights) keep_only_weight_computations(nodes);
    if (nodes.empty()) return {{}, std::move(decline_reasons_)};
    for (const Value input : rewriter_.graph().inputs()) add_input(input);
    for (const Node node : nodes) add_step(node);
    choose();
    std::erase_if(decline_reasons_, [&](const auto& entry) { return is_folded_.get(entry.first); });
    return {std::move(steps_), std::move(decline_reasons_)};
  }

 private:
  using Step = FoldPlan::Step;

  /// The memory of a constant in the simulation. Its bytes count only while something reads it.
  struct Storage {
    double bytes = 0;
    /// The number of reads by outputs and by nodes that are not folded.
    std::int64_t reads = 0;
  };

  /// Returns whether `node` reads only graph inputs and the results of the nodes that are marked in `producers`.
  static bool reads_only(Node node, const SideTable<NodeId, bool>& producers) {
    return std::ranges::all_of(read_operands(node),
                               [&](Value operand) { return operand.input() || producers.get(operand.producer()); });
  }

  /// Returns, in graph order, the nodes on constants that pass `check` and read only graph inputs and the results of
  /// other such nodes.
  std::vector<Node> foldable_nodes() {
    const Constness& constness = rewriter_.constness();
    std::vector<Node> nodes;
    SideTable<NodeId, bool> is_foldable;
    for (Node node = rewriter_.graph().first_node(); node; node = node.next()) {
      if (!constness.is_constant(node) || node.result_count() == 0 || !has_static_results(node)) continue;
      if (!reads_only(node, is_foldable)) continue;
      if (const Status status = check(node); !status) {
        decline_reasons_.emplace(node, status.error().message);
        continue;
      }
      is_foldable[node] = true;
      nodes.push_back(node);
    }
    return nodes;
  }

  /// Checks whether `node` may be folded, leaving aside the room that other folds need. An error is the reason to
  /// decline. A node whose results are too large for its operands passes if they fit a finite weight limit, but is
  /// recorded as oversized. A view of an oversized result is oversized too.
  Status check(Node node) {
    double bytes_in = 0, bytes_out = 0;
    for (const Value operand : read_operands(node)) {
      if (operand.input() && !operand.input()->data) return unsupported("{} has no data", describe(operand));
      bytes_in += source_bytes(operand);
    }
    for (const Value result : node.results()) {
      if (rewriter_.storage().is_output(result, OutputKind::kept))
        return unsupported("{} must stay a node's result, because the model refers to it by name", describe(result));
      bytes_out += estimated_bytes(result);
    }
    const bool are_views = only_views(node);
    if (are_views ? is_oversized(node.operand(0).producer())
                  : bytes_out > std::max(limits_.small_bytes, limits_.max_growth * bytes_in)) {
      Error reason = unsupported("the result would take {} bytes, and its inputs take {}", bytes_out, bytes_in);
      if (bytes_out > limits_.weight_limit || std::isinf(limits_.weight_limit)) return reason;
      oversized_[node] = bytes_in;
      decline_reasons_.emplace(node, std::move(reason.message));
    }
    return are_views ? Status() : check_foldable(node, rewriter_);
  }

  /// Returns whether the node's results are too large, relative to its operands, to be stored. Such a node may still be
  /// folded on the way to a result that fits, as when the product of two low-rank factors is added to a weight.
  bool is_oversized(Node node) const { return oversized_.contains(node); }

  /// Returns the bytes that `operand` counts for when a result is compared with its operands. An expanded tensor counts
  /// only its storage, and an oversized result counts only the bytes that it was computed from.
  double source_bytes(Value operand) const {
    if (is_oversized(operand.producer())) return oversized_.at(operand.producer());
    const TensorMeta& meta = operand.meta();
    return meta.layout ? std::min(estimated_bytes(operand), static_cast<double>(storage_bytes(meta)))
                       : estimated_bytes(operand);
  }

  /// Removes each oversized node whose results would have to be stored, because an output or a node that is not folded
  /// reads them. Also removes the nodes that depend on a removed node.
  void drop_stored_oversized_nodes(std::vector<Node>& nodes) const {
    SideTable<NodeId, bool> is_kept;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      bool keeps = true;
      for (const Value result : is_oversized(*node) ? node->results() : Values())
        result.for_each_use(
            [&](const Use& use) { keeps &= use.access == Access::metadata || (use.user && is_kept.get(use.user)); });
      is_kept[*node] = keeps;
    }
    for (const Node node : nodes) is_kept[node] = is_kept.get(node) && reads_only(node, is_kept);
    std::erase_if(nodes, [&](Node node) { return !is_kept.get(node); });
  }

  /// Keeps only the nodes that compute a new tensor from graph inputs, directly or indirectly, and the nodes that those
  /// computations depend on. A view, or a factory such as `arange`, is thus kept only if it feeds such a computation.
  static void keep_only_weight_computations(std::vector<Node>& nodes) {
    SideTable<NodeId, bool> reads_weights, is_needed;
    for (const Node node : nodes) {
      const auto is_from_weights = [&](Value operand) {
        return operand.input() || reads_weights.get(operand.producer());
      };
      reads_weights[node] = std::ranges::any_of(read_operands(node), is_from_weights);
      is_needed[node] = reads_weights.get(node) && !only_views(node);
    }
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      for (const Value operand : is_needed.get(*node) ? read_operands(*node) : Values()) {
        if (operand.producer()) is_needed[operand.producer()] = true;
      }
    }
    std::erase_if(nodes, [&](Node node) { return !is_needed.get(node); });
  }

  std::uint32_t add_storage(double bytes) {
    storages_.push_back({bytes});
    return static_cast<std::uint32_t>(storages_.size() - 1);
  }

  /// Gives a graph input its simulated storage. Tied inputs share one storage.
  void add_input(Value input) {
    const Bytes& data = input.input()->data;
    if (!data) return;
    const auto [entry, is_new] = storage_at_.try_emplace(data.data());
    if (is_new) entry->second = add_storage(static_cast<double>(data.size()));
    storage_of_[input] = entry->second;
    // A weight that is not constant is kept even if nothing reads it, so it gets one extra read.
    storages_[entry->second].reads +=
        static_cast<std::int64_t>(input.data_use_count()) + (rewriter_.constness().is_constant(input) ? 0 : 1);
  }

  /// Adds a step for `node`, and gives each result a simulated storage. A view shares the storage of its base, and
  /// equal nodes share the storages of their results.
  void add_step(Node node) {
    Arg args = node.args();
    args.for_each_leaf([&](Arg& leaf) {
      if (const Value equal = first_equal_.get(leaf.value_or(Value()))) leaf = equal;
    });
    Key key(reinterpret_cast<std::intptr_t>(&node.op()), args, node.result().dtype());
    const std::uint32_t first_equal = first_steps_.try_emplace(std::move(key), steps_.size()).first->second;
    steps_.push_back({node, first_equal});
    const Node first = steps_[first_equal].node;
    const bool are_views = only_views(node);
    // The penalty makes an oversized result exceed any budget, so that the plan never leaves it stored.
    const double penalty = is_oversized(node) ? limits_.weight_limit : 0;
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      const Value result = node.result(i), equal = first_equal_[result] = first.result(i);
      const std::uint32_t storage = are_views         ? storage_of_.get(result.base())
                                    : equal != result ? storage_of_.get(equal)
                                                      : add_storage(estimated_bytes(result) + penalty);
      storage_of_[result] = storage;
    }
  }

  /// Folds a step in the simulation if `sign` is 1, or undoes that fold if `sign` is -1. Returns the change in the
  /// stored bytes.
  double simulate(std::uint32_t step, std::int64_t sign) {
    double growth = 0;
    const auto add_reads = [&](Value value, std::int64_t count) {
      auto& [bytes, reads] = storages_[storage_of_.get(value)];
      growth -= reads > 0 ? bytes : 0;
      reads += count;
      growth += reads > 0 ? bytes : 0;
    };
    const Node node = steps_[step].node;
    for (const Value result : node.results())
      add_reads(result, sign * static_cast<std::int64_t>(result.data_use_count()));
    for (const Value operand : read_operands(node)) add_reads(operand, -sign);
    is_folded_[node] = steps_[step].is_chosen = sign > 0;
    return growth;
  }

  /// Partitions the steps so that steps which read or produce a common storage are in one component. Each component
  /// lists the indices of its steps in graph order.
  std::vector<std::vector<std::uint32_t>> components() const {
    DisjointSets sets(storages_.size());
    for (const Step& step : steps_) {
      const std::uint32_t own = storage_of_.get(step.node.result());
      for (const Values& values : {read_operands(step.node), step.node.results()}) {
        for (const Value value : values) sets.join(own, storage_of_.get(value));
      }
    }
    std::vector<std::vector<std::uint32_t>> found(storages_.size());
    for (std::uint32_t i = 0; i < steps_.size(); ++i)
      found[sets.find(storage_of_.get(steps_[i].node.result()))].push_back(i);
    std::erase_if(found, [](const auto& steps) { return steps.empty(); });
    return found;
  }

  /// Chooses the steps to fold, one component at a time. The components that add the fewest bytes go first, so that a
  /// large mask cannot use up the room that a fusion's stacked weights need.
  void choose() {
    std::multimap<double, std::vector<std::uint32_t>> by_growth;
    for (std::vector<std::uint32_t>& steps : components()) {
      double growth = 0;
      for (const std::uint32_t step : steps) growth += simulate(step, 1);
      for (auto step = steps.rbegin(); step != steps.rend(); ++step) simulate(*step, -1);
      by_growth.emplace(growth, std::move(steps));
    }
    double left = limits_.weight_limit - stored_bytes(rewriter_.graph());
    for (const auto& [growth, steps] : by_growth)
      left -= choose_within(steps, limits_.only_weights ? 0 : std::max(left, 0.0));
  }

  /// Chooses those of one component's `steps` that together add at most `allowed` bytes. Returns the bytes that the
  /// chosen steps add.
  double choose_within(std::span<const std::uint32_t> steps, double allowed) {
    // Consecutive steps that exceed the budget are evaluated together, so all their results are in memory at once. That
    // temporary memory has a limit of its own.
    const double max_held = 4 * limits_.weight_limit;
    double growth = 0, held = 0;
    std::size_t prefix = 0, tried = 0;
    for (; tried < steps.size() && held <= max_held; ++tried) {
      Step& step = steps_[steps[tried]];
      growth += simulate(steps[tried], 1);
      if (growth <= allowed) {
        prefix = tried + 1;
        held = 0;
      } else if (tried + 1 < steps.size()) {
        step.must_follow = steps[tried + 1];
        if (step.first_equal != steps[tried] || only_views(step.node)) continue;
        for (const Value result : step.node.results()) held += estimated_bytes(result);
      }
    }
    // Undo the steps after the longest prefix that ends within the budget.
    for (; tried > prefix; --tried) {
      growth += simulate(steps[tried - 1], -1);
      steps_[steps[tried - 1]].must_follow.reset();
    }

    // Of the remaining steps, choose each one that fits by itself.
    for (const std::uint32_t step : steps.subspan(prefix)) {
      if (!reads_only(steps_[step].node, is_folded_)) continue;
      const double own = simulate(step, 1);
      if (growth + own > allowed)
        decline_reasons_.emplace(steps_[step].node, too_much_growth(own, allowed - growth).message);
      growth += own + (growth + own > allowed ? simulate(step, -1) : 0);
    }
    return growth;
  }

  const Rewriter& rewriter_;
  FoldLimits limits_;
  std::vector<Step> steps_;
  std::map<NodeId, std::string> decline_reasons_;
  /// The oversized nodes, each with the bytes of the operands that it was computed from.
  std::map<NodeId, double> oversized_;

  /// The first step for each combination of op and arguments.
  std::unordered_map<Key, std::uint32_t, Key::Hash> first_steps_;
  /// For each result of a step, the corresponding result of the first equal step.
  SideTable<ValueId, Value> first_equal_;

  std::vector<Storage> storages_;
  /// The index in `storages_` of the input data at each address.
  std::unordered_map<const std::byte*, std::uint32_t> storage_at_;
  SideTable<ValueId, std::uint32_t> storage_of_;
  SideTable<NodeId, bool> is_folded_;
};

}  // namespace weft::inline v1::passes::detail
