#pragma once

#include <chrono>

#include "weft/detail/pass/pass_run.hpp"
#include "weft/detail/pass/priced_sizes.hpp"
#include "weft/pass/pipeline.hpp"

namespace weft::inline v1 {
namespace detail {

/// The most rounds that a pipeline of repeatable passes runs. The limit keeps the time linear, even if two passes undo
/// each other.
inline constexpr int max_rounds = 8;

/// Runs `remaining[0]` between the calls to the observers, and records its time and its number of rewrites.
inline Status run_first_pass(std::span<const ConfiguredPass> remaining, bool starts_sweep, Graph& graph,
                             const Options& options, PipelineState& state, Report& report, PassTime& time) {
  const Pass& pass = *remaining[0].pass;
  for (Observer* observer : options.observers) WEFT_TRY(observer->before_pass(pass, graph));

  const auto start = std::chrono::steady_clock::now();
  report.counters.try_emplace(pass.name);
  PassRun current(remaining, starts_sweep, options, state, report);
  WEFT_TRY(current.run(graph));

  time.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  for (Observer* observer : options.observers) WEFT_TRY(observer->after_pass(pass, graph, current.rewrites()));
  return {};
}

/// Runs each pass once, but stops early at `Options::max_rewrites`.
inline Status run_round(std::span<const ConfiguredPass> configured, Graph& graph, const Options& options,
                        PipelineState& state, Report& report) {
  for (std::size_t i = 0; i < configured.size() && state.rewrites < options.max_rewrites; ++i) {
    const std::string& name = configured[i].pass->name;
    if (i == report.passes.size()) report.passes.push_back({name});
    const bool starts_sweep = configured[i].is_planned() && (i == 0 || !configured[i - 1].is_planned());
    const Status status =
        run_first_pass(configured.subspan(i), starts_sweep, graph, options, state, report, report.passes[i]);
    if (!status) return status.error().at(name);
  }
  return {};
}

}  // namespace detail

WEFT_INLINE Result<Pipeline> Pipeline::of(const Context& context, const std::vector<std::string>& names) {
  Pipeline pipeline;
  for (const std::string& name : names) {
    WEFT_ASSIGN(Pass pass, context.registry<PassRegistry>().find(name));
    pipeline.passes.push_back(std::move(pass));
  }
  return pipeline;
}

WEFT_INLINE void Pipeline::add_first_in_stage(Pass pass) {
  const auto place = std::ranges::find_if(passes, [&](const Pass& other) { return other.stage >= pass.stage; });
  passes.insert(place, std::move(pass));
}

WEFT_INLINE void Pipeline::add_last_in_stage(Pass pass) {
  const auto place = std::ranges::find_if(passes, [&](const Pass& other) { return other.stage > pass.stage; });
  passes.insert(place, std::move(pass));
}

WEFT_INLINE Result<Report> Pipeline::run(Graph& graph, Options options) const {
  if (const Status sound = verify(graph); !sound) return sound.error().at("the graph is malformed");
  const double growth = options.max_weight_growth.value_or(1.0 / 16);
  if (!(growth >= 0)) return invalid("max_weight_growth must not be negative");
  if (!options.target) {
    WEFT_ASSIGN(options.target, standard_target("torch-cpu", options.cost_model));
  }
  for (const auto& [name, given] : options.pass_options) {
    const auto own = std::ranges::find(passes, name, &Pass::name);
    WEFT_ASSIGN(const Pass pass, own != passes.end() ? *own : graph.context().registry<PassRegistry>().find(name));
    WEFT_TRY(resolve_options(pass, given));
  }
  Report report;
  std::vector<detail::ConfiguredPass> configured;
  for (const Pass& pass : passes) {
    if (!pass.run) return invalid("{}: the pass has no run function", pass.name);
    if (options.contract.mode == Mode::training && !pass.autograd_safe) {
      report.remarks.push_back({pass.name, false, "the whole graph", "the pass does not preserve gradients", {}});
      continue;
    }
    WEFT_ASSIGN(OptionValues values, resolve_options(pass, options.pass_options[pass.name]));
    configured.push_back({&pass, std::move(values), uses_cost_model && pass.may_not_pay});
  }
  // A later pass may enable more rewrites by an earlier pass.
  const int rounds = std::ranges::all_of(passes, &Pass::repeatable) ? detail::max_rounds : 1;
  detail::PipelineState state;
  WEFT_ASSIGN(state.sizes, detail::priced_sizes(graph, options));
  state.weight_limit = {pass_helpers::stored_bytes(graph) * (1 + growth) + detail::free_growth_bytes,
                        !options.max_weight_growth};
  for (int round = 0; round < rounds; ++round) {
    const std::size_t rewrites_before = state.rewrites;
    WEFT_TRY(detail::run_round(configured, graph, options, state, report));
    if (state.rewrites == rewrites_before) break;
    state.is_repeat = true;
  }
  return report;
}

}  // namespace weft::inline v1
