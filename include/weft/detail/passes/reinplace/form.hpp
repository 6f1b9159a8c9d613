// What the kinds of functional update have in common.
#pragma once

#include <functional>
#include <vector>

#include "weft/detail/passes/helpers/reshaping.hpp"
#include "weft/detail/passes/reinplace/overwrites.hpp"

namespace weft::inline v1::detail {

/// How a node is to be called in place.
struct InPlaceCall {
  /// For each of the form's updates.
  std::vector<bool> in_place;
  /// In place of the node's own. Those that overlap a target have been copied.
  Values operands;

  std::vector<Arg> args_of(Node node) const {
    std::vector<Arg> args = node.args();
    auto next = operands.begin();
    for (Arg& arg : args) {
      arg.for_each_leaf([&](Arg& leaf) {
        if (leaf.get<Value>()) leaf = *next++;
      });
    }
    return args;
  }
};

/// The updates that a node could make in place, and how.
struct InPlaceForm {
  std::vector<Update> updates;
  /// Replaces all of the node's results. It is called only if some update is in place.
  std::function<void(Rewrite&, const InPlaceCall&)> build;
  /// Whether the functional node copies its targets, which is worth a smaller copy of another operand.
  bool may_copy_operands = true;
};

/// The index of each argument's first operand, and then the number of all.
inline std::vector<std::size_t> operand_starts(const std::vector<Arg>& args) {
  std::vector<std::size_t> starts{0};
  for (const Arg& arg : args) {
    starts.push_back(starts.back());
    arg.for_each_leaf([&](const Arg& leaf) { starts.back() += leaf.get<Value>() ? 1 : 0; });
  }
  return starts;
}

/// The same elements by way of `select` or `narrow` rather than a split, since autograd lets nothing write a piece.
inline Value without_pieces(Rewrite& rw, const Accesses& accesses, Value value) {
  Values chain;
  for (; accesses.is_from_piece(value); value = value.base()) {
    if (chain.size() == max_view_steps) rw.decline("{} lies too many views from a split", describe(chain[0]));
    if (!rw.ok()) return {};
    chain.push_back(value);
  }
  for (auto view = chain.rbegin(); view != chain.rend(); ++view) {
    const Node node = view->producer();
    if (const std::optional<Piece> piece = is_piece(*view) ? rw.pieces().of(*view) : std::nullopt;
        piece && piece->start.is_constant()) {
      const std::int64_t start = piece->start.constant();
      value = is_unbind(node) ? rw("aten.select.int", {value, piece->dim, start})
                              : rw("aten.narrow", {value, piece->dim, start, rw.size(*view, piece->dim)});
    } else if (is_pure_view(node) && !is_piece(*view) && node.operand(0) == view->base()) {
      value = rw(node.op().name, applied_to(node, value));
    } else if (view->type() != view->base().type() || is_piece(*view)) {
      rw.decline("autograd forbids writing a piece of {}", describe(node));
    }
  }
  return value;
}

}  // namespace weft::inline v1::detail
