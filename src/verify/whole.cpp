// Compares whole graphs.
//
// An op that has no kernel is cut out of both graphs: its operands become outputs, and its results become inputs.
// Whatever the op computes, it gives the same results in both graphs if it gets the same operands.
#include "verify/whole.hpp"

#include "verify/autograd.hpp"
#include "verify/copier.hpp"
#include "weft/analysis/storage.hpp"
#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/detail/ir/walk.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail {
namespace {

/// Checks that both graphs have the same user inputs and, unless they are frozen, the same replaceable weights.
Comparison compare_inputs(const Graph& before, const Graph& after, Mode mode) {
  const auto listing = [&](const Graph& graph) {
    std::set<std::string> entries;
    std::size_t position = 0;
    for (const Value value : graph.inputs()) {
      const auto& [kind, target, data, requires_grad, persistent, metadata] = *value.input();
      if (kind == InputKind::user) entries.insert(fmt::format("input {} of {}", position++, to_string(value.type())));
      if (kind == InputKind::user || kind == InputKind::constant || mode == Mode::frozen) continue;
      entries.insert(fmt::format("the weight {} of {}", quote(target), to_string(value.type())));
    }
    return entries;
  };
  const std::set<std::string> wanted = listing(before), got = listing(after);
  for (const std::string& entry : wanted) {
    if (!got.contains(entry)) return failure("{} is gone", entry);
  }
  for (const std::string& entry : got) {
    if (!wanted.contains(entry)) return failure("{} is new", entry);
  }
  return {};
}

Comparison compare_interfaces(const Graph& before, const Graph& after, Mode mode) {
  if (const Status sound = verify(before); !sound)
    return inconclusive("the original is malformed: " + sound.error().message);
  if (const Status sound = verify(after); !sound) return failure("the result is malformed: {}", sound.error().message);
  return worse_of(compare_inputs(before, after, mode), compare_writes_under_autograd(before, after, mode));
}

Comparison compare_runnable(const Graph& before, const Graph& after, const Contract& contract,
                            const VerifyOptions& options, ComparisonScope scope = {}) {
  Comparison found = compare_runs(before, after, contract, options, std::move(scope));
  if (found.verdict == Verdict::failed || contract.mode != Mode::training) return found;
  return worse_of(std::move(found), compare_gradients(before, after, options));
}

/// Returns the node of `other` that has the same id and operand count as `node`, or null if there is none.
Node counterpart(Node node, const Graph& other) {
  const Node found = placed_in(other, node);
  return found && found.operand_count() == node.operand_count() ? found : Node();
}

/// For the nodes that both graphs have, checks what running does not show: the order of the ordered nodes, and the
/// operand layouts of the nodes that may depend on layout.
Comparison compare_kept_nodes(const Graph& before, const Graph& after) {
  Node last_ordered;
  for (Node node = before.first_node(); node; node = node.next()) {
    const Node kept = counterpart(node, after);
    if (!kept) continue;
    if (node.effects().ordered && last_ordered && kept.is_before(last_ordered))
      return failure("{} now comes before {}", describe(kept), describe(last_ordered));
    if (node.effects().ordered) last_ordered = kept;
    for (std::size_t i = 0; node.layout_use() >= LayoutUse::opaque && i < node.operand_count(); ++i) {
      const Type &wanted = node.operand(i).type(), &got = kept.operand(i).type();
      if (types_conflict(wanted, got) || strides_conflict(wanted, got))
        return failure("{} is given {}, not {}", describe(kept), to_string(got), to_string(wanted));
    }
  }
  return {};
}

/// Looks for a new write while the result of an op without a kernel is live in the same storage. Such a result may be a
/// view of the op's operands, which the graph no longer shows once the op is cut out.
Comparison check_new_writes(const Graph& before, const Graph& after) {
  if (!after.has_writers()) return {};
  const StorageAnalysis storage(after);
  SideTable<ValueId, Node> last_use;  // By origin.
  for (Node node = after.first_node(); node; node = node.next()) {
    for (const Value operand : node.operands()) last_use[storage.origin_of(operand)] = node;
  }
  for (const Output& output : after.outputs()) {
    if (output.value.get<Value>()) last_use[storage.origin_of(*output.value.get<Value>())] = after.last_node();
  }
  // For each storage, the result of an op without a kernel that is used last, among the results so far.
  SideTable<ValueId, Value> longest_lived;
  for (Node node = after.first_node(); node; node = node.next()) {
    for (std::size_t i = 0; !placed_in(before, node) && i < node.operand_count(); ++i) {
      const Value view = longest_lived.get(storage.storage_of(node.operand(i)));
      if (node.access(i) == Access::write && view && !last_use.get(view).is_before(node))
        return suspected_failure(fmt::format("{} writes a tensor that may share memory with a result of {}",
                                             describe(node), describe(view.producer())));
    }
    for (const Value result : node.results()) {
      if (result.aliasing() != Aliasing::anything || !last_use.get(result) || can_run(node)) continue;
      Value& longest = longest_lived[storage.storage_of(result)];
      if (!longest || last_use.get(longest).is_before(last_use.get(result))) longest = result;
    }
  }
  return {};
}

struct CutGraph {
  Graph graph;
  ComparisonScope scope{};
};

/// Returns `graph` without the nodes that have the ids of `cut`. Both graphs are cut with the same list, and so get the
/// same inputs and outputs. The operands of a cut node become outputs only if `is_in_both` is true for the node.
Result<CutGraph> cut_open(const Graph& graph, const std::vector<Node>& cut, FunctionRef<bool(Node)> is_in_both) {
  CutGraph opened{blank_like(graph)};
  Copier copier(opened.graph);
  for (const Value input : graph.inputs()) copier.copy_input(input);
  opened.scope.own_inputs = tensor_inputs(opened.graph).size();
  const auto is_overwritten = [](Node node, std::size_t i) {
    const Value operand = node.operand(i);
    return node.access(i) == Access::write && operand.is_tensor() && is_computable(operand.dtype()) &&
           (!operand.meta().layout || has_distinct_elements(operand.meta()));
  };
  std::map<NodeId, std::vector<Arg>> written, given;
  for (const Node node : cut) {
    for (const Value result : node.results()) copier.bind(result, copier.stand_in(result));
    std::vector<Arg>& own = written[node];
    for (std::size_t i = 0; i < node.operand_count(); ++i)
      own.push_back(is_overwritten(node, i) ? copier.stand_in(node.operand(i), true) : Arg());
  }

  for (Node node = graph.first_node(); node; node = node.next()) {
    const auto writes = written.find(node);
    if (writes == written.end()) {
      // Assertions are dropped, because they may not hold for the stand-in of a result.
      if (node.op().family != OpFamily::scalar || node.result_count() > 0) copier.copy_node(node);
      continue;
    }
    for (const Value operand : node.operands())
      given[node].emplace_back(operand.is_tensor() ? copier("aten.clone", {copier[operand]}) : Value());
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (!writes->second[i].is_none()) copier("aten.copy_", {copier[node.operand(i)], writes->second[i]});
    }
  }

  for (const Output& output : graph.outputs()) {
    if (output.kind != OutputKind::kept) copier.copy_output(output);
  }
  for (const Node node : cut) {
    for (std::size_t i = 0; is_in_both(node) && i < node.operand_count(); ++i) {
      if (given[node][i].is_none()) continue;
      copier.output(given[node][i]);
      opened.scope.added_outputs.push_back(fmt::format("operand {} of {}", i, describe(node)));
    }
  }
  WEFT_TRY(copier.status());
  return opened;
}

Comparison compare_cut_open(const Graph& before, const Graph& after, const Contract& contract,
                            const VerifyOptions& options) {
  std::vector<Node> cut = before.nodes();
  std::erase_if(cut, can_run);
  for (Node node = after.first_node(); node; node = node.next()) {
    if (!can_run(node) && (!counterpart(node, before) || can_run(counterpart(node, before))))
      return inconclusive(fmt::format("a rewrite made {}, which has no kernel", describe(node)));
  }
  const auto is_in_both = [&](Node node) { return static_cast<bool>(counterpart(node, after)); };
  const auto gone = std::ranges::find_if_not(cut, is_in_both);
  const auto gone_with_effects =
      std::ranges::find_if(cut, [&](Node node) { return !is_in_both(node) && node.effects().any(); });
  const auto replaced = [](Node node) {
    return inconclusive(fmt::format("a rewrite replaced {}, which has no kernel", describe(node)));
  };
  if (gone_with_effects != cut.end()) return replaced(*gone_with_effects);

  const Result<CutGraph> wanted = cut_open(before, cut, is_in_both), got = cut_open(after, cut, is_in_both);
  if (!wanted || !got) return inconclusive((wanted ? got : wanted).error().message);
  // A stand-in for a result is not a real input, so a caller could not make it overlap another input.
  Contract cut_contract = contract;
  cut_contract.inputs_may_overlap &= cut.empty();
  const Comparison found = compare_runnable(wanted->graph, got->graph, cut_contract, options, wanted->scope);
  // Removing an op without a kernel is harmless if the op was dead. If the graphs differ, the op may instead have been
  // replaced correctly, which its stand-in cannot show, so the difference is only suspect.
  return found.verdict == Verdict::failed && gone != cut.end() ? suspected_failure(replaced(*gone).reason) : found;
}

}  // namespace

Comparison compare_edited(const Graph& before, const Graph& after, const Contract& contract,
                          const VerifyOptions& options) {
  Comparison found = compare_interfaces(before, after, contract.mode);
  if (found.verdict != Verdict::failed) found = worse_of(found, compare_kept_nodes(before, after));
  if (found.verdict != Verdict::failed) found = worse_of(found, check_new_writes(before, after));
  if (found.verdict != Verdict::failed) found = worse_of(found, compare_cut_open(before, after, contract, options));
  // Subgraphs are compared on their own, because a branch that the drawn inputs do not take would go unchecked.
  for (Node node = before.first_node(); node && found.verdict != Verdict::failed; node = node.next()) {
    if (!node.op().rewritable_subgraphs || !counterpart(node, after)) continue;
    const std::vector<Arg> old_args = node.args(), new_args = counterpart(node, after).args();
    for (std::size_t i = 0; i < old_args.size(); ++i) {
      if (!old_args[i].get<Subgraph>() || old_args[i] == new_args[i]) continue;
      Comparison own = compare_edited(**old_args[i].get<Subgraph>(), **new_args[i].get<Subgraph>(),
                                      {.mode = contract.mode, .inputs_may_overlap = true}, options);
      own.reason.insert(0, fmt::format("in the {} of {}: ", node.op().params[i].name, describe(node)));
      if (own.verdict != Verdict::verified) found = worse_of(found, own);
    }
  }
  return found;
}

}  // namespace weft::inline v1::detail

namespace weft::inline v1 {

Comparison compare(const Graph& before, const Graph& after, const Contract& contract, const VerifyOptions& options) {
  Comparison found = detail::compare_interfaces(before, after, contract.mode);
  if (found.verdict == Verdict::failed) return found;
  return detail::worse_of(found, detail::compare_runnable(before, after, contract, options));
}

}  // namespace weft::inline v1
