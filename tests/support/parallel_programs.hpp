// Seeded random programs in which several members go through the same stages side by side. A bundle is one value for
// each member. Each stage applies a step of parallel_steps.hpp to bundles of operands.
#pragma once

#include <cstdint>

#include "support/parallel_steps.hpp"

namespace weft::test {

/// Where the values of a bundle come from.
enum class OperandSource {
  shared,   ///< All members have the same value.
  loose,    ///< Each member has an input or a weight of its own.
  stacked,  ///< The values are consecutive pieces of one tensor, along any axis.
  picked,   ///< The values are a subset, a permutation, a stride or repeats of an earlier stage or of pieces.
  mixed,    ///< The values come from two earlier stages.
};

/// How a program returns a bundle.
enum class ProgramEnding { stack, cat, sum, separate };

/// Returns a program of 2 to 6 members and several stages. Some results along the way are also returned, written in
/// place or read by a lone op.
Graph draw_parallel_program(std::uint64_t seed);

/// Describes a program in which nothing stands in the way of batching one step.
struct SingleStage {
  const ParallelStep& step;
  std::size_t members;
  OperandSource first;   ///< The source of the first bundle that the step draws.
  OperandSource others;  ///< The source of any further bundles.
  ProgramEnding ending = ProgramEnding::stack;
};

struct SingleStageProgram {
  Graph graph;
  std::size_t bundles;  ///< The number of bundles that the step drew.
};

/// Fails if the step's op is not defined, or if inference rejects every call that is drawn.
Result<SingleStageProgram> draw_single_stage(const SingleStage& stage, std::uint64_t seed);

}  // namespace weft::test
