// The rules of `split_cat` that start from a split, an unbind or a select.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/detail/passes/helpers/runs.hpp"

namespace weft::inline v1::passes::detail {

/// split(x)[0] = x, if the split has only one piece
inline void drop_single_split(const Match& match, Rewrite& rw) {
  if (match.root().result_count() == 1) rw.replace(match.root(), match.root().operand(0));
}

/// split(cat([a, b])) = [a, b], if the split cuts where the parts were joined
///
/// Likewise, unbind(stack([a, b])) = [a, b], and select(stack([a, b]), 0) = a.
inline void take_joined_parts(const Match& match, Rewrite& rw) {
  const Node cut = match.root(), join = cut.operand(0).producer();
  if (!join.has_role(cut.has_role(OpRole::split) ? OpRole::cat : OpRole::stack) || dim_of(join) != dim_of(cut) ||
      cut.result_count() == 0)
    return;
  const std::optional<Piece> first = rw.pieces().of(cut.result());
  if (!first || !first->start.is_constant() ||
      (cut.has_role(OpRole::split) && cut.result_count() != join.operand_count()))
    return;
  Values parts;
  for (std::size_t i = 0; i < cut.result_count(); ++i) {
    const Value part = parts.emplace_back(join.operand(static_cast<std::size_t>(first->start.constant()) + i));
    if (part.sizes() != cut.result(i).sizes() || part.dtype() != join.result().dtype()) return;
  }
  for (const Value part : parts) {
    if (rw.tracked(part) != rw.tracked(join.result()))
      return rw.decline("{} might not require grad, although its piece of the joined tensor does", describe(part));
  }
  rw.replace(cut, parts);
}

/// split(split(x, [m + n, k])[0], [m, n]) = split(x, [m, n, k])[0:2], along one dimension
///
/// The outermost split merges the whole nest at once, which keeps the time linear in a deep nest.
inline void merge_nested_splits(const Match& match, Rewrite& rw) {
  const Node root = match.root();
  const auto is_alike = [&](Node node) { return node.has_role(OpRole::split) && dim_of(node) == dim_of(root); };
  if (is_alike(root.operand(0).producer()) && root.operand(0).data_use_count() == 1) return;
  Values pieces, pending = root.results();
  std::ranges::reverse(pending);
  Arg::List lengths;
  bool is_nested = false;
  while (!pending.empty()) {
    const Value piece = pending.back();
    pending.pop_back();
    if (const Node inner = sole_user(piece); is_alike(inner)) {
      is_nested = true;
      for (std::size_t i = inner.result_count(); i-- > 0;) pending.push_back(inner.result(i));
      continue;
    }
    if (!piece.size(dim_of(root)).is_constant()) return;
    pieces.push_back(piece);
    lengths.emplace_back(piece.size(dim_of(root)).constant());
  }
  if (!is_nested) return;
  const Values finer = rw.split(root.operand(0), lengths, dim_of(root));
  for (std::size_t i = 0; i < pieces.size(); ++i) rw.replace(pieces[i], finer[i]);
}

/// Returns the only user of each result of `cut`. Returns an empty list if any result lacks a single user.
inline std::vector<Node> users_of_pieces(Node cut) {
  std::vector<Node> users;
  for (std::size_t i = 0; i < cut.result_count(); ++i) {
    if (!users.emplace_back(sole_user(cut.result(i)))) return {};
  }
  return users;
}

/// f(split(x)[i]) = split(f(x))[i], if every piece goes only into the same pointwise f, which has one tensor operand
inline void move_pointwise_across(const Match& match, Rewrite& rw) {
  const Node cut = match.root();
  const std::vector<Node> users = users_of_pieces(cut);
  if (users.size() < 2 || users[0].op().family != OpFamily::pointwise || users[0].effects().any()) return;
  const OpDef& op = users[0].op();
  const auto args_on_whole = [&](std::size_t i) {
    std::vector<Arg> args = users[i].args();
    std::ranges::replace(args, Arg(cut.result(i)), Arg(cut.operand(0)));
    return args;
  };
  const std::vector<Arg> args = args_on_whole(0);
  if (std::ranges::count_if(users[0].operands(), &Value::is_tensor) != 1 || users[0].result_count() != 1) return;
  for (std::size_t i = 1; i < users.size(); ++i) {
    if (&users[i].op() != &op || users[i].operand_count() != users[0].operand_count() || args_on_whole(i) != args)
      return;
  }
  if (rw.contract().mode == Mode::training && !op.has_finite_derivative())
    return rw.decline("an unused piece could get a NaN gradient from {}", op.name);
  rw.replace(users,
             rw.call(cut.op().name, args_with_input(cut, rw(op.name, {args.begin(), args.end()})), users.size()));
}

/// reshape(split(x)[i]) = unbind(reshape(x))[i], if all pieces are reshaped to one shape and reshape(x) needs no copy
inline void move_reshape_across(const Match& match, Rewrite& rw) {
  const Node cut = match.root();
  const Value source = cut.operand(0);
  const std::vector<Node> users = users_of_pieces(cut);
  const auto is_alike = [&](Node user) {
    return is_reshape(user) && user.result().sizes() == users[0].result().sizes();
  };
  if (users.size() < 2 || !std::ranges::all_of(users, is_alike) || is_empty(source.meta())) return;
  const Sizes& part = users[0].result().sizes();
  const std::optional<std::int64_t> dim = cut_position({source, dim_of(cut)}, part, dim_of(cut));
  if (!dim) return;
  const Sizes whole = with_dim(part, *dim, std::ssize(users));
  if (!can_express_sizes(whole, source.sizes()) || (source.meta().layout && !view_layout(source.meta(), whole))) return;
  rw.replace(users, rw.unbind(reshape_to(rw, source, whole), users.size(), *dim));
}

inline Rules split_rules() {
  using pattern::with_role;
  const Pattern split = with_role({OpRole::split}), all_pieces = with_role({OpRole::split, OpRole::unbind});
  return {{split, drop_single_split},
          {with_role({OpRole::split, OpRole::unbind, OpRole::select}), take_joined_parts},
          {split, merge_nested_splits},
          {all_pieces, move_pointwise_across},
          {all_pieces, move_reshape_across}};
}

}  // namespace weft::inline v1::passes::detail
