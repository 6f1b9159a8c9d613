#pragma once

#include <functional>

#include "weft/ir/verify.hpp"
#include "weft/pass/pass.hpp"

namespace weft::inline v1 {

/// Watches a pipeline. An error stops it.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual Status before_pass(const Pass& /*pass*/, const Graph& /*graph*/) { return {}; }
  /// The edit has been approved, and `rewriter.graph()` is still without it. Edits that replace no value, such as
  /// dropping dead nodes, come only to `after_edit`.
  virtual void before_edit(const Pass& /*pass*/, const Edit& /*edit*/, const Rewriter& /*rewriter*/) {}
  /// The edit's handles belong to the graph or subgraph that was edited, and hold only during this call.
  virtual void after_edit(const Pass& /*pass*/, const Edit& /*edit*/) {}
  /// `rewrites` is 0 only if the graph is exactly as it was.
  virtual Status after_pass(const Pass& /*pass*/, const Graph& /*graph*/, std::size_t /*rewrites*/) { return {}; }
};

/// Calls a function after each pass that changed the graph, for example to dump it with `to_string` or `to_dot`.
class OnChange : public Observer {
 public:
  explicit OnChange(std::function<Status(const Pass&, const Graph&)> callback) : callback_(std::move(callback)) {}

  Status after_pass(const Pass& pass, const Graph& graph, std::size_t rewrites) override;

 private:
  std::function<Status(const Pass&, const Graph&)> callback_;
};

/// Runs the verifier after each pass that changed the graph.
class VerifyEach : public OnChange {
 public:
  VerifyEach();
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/observer_impl.hpp"
#endif
