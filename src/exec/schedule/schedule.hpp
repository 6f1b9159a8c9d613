// Turns the tasks of a plan into steps. Each run of consecutive tasks is put in order (task_graph.hpp), divided into
// chains that run tile by tile (chains.hpp), and those are gathered into stages that threads share (stage.hpp).
#pragma once

#include "exec/schedule/stage.hpp"

namespace weft::inline v1::detail {

/// Replaces the steps that have tasks in each sequence. Adjusts the buffers' live ranges to the new order, empties the
/// buffers that only one chain uses, and adds buffers for scratch memory. `cache_bytes` is the size of one core's
/// cache.
void schedule(std::deque<Steps>& sequences, std::deque<Buffer>& buffers, Workers& workers, std::int64_t cache_bytes);

}  // namespace weft::inline v1::detail
