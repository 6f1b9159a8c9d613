#pragma once

#include <chrono>
#include <set>
#include <string>
#include <vector>

#include "weft/pass/options.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1 {
namespace detail {

/// "6 × aten.linear, aten.relu"
inline std::string tally(std::span<const Node> nodes) {
  std::vector<std::pair<std::string_view, std::size_t>> counts;
  for (const Node node : nodes) {
    auto found = std::ranges::find_if(counts, [&](const auto& entry) { return entry.first == node.op().name; });
    if (found == counts.end()) found = counts.emplace(found, node.op().name, 0);
    ++found->second;
  }
  return join(counts, [](const auto& entry) {
    return entry.second == 1 ? std::string(entry.first) : fmt::format("{} × {}", entry.second, entry.first);
  });
}

/// One run of one pass, over a graph and its subgraphs. It is the policy: it asks the target, and keeps the report.
class PassRun final : public RewritePolicy {
 public:
  PassRun(const Pass& pass, OptionValues values, const Options& options, bool uses_cost_model, Report& report)
      : pass_(pass),
        values_(std::move(values)),
        options_(options),
        uses_cost_model_(uses_cost_model && pass.may_not_pay),
        report_(report) {}

  std::size_t rewrites() const { return rewrites_; }

  Status run(Graph& graph, bool is_subgraph = false) {
    for (Node node = graph.first_node(); node; node = node.next()) {
      if (node.op().rewritable_subgraphs) WEFT_TRY(run_on_subgraphs(graph, node));
    }
    declined_.clear();
    Rewriter rewriter(graph, options_.contract, *this, is_subgraph);
    PassContext context{rewriter, values_, options_.evaluator, uses_cost_model_};
    return pass_.run(context);
  }

 private:
  Status run_on_subgraphs(Graph& graph, Node node) {
    const std::vector<Arg> args = node.args();
    for (std::size_t i = 0; i < args.size(); ++i) {
      if (!args[i].get<Subgraph>()) continue;
      Graph body = **args[i].get<Subgraph>();
      const std::size_t before = rewrites_;
      WEFT_TRY(run(body, true));
      if (rewrites_ > before) graph.set_attribute(node, i, std::make_shared<const Graph>(std::move(body)));
    }
    return {};
  }

  bool can_emit(const OpDef& op) const override { return options_.target->can_lower(op); }

  Status approve(const Edit& edit, const Rewriter& rewriter) override {
    if (!uses_cost_model_) return {};
    const auto cost = [&](const std::vector<Node>& nodes) {
      double total = 0;
      for (const Node node : nodes) total += rewriter.constness().is_constant(node) ? 0 : options_.target->cost(node);
      return total / 1000;
    };
    const double before = cost(edit.removed), after = cost(edit.added);
    return after < before ? Status() : unsupported("it would take about {:.3g} µs instead of {:.3g}", after, before);
  }

  void committed(const Edit& edit) override {
    ++rewrites_;
    const bool folded = !edit.replaced.empty() && edit.replaced[0].to.input() &&
                        edit.replaced[0].to.input()->kind == InputKind::constant;
    const std::string outcome = !edit.added.empty() ? "became " + tally(edit.added)
                                : folded            ? "became constant"
                                                    : "removed";
    report_.remarks.push_back({pass_.name, true, edit.removed.empty() ? "unused values" : tally(edit.removed), outcome,
                               first_source(edit.removed)});
    for (Observer* observer : options_.observers) observer->after_edit(pass_, edit);
  }

  void declined(std::span<const Node> subjects, std::string_view reason) override {
    // The worklist may offer a node again.
    if (!subjects.empty() && !declined_.emplace(subjects[0].id().index, hash_text(reason)).second) return;
    report_.remarks.push_back({pass_.name, false, tally(subjects), std::string(reason), first_source(subjects)});
  }

  static Location first_source(std::span<const Node> nodes) {
    return nodes.empty() || nodes[0].location().empty() ? Location() : Location{nodes[0].location()[0]};
  }

  const Pass& pass_;
  OptionValues values_;
  const Options& options_;
  bool uses_cost_model_;
  Report& report_;
  std::size_t rewrites_ = 0;
  std::set<std::pair<std::uint32_t, std::size_t>> declined_;
};

}  // namespace detail

/// Passes, in the order in which they run.
struct Pipeline {
  std::vector<Pass> passes{};
  /// Whether a rewrite that may not pay is made only if the target says that it does. Otherwise every legal one is.
  bool uses_cost_model = false;

  /// Just the named passes of the context's registry.
  static Result<Pipeline> of(const Context& context, const std::vector<std::string>& names) {
    Pipeline pipeline;
    for (const std::string& name : names) {
      WEFT_ASSIGN(Pass pass, context.registry<PassRegistry>().find(name));
      pipeline.passes.push_back(std::move(pass));
    }
    return pipeline;
  }

  /// Adds a pass before the others of its stage, or after them.
  void add_first_in_stage(Pass pass) {
    const auto place = std::ranges::find_if(passes, [&](const Pass& other) { return other.stage >= pass.stage; });
    passes.insert(place, std::move(pass));
  }
  void add_last_in_stage(Pass pass) {
    const auto place = std::ranges::find_if(passes, [&](const Pass& other) { return other.stage > pass.stage; });
    passes.insert(place, std::move(pass));
  }

  /// Bad options fail before anything changes. After any other error the graph still computes what it did.
  Result<Report> run(Graph& graph, Options options = {}) const {
    if (!options.target) options.target = *standard_target("torch-cpu");
    for (const auto& [name, given] : options.pass_options) {
      const auto own = std::ranges::find(passes, name, &Pass::name);
      WEFT_ASSIGN(const Pass pass, own != passes.end() ? *own : graph.context().registry<PassRegistry>().find(name));
      WEFT_TRY(resolve_options(pass, given));
    }
    Report report;
    for (const Pass& pass : passes) {
      if (const Status status = run_one(pass, graph, options, report); !status) return status.error().at(pass.name);
    }
    return report;
  }

 private:
  Status run_one(const Pass& pass, Graph& graph, const Options& options, Report& report) const {
    if (!pass.run) return invalid("the pass has nothing to run");
    if (options.contract.mode == Mode::training && !pass.autograd_safe) {
      report.remarks.push_back({pass.name, false, "the whole graph", "the pass does not keep gradients", {}});
      return {};
    }
    const auto given = options.pass_options.find(pass.name);
    WEFT_ASSIGN(OptionValues values,
                resolve_options(pass, given == options.pass_options.end() ? OptionValues() : given->second));
    for (Observer* observer : options.observers) WEFT_TRY(observer->before_pass(pass, graph));

    const auto start = std::chrono::steady_clock::now();
    detail::PassRun current(pass, std::move(values), options, uses_cost_model, report);
    WEFT_TRY(current.run(graph));
    report.passes.push_back(
        {pass.name, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()});
    report.counters[pass.name] += current.rewrites();

    for (Observer* observer : options.observers) WEFT_TRY(observer->after_pass(pass, graph, current.rewrites()));
    return {};
  }
};

}  // namespace weft::inline v1
