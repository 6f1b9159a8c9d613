// A stage is one step of a plan: chains that do not depend on each other, whose tiles the threads share.
#pragma once

#include "exec/cpu/worker.hpp"
#include "exec/schedule/chains.hpp"

namespace weft::inline v1::detail {

/// The workers of one plan.
struct Workers {
  /// Runs on the calling thread, and divides its products among all threads.
  Worker caller;
  /// One for each thread, or none if there is only the calling thread.
  std::vector<Worker> threads{};
};

/// Makes a step of the chains, and takes the kernels of their tasks. Sets the size of `scratch`, which holds the
/// chains' local buffers while the step runs.
Step make_stage(TaskGraph& graph, std::span<const Chain> chains, Workers& workers, Buffer& scratch);

}  // namespace weft::inline v1::detail
