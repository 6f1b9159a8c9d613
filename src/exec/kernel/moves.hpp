// Describes the ops that only move elements as copies between views. The description is the same for every device.
#pragma once

#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail {

/// A copy that broadcasts and converts `from` into `to`.
struct Move {
  View from, to;
};

/// Rounds run one after another. The moves within a round write different elements, so they may run in any order.
using Rounds = std::vector<std::vector<Move>>;

using Mover = Result<Rounds> (*)(const KernelCall& call);

/// The `Mover` of each op that only moves elements, keyed like a `KernelTable`.
const std::map<std::string, Mover, std::less<>>& movers();

/// Moves and fills that together write each element of a result once. None of them is empty.
struct MovesAndFills {
  std::vector<Move> moves{};
  /// The parts that get the call's `value`.
  std::vector<View> borders{};
};

/// Takes a call whose result is not empty. Returns nothing for a form of the op that needs more than a few pieces.
using CutIntoPieces = std::optional<MovesAndFills> (*)(const KernelCall& call);

/// The rearrangements whose usual forms are a few pieces, keyed like a `KernelTable`.
const std::map<std::string, CutIntoPieces, std::less<>>& piecewise_ops();

/// The ops that fill their result with one number. Each op maps to the number, or to the name of the parameter that
/// holds the number.
const std::map<std::string, Arg, std::less<>>& fillers();

inline Arg fill_value(const KernelCall& call) {
  const Arg& entry = *find_by_op(fillers(), call.op);
  return entry.number() ? entry : call.arg(*entry.get<std::string>());
}

}  // namespace weft::inline v1::detail
