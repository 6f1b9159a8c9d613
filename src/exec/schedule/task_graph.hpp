// A run of consecutive tasks, with the buffers that they read and write numbered from 0.
#pragma once

#include <vector>

#include "exec/plan/steps.hpp"

namespace weft::inline v1::detail {

struct TaskGraph {
  struct Memory {
    Buffer* buffer;
    /// Whether the buffer is a temporary that nothing needs before these tasks, or after them.
    bool starts_here, ends_here;
    /// How many of the tasks' views lie in the buffer.
    std::size_t uses = 0;
  };

  Tasks tasks{};
  /// For each task, the number of each view's memory.
  std::vector<std::vector<std::size_t>> uses{};
  std::vector<Memory> memories{};
};

/// The tasks' numbers, in the order in which they run.
using TaskOrder = std::vector<std::size_t>;

/// Returns an order in which each task runs just before the first task that needs it. Grouped ops compute a layer for
/// all members before the next layer. This order computes all layers of a member before the next member.
TaskOrder depth_first_order(const TaskGraph& graph);

/// Returns the most bytes that the temporaries take at once, if the tasks run in this order.
std::size_t peak_bytes(const TaskGraph& graph, const TaskOrder& order);

}  // namespace weft::inline v1::detail
