// The graphs that a calibration times.
#pragma once

#include <string>
#include <vector>

#include "weft/ir/graph.hpp"
#include "weft/pass/cost_model.hpp"

namespace weft::inline v1::detail {

struct ProbeGraph {
  std::string name;
  Graph graph;
};

/// Returns the probes for a back end that has the cache, the threads and the allocator of `model`.
Result<std::vector<ProbeGraph>> probe_graphs(const Context& context, const CostModel& model);

}  // namespace weft::inline v1::detail
