#pragma once

#include "weft/detail/passes/cleanup_impl.hpp"
#include "weft/detail/passes/freezing/folder.hpp"
#include "weft/passes/legalize.hpp"

namespace weft::inline v1::passes {
namespace detail {

class Legalizer {
 public:
  explicit Legalizer(Rewriter& rewriter) : rewriter_(rewriter) {}

  void replace_illegal_nodes() {
    bool is_any_left = false;
    for (const Node node : rewriter_.graph().nodes()) {
      if (!node.is_placed() || is_legal(node)) continue;
      if (node.effects().writes && node.op().is_known()) {
        replace_writer(node);
      } else {
        rewriter_.attempt({&node, 1}, [&](Rewrite& rw) { replace(node, rw); });
      }
      is_any_left |= node.is_placed();
    }
    // A node that nothing needs may go as it is, and so may a check that cannot fail.
    if (is_any_left) rewriter_.remove_unused(needless_checks(rewriter_.graph()));
  }

  /// Returns an error that names the ops of all illegal nodes, if there are any.
  Status check_legal() {
    find_illegal_nodes(rewriter_.graph());
    std::string names;
    for (const auto& [name, nodes] : left_) {
      names += fmt::format("{}{} × {} ({})", names.empty() ? "" : ", ", nodes.size(), name, reason_for(nodes[0]));
    }
    return left_.empty() ? Status() : unsupported("the target cannot run {}", names);
  }

 private:
  bool is_legal(Node node) const { return rewriter_.policy().is_legal(node); }

  static void replace(Node node, Rewrite& rw) {
    if (node.effects().any()) return rw.decline("it has effects");
    const Values results = rw.legalize(node);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i]) rw.replace(node.result(i), results[i]);
    }
  }

  /// The new nodes take the writer's place and make the same writes, so no other node can tell the difference.
  void replace_writer(Node node) {
    const Status status = rewriter_.attempt_in_place(node, {}, [&](Rewrite& rw) {
      if (node.effects().ordered) return rw.decline("it has effects");
      if (node.op().decompose) return rw.replace(node, rw.legalize(node));
      rw.replace(node, through_twin(node, rw));
    });
    if (status) return;
    rewriter_.policy().declined({&node, 1}, status.error().message);
    writer_reasons_.emplace(node, status.error().message);
  }

  /// f_(x) = x.copy_(f(x)), or only f(x) if x is a temporary that nothing else reads
  Value through_twin(Node node, Rewrite& rw) const {
    const Value self = node.operand(0);
    if (node.op().functional_twin.empty() || node.result_count() != 1 || node.result().base() != self) {
      rw.decline("{} has no decomposition", node.op().name);
      return {};
    }
    const std::vector<Arg> args = node.args();
    Value result = rw(node.op().functional_twin, {args.begin(), args.end()});
    if (result && !is_legal(result.producer())) {
      const Values substitutes = rw.legalize(result.producer());
      result = substitutes.empty() ? Value() : substitutes[0];
    }
    const bool is_private = self.producer() && self.aliasing() == Aliasing::fresh && self.data_use_count() == 1;
    if (is_private && result.producer() && result.type() == self.type()) return result;
    if (rw.contract().mode == Mode::training) rw.decline("the gradient may need {} as it was before", describe(self));
    return rw("aten.copy_", {self, result});
  }

  /// Recurses only as deep as subgraphs nest.
  void find_illegal_nodes(const Graph& graph) {
    for (Node node = graph.first_node(); node; node = node.next()) {
      if (!is_legal(node)) left_[node.op().name].push_back(node);
      if (node.op().is_known() && node.op().family != OpFamily::region) continue;
      Arg(node.args()).for_each_leaf([&](const Arg& leaf) {
        if (leaf.value_or(Subgraph())) find_illegal_nodes(**leaf.get<Subgraph>());
      });
    }
  }

  std::string reason_for(Node node) {
    if (!rewriter_.graph().owns(node)) return "it is in a subgraph";
    if (const auto found = writer_reasons_.find(node); found != writer_reasons_.end()) return found->second;
    const Status status = rewriter_.preview([&](Rewrite& rw) { replace(node, rw); }, [](const Edit&, Rewrite&) {});
    // A preview asks everything but the pipeline's approval.
    return status ? "replacing it would exceed max_weight_growth or max_rewrites" : status.error().message;
  }

  Rewriter& rewriter_;
  std::map<NodeId, std::string> writer_reasons_;
  /// The illegal nodes, by the names of their ops.
  std::map<std::string, std::vector<Node>> left_;
};

}  // namespace detail

WEFT_INLINE Pass legalize() {
  Pass made{"legalize", Stage::freezing, "nodes that the target cannot run are folded or decomposed"};
  made.options = {{"partial", false, "nodes that are left are only reported, and the pass does not fail"}};
  made.run = [](PassContext& pass) {
    detail::Legalizer legalizer(pass.rewriter);
    legalizer.replace_illegal_nodes();
    // The run on the outermost graph comes last, and speaks for the subgraphs too.
    const bool must_be_legal = !pass.option<bool>("partial") && !pass.rewriter.is_subgraph();
    return must_be_legal && pass.rewriter.status() ? legalizer.check_legal() : Status();
  };
  made.fold = detail::fold_node;
  return made;
}

}  // namespace weft::inline v1::passes
