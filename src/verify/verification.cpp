// Runs a pipeline with verification, and finds the first bad rewrite if verification fails.
//
// Two checks complement each other. The check of each rewrite's region finds wrong algebra, however little of the error
// reaches an output. The check of the whole graph finds what shows only in context: writes, shared memory, strides and
// order.
#include "weft/exec/verification.hpp"

#include "support/memory.hpp"
#include "verify/copier.hpp"
#include "verify/region.hpp"
#include "verify/reproducer.hpp"
#include "verify/whole.hpp"
#include "weft/pass/pipeline.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;

/// The number of a rewrite, counted from 1, and what its check found.
struct Finding {
  std::size_t number = 0;
  std::string reason{};
};

/// Checks the region of each rewrite as the pipeline makes it, until a check fails.
class RegionChecker final : public Observer {
 public:
  RegionChecker(const Graph& graph, const VerifyOptions& options) : options_(options), budget_(graph) {}

  void before_edit(const Pass& /*pass*/, const Edit& edit, const Rewriter& rewriter) override {
    if (failed) return;
    const RegionCheck check = check_region(edit, rewriter, options_, budget_);
    const Finding finding{rewrites + 1, check.comparison.reason};
    if (check.comparison.verdict == Verdict::failed) failed = finding;
    if (check.comparison.verdict == Verdict::inconclusive && ++unchecked == 1) first_unchecked = finding;
    if (check.comparison.is_suspect && !suspect) suspect = finding;
    if (!check.is_self_contained && !needs_whole_graph) needs_whole_graph = finding;
  }

  void after_edit(const Pass& /*pass*/, const Edit& edit) override {
    ++rewrites;
    if (!edit.no_longer_written_back.empty() && !needs_whole_graph) needs_whole_graph = Finding{rewrites};
  }

  std::size_t rewrites = 0, unchecked = 0;
  /// The first rewrite whose region failed, was suspect, could not be checked, or was not self-contained.
  std::optional<Finding> failed, suspect, first_unchecked, needs_whole_graph;

 private:
  const VerifyOptions& options_;
  WorkBudget budget_;
};

/// Saves the graph or subgraph as it is just before the rewrite with a given number, and the nodes that the rewrite
/// replaces.
class Snapshot final : public Observer {
 public:
  explicit Snapshot(std::size_t number) : number_(number) {}

  void before_edit(const Pass& /*pass*/, const Edit& edit, const Rewriter& rewriter) override {
    if (rewrites_ + 1 != number_) return;
    graph = rewriter.graph();
    for (const Replacement& replacement : edit.replaced) suspects.push_back((*graph)[replacement.from.producer().id()]);
    for (const Node node : edit.removed) suspects.push_back((*graph)[node.id()]);
  }

  void after_edit(const Pass& /*pass*/, const Edit& /*edit*/) override { ++rewrites_; }

  std::optional<Graph> graph;
  std::vector<Node> suspects;

 private:
  std::size_t number_, rewrites_ = 0;
};

Remark remark_on(const Report& report, std::size_t number) {
  for (const Remark& remark : report.remarks) {
    if (remark.rewritten && --number == 0) return remark;
  }
  return {};
}

class Verifier {
 public:
  Verifier(const Pipeline& pipeline, Options options) : pipeline_(pipeline), options_(std::move(options)) {}

  Result<Verification> rewrite_and_check(const Graph& original, Graph& graph) {
    RegionChecker regions(graph, options_.verify);
    std::vector<Observer*> observers = std::exchange(options_.observers, {});
    observers.push_back(&regions);
    WEFT_ASSIGN(Report report, rewrite(graph, std::move(observers)));
    if (regions.rewrites == 0) return Verification{Verdict::verified, "nothing was rewritten", std::move(report)};

    const Comparison whole =
        regions.failed ? Comparison{} : compare_edited(original, graph, options_.contract, options_.verify);
    if (regions.failed || whole.verdict == Verdict::failed) {
      const Finding bad = first_bad(original, regions.failed.value_or(Finding{regions.rewrites, whole.reason}));
      BadRewrite culprit{bad.number, remark_on(report, bad.number), reproducer(original, bad.number)};
      return Verification{Verdict::failed, bad.reason, std::move(report), std::move(culprit)};
    }
    const Comparison found = conclude(original, whole, regions, report);
    return Verification{found.verdict, found.reason, std::move(report)};
  }

 private:
  Result<Report> rewrite(Graph& graph, std::vector<Observer*> observers, std::size_t most = SIZE_MAX) const {
    Options options = options_;
    options.observers = std::move(observers);
    options.max_rewrites = std::min(options.max_rewrites, most);
    return pipeline_.run(graph, std::move(options));
  }

  /// Combines the checks of the regions and of the whole graph into one verdict, when none of them has failed.
  Comparison conclude(const Graph& graph, const Comparison& whole, const RegionChecker& regions,
                      const Report& report) const {
    const auto unchecked_rewrite = [&](const Finding& finding, const std::string& reason) {
      const auto [pass, rewritten, subject, message, location] = remark_on(report, finding.number);
      const std::string place = location.empty() ? "" : " at " + to_string(location[0]);
      return inconclusive(fmt::format("{} ({} {}{}) is unchecked: {}", pass, subject, message, place, reason));
    };
    if (regions.suspect) return unchecked_rewrite(*regions.suspect, regions.suspect->reason);
    if (whole.verdict == Verdict::verified) {
      return {Verdict::verified,
              fmt::format("the whole model agrees{}, and so does each rewrite on its region{}",
                          std::ranges::all_of(graph.nodes(), can_run) ? "" : " apart from the ops that weft cannot run",
                          regions.unchecked == 0
                              ? ""
                              : fmt::format(", except for {} checked only in the whole model", regions.unchecked))};
    }
    if (regions.first_unchecked) return unchecked_rewrite(*regions.first_unchecked, regions.first_unchecked->reason);
    if (whole.is_suspect) return whole;
    if (regions.needs_whole_graph) return unchecked_rewrite(*regions.needs_whole_graph, whole.reason);
    if (options_.contract.mode == Mode::training) return inconclusive("gradients are unchecked: " + whole.reason);
    return {Verdict::verified,
            "each rewrite agrees on its region, though the whole model could not be compared: " + whole.reason};
  }

  /// Finds the first bad rewrite by bisection. `bad` is a rewrite after which the graph is known to be wrong.
  Finding first_bad(const Graph& original, Finding bad) const {
    // The first probe stops just before `bad`: if a region has failed, the earlier rewrites are most likely right.
    for (std::size_t good = 0, next = bad.number - 1; good + 1 < bad.number; next = (good + bad.number) / 2) {
      Graph graph = original;
      const Comparison found =
          rewrite(graph, {}, next) ? compare_edited(original, graph, options_.contract, options_.verify) : Comparison{};
      if (found.verdict == Verdict::failed) {
        bad = {next, found.reason};
      } else {
        good = next;
      }
    }
    return bad;
  }

  Graph reproducer(const Graph& original, std::size_t number) const {
    const auto fails = [&](const Graph& part) {
      Graph graph = part;
      RegionChecker regions(graph, options_.verify);
      if (!rewrite(graph, {&regions}) || regions.rewrites == 0) return false;
      return regions.failed ||
             compare_edited(part, graph, options_.contract, options_.verify).verdict == Verdict::failed;
    };
    Graph graph = original;
    Snapshot before(number);
    std::optional<Graph> small;
    if (rewrite(graph, {&before}, number) && before.graph) small = reduce(*before.graph, before.suspects, fails);
    // The snapshot may not fail, because the passes before the bad rewrite run again and may change it further.
    if (!small) small = reduce(original, original.nodes(), fails);
    return without_large_weights(small ? *small : original, fails);
  }

  const Pipeline& pipeline_;
  Options options_;
};

}  // namespace

Result<Verification> run_verified(const Pipeline& pipeline, Graph& graph, Options options) {
  if (options.verify.iterations < 1) return invalid("verification needs at least 1 iteration");
  if (!(options.verify.precision >= 0)) return invalid("the precision of verification must not be negative");
  // The passes edit `graph` itself, so that the caller's handles stay valid.
  const Graph original = graph;
  Verifier verifier(pipeline, std::move(options));
  Result<Verification> outcome = guarded([&] { return verifier.rewrite_and_check(original, graph); });
  if (!outcome || outcome->verdict == Verdict::failed) graph = original;
  return outcome;
}

}  // namespace weft::inline v1
