// The table of steps from which parallel programs are made. A step describes one member's call of an op. Every member
// rolls the same dice, so the calls of a stage have the same attributes and differ only in their operands.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "../../fuzz/dice.hpp"
#include "weft/ir/builder.hpp"

namespace weft::test {

/// Describes an operand that a step asks for.
struct OperandNeed {
  enum class Use {
    data,       ///< An activation.
    weight,     ///< Usually a parameter.
    statistic,  ///< A buffer of positive numbers.
    ids,        ///< Integers from 0 up to `limit`, which is excluded.
  };

  Use use = Use::data;
  DType dtype = DType::f32;
  Sizes sizes{};
  std::int64_t limit = 2;
  /// Whether all members must get the same value.
  bool is_shared = false;
};

/// One member of a stage, as a step sees it.
struct StageMember {
  Builder& b;
  const OpDef& op;
  fuzz::Dice dice;
  /// The member's position in the stage.
  std::int64_t index;
  /// The main operand, which has the step's `OperandForm`.
  Value x;
  /// The floating dtype of the program.
  DType real;
  /// A batch size, which may be symbolic, for a step that has no main operand.
  Size rows;
  /// Returns this member's value in the stage's next bundle of operands. All members must ask for the same.
  std::function<Value(const OperandNeed&)> operand;
  /// Returns a new input for this member alone, whose shape may therefore differ from member to member.
  std::function<Value(const OperandNeed&)> own;

  /// Returns a number from `low` to `high`, both included.
  std::int64_t between(std::int64_t low, std::int64_t high) { return low + dice.below(high - low + 1); }
  bool flag() { return dice.percent(50); }

  DType dtype() const { return x ? x.dtype() : real; }
  Value data(Sizes sizes) const { return operand({OperandNeed::Use::data, dtype(), std::move(sizes)}); }
  Value mask(Sizes sizes) const { return operand({OperandNeed::Use::data, DType::boolean, std::move(sizes)}); }
  Value weight(Sizes sizes) const { return operand({OperandNeed::Use::weight, dtype(), std::move(sizes)}); }
  Value maybe_weight(Sizes sizes) { return dice.percent(70) ? weight(std::move(sizes)) : Value(); }
  Value statistic(Sizes sizes) const { return operand({OperandNeed::Use::statistic, dtype(), std::move(sizes)}); }
  Value ids(Sizes sizes, std::int64_t limit, DType type = DType::i64) const {
    return operand({OperandNeed::Use::ids, type, std::move(sizes), limit});
  }
};

/// What a step requires of its main operand.
struct OperandForm {
  enum class Shape {
    any,      ///< Sizes may be 0 or symbolic.
    regular,  ///< No size is 0, and only the first of several may be symbolic.
    fixed,    ///< No size is 0 or symbolic.
    absent,   ///< The step has no main operand.
  };
  enum class Elements { floats, integers, any };

  Shape shape = Shape::any;
  std::int64_t min_rank = 0;
  std::int64_t max_rank = 4;
  Elements elements = Elements::floats;
};

struct ParallelStep {
  /// The name of the op that each member calls.
  std::string op;
  /// Tells apart the steps of one op.
  std::string variant;
  OperandForm form;
  /// Draws the arguments of a member's call, and may add other nodes to compute them. Inference may reject the call.
  std::function<CallArgs(StageMember&)> arguments;
  /// The steps of a family share one chance of being drawn, so that the many pointwise ops do not crowd out the rest.
  std::string family;
  /// Whether the results after the first are by-products, such as a saved mean, which models rarely read.
  bool has_by_products = false;
  /// Whether the members can share a group only when their weights are frozen.
  bool needs_freezing = false;
};

/// Returns the steps, with those of a family next to each other.
const std::vector<ParallelStep>& parallel_steps();

}  // namespace weft::test
