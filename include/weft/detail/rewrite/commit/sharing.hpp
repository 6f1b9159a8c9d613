// The part of commit that keeps changes of storage from being seen.
//
// The users of a replaced value leave one storage and join another. A later write would show either step, and so
// would the caller, who may write the outputs.
#pragma once

#include "weft/detail/analysis/aliasing.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::detail {

class Sharing {
 public:
  /// The `added` nodes go before `point`.
  Sharing(const Rewrite& rw, const std::vector<Replacement>& replacements, const std::vector<Node>& added,
          const Contract& contract, Node point, bool in_subgraph)
      : rw_(rw),
        storage_(rw.storage()),
        free_outputs_(contract.free_outputs),
        training_(contract.mode == Mode::training),
        in_subgraph_(in_subgraph),
        point_(point) {
    for (const Replacement& replacement : replacements) ++claims_[claim_key(replacement.to)];
    for (const Node node : added) {
      if (!training_ || !may_save_operands(node)) continue;
      for (const Value operand : node.operands()) ++claims_[claim_key(operand)];
    }
  }

  Status check(const Replacement& replacement) const {
    const auto& [from, to] = replacement;
    if (!from.is_tensor() || from.use_count() == 0) return {};
    for (const auto& [returned, written_back] : {std::pair(from, to), std::pair(to, from)}) {
      if (storage_.is_output(returned, OutputKind::user) && storage_.is_output(written_back, OutputKind::mutation))
        return unsupported("an output would be written back, and the caller would get that input instead");
    }
    const Node writer = storage_.first_writer(from, from.producer().next());
    const Values old_views = view_chain(from), new_views = view_chain(to);
    if (std::ranges::find_first_of(old_views, new_views) != old_views.end()) {
      // Two tensors would become one, which shows where more than their elements matter.
      if (!rw_.is_staged(to) && storage_.facts(from).reshaped)
        return unsupported("an unknown op may change the shape of only one of them");
      if (in_subgraph_ && to.input() && storage_.facts(from).returned)
        return unsupported("a gradient could pass through the region");
      const bool becomes_piece = std::ranges::any_of(new_views, is_piece) && std::ranges::none_of(old_views, is_piece);
      return writer && becomes_piece ? unsupported("{} would write a piece of a split", describe(writer)) : Status();
    }

    const StorageAnalysis::Facts& old = storage_.facts(from);
    const bool seen = old.returned && !free_outputs_, was_shared = from.aliasing() != Aliasing::fresh;
    const bool is_private = is_whole(new_views) && claims_.at(claim_key(to)) == 1;
    const Value target = storage_root(to);
    const bool is_new = rw_.is_staged(target) && target.producer();
    // Autograd may keep a result, and then objects to a write that the old op did not mind.
    const bool may_be_saved =
        training_ &&
        (!is_new || (may_save_results(target.producer()) && &target.producer().op() != &from.producer().op()));
    const bool has_own_storage = !was_shared && is_private && is_new;

    if (old.addressed && !(has_own_storage && same_strides(from.meta(), to.meta()))) {
      return unsupported("its storage would change, and is addressed directly");
    }
    if (storage_.may_be_lazy(target) || (was_shared && storage_.may_be_lazy(from)))
      return unsupported("only one of them might have the conjugate or negative bit");
    if (has_own_storage && !may_be_saved) return {};
    if (in_subgraph_ && old.returned && !was_shared && !rw_.is_staged(to) && may_be_autograd_view(to))
      return unsupported("the subgraph might return a view, which autograd lets nothing write");
    if (writer) return unsupported("its storage would change, and {} writes it", describe(writer));
    if (was_shared && (seen || (old.returned && old.external)))
      return unsupported("its storage would change, and the caller sees it");

    const StorageAnalysis::Facts& joined = storage_.facts(target);
    if (const Node other = storage_.first_writer(target, point_)) {
      return unsupported("it would share storage that {} writes", describe(other));
    }
    if (training_ && joined.written_back) return unsupported("it would share storage that is written back");
    if (old.returned && (joined.external || target.input()))
      return unsupported("an output would share an input's storage");
    if (seen && (!is_private || joined.returned || may_be_saved))
      return unsupported("an output would share its storage");
    return {};
  }

 private:
  /// The value and those of which it surely is a view. Stopping early only means assuming the worst.
  static Values view_chain(Value value) {
    constexpr std::size_t max_length = 64;
    Values chain{value};
    while (chain.size() < max_length && chain.back().aliasing() == Aliasing::view) chain.push_back(chain.back().base());
    return chain;
  }

  /// Whether the chain starts with a computed tensor, or a plain view of all of one.
  static bool is_whole(const Values& chain) {
    const Value root = chain.back();
    const auto is_part = [&](Value view) { return is_piece(view) || view.meta().numel() != root.meta().numel(); };
    return root.producer() && root.aliasing() == Aliasing::fresh && std::ranges::none_of(chain, is_part);
  }

  std::uint32_t claim_key(Value value) const { return storage_.storage_of(storage_root(value)).index; }

  const Rewrite& rw_;
  const StorageAnalysis& storage_;
  bool free_outputs_, training_, in_subgraph_;
  Node point_;
  /// For each storage, how many replacements would lie in it, and how many new nodes may save it for autograd.
  std::unordered_map<std::uint32_t, std::size_t> claims_;
};

}  // namespace weft::inline v1::detail
