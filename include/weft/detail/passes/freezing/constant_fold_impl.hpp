// The entry point of `constant_fold`, which replaces nodes on constants with their results. The pass first plans which
// nodes to fold, from their sizes alone, and then evaluates and replaces the chosen nodes in graph order.
//
// The files of this folder:
//
//     fold_plan.hpp             `FoldPlanner` chooses the nodes, so that the weights stay within their budget.
//     constant_fold_impl.hpp    `ConstantFolder` carries out the plan.
//     folder.hpp                What all passes that fold share: the check that a node may be folded, its evaluation,
//                               and the budget. Also `Folder`, with which other passes evaluate their new weights.
//     concat_linear_impl.hpp    The pass `concat_linear`, which uses `Folder`.
//     prepack_weights_impl.hpp  The pass `prepack_weights`, which folds nothing.
#pragma once

#include "weft/detail/passes/freezing/fold_plan.hpp"
#include "weft/passes/freezing/constant_fold.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Returns a name for the folded results of `node`, such as "layers.0.weight.stack". The name is that of the first
/// operand that is a weight or a constant, followed by the op. The op is left out if the name is already long.
inline std::string folded_name(Node node) {
  for (const Value operand : node.operands()) {
    if (!operand.input() || operand.input()->kind == InputKind::user) continue;
    const std::string& origin = operand.input()->target;
    return origin.size() > max_name_length ? origin : origin + "." + node.op().short_name();
  }
  return node.op().short_name();
}

/// Carries out a `FoldPlan`, with one rewrite for each chosen node.
class ConstantFolder {
 public:
  ConstantFolder(PassContext& pass, const FoldLimits& limits)
      : pass_(pass), plan_(FoldPlanner(pass.rewriter, limits).plan()), reports_declines_(!limits.only_weights) {}

  void run() {
    const std::vector<FoldPlan::Step>& steps = plan_.steps;
    // For each set of equal steps, this counts the chosen steps that are still to come. The cached results are released
    // after the last of them.
    std::vector<std::uint32_t> remaining_equals(steps.size());
    for (const FoldPlan::Step& step : steps) remaining_equals[step.first_equal] += step.is_chosen ? 1 : 0;
    for (std::uint32_t i = 0; i < steps.size(); ++i) {
      const FoldPlan::Step& step = steps[i];
      if (!step.is_chosen) continue;
      if (is_ready(step.node)) pass_.rewriter.attempt({&step.node, 1}, [&](Rewrite& rw) { fold(i, rw); });
      if (--remaining_equals[step.first_equal] == 0) folded_.erase(step.first_equal);
    }
    for (const auto& [id, reason] : plan_.decline_reasons) {
      const Node node = pass_.rewriter.graph()[id];
      if (reports_declines_ && is_ready(node)) pass_.rewriter.policy().declined({&node, 1}, reason);
    }
  }

 private:
  /// The results of a node, which all nodes that are equal to it reuse.
  struct Folded {
    std::vector<Bytes> data;
    Values constants;
  };

  /// Returns whether `node` is still in the graph, and every operand whose elements it reads is a graph input. A
  /// planned node may not be ready, because commit may have declined to fold an operand, or have given the node a copy
  /// of the operand.
  static bool is_ready(Node node) {
    return node.is_placed() && std::ranges::all_of(read_operands(node), &Value::input);
  }

  /// Evaluates step `first`, and all the later steps that must be folded with it to bring the weights back within the
  /// budget. Stores the results in `folded_`. After an error, none of these steps may be folded.
  Status evaluate_from(std::uint32_t first, const Rewrite& rw) {
    std::map<ValueId, Bytes> computed;
    for (std::optional<std::uint32_t> i = first; i; i = plan_.steps[*i].must_follow) {
      const Node node = plan_.steps[*i].node;
      std::vector<Bytes>& data = folded_[plan_.steps[*i].first_equal].data;

      std::vector<Bytes> operands(node.operand_count());
      for (std::size_t k = 0; k < operands.size(); ++k) {
        if (node.access(k) == Access::metadata) continue;
        operands[k] = node.operand(k).input() ? rw.data(node.operand(k)) : computed[node.operand(k)];
        if (!operands[k]) return unsupported("the weights would grow, because {} cannot be folded too", describe(node));
      }
      if (data.empty()) {
        Result<std::vector<Bytes>> made = evaluate_node(node, operands, pass_.evaluator);
        if (!made) return i == first ? made.error() : made.error().at(describe(node));
        data = *std::move(made);
      }
      for (std::size_t k = 0; k < data.size(); ++k) computed[node.result(k)] = data[k];
    }
    return {};
  }

  /// f(c_1, ..., c_n) = c, for the node of step `index`
  void fold(std::uint32_t index, Rewrite& rw) {
    const std::vector<FoldPlan::Step>& steps = plan_.steps;
    const Node node = steps[index].node;
    if (!outcomes_.get(node)) {
      const auto outcome = std::make_shared<const Status>(evaluate_from(index, rw));
      for (std::optional<std::uint32_t> i = index; i; i = steps[*i].must_follow) outcomes_[steps[*i].node] = outcome;
    }
    if (const Status& outcome = *outcomes_.get(node); !outcome) return rw.decline(outcome.error());
    Folded& folded = folded_[steps[index].first_equal];
    folded.constants.resize(node.result_count());
    const std::string name = folded_name(node);
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      Value& constant = folded.constants[i];
      // The constant that was made for an equal node may have been erased since, or rolled back and its id reused.
      const bool is_reusable = rw.graph().owns(constant) && !rw.is_staged(constant) &&
                               rw.data(constant).data() == folded.data[i].data() &&
                               constant.type() == node.result(i).type();
      if (!is_reusable) constant = add_constant(rw, name, node.result(i).meta(), folded.data[i]);
      rw.replace(node.result(i), constant);
    }
  }

  PassContext& pass_;
  FoldPlan plan_;
  /// False under `only_weights`, which suppresses the plan's reasons for leaving nodes in the graph.
  bool reports_declines_;
  /// The cached results, by `Step::first_equal`.
  std::map<std::uint32_t, Folded> folded_;
  /// The outcome of evaluating each node. Steps that were evaluated together share one outcome.
  SideTable<NodeId, std::shared_ptr<const Status>> outcomes_;
};

}  // namespace detail

WEFT_INLINE Pass constant_fold() {
  static constexpr std::int64_t default_growth = 4, default_bytes = 1 << 16;
  Pass made{"constant_fold", Stage::freezing, "nodes on constants are replaced with their results"};
  made.options = {
      {"max_growth", default_growth, "a result may take this many times the bytes of its inputs"},
      {"small_bytes", default_bytes, "a result of at most this many bytes may be stored, however small its inputs are"},
      {"only_weights", false, "only values computed from weights are folded, and only where that adds no bytes"}};
  made.run = [](PassContext& pass) {
    const bool only_weights = pass.option<bool>("only_weights");
    if (only_weights && !pass.evaluator) return Status();
    const auto option = [&](std::string_view name) { return static_cast<double>(pass.option<std::int64_t>(name)); };
    const double growth = option("max_growth"), small = option("small_bytes");
    // A user who raises a limit on single results expects the whole graph to have room for such results. The budget
    // for all weights therefore rises too, unless the user has set it.
    const auto [given, is_default] = pass.weight_limit;
    const double raised = (given + std::max(small - default_bytes, 0.0)) * (growth > default_growth ? growth : 1);
    const double limit = is_default ? raised : given;
    detail::ConstantFolder(pass, {growth, small, limit, only_weights}).run();
    return Status();
  };
  made.fold = detail::fold_node;
  return made;
}

}  // namespace weft::inline v1::passes
