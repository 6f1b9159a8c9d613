// Patterns are data: trees of ops whose leaves name what they match.
//
//     using namespace weft::pattern;
//     op("aten.relu", {single_use(op("aten.linear", {"x", constant("w"), maybe(constant("b"))}).as("linear"))})
//
// Operand patterns go by parameter position, and missing ones match anything. A name that stands twice must match the
// same thing twice.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/analysis/constness.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1 {

struct Pattern {
  /// Matches any argument.
  Pattern() = default;
  /// Matches any argument but none, and names it.
  Pattern(const char* capture) : name(capture), needs_value(true) {}

  /// The same pattern, naming what it matches.
  Pattern as(std::string capture) && {
    name = std::move(capture);
    return std::move(*this);
  }

  std::string name;
  /// If there are any, the argument must be a result of one of them.
  std::vector<std::string> ops;
  std::vector<Pattern> operands;
  bool needs_value = false;
  bool allows_none = false;
  bool needs_constant = false;
  bool needs_single_use = false;
};

namespace pattern {

inline Pattern any() { return {}; }

inline Pattern one_of(std::vector<std::string> ops, std::vector<Pattern> operands = {}) {
  Pattern made;
  made.ops = std::move(ops);
  made.operands = std::move(operands);
  return made;
}

inline Pattern op(std::string name, std::vector<Pattern> operands = {}) {
  return one_of({std::move(name)}, std::move(operands));
}

/// A literal, or a value that `Constness` finds constant.
inline Pattern constant(Pattern inner = {}) {
  inner.needs_constant = inner.needs_value = true;
  return inner;
}

/// Nothing else reads the value's elements.
inline Pattern single_use(Pattern inner) {
  inner.needs_single_use = true;
  return inner;
}

/// None matches too, and is then what the name stands for.
inline Pattern maybe(Pattern inner) {
  inner.allows_none = true;
  return inner;
}

}  // namespace pattern

class Match {
 public:
  /// None if the ops differ from the pattern's. A root pattern without ops matches every node.
  static std::optional<Match> of(const Pattern& pattern, Node root, const Constness& constness) {
    Match match(root, constness);
    const bool fits =
        root.result_count() > 0 ? match.match_arg(pattern, root.result()) : match.match_node(pattern, root);
    return fits ? std::optional(std::move(match)) : std::nullopt;
  }

  Node root() const { return root_; }

  /// What `name` matched; none if the pattern has no such name.
  Arg arg(std::string_view name) const {
    const auto found = std::ranges::find(captures_, name, &Capture::first);
    return found == captures_.end() ? Arg() : found->second;
  }
  /// The same as a value; null if it is none.
  Value operator[](std::string_view name) const { return arg(name).value_or(Value()); }
  Node node(std::string_view name) const { return (*this)[name] ? (*this)[name].producer() : Node(); }

  /// Empty, unless the ops fit but a `constant` or `single_use` does not. That near miss is worth a remark.
  const std::string& objection() const { return objection_; }

 private:
  using Capture = std::pair<std::string_view, Arg>;

  Match(Node root, const Constness& constness) : root_(root), constness_(&constness) {}

  bool match_node(const Pattern& pattern, Node node) {
    if (pattern.ops.empty()) return true;
    if (std::ranges::none_of(pattern.ops, [&](const std::string& name) { return node.is(name); })) return false;
    if (pattern.operands.empty()) return true;
    const std::vector<Arg> args = node.args();
    for (std::size_t i = 0; i < pattern.operands.size(); ++i) {
      if (!match_arg(pattern.operands[i], i < args.size() ? args[i] : Arg())) return false;
    }
    return true;
  }

  bool match_arg(const Pattern& pattern, const Arg& given) {
    if (given.is_none()) return pattern.allows_none || (!pattern.needs_value && pattern.ops.empty());
    const Value value = given.value_or(Value());
    if (!match_node(pattern, value ? value.producer() : Node())) return false;
    given.for_each_leaf([&](const Arg& leaf) {
      if (leaf.get<Value>() && objection_.empty()) check_conditions(pattern, *leaf.get<Value>());
    });
    if (pattern.name.empty()) return true;
    if (const Arg earlier = arg(pattern.name); !earlier.is_none()) return earlier == given;
    captures_.emplace_back(pattern.name, given);
    return true;
  }

  void check_conditions(const Pattern& pattern, Value value) {
    if (pattern.needs_constant && !constness_->is_constant(value)) {
      objection_ = describe(value) + " is not constant";
    } else if (pattern.needs_single_use && value.data_use_count() > 1) {
      objection_ = describe(value) + " has other users";
    }
  }

  Node root_;
  const Constness* constness_;
  std::vector<Capture> captures_;
  std::string objection_;
};

}  // namespace weft::inline v1
