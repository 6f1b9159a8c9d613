// Describes how a functional node could run in place, in the same terms for every kind of op other than a scatter.
//
// This file also finds the in-place forms of `clone`, and of the ops whose `OpDef` says how they run in place: by
// calling an in-place twin, or by dropping items from a list of operands to clone.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/reinplace/in_place.hpp"

namespace weft::inline v1::passes::detail {

/// The pass's decision for one node: which of its updates are made in place, and on which operands.
struct InPlaceCall {
  /// For each update of the `InPlaceForm`, whether that update is made in place.
  std::vector<bool> in_place;
  /// The operands to use instead of the node's own. An operand that overlaps a target has been replaced with a clone.
  Values operands;

  /// Returns the node's arguments with `operands` substituted.
  std::vector<Arg> args_of(Node node) const {
    Arg args = node.args();
    auto next = operands.begin();
    args.for_each_leaf([&](Arg& leaf) {
      if (leaf.get<Value>()) leaf = *next++;
    });
    return args.items();
  }
};

/// The updates that a node could make in place, and a function that builds the in-place call.
struct InPlaceForm {
  std::vector<InPlaceUpdate> updates;
  /// Replaces all of the node's results. This function is called only if at least one update is made in place.
  std::function<void(Rewrite&, const InPlaceCall&)> build;
  /// Whether an operand that overlaps a target may be cloned. That pays only if the functional node copies its targets,
  /// so that a small copy replaces a larger one.
  bool may_copy_operands = true;
};

/// Returns the index of each argument's first operand, followed by the total number of operands.
inline std::vector<std::size_t> operand_starts(const std::vector<Arg>& args) {
  std::vector<std::size_t> starts{0};
  for (const Arg& arg : args) {
    starts.push_back(starts.back());
    arg.for_each_leaf([&](const Arg& leaf) { starts.back() += leaf.get<Value>() ? 1 : 0; });
  }
  return starts;
}

/// Replaces a foreach node with one call of the twin for the members that are updated in place, and one call of the
/// functional op for the other members.
inline void build_foreach(Node node, const OpDef& twin, const InPlaceCall& call, Rewrite& rw) {
  const std::vector<Arg> args = call.args_of(node);
  const auto members = [&](bool in_place) {
    CallArgs selected;
    for (std::size_t p = 0; p < args.size(); ++p) {
      Arg::List items;
      for (std::size_t i = 0; i < args[p].items().size(); ++i) {
        if (call.in_place[i] == in_place) items.push_back(args[p].items()[i]);
      }
      selected.emplace_back(twin.params[p].list ? Arg(std::move(items)) : args[p]);
    }
    return selected;
  };
  const auto functional_count = static_cast<std::size_t>(std::ranges::count(call.in_place, false));
  const Values computed = functional_count > 0 ? rw.call(node.op().name, members(false), functional_count) : Values();
  rw.node(twin.name, members(true));
  auto next = computed.begin();
  for (std::size_t i = 0; i < call.in_place.size(); ++i)
    rw.replace(node.result(i), call.in_place[i] ? call.operands[i] : *next++);
}

/// Replaces the node with a call of its twin. A target that cannot be written is copied first, so that the call stays a
/// single call, as a collective must on every rank.
inline void build_twin(Node node, const OpDef& twin, const std::vector<InPlaceUpdate>& updates, InPlaceCall call,
                       Rewrite& rw) {
  Values targets;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    Value& target = call.operands[updates[i].operand];
    if (!call.in_place[i]) target = copy_like(rw, updates[i].result, target);
    targets.push_back(target);
  }
  const std::vector<Arg> args = call.args_of(node);
  const Node made = rw.node(twin.name, {args.begin(), args.end()});
  rw.replace(node, made && made.result_count() == targets.size() ? made.results() : targets);
}

/// f(x, …) = f_(x, …), with one update for each operand that the twin writes. Returns nothing if the op has no twin
/// that fits the node.
inline std::optional<InPlaceForm> twin_form(Node node) {
  const OpDef* twin = node.op().in_place_twin.empty() ? nullptr : node.context().find_op(node.op().in_place_twin);
  if (!twin || twin->params.size() != node.op().params.size() || node.effects().writes) return std::nullopt;
  const std::vector<std::size_t> starts = operand_starts(node.args());
  std::vector<InPlaceUpdate> updates;
  for (std::size_t p = 0; p < twin->params.size(); ++p) {
    for (std::size_t i = starts[p]; twin->params[p].written && i < starts[p + 1]; ++i) updates.push_back({i});
  }
  if (updates.size() != node.result_count()) return std::nullopt;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    const Value target = node.operand(updates[i].operand), result = updates[i].result = node.result(i);
    if (!target.is_tensor() || !result.is_tensor() || result.aliasing() != Aliasing::fresh) return std::nullopt;
    // A collective pairs elements across ranks by their position in memory, and a random op draws in memory order.
    if (node.effects().ordered && !is_contiguous(target.meta()))
      updates[i].decline_reason = describe(target) + " is not contiguous";
  }
  if (node.has_role(OpRole::foreach))
    return InPlaceForm{updates, [=](Rewrite& rw, const InPlaceCall& call) { build_foreach(node, *twin, call, rw); },
                       false};
  return InPlaceForm{updates, [=](Rewrite& rw, const InPlaceCall& call) { build_twin(node, *twin, updates, call, rw); },
                     node.op().family != OpFamily::pointwise};
}

/// x * y = y.mul_(x), and likewise for a sum. Returns nothing unless `x` is broadcast, so that only `y` can be written.
inline std::optional<InPlaceForm> commuted_form(Node node) {
  const bool commutes = node.is("aten.mul.Tensor") || (node.is("aten.add.Tensor") && node.arg("alpha").number() == 1.0);
  const Value x = node.operand(0), y = node.operand(1);
  if (!commutes || !y || !y.is_tensor() || x.sizes() == y.sizes() || y.sizes() != node.result().sizes())
    return std::nullopt;
  const auto build = [=](Rewrite& rw, const InPlaceCall& call) {
    rw.replace(node, rw(node.op().in_place_twin, {call.operands[1], call.operands[0]}));
  };
  return InPlaceForm{{{1, node.result()}}, build, false};
}

/// clone(x) = x, which is an update that writes nothing itself. A clone that changes the strides has no such form,
/// because changing them is its purpose.
inline std::optional<InPlaceForm> clone_form(Node node) {
  if (!node.is("aten.clone") || !same_strides(node.operand(0).meta(), node.result().meta())) return std::nullopt;
  return InPlaceForm{{{0, node.result()}},
                     [=](Rewrite& rw, const InPlaceCall& call) { rw.replace(node, call.operands[0]); }};
}

/// Returns the update that the node would make in place if it were called with `args`. Returns nothing unless there is
/// exactly one such update.
inline std::optional<InPlaceUpdate> update_made_with(Node node, std::vector<Arg> args) {
  const Result<Inferred> inferred = infer(node.op(), args);
  if (!inferred || inferred->results.size() != node.result_count()) return std::nullopt;
  const Values operands = node.operands();
  std::vector<InPlaceUpdate> updates;
  for (std::size_t i = 0; i < node.result_count(); ++i) {
    const auto base = std::ranges::find(operands, inferred->results[i].base);
    if (node.result(i).aliasing() == Aliasing::fresh && base != operands.end())
      updates.push_back({static_cast<std::size_t>(base - operands.begin()), node.result(i)});
  }
  return updates.size() == 1 ? std::optional(updates[0]) : std::nullopt;
}

/// Returns the form of an op with an `OpDef::clone_list`, with one update for each item of that list. weft cannot
/// interpret the items, so it drops each item in turn and lets inference show which operand is then written.
inline std::optional<InPlaceForm> clone_list_form(Node node) {
  const std::optional<std::size_t> list =
      node.op().clone_list.empty() ? std::nullopt : node.op().param_index(node.op().clone_list);
  if (!list) return std::nullopt;
  const auto without = [index = *list](std::vector<Arg> args, const std::vector<bool>& dropped) {
    Arg::List kept;
    for (std::size_t i = 0; i < dropped.size(); ++i) {
      if (!dropped[i]) kept.push_back(args[index].items()[i]);
    }
    args[index] = std::move(kept);
    return args;
  };
  const std::vector<Arg> given = node.args();
  InPlaceForm form{.updates = {}, .build = {}, .may_copy_operands = false};
  for (std::size_t i = 0; i < given[*list].items().size(); ++i) {
    std::vector<bool> dropped(given[*list].items().size());
    dropped[i] = true;
    const std::optional<InPlaceUpdate> update = update_made_with(node, without(given, dropped));
    if (!update) return std::nullopt;
    form.updates.push_back(*update);
  }
  form.build = [=](Rewrite& rw, const InPlaceCall& call) {
    const std::vector<Arg> args = without(call.args_of(node), call.in_place);
    rw.replace(node, rw.call(node.op().name, {args.begin(), args.end()}, node.result_count()));
  };
  return form;
}

}  // namespace weft::inline v1::passes::detail
