// Replaces nodes on constants with their results. A view becomes another layout on the same bytes, so it needs no
// evaluator and copies nothing.
#pragma once

#include <string>

#include "weft/ir/print.hpp"
#include "weft/pass/pass.hpp"
#include "weft/passes/freezing/fold_plan.hpp"
#include "weft/passes/freezing/folder.hpp"

namespace weft::inline v1 {
namespace detail {

/// "layers.0.weight.stack": the first weight that went in, and what was done to it.
inline std::string folded_name(Node node) {
  for (const Value operand : node.operands()) {
    if (!operand.input() || operand.input()->kind == InputKind::user) continue;
    const std::string& origin = operand.input()->target;
    return origin.size() > long_name ? origin : origin + "." + short_name(node.op());
  }
  return short_name(node.op());
}

class ConstantFolder {
 public:
  ConstantFolder(PassContext& pass, const FoldLimits& limits)
      : pass_(pass), plan_(pass.rewriter, limits), reports_objections_(!limits.only_weights) {}

  void run() {
    const std::vector<FoldPlan::Step>& steps = plan_.steps();
    std::vector<std::uint32_t> waiting(steps.size());
    for (const FoldPlan::Step& step : steps) waiting[step.first_equal] += step.is_chosen ? 1 : 0;
    for (const auto& [node, first_equal, is_chosen] : steps) {
      if (!is_chosen) continue;
      Folded& folded = folded_[first_equal];
      if (is_ready(node))
        pass_.rewriter.attempt({&node, 1}, [&, subject = node](Rewrite& rw) { fold(subject, folded, rw); });
      if (--waiting[first_equal] == 0) folded_.erase(first_equal);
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

  void fold(Node node, Folded& folded, Rewrite& rw) const {
    if (folded.data.empty()) {
      std::vector<Bytes> operands;
      operands.reserve(node.operand_count());
      for (std::size_t i = 0; i < node.operand_count(); ++i)
        operands.push_back(node.access(i) == Access::metadata ? Bytes() : rw.data(node.operand(i)));
      Result<std::vector<Bytes>> data = evaluate_node(node, operands, pass_.evaluator);
      if (!data) return rw.decline(data.error());
      folded.data = *std::move(data);
    }
    folded.constants.resize(node.result_count());
    const std::string name = folded_name(node);
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      Value& constant = folded.constants[i];
      // An earlier one may have been folded further since, or have been declined and so lost its id to another.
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
};

/// See `FoldLimits::only_weights`.
inline Pass constant_fold_pass(bool only_weights) {
  static constexpr std::int64_t usual_growth = 4, usual_bytes = 1 << 16;
  Pass made{"constant_fold", Stage::freezing, "nodes on constants are replaced with their results"};
  made.options = {{"max_growth", usual_growth, "a result may take this many times the bytes of its inputs"},
                  {"small_bytes", usual_bytes, "a result of at most this many bytes may grow from any inputs"}};
  made.run = [only_weights](PassContext& pass) {
    if (only_weights && !pass.evaluator) return Status();
    const auto option = [&](std::string_view name) { return static_cast<double>(pass.option<std::int64_t>(name)); };
    const double growth = option("max_growth"), small = option("small_bytes");
    // Whoever raises a limit on one result means the whole graph to have room for that.
    const double limit =
        (pass.weight_limit + std::max(small - usual_bytes, 0.0)) * (growth > usual_growth ? growth : 1);
    ConstantFolder(pass, {growth, small, limit, only_weights}).run();
    return Status();
  };
  return made;
}

}  // namespace detail

namespace passes {

inline Pass constant_fold() { return detail::constant_fold_pass(false); }

}  // namespace passes
}  // namespace weft::inline v1
