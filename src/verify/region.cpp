// The region of a rewrite extends backwards from the old and the new values to the operands that both computations
// share. A rule may have relied on facts from further back, such as an operand being a mask, so a difference counts
// only if it persists as the region grows.
#include "verify/region.hpp"

#include <queue>
#include <unordered_set>

#include "verify/copier.hpp"
#include "weft/detail/analysis/aliasing.hpp"

namespace weft::inline v1::detail {
namespace {

/// The existing nodes that are needed to run the old and the new side of an edit.
class EditRegion {
 public:
  /// Collects the region, with up to `margin` nodes beyond the point where the two computations meet. The region is
  /// left unfinished as soon as running it would take more than `most_work`.
  EditRegion(const Edit& edit, std::size_t margin, double most_work = std::numeric_limits<double>::infinity())
      : edit_(edit), margin_(margin), most_work_(most_work) {
    for (const Node node : edit.removed) removed_.insert(node.id().index);
    for (const Node node : edit.added) added_.insert(node.id().index);
    for (const auto& [from, to] : edit.replaced) {
      replaced_.insert(from.producer().id().index);
      need(from, old_side);
      need(to, new_side);
    }
    for (const Node node : edit.added) take_operands(node, new_side);
    // Nodes are visited in reverse graph order, so by the time a node is visited it is known which sides need it.
    while (!pending_.empty() && !is_too_large()) {
      const Node node = pending_.top();
      pending_.pop();
      visit(node);
    }
    std::ranges::reverse(nodes_);
    for (const Value value : needed_) {
      const bool is_drawn =
          value.producer() ? !taken_.contains(value.producer().id().index) : value.input()->kind != InputKind::constant;
      work_ += is_drawn ? elements_of(value) : 0;
    }
  }

  const Edit& edit() const { return edit_; }
  double work() const { return work_; }
  bool is_too_large() const { return work_ > most_work_; }
  /// Returns a node that only one side needs and that could not be included, or null if there is none.
  Node excluded_node() const { return excluded_node_; }
  /// Returns a node of the region that the executor cannot run, or null if there is none.
  Node missing_kernel() const {
    for (const std::vector<Node>* nodes : {&nodes_, &edit_.added}) {
      if (const auto found = std::ranges::find_if_not(*nodes, can_run); found != nodes->end()) return *found;
    }
    return {};
  }
  /// Whether a larger margin would add nothing.
  bool is_widest() const { return is_widest_; }

  /// Whether no value is written within the region. The region's graphs would not run writes in the right order.
  bool is_pure(const StorageAnalysis& storage) const {
    const auto writes = [](Node node) { return node.effects().writes; };
    if (std::ranges::any_of(edit_.added, writes)) return false;
    return std::ranges::none_of(needed_, [&](Value value) {
      return static_cast<bool>(storage.first_writer(value, nodes_.front(), nodes_.back().next()));
    });
  }

  /// Builds the graph of the new or the old side. Both graphs have the same user inputs. A region without a margin gets
  /// compact inputs, which are cheap even where they stand for pieces of a large tensor.
  Result<Graph> graph(const Rewriter& rewriter, bool is_new) const {
    Graph made = blank_like(rewriter.graph());
    Copier copier(made);
    for (const Value value : needed_) {
      if (value.producer() && taken_.contains(value.producer().id().index)) continue;
      const bool is_fixed = value.input() && value.input()->kind != InputKind::user &&
                            (value.input()->kind == InputKind::constant || rewriter.contract().mode == Mode::frozen);
      is_fixed ? copier.copy_input(value) : copier.bind(value, copier.stand_in(value, margin_ == 0));
    }
    for (const Node node : nodes_) {
      if (!is_new || !node.effects().any() || !removed_.contains(node.id().index)) copier.copy_node(node);
    }
    for (std::size_t i = 0; is_new && i < edit_.added.size(); ++i) copier.copy_node(edit_.added[i]);
    for (const auto& [from, to] : edit_.replaced) copier.copy_output({is_new ? to : from});
    WEFT_TRY(copier.status());
    remove_dead_code(made);
    return made;
  }

 private:
  static constexpr int old_side = 1, new_side = 2, both_sides = 3;
  struct Earlier {
    bool operator()(Node a, Node b) const { return a.is_before(b); }
  };

  void need(Value value, int sides) {
    const Node producer = value.producer();
    if (producer && added_.contains(producer.id().index)) return;
    const auto [entry, is_new] = sides_.try_emplace(value.id().index, 0);
    entry->second |= sides;
    if (is_new) needed_.push_back(value);
    if (!producer) return;
    Values& results = needed_results_[producer.id().index];
    if (results.empty()) pending_.push(producer);
    if (is_new) results.push_back(value);
  }

  void take_operands(Node node, int sides) {
    work_ += planning_work(node);
    if (is_too_large()) return;
    work_ += running_work(node);
    for (std::size_t i = 0; i < node.operand_count(); ++i)
      need(node.operand(i), node.access(i) == Access::metadata ? both_sides : sides);
  }

  void visit(Node node) {
    int sides = 0;
    bool is_one_sided = false;
    for (const Value result : needed_results_[node.id().index]) {
      sides |= sides_[result.id().index];
      is_one_sided |= sides_[result.id().index] != both_sides;
    }
    const bool runs = can_run(node), is_replaced = replaced_.contains(node.id().index);
    const bool is_free = removed_.contains(node.id().index) || node.op().family == OpFamily::scalar;
    if (!is_replaced && !(runs && (is_free || spend(is_one_sided)))) {
      if (is_one_sided && !excluded_node_) excluded_node_ = node;
      is_widest_ &= !runs;
      return;
    }
    nodes_.push_back(node);
    taken_.insert(node.id().index);
    take_operands(node, sides);
  }

  /// Counts one more node against the region's limit, or returns false if the limit is reached. Even a node that only
  /// one side needs is counted: if a rule drops an operand, the two computations never meet, and the region must not
  /// grow to be the whole graph.
  bool spend(bool is_one_sided) {
    const std::size_t allowed = margin_ + (is_one_sided ? 16 + 4 * (edit_.replaced.size() + edit_.removed.size()) : 0);
    if (spent_ >= allowed) return false;
    ++spent_;
    return true;
  }

  const Edit& edit_;
  std::size_t margin_, spent_ = 0;
  double most_work_, work_ = 0;
  std::unordered_set<std::uint32_t> removed_, added_, replaced_, taken_;
  std::unordered_map<std::uint32_t, int> sides_;
  std::unordered_map<std::uint32_t, Values> needed_results_;
  std::priority_queue<Node, std::vector<Node>, Earlier> pending_;
  Values needed_;
  std::vector<Node> nodes_;
  Node excluded_node_;
  bool is_widest_ = true;
};

Comparison compare_sides(const EditRegion& region, const Rewriter& rewriter, const VerifyOptions& options) {
  if (const Node node = region.missing_kernel()) return inconclusive(node.op().name + " has no kernel");
  const Result<Graph> before = region.graph(rewriter, false), after = region.graph(rewriter, true);
  if (!before || !after) return inconclusive((before ? after : before).error().message);
  return compare_runs(*before, *after, {rewriter.contract().mode}, options, {.values_only = true});
}

bool is_self_contained(const Edit& edit, const StorageAnalysis& storage) {
  return std::ranges::all_of(edit.replaced, [&](const Replacement& each) {
    const Value target = storage_root(each.to);
    const bool stays_private =
        !target.is_defined() && each.from.aliasing() == Aliasing::fresh && each.to.aliasing() == Aliasing::fresh;
    return stays_private ||
           !(storage.is_written(each.from) || storage.is_written(target) || storage.facts(each.from).returned);
  });
}

/// Compares the two sides, and retries with wider regions while they differ or cannot be compared.
Comparison compare_with_growing_margin(const EditRegion& smallest, const Rewriter& rewriter,
                                       const VerifyOptions& options, bool is_pure) {
  Comparison found;
  std::string first_difference;
  for (const std::size_t margin : {0, 16, 4096}) {
    std::optional<EditRegion> wider;
    const EditRegion& region = margin == 0 ? smallest : wider.emplace(smallest.edit(), margin);
    found = compare_sides(region, rewriter, options);
    if (found.verdict == Verdict::verified) return found;
    if (found.verdict == Verdict::failed) {
      if (first_difference.empty()) first_difference = found.reason;
      if (!is_pure)
        return inconclusive("its region has writes, so this difference may be spurious: " + first_difference);
      if (region.excluded_node())
        found = inconclusive(fmt::format("its region differs, but leaves out {}, on which it depends",
                                         describe(region.excluded_node())));
    }
    if (margin > 0 && (first_difference.empty() || region.is_widest())) break;
  }
  if (found.verdict == Verdict::failed) return failure("in its region, {}", first_difference);
  return first_difference.empty() ? inconclusive(found.reason) : suspected_failure(found.reason);
}

}  // namespace

RegionCheck check_region(const Edit& edit, const Rewriter& rewriter, const VerifyOptions& options, WorkBudget& budget) {
  const EditRegion smallest(edit, 0, budget.available(edit));
  if (smallest.is_too_large())
    return {inconclusive("checking every rewrite on its region would take far more work than running the model"),
            false};
  budget.spend(edit, smallest.work());
  const bool is_pure = smallest.is_pure(rewriter.storage());
  return {compare_with_growing_margin(smallest, rewriter, options, is_pure),
          is_pure && is_self_contained(edit, rewriter.storage())};
}

}  // namespace weft::inline v1::detail
