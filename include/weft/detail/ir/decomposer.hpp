// Replaces the nodes that a back end cannot run with their decompositions, and those in turn, until it can run them
// all. Commit, the `legalize` pass and the executors all decompose through this class, and differ only in which nodes
// they take as they are.
#pragma once

#include "weft/detail/ir/inference.hpp"
#include "weft/ir/builder.hpp"

namespace weft::inline v1::detail {

/// Drops those of the unplaced `nodes` that have no effects and that none of the `wanted` values needs.
inline void drop_unneeded(std::vector<Node>& nodes, const Values& wanted) {
  std::unordered_set<std::uint32_t> needed;
  for (const Value value : wanted) needed.insert(value.producer().id().index);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (node->effects().any()) needed.insert(node->id().index);
    if (!needed.contains(node->id().index)) continue;
    for (const Value operand : node->operands()) needed.insert(operand.producer().id().index);
  }
  std::erase_if(nodes, [&](Node node) { return !needed.contains(node.id().index); });
}

class Decomposer final : private Builder {
 public:
  /// Is offered each new node, unplaced and in an order in which the nodes can run. It either takes the node and
  /// returns the values that stand for the node's results, or returns the reason why the back end cannot run the node.
  using Take = FunctionRef<Result<Values>(Node)>;

  Decomposer(Graph& target, Take take) : Builder(target), take_(take) {}

  /// Offers the unplaced `nodes` in order, and decomposes those that are refused. Returns what then stands for the
  /// `wanted` values.
  Result<Values> offer(std::vector<Node> nodes, Values wanted) {
    drop_unneeded(nodes, wanted);
    Substitutes substitutes;
    for (const Node original : nodes) {
      WEFT_ASSIGN(const Node current, with_substitutes(original, substitutes));
      Result<Values> results = take_(current);
      if (!results) results = decompose_refused(current, results.error());
      WEFT_TRY(results);
      for (std::size_t i = 0; i < results->size(); ++i) {
        if ((*results)[i] != original.result(i)) substitutes.emplace(original.result(i), (*results)[i]);
      }
    }
    for (Value& value : wanted) {
      if (!value) continue;
      WEFT_ASSIGN(value, substitute(value, substitutes));
    }
    return wanted;
  }

  /// Offers the decomposition of `call`, and returns a value for each result. The value is null for a result that the
  /// decomposition leaves out, which must then have no uses.
  Result<Values> decompose(Node call) {
    if (!call.op().decompose) return unsupported("{} has no decomposition", call.op().name);
    if (std::ranges::count(open_, &call.op()) > 0) return unsupported("{} would need itself", call.op().name);
    const std::size_t first_new = graph().checkpoint().values;
    Values results = call.op().decompose(*this, call);
    WEFT_TRY(status());
    if (results.size() != call.result_count())
      return unsupported("{} has no decomposition with these arguments", call.op().name);
    WEFT_TRY(check_results(call, results, first_new));
    open_.push_back(&call.op());
    Result<Values> offered = offer(std::exchange(made_, {}), std::move(results));
    open_.pop_back();
    return offered;
  }

 private:
  using Substitutes = std::map<ValueId, Value>;

  void place(Node made) override { made_.push_back(made); }

  /// The error gives the first reason and the last, and leaves out the steps between them.
  Result<Values> decompose_refused(Node call, const Error& refusal) {
    if (!call.op().decompose || std::ranges::count(open_, &call.op()) > 0) return refusal;
    Result<Values> results = decompose(call);
    if (results || !open_.empty()) return results;
    return unsupported("{}, and its decomposition fails: {}", refusal.message, results.error().message);
  }

  /// Checks the types of a decomposition's results, and gives a storage of its own to each result that must have one.
  /// The values from the index `first_new` on are those that the decomposition has made.
  Status check_results(Node call, Values& results, std::size_t first_new) {
    const auto is_new = [&](Value value) { return value.id().index >= first_new; };
    std::set<ValueId> storages;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Value old = call.result(i);
      Value& result = results[i];
      if (call.is_placed() && old.use_count() == 0 && !call.effects().any()) result = {};
      if (!result && old.use_count() > 0) return left_out(old);
      if (!result) continue;
      if (!graph().owns(result) || types_conflict(old.type(), result.type()))
        return invalid("the decomposition of {} gives {} for {}", call.op().name, to_string(result.type()),
                       to_string(old.type()));
      Value root = result;
      while (is_new(root) && root.base()) root = root.base();
      if (old.base() && root != old.base())
        return unsupported("the decomposition of {} gives no view of the operand", call.op().name);
      const bool needs_storage = old.is_tensor() && old.aliasing() == Aliasing::fresh;
      if (needs_storage && (!is_new(root) || root.input() || !storages.insert(root).second)) result = clone(result);
    }
    return status();
  }

  static Error left_out(Value result) {
    return unsupported("the decomposition of {} leaves out a result that is used", result.producer().op().name);
  }

  static Result<Value> substitute(Value value, const Substitutes& substitutes) {
    const auto found = substitutes.find(value);
    if (found == substitutes.end()) return value;
    return found->second ? Result<Value>(found->second) : left_out(value);
  }

  /// Returns `call`, or a new node like it if any of its operands has a substitute.
  Result<Node> with_substitutes(Node call, const Substitutes& substitutes) {
    bool changes = false, keeps_types = true;
    for (const Value operand : call.operands()) {
      WEFT_ASSIGN(const Value now, substitute(operand, substitutes));
      changes |= now != operand;
      keeps_types &= now.type() == operand.type();
    }
    if (!changes) return call;
    Arg args = call.args();
    args.for_each_leaf([&](Arg& leaf) {
      if (leaf.get<Value>()) leaf = *substitute(*leaf.get<Value>(), substitutes);
    });
    // The old types may have layouts that inference cannot derive.
    std::vector<Type> types;
    for (const Value result : call.results()) types.push_back(result.type());
    return mutable_graph().create(call.op(), {args.items().begin(), args.items().end()},
                                  keeps_types ? &types : nullptr);
  }

  Take take_;
  /// The nodes that the running decomposition has built.
  std::vector<Node> made_;
  /// The ops whose decompositions are being offered, outermost first. An op may appear only once, so this list bounds
  /// the recursion.
  std::vector<const OpDef*> open_;
};

}  // namespace weft::inline v1::detail
