#pragma once

#include "weft/detail/passes/freezing/fold_plan.hpp"
#include "weft/passes/freezing/constant_fold.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// "layers.0.weight.stack": the first weight that went in, and what was done to it.
inline std::string folded_name(Node node) {
  for (const Value operand : node.operands()) {
    if (!operand.input() || operand.input()->kind == InputKind::user) continue;
    const std::string& origin = operand.input()->target;
    return origin.size() > long_name ? origin : origin + "." + node.op().short_name();
  }
  return node.op().short_name();
}

class ConstantFolder {
 public:
  ConstantFolder(PassContext& pass, const FoldLimits& limits)
      : pass_(pass), plan_(pass.rewriter, limits), reports_objections_(!limits.only_weights) {}

  void run() {
    const std::vector<FoldPlan::Step>& steps = plan_.steps();
    std::vector<std::uint32_t> waiting(steps.size());
    for (const FoldPlan::Step& step : steps) waiting[step.first_equal] += step.is_chosen ? 1 : 0;
    for (std::uint32_t i = 0; i < steps.size(); ++i) {
      const FoldPlan::Step& step = steps[i];
      if (!step.is_chosen) continue;
      if (is_ready(step.node)) pass_.rewriter.attempt({&step.node, 1}, [&](Rewrite& rw) { fold(i, rw); });
      if (--waiting[step.first_equal] == 0) folded_.erase(step.first_equal);
    }
    for (const auto& [id, reason] : plan_.objections()) {
      const Node node = pass_.rewriter.graph()[id];
      if (reports_objections_ && is_ready(node)) pass_.rewriter.policy().declined({&node, 1}, reason);
    }
  }

 private:
  /// The results of a node, which serve all that are equal to it.
  struct Folded {
    std::vector<Bytes> data;
    Values constants;
  };

  /// Commit may have declined to fold an operand, or have given the node a copy of it.
  static bool is_ready(Node node) {
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (node.access(i) != Access::metadata && !node.operand(i).input()) return false;
    }
    return node.is_placed();
  }

  /// Computes the step, and all later ones that must be folded too to bring the weights back within the budget. If one
  /// of them cannot be computed, none is folded.
  Status evaluate_from(std::uint32_t first, const Rewrite& rw) {
    std::map<ValueId, Bytes> ahead;
    for (std::optional<std::uint32_t> i = first; i; i = plan_.steps()[*i].must_follow) {
      const Node node = plan_.steps()[*i].node;
      std::vector<Bytes>& data = folded_[plan_.steps()[*i].first_equal].data;

      std::vector<Bytes> operands(node.operand_count());
      for (std::size_t k = 0; k < operands.size(); ++k) {
        if (node.access(k) == Access::metadata) continue;
        operands[k] = node.operand(k).input() ? rw.data(node.operand(k)) : ahead[node.operand(k)];
        if (!operands[k]) return unsupported("{} would stay, and so the weights would grow", describe(node));
      }
      if (data.empty()) {
        Result<std::vector<Bytes>> made = evaluate_node(node, operands, pass_.evaluator);
        if (!made) return i == first ? made.error() : made.error().at(describe(node));
        data = *std::move(made);
      }
      for (std::size_t k = 0; k < data.size(); ++k) ahead[node.result(k)] = data[k];
    }
    return {};
  }

  void fold(std::uint32_t index, Rewrite& rw) {
    const std::vector<FoldPlan::Step>& steps = plan_.steps();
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
      const bool is_there = rw.graph().owns(constant) && !rw.is_staged(constant) &&
                            rw.data(constant).data() == folded.data[i].data() &&
                            constant.type() == node.result(i).type();
      if (!is_there) constant = add_constant(rw, name, node.result(i).meta(), folded.data[i]);
      rw.replace(node.result(i), constant);
    }
  }

  PassContext& pass_;
  FoldPlan plan_;
  bool reports_objections_;
  std::map<std::uint32_t, Folded> folded_;
  /// Steps that were computed together share theirs.
  SideTable<NodeId, std::shared_ptr<const Status>> outcomes_;
};

}  // namespace detail

WEFT_INLINE Pass constant_fold() {
  static constexpr std::int64_t usual_growth = 4, usual_bytes = 1 << 16;
  Pass made{"constant_fold", Stage::freezing, "nodes on constants are replaced with their results"};
  made.options = {
      {"max_growth", usual_growth, "a result may take this many times the bytes of its inputs"},
      {"small_bytes", usual_bytes, "a result of at most this many bytes may grow from any inputs"},
      {"only_weights", false, "only what is computed from weights is folded, and only where that adds no bytes"}};
  made.run = [](PassContext& pass) {
    const bool only_weights = pass.option<bool>("only_weights");
    if (only_weights && !pass.evaluator) return Status();
    const auto option = [&](std::string_view name) { return static_cast<double>(pass.option<std::int64_t>(name)); };
    const double growth = option("max_growth"), small = option("small_bytes");
    // Whoever raises a limit on one result means the whole graph to have room for that.
    const auto [given, is_default] = pass.weight_limit;
    const double raised = (given + std::max(small - usual_bytes, 0.0)) * (growth > usual_growth ? growth : 1);
    const double limit = is_default ? raised : given;
    detail::ConstantFolder(pass, {growth, small, limit, only_weights}).run();
    return Status();
  };
  return made;
}

}  // namespace weft::inline v1::passes
