// Describes views to the kernels that walk them.
#pragma once

#include <optional>

#include "exec/cuda/loop.hpp"
#include "exec/cuda/program.hpp"
#include "exec/kernel/view.hpp"

namespace weft::inline v1::detail::gpu {

/// A loop whose addresses are not known yet.
struct LoopDraft {
  /// The fields that do not depend on the views. An operand that has no view keeps the `number` that is set here.
  Loop loop{};
  View result{};
  std::array<std::optional<View>, 3> operands{};
  std::optional<View> mean{}, inverse_deviation{};
};

enum class LoopKind { copy, pointwise, lines };

/// Broadcasts all views to one shape, and merges them into as few dimensions as possible. For `LoopKind::lines`, the
/// first operand gives that shape, `combined` lists the dimensions that the op combines, and the results of a reduction
/// must have size 1 in those dimensions.
Status arrange(LoopDraft& draft, LoopKind kind, std::span<const std::int64_t> combined = {});

/// Appends one launch for drafts that `arrange` has processed. The addresses of their storages must be known by now.
void add_loops(Program& program, LoopKind kind, std::span<const LoopDraft> drafts);

}  // namespace weft::inline v1::detail::gpu
