// Copies, casts, joins, fills, and the rearrangements that are a few copies.
#include "exec/kernel/moves.hpp"

#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

bool lower_moves(Lowering& lowering, const KernelCall& call) {
  const Result<Rounds> rounds = (*find_by_op(movers(), call.op))(call);
  if (!rounds) return false;
  for (const std::vector<Move>& moves : *rounds) {
    for (const auto& [from, to] : moves) {
      if (to.numel() == 0) continue;
      Task* const task = may_run_in_any_order(from, to) ? lowering.copy(from, to) : nullptr;
      if (!task) return false;
      task->overwrites = &moves != rounds->data();
    }
  }
  return true;
}

bool add_fill(Lowering& lowering, const View& result, const Arg& number) {
  const std::optional<MapOperand> value = fill_operand(number, result.dtype);
  if (!value || !has_distinct_elements(result)) return false;
  lowering.map(Formula::identity, result, {*value}, std::holds_alternative<std::int64_t>(*value));
  return true;
}

bool lower_pieces(Lowering& lowering, const KernelCall& call) {
  const std::optional<MovesAndFills> pieces = (*find_by_op(piecewise_ops(), call.op))(call);
  const auto fill = [&](const View& border) { return add_fill(lowering, border, call.arg("value")); };
  const auto copy = [&](const Move& move) { return lowering.copy(move.from, move.to) != nullptr; };
  return pieces && std::ranges::all_of(pieces->borders, fill) && std::ranges::all_of(pieces->moves, copy);
}

}  // namespace

void add_tuned_moves(LowerTable& table) {
  for (const auto& [name, mover] : movers()) table[name] = lower_moves;
  for (const auto& [name, value] : fillers()) {
    table[name] = [](Lowering& lowering, const KernelCall& call) {
      return add_fill(lowering, call.result(), fill_value(call));
    };
  }
  for (const auto& [name, cut] : piecewise_ops()) table[name] = lower_pieces;
}

}  // namespace weft::inline v1::detail
