// Copies, casts, joins, fills, and the rearrangements that are a few copies.
#include "exec/kernel/moves.hpp"

#include "exec/tuned/tuned.hpp"
#include "weft/detail/ops/rearrangements.hpp"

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

/// Only the borders are filled, so that no element is written twice.
bool lower_pad(Lowering& lowering, const KernelCall& call) {
  View x = call.tensor(0), y = call.result();
  const Arg::List& amounts = call.args[1].items();
  const auto crops = [](const Arg& amount) { return *amount.get<std::int64_t>() < 0; };
  if (padding_mode(call.op, call.arg("mode")) != "constant" || std::ranges::any_of(amounts, crops) || x.numel() == 0)
    return false;
  for (std::int64_t pair = 0; pair < std::ssize(amounts) / 2; ++pair) {
    const std::int64_t d = y.rank() - 1 - pair, start = *amounts[2 * pair].get<std::int64_t>(),
                       end = start + x.sizes[d];
    for (const View& border : {y.narrowed(d, 0, start), y.narrowed(d, end, y.sizes[d] - end)}) {
      if (border.numel() > 0 && !add_fill(lowering, border, call.arg("value"))) return false;
    }
    y = y.narrowed(d, start, x.sizes[d]);
  }
  return lowering.copy(x, y) != nullptr;
}

/// Each dimension of the result is split in two, and the operand is broadcast along the outer one.
bool lower_repeat(Lowering& lowering, const KernelCall& call) {
  View x = call.tensor(0), y = call.result();
  while (x.rank() < y.rank()) x = x.unsqueezed(0);
  for (std::int64_t d = y.rank() - 1; d >= 0; --d) {
    y = y.unflattened(d, y.sizes[d] / x.sizes[d]);
    x = x.unsqueezed(d);
  }
  return lowering.copy(x, y) != nullptr;
}

/// Each shifted dimension is cut in two parts, which change places.
bool lower_roll(Lowering& lowering, const KernelCall& call) {
  const Arg::List dims = call.arg("dims").items(), shifts = call.arg("shifts").items();
  constexpr std::size_t most_dims = 4;
  if (dims.empty() || call.result().rank() == 0 || dims.size() > most_dims) return false;
  std::vector<Move> moves{{call.tensor(0), call.result()}};
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (std::ranges::count(dims, dims[i]) > 1) return false;
    const std::int64_t d = *dims[i].get<std::int64_t>(), size = call.result().sizes[d];
    const std::int64_t shift = (*shifts[i].get<std::int64_t>() % size + size) % size;
    for (const auto& [from, to] : std::exchange(moves, {})) {
      moves.push_back({from.narrowed(d, 0, size - shift), to.narrowed(d, shift, size - shift)});
      if (shift > 0) moves.push_back({from.narrowed(d, size - shift, shift), to.narrowed(d, 0, shift)});
    }
  }
  return std::ranges::all_of(moves, [&](const Move& move) { return lowering.copy(move.from, move.to) != nullptr; });
}

}  // namespace

void add_tuned_moves(LowerTable& table) {
  for (const auto& [name, mover] : movers()) table[name] = lower_moves;
  for (const auto& [name, value] : fillers()) {
    table[name] = [](Lowering& lowering, const KernelCall& call) {
      return add_fill(lowering, call.result(), fill_value(call));
    };
  }
  table["pad"] = table["constant_pad_nd"] = lower_pad;
  table["repeat"] = lower_repeat;
  table["roll"] = lower_roll;
}

}  // namespace weft::inline v1::detail
