// The part of commit that checks that no change of aliasing can be observed.
//
// When a value is replaced, its users stop using the old value's storage and start to use the replacement's storage. A
// later write to either storage could reveal that change. So could the caller, who may write the outputs.
#pragma once

#include "weft/detail/analysis/aliasing.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::detail {

/// Checks the replacements of one rewrite for observable changes of aliasing.
class Sharing {
 public:
  /// `added` are the rewrite's new nodes, which go before `point`, or at the end of the graph if `point` is null.
  Sharing(const Rewrite& rw, const std::vector<Replacement>& replacements, const std::vector<Node>& added, Node point)
      : rw_(rw),
        storage_(rw.storage()),
        free_outputs_(rw.has_free_outputs()),
        training_(rw.contract().mode == Mode::training),
        in_subgraph_(rw.in_subgraph_),
        point_(point) {
    for (const Replacement& replacement : replacements) ++sharer_counts_[storage_key(replacement.to)];
    for (const Node node : added) {
      if (!training_ || !may_save_operands(node)) continue;
      for (const Value operand : node.operands()) ++sharer_counts_[storage_key(operand)];
    }
  }

  /// Returns the reason as an error if a later write, or the caller, could tell that the new value shares memory
  /// differently from the old one. `replacement` must be one of those given to the constructor.
  Status check(const Replacement& replacement) const {
    const auto& [from, to] = replacement;
    if (!from.is_tensor() || from.use_count() == 0) return {};
    for (const auto& [returned, written_back] : {std::pair(from, to), std::pair(to, from)}) {
      if (storage_.is_output(returned, OutputKind::user) && storage_.is_output(written_back, OutputKind::mutation))
        return unsupported(
            "an output would also be written back to an input, so the caller would get that input instead");
    }
    const Node writer = storage_.first_writer(from, from.producer().next());
    // Two views of one tensor mostly meet within a few steps, and only a writer makes the rest of their chains matter.
    constexpr std::size_t few_steps = 8;
    Values old_views = view_chain(from, few_steps), new_views = view_chain(to, few_steps);
    if (writer || std::ranges::find_first_of(old_views, new_views) == old_views.end()) {
      old_views = view_chain(from);
      new_views = view_chain(to);
    }
    if (std::ranges::find_first_of(old_views, new_views) != old_views.end()) {
      // Both values are views of one tensor, so the storage stays the same. But two tensor objects may become one,
      // which is observable wherever more than their elements matter.
      if (!rw_.is_staged(to) && storage_.facts(from).reshaped)
        return unsupported("two tensors would become one, and an unknown op may change the shape of only one of them");
      if (in_subgraph_ && to.input() && storage_.facts(from).returned)
        return unsupported("the region would return its own operand, so a gradient could pass through the region");
      const bool becomes_piece = std::ranges::any_of(new_views, is_piece) && std::ranges::none_of(old_views, is_piece);
      return writer && becomes_piece ? unsupported("{} would write a piece of a split", describe(writer)) : Status();
    }

    const StorageAnalysis::Facts& old_facts = storage_.facts(from);
    const bool is_visible = old_facts.returned && !free_outputs_, was_shared = from.aliasing() != Aliasing::fresh;
    const bool is_private = is_whole(new_views) && sharer_counts_.at(storage_key(to)) == 1;
    const Value target = storage_root(to);
    const bool is_new = rw_.is_staged(target) && target.producer();
    // Autograd may save the new result for the backward pass. A later write to that result is then an error, although
    // the same write to the old result was allowed.
    const bool may_be_saved =
        training_ &&
        (!is_new || (may_save_results(target.producer()) && &target.producer().op() != &from.producer().op()));
    const bool has_own_storage = !was_shared && is_private && is_new;

    if (old_facts.addressed && !(has_own_storage && same_strides(from.meta(), to.meta()))) {
      return unsupported("its storage would change, and an op such as as_strided indexes that storage");
    }
    if (storage_.may_be_lazy(target) || (was_shared && storage_.may_be_lazy(from)))
      return unsupported("it and its replacement might differ in the conjugate or negative bit");
    if (has_own_storage && !may_be_saved) return {};
    if (in_subgraph_ && old_facts.returned && !was_shared && !rw_.is_staged(to) && may_be_autograd_view(to))
      return unsupported("the subgraph might return a view, and autograd forbids writing such a view");
    if (writer) return unsupported("its storage would change, and {} writes it", describe(writer));
    if (was_shared && (is_visible || (old_facts.returned && old_facts.external)))
      return unsupported("its storage would change, and the caller could notice that");

    const StorageAnalysis::Facts& new_facts = storage_.facts(target);
    if (const Node other = storage_.first_writer(target, point_)) {
      return unsupported("it would share storage that {} writes", describe(other));
    }
    if (training_ && new_facts.written_back) return unsupported("it would share storage that is written back");
    if (old_facts.returned && (new_facts.external || target.input()))
      return unsupported("an output would share an input's storage");
    if (is_visible && (!is_private || new_facts.returned || may_be_saved))
      return unsupported("an output would share its storage");
    return {};
  }

 private:
  /// Returns `value`, its base, the base of that, and so on while each is certainly a view. The length is limited,
  /// which is safe because a shorter chain only makes the checks more conservative.
  static Values view_chain(Value value, std::size_t max_length = 64) {
    Values chain{value};
    while (chain.size() < max_length && chain.back().aliasing() == Aliasing::view) chain.push_back(chain.back().base());
    return chain;
  }

  /// Whether the first value of a `view_chain` is a newly allocated result, or a view of all of such a result that does
  /// not come from a split.
  static bool is_whole(const Values& chain) {
    const Value root = chain.back();
    const auto is_part = [&](Value view) { return is_piece(view) || view.meta().numel() != root.meta().numel(); };
    return root.producer() && root.aliasing() == Aliasing::fresh && std::ranges::none_of(chain, is_part);
  }

  std::uint32_t storage_key(Value value) const { return storage_.storage_of(storage_root(value)).index; }

  const Rewrite& rw_;
  const StorageAnalysis& storage_;
  bool free_outputs_, training_, in_subgraph_;
  Node point_;
  /// For each storage, how many replacements would lie in it, and how many new nodes may save it for autograd.
  std::unordered_map<std::uint32_t, std::size_t> sharer_counts_;
};

}  // namespace weft::inline v1::detail
