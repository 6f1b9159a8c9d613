#pragma once

#include <string>
#include <vector>

#include "weft/ir/verify.hpp"
#include "weft/pass/options.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1 {

/// Passes, in the order in which they run.
struct Pipeline {
  std::vector<Pass> passes{};
  /// Whether a rewrite that may not pay is made only if the target says that it does. Otherwise every legal one is.
  bool uses_cost_model = false;

  /// Just the named passes of the context's registry.
  static Result<Pipeline> of(const Context& context, const std::vector<std::string>& names);

  /// Adds a pass before the others of its stage, or after them.
  void add_first_in_stage(Pass pass);
  void add_last_in_stage(Pass pass);

  /// A malformed graph and bad options fail before anything changes. After any other error the graph still computes
  /// what it did.
  Result<Report> run(Graph& graph, Options options = {}) const;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/pipeline_impl.hpp"
#endif
