// The ops that only move elements, as copies between views. That is the same on every device.
#pragma once

#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail {

/// It broadcasts and converts.
struct Move {
  View from, to;
};

/// Rounds follow each other. The moves of one round write different elements.
using Rounds = std::vector<std::vector<Move>>;

using Mover = Result<Rounds> (*)(const KernelCall& call);

/// Keyed as a `KernelTable` is.
const std::map<std::string, Mover, std::less<>>& movers();

/// The ops that fill their result with one number, each with its value, or with the name of the parameter that has it.
const std::map<std::string, Arg, std::less<>>& fillers();

inline Arg fill_value(const KernelCall& call) {
  const Arg& entry = *find_by_op(fillers(), call.op);
  return entry.number() ? entry : call.arg(*entry.get<std::string>());
}

}  // namespace weft::inline v1::detail
