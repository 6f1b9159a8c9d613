// The analyses that rewrites consult. `Rewriter` updates them whenever it commits a rewrite.
#pragma once

#include "weft/detail/analysis/exactness.hpp"
#include "weft/detail/analysis/gradient_routes.hpp"
#include "weft/detail/analysis/module_state.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1::detail {

class Analyses {
 public:
  Analyses(const Graph& graph, bool inputs_may_overlap, Mode mode)
      : storage(graph, inputs_may_overlap),
        constness(graph, storage, mode == Mode::frozen),
        routes(mode == Mode::training ? std::make_unique<GradientRoutes>(graph) : nullptr),
        graph_(graph),
        is_frozen_(mode == Mode::frozen) {}

  // A pass that rewrites nothing needs none of the next three analyses, so each is computed on first use.

  const ExactValues& exact_values() {
    if (!exact_values_) exact_values_.emplace(graph_, storage, constness);
    return *exact_values_;
  }

  ModuleState& module_state() {
    if (!module_state_) module_state_.emplace(graph_);
    return *module_state_;
  }

  Tracked tracked(Value value) {
    if (!tracking_) tracking_.emplace(graph_, storage, is_frozen_);
    return tracking_->table().get(value);
  }

  bool follows_module_dtype(Value value) { return module_state().dtype_conversion(value) == DTypeConversion::follows; }

  /// See `Rewriter::may_fold`.
  Status may_fold(Node node) {
    if (is_exact(node)) return {};
    Node discontinuity = is_discontinuous(node) ? node : Node();
    for (std::size_t i = 0; i < node.result_count() && !discontinuity; ++i)
      discontinuity = exact_values().discontinuous_user(node.result(i));
    return discontinuity ? unsupported("ATen may round it differently, which could change the result of {}",
                                       describe(discontinuity))
                         : Status();
  }

  /// Records a node that has just been placed.
  void add_node(Node node) {
    storage.add_node(node);
    if (module_state_) module_state_->add_node(node);
    if (tracking_) tracking_->add_node(node);
  }

  /// Records that the uses of `from` now use `to`.
  void add_replacements(const Edit& edit) {
    for (const auto& [from, to] : edit.replaced) storage.add_replacement(from, to);
    if (!exact_values_) return;
    for (const auto& [from, to] : edit.replaced) exact_values_->add_replacement(from, to);
    for (auto node = edit.added.rbegin(); node != edit.added.rend(); ++node) exact_values_->visit(*node);
  }

  StorageAnalysis storage;
  Constness constness;
  /// Null outside training.
  std::unique_ptr<GradientRoutes> routes;

 private:
  const Graph& graph_;
  bool is_frozen_;
  std::optional<GradientTracking> tracking_;
  std::optional<ExactValues> exact_values_;
  std::optional<ModuleState> module_state_;
};

}  // namespace weft::inline v1::detail
