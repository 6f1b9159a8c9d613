#pragma once

#include "weft/rewrite/pattern.hpp"

namespace weft::inline v1 {
namespace detail {

/// Whether the first two of the node's `args` are different tensors that may change places.
inline bool may_swap_operands(Node node, const std::vector<Arg>& args) {
  const auto is_tensor = [](const Arg& arg) { return arg.get<Value>() && arg.get<Value>()->is_tensor(); };
  const OpDef& op = node.op();
  return args.size() >= 2 && is_tensor(args[0]) && is_tensor(args[1]) && args[0] != args[1] &&
         (!op.is_known() || (op.is_commutative && op.is_commutative(node)));
}

}  // namespace detail

WEFT_INLINE Pattern Pattern::as(std::string capture) && {
  name = std::move(capture);
  return std::move(*this);
}

WEFT_INLINE bool Pattern::matches_op(const OpDef& op) const {
  if (!is_of_op()) return true;
  return op.is_known() != is_unknown && (ops.empty() || std::ranges::count(ops, op.name) > 0) &&
         (!accepts_op || accepts_op(op));
}

namespace pattern {

WEFT_INLINE Pattern any() { return {}; }

WEFT_INLINE Pattern one_of(std::vector<std::string> ops, std::vector<Pattern> operands) {
  Pattern made;
  made.ops = std::move(ops);
  made.operands = std::move(operands);
  return made;
}

WEFT_INLINE Pattern op(std::string name, std::vector<Pattern> operands) {
  return one_of({std::move(name)}, std::move(operands));
}

WEFT_INLINE Pattern op_if(std::function<bool(const OpDef&)> accepts, std::vector<Pattern> operands) {
  Pattern made = one_of({}, std::move(operands));
  made.accepts_op = std::move(accepts);
  return made;
}

WEFT_INLINE Pattern with_role(std::vector<OpRole> roles, std::vector<Pattern> operands) {
  return op_if([roles = std::move(roles)](const OpDef& op) { return std::ranges::count(roles, op.role) > 0; },
               std::move(operands));
}

WEFT_INLINE Pattern unknown(std::string name, std::vector<Pattern> operands) {
  Pattern made = op(std::move(name), std::move(operands));
  made.is_unknown = true;
  return made;
}

WEFT_INLINE Pattern either_order(Pattern call) {
  call.is_unordered = true;
  return call;
}

WEFT_INLINE Pattern constant(Pattern inner) {
  inner.needs_constant = inner.needs_value = true;
  return inner;
}

WEFT_INLINE Pattern single_use(Pattern inner) {
  inner.needs_single_use = true;
  return inner;
}

WEFT_INLINE Pattern maybe(Pattern inner) {
  inner.allows_none = true;
  return inner;
}

}  // namespace pattern

WEFT_INLINE std::optional<Match> Match::of(const Pattern& pattern, Node root, const Constness& constness) {
  std::vector<Match> matches = all(pattern, root, constness);
  return matches.empty() ? std::nullopt : std::optional(std::move(matches[0]));
}

/// A capture in one branch of the pattern can decide the order in another, so the orders are tried in combination.
/// Each try keeps the choices of the try before, up to the last one that was not yet a swap.
WEFT_INLINE std::vector<Match> Match::all(const Pattern& pattern, Node root, const Constness& constness) {
  std::vector<Match> matches;
  for (std::vector<bool> swaps;; swaps.back() = true) {
    Match match(root, constness);
    match.swaps_ = std::move(swaps);
    const bool fits =
        root.result_count() > 0 ? match.match_arg(pattern, root.result()) : match.match_node(pattern, root);
    swaps = std::move(match.swaps_);
    if (fits && match.objection_.empty() && !matches.empty() && !matches[0].objection_.empty()) matches.clear();
    if (fits && (match.objection_.empty() || matches.empty())) matches.push_back(std::move(match));
    while (!swaps.empty() && swaps.back()) swaps.pop_back();
    if (swaps.empty()) return matches;
  }
}

WEFT_INLINE bool Match::next_is_swapped() {
  if (swaps_used_ == swaps_.size()) swaps_.push_back(false);
  return swaps_[swaps_used_++];
}

WEFT_INLINE Arg Match::arg(std::string_view name) const {
  const auto found = std::ranges::find(captures_, name, &Capture::first);
  return found == captures_.end() ? Arg() : found->second;
}

WEFT_INLINE bool Match::match_node(const Pattern& pattern, Node node) {
  // A null node reads as a call of an unknown op, but stands for an input or a literal.
  if (!pattern.matches_op(node.op()) || (pattern.is_of_op() && !node)) return false;
  if (!pattern.is_of_op() || pattern.operands.empty()) return true;
  std::vector<Arg> args = node.args();
  if (pattern.is_unordered && detail::may_swap_operands(node, args) && next_is_swapped()) std::swap(args[0], args[1]);
  for (std::size_t i = 0; i < pattern.operands.size(); ++i) {
    if (!match_arg(pattern.operands[i], i < args.size() ? args[i] : Arg())) return false;
  }
  return true;
}

WEFT_INLINE bool Match::match_arg(const Pattern& pattern, const Arg& given) {
  if (given.is_none() && !pattern.allows_none && (pattern.needs_value || pattern.is_of_op())) return false;
  if (!given.is_none() && !match_node(pattern, given.value_or(Value()).producer())) return false;
  given.for_each_leaf([&](const Arg& leaf) {
    const Value item = leaf.value_or(Value());
    if (!item || !objection_.empty()) return;
    if (pattern.needs_constant && !constness_->is_constant(item)) {
      objection_ = describe(item) + " is not constant";
    } else if (pattern.needs_single_use && item.data_use_count() > 1) {
      objection_ = describe(item) + " has other users";
    }
  });
  if (pattern.name.empty()) return true;
  const auto earlier = std::ranges::find(captures_, pattern.name, &Capture::first);
  if (earlier != captures_.end()) return earlier->second == given;
  captures_.emplace_back(pattern.name, given);
  return true;
}

}  // namespace weft::inline v1
