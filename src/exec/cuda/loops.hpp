// Describes views to the kernels that walk them.
#pragma once

#include <optional>

#include "exec/cuda/loop.hpp"
#include "exec/cuda/program.hpp"
#include "exec/kernel/view.hpp"

namespace weft::inline v1::detail::gpu {

/// A loop whose addresses are not known yet.
struct LoopDraft {
  /// All but what follows from the views. An operand with no view keeps its number.
  Loop loop{};
  View result{};
  std::array<std::optional<View>, 3> operands{};
  std::optional<View> mean{}, inverse_deviation{};
};

enum class LoopKind { copy, pointwise, lines };

/// Gives all views the same few dimensions. They have one shape, but for those of a reduction's results that it
/// combines, which have size 1. `combined` is for lines.
Status arrange(LoopDraft& draft, LoopKind kind, std::span<const std::int64_t> combined = {});

/// Appends one launch for arranged loops, whose storages have their addresses by now.
void add_loops(Program& program, LoopKind kind, std::span<const LoopDraft> drafts);

}  // namespace weft::inline v1::detail::gpu
