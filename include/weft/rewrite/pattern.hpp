// Patterns are data: trees of ops whose leaves name what they match.
//
//     using namespace weft::pattern;
//     op("aten.relu", {single_use(op("aten.linear", {"x", constant("w"), maybe(constant("b"))}).as("linear"))})
//
// Operand patterns go by parameter position, and missing ones match anything. A name that stands twice must match the
// same thing twice.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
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
  Pattern as(std::string capture) &&;

  std::string name;
  /// If there are any, the argument must be a result of one of them.
  std::vector<std::string> ops;
  std::vector<Pattern> operands;
  bool needs_value = false;
  bool allows_none = false;
  bool needs_constant = false;
  bool needs_single_use = false;
  /// If set, the argument must be a result of an op for which this returns true.
  std::function<bool(const OpDef&)> accepts_op;

  /// Whether the pattern restricts the op that computes the argument.
  bool is_of_op() const { return !ops.empty() || accepts_op; }
  /// Whether a call of `op` can match, as far as the op alone tells.
  bool matches_op(const OpDef& op) const;
};

namespace pattern {

Pattern any();

Pattern one_of(std::vector<std::string> ops, std::vector<Pattern> operands = {});

Pattern op(std::string name, std::vector<Pattern> operands = {});

/// Matches a result of any known op for which `accepts` returns true.
Pattern op_if(std::function<bool(const OpDef&)> accepts, std::vector<Pattern> operands = {});

/// Matches a result of any op that has one of the roles, including a host's own.
Pattern with_role(std::vector<OpRole> roles, std::vector<Pattern> operands = {});

/// A literal, or a value that `Constness` finds constant.
Pattern constant(Pattern inner = {});

/// Nothing else reads the value's elements.
Pattern single_use(Pattern inner);

/// None matches too, and is then what the name stands for.
Pattern maybe(Pattern inner);

}  // namespace pattern

class Match {
 public:
  /// None if the ops differ from the pattern's. A root pattern without ops matches every node.
  static std::optional<Match> of(const Pattern& pattern, Node root, const Constness& constness);

  Node root() const { return root_; }

  /// What `name` matched; none if the pattern has no such name.
  Arg arg(std::string_view name) const;
  /// The same as a value; null if it is none.
  Value operator[](std::string_view name) const { return arg(name).value_or(Value()); }
  Node node(std::string_view name) const { return (*this)[name] ? (*this)[name].producer() : Node(); }

  /// Empty, unless the ops fit but a `constant` or `single_use` does not. That near miss is worth a remark.
  const std::string& objection() const { return objection_; }

 private:
  using Capture = std::pair<std::string_view, Arg>;

  Match(Node root, const Constness& constness) : root_(root), constness_(&constness) {}

  bool match_node(const Pattern& pattern, Node node);
  bool match_arg(const Pattern& pattern, const Arg& given);
  void check_conditions(const Pattern& pattern, Value value);

  Node root_;
  const Constness* constness_;
  std::vector<Capture> captures_;
  std::string objection_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/pattern_impl.hpp"
#endif
