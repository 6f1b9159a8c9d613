// Hooks that a pipeline calls around each pass and each edit, for logging, dumping or checking the graph.
#pragma once

#include <functional>

#include "weft/ir/verify.hpp"
#include "weft/pass/pass.hpp"

namespace weft::inline v1 {

/// Watches a pipeline run, once it is listed in `Options::observers`. Every hook does nothing by default. An error that
/// a hook returns stops the pipeline.
class Observer {
 public:
  /// Allows an observer to be destroyed through this interface.
  virtual ~Observer() = default;

  /// Called before each pass runs.
  virtual Status before_pass(const Pass& /*pass*/, const Graph& /*graph*/) { return {}; }

  /// Called when an edit has been approved, but not yet applied to `rewriter.graph()`. An edit that replaces no value,
  /// such as the removal of dead nodes, is reported only to `after_edit`.
  virtual void before_edit(const Pass& /*pass*/, const Edit& /*edit*/, const Rewriter& /*rewriter*/) {}

  /// Called after an edit has been applied. The handles in `edit` belong to the graph or subgraph that was edited, and
  /// are valid only during this call.
  virtual void after_edit(const Pass& /*pass*/, const Edit& /*edit*/) {}

  /// Called after each pass, with the number of rewrites that the pass made. `rewrites` is 0 only if the graph is
  /// exactly as it was before the pass. A standard pipeline runs consecutive fusions as one sweep, during the first of
  /// them. Their rewrites then count here for that first pass, while the hooks for edits are told the fusion itself.
  virtual Status after_pass(const Pass& /*pass*/, const Graph& /*graph*/, std::size_t /*rewrites*/) { return {}; }
};

/// Calls a function after each pass that changed the graph, for example to dump the graph with `to_string` or `to_dot`.
class OnChange : public Observer {
 public:
  /// Stores the function to call. An error that `callback` returns stops the pipeline.
  explicit OnChange(std::function<Status(const Pass&, const Graph&)> callback) : callback_(std::move(callback)) {}

  /// Calls the stored function, unless `rewrites` is 0.
  Status after_pass(const Pass& pass, const Graph& graph, std::size_t rewrites) override;

 private:
  std::function<Status(const Pass&, const Graph&)> callback_;
};

/// Runs the IR verifier, `verify`, after each pass that changed the graph.
class VerifyEach : public OnChange {
 public:
  /// Makes an observer that stops the pipeline with the verifier's error if a pass leaves the graph malformed.
  VerifyEach();
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/observer_impl.hpp"
#endif
