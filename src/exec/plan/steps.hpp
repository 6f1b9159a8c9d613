// The parts of a plan: buffers, and the steps that read and write them.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "exec/kernel/kernel.hpp"
#include "exec/kernel/task.hpp"

namespace weft::inline v1::detail {

/// The `storage` of each view in a plan points to the `data` of a buffer.
struct Buffer {
  enum class Kind { temporary, given, returned };

  Kind kind = Kind::temporary;
  std::size_t size = 0;
  std::byte* data = nullptr;
  std::shared_ptr<void> owner{};
  /// The live range of a temporary: the first and the last program point at which the buffer is needed.
  std::size_t live_start = 0, live_end = 0;
  /// The position of a temporary in the arena.
  std::size_t offset = 0;
};

struct PlannedStep {
  /// The node that the step's errors should name, which may be null.
  Node node{};
  Step run{};
  /// Until the backend finishes the plan, a step may have tasks instead of `run`.
  Tasks tasks{};
  /// The program point of the step. Each task has a point of its own, from this one on.
  std::size_t point = 0;
  /// For a step that the backend has made of tasks, their nodes.
  std::vector<Node> fused{};
};

using Steps = std::vector<PlannedStep>;

Status run_step(const PlannedStep& step);
Status run_steps(const Steps& steps);

}  // namespace weft::inline v1::detail
