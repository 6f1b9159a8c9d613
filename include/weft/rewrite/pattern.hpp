// Patterns describe the nodes that a rule rewrites. A pattern is a tree of ops, in which names capture what was
// matched.
//
// This pattern matches `relu(linear(x, w, b))`, where `w` is constant, `b` is constant or absent, and only the `relu`
// reads the result of the `linear`:
//
//     using namespace weft::pattern;
//     const Pattern linear = op("aten.linear", {"x", constant("w"), maybe(constant("b"))});
//     const Pattern relu = op("aten.relu", {single_use(linear).as("linear")});
//
// Given a `Match m` of that pattern, `m.root()` is the `relu` node, `m.node("linear")` is the `linear` node, `m["x"]`
// is the input of the `linear`, and `m["b"]` is the bias or a null value.
//
// Operand patterns correspond to the op's parameters by position, and a parameter without a pattern matches anything. A
// name that appears twice must match the same argument both times. `either_order` lets the operands of a commutative op
// change places, and `unknown` matches an op that the context does not define.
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

/// The conditions that one argument must meet. Build patterns with the functions in `weft::pattern`.
struct Pattern {
  /// Makes a pattern that matches any argument, including none.
  Pattern() = default;

  /// Makes a pattern that matches any argument except none, and captures the argument under the name `capture`.
  Pattern(const char* capture) : name(capture), needs_value(true) {}

  /// Returns this pattern, changed to capture the matched argument under the name `capture`.
  Pattern as(std::string capture) &&;

  /// The name under which the matched argument is captured. An empty name captures nothing.
  std::string name;
  /// If not empty, the argument must be a result of an op with one of these names.
  std::vector<std::string> ops;
  /// The patterns for the arguments of that op, by position.
  std::vector<Pattern> operands;
  /// If true, the argument must not be none. A literal still matches.
  bool needs_value = false;
  /// If true, none matches, whatever the other fields require.
  bool allows_none = false;
  /// If true, every value in the argument must be constant.
  bool needs_constant = false;
  /// If true, every value in the argument must have at most one use that reads its elements.
  bool needs_single_use = false;
  /// If set, the argument must be a result of an op for which this returns true.
  std::function<bool(const OpDef&)> accepts_op;
  /// If true, the op must be unknown, and otherwise known. This matters only if the pattern restricts the op.
  bool is_unknown = false;
  /// If true, the first two operand patterns may change places in a commutative call.
  bool is_unordered = false;

  /// Returns whether the pattern restricts the op that computes the argument.
  bool is_of_op() const { return !ops.empty() || accepts_op; }

  /// Returns whether a call of `op` can match, judging by the op alone.
  bool matches_op(const OpDef& op) const;
};

namespace pattern {

/// Matches any argument, including none.
Pattern any();

/// Matches a result of any of the named ops, if the arguments of the call match `operands` by position.
Pattern one_of(std::vector<std::string> ops, std::vector<Pattern> operands = {});

/// Matches a result of the named op, if the arguments of the call match `operands` by position.
///
/// `name` must be the op's `OpDef::name`, and not another spelling of it.
Pattern op(std::string name, std::vector<Pattern> operands = {});

/// Matches a result of any known op for which `accepts` returns true, if the arguments match `operands`.
Pattern op_if(std::function<bool(const OpDef&)> accepts, std::vector<Pattern> operands = {});

/// Matches a result of any op that has one of the `roles`, including a host's own ops, if the arguments match
/// `operands`.
Pattern with_role(std::vector<OpRole> roles, std::vector<Pattern> operands = {});

/// Matches a result of an unknown op with this name, if the arguments of the call match `operands` by position. See
/// `Graph::create_unknown`. The name cannot be checked, so a misspelt name matches nothing.
Pattern unknown(std::string name, std::vector<Pattern> operands = {});

/// Matches what `call`, the pattern of an op, matches with its first two operands in either order.
///
/// The operands change places only if both are tensors, and `OpDef::is_commutative` holds for the call. That excludes
/// an `add` with an `alpha`, for example. For an unknown op, the pattern's author vouches for the swap. A rule must
/// read such operands through the names that capture them, and not by their positions in the node.
Pattern either_order(Pattern call);

/// Matches what `inner` matches, if the argument is a literal or a value that `Constness` finds constant.
///
/// A value that is not constant gives a near miss; see `Match::objection`.
Pattern constant(Pattern inner = {});

/// Matches what `inner` matches, if no other use reads the value's elements. Uses of only its metadata do not count.
///
/// A value with other readers gives a near miss; see `Match::objection`.
Pattern single_use(Pattern inner);

/// Matches what `inner` matches, and also none. For none, `Match::arg` returns none for every name in `inner`.
Pattern maybe(Pattern inner);

}  // namespace pattern

/// The result of matching a pattern at a node: the arguments that the pattern's names captured.
class Match {
 public:
  /// Matches `pattern` at the node `root`. Returns none if the ops or the arguments do not have the pattern's
  /// structure.
  ///
  /// If only a `constant` or `single_use` condition fails, a match is still returned, and its `objection` says why. A
  /// root pattern that does not restrict the op matches every node. `pattern` must outlive the match.
  static std::optional<Match> of(const Pattern& pattern, Node root, const Constness& constness);

  /// Returns a match for each order of operands that `pattern::either_order` allows and that fits, the written order
  /// first. Near misses are left out, except for the first if there is no full match. `of` returns the first of these.
  static std::vector<Match> all(const Pattern& pattern, Node root, const Constness& constness);

  /// Returns the node at which the pattern was matched.
  Node root() const { return root_; }

  /// Returns the argument that `name` captured, or none if the name captured nothing or is not in the pattern.
  Arg arg(std::string_view name) const;

  /// Returns the value that `name` captured, or null if the name did not capture a value.
  Value operator[](std::string_view name) const { return arg(name).value_or(Value()); }

  /// Returns the producer of the value that `name` captured, or null if there is no such value or it is a graph input.
  Node node(std::string_view name) const { return (*this)[name].producer(); }

  /// Returns why the match is only a near miss, or an empty string for a full match.
  ///
  /// In a near miss, the structure matches but a `constant` or `single_use` condition fails. `apply_rules` does not
  /// call the rule for a near miss, and reports this text as the reason for declining.
  const std::string& objection() const { return objection_; }

 private:
  using Capture = std::pair<std::string_view, Arg>;

  Match(Node root, const Constness& constness) : root_(root), constness_(&constness) {}

  bool match_node(const Pattern& pattern, Node node);
  bool match_arg(const Pattern& pattern, const Arg& given);
  bool next_is_swapped();

  Node root_;
  const Constness* constness_;
  std::vector<Capture> captures_;
  std::string objection_;
  /// For each commutative call in the order in which matching meets them, whether its operands change places.
  std::vector<bool> swaps_;
  std::size_t swaps_used_ = 0;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/rewrite/pattern_impl.hpp"
#endif
