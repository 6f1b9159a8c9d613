#pragma once

#include "weft/rewrite/pattern.hpp"

namespace weft::inline v1 {

WEFT_INLINE Pattern Pattern::as(std::string capture) && {
  name = std::move(capture);
  return std::move(*this);
}

WEFT_INLINE bool Pattern::matches_op(const OpDef& op) const {
  if (!is_of_op()) return true;
  return op.is_known() && (ops.empty() || std::ranges::count(ops, op.name) > 0) && (!accepts_op || accepts_op(op));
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
  Match match(root, constness);
  const bool fits = root.result_count() > 0 ? match.match_arg(pattern, root.result()) : match.match_node(pattern, root);
  return fits ? std::optional(std::move(match)) : std::nullopt;
}

WEFT_INLINE Arg Match::arg(std::string_view name) const {
  const auto found = std::ranges::find(captures_, name, &Capture::first);
  return found == captures_.end() ? Arg() : found->second;
}

WEFT_INLINE bool Match::match_node(const Pattern& pattern, Node node) {
  if (!pattern.matches_op(node.op())) return false;
  if (!pattern.is_of_op() || pattern.operands.empty()) return true;
  const std::vector<Arg> args = node.args();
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
