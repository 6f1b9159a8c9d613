// A pipeline runs a list of passes on a graph, and reports what they did.
#pragma once

#include <string>
#include <vector>

#include "weft/ir/verify.hpp"
#include "weft/pass/options.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1 {

/// A list of passes to run on a graph.
struct Pipeline {
  /// The passes, in the order in which they run.
  std::vector<Pass> passes{};
  /// Whether the rewrites of a pass with `Pass::may_not_pay` are made only where the target estimates a gain. If false,
  /// every legal rewrite is made.
  bool uses_cost_model = false;

  /// Returns a pipeline of just the named passes, in the given order and without the cost model. Fails if a name is not
  /// in the context's `PassRegistry`.
  static Result<Pipeline> of(const Context& context, const std::vector<std::string>& names);

  /// Inserts a pass before the other passes of its stage.
  void add_first_in_stage(Pass pass);
  /// Inserts a pass after the other passes of its stage.
  void add_last_in_stage(Pass pass);

  /// Runs the passes on `graph` and its subgraphs, and returns a report of what they did. If the graph is malformed or
  /// the options are invalid, the call fails before it changes anything. After any other error the graph may be partly
  /// rewritten, but still computes the same results.
  Result<Report> run(Graph& graph, Options options = {}) const;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/pipeline_impl.hpp"
#endif
