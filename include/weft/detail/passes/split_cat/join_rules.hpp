// The rules of `split_cat` that start from a join, which is a cat or a stack.
#pragma once

#include "weft/detail/passes/helpers/bundler.hpp"
#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

/// Returns whether `node` and `cat` are both cats, along the same dimension and with results of one dtype and rank.
inline bool is_matching_cat(Node node, Node cat) {
  return node.has_role(OpRole::cat) && cat.has_role(OpRole::cat) && dim_of(node) == dim_of(cat) &&
         node.result().dtype() == cat.result().dtype() && node.result().rank() == cat.result().rank();
}

/// Returns whether `node` is a cat whose only user is a matching cat. The rules that flatten cats and join runs skip an
/// inner cat and handle only the outermost, which keeps the time linear in a deep nest.
inline bool is_inner_cat(Node node) { return is_matching_cat(sole_user(node.result()), node); }

/// Replaces `join` with a join of `segments` and of the parts that they do not cover. Does nothing if there are no
/// segments.
inline void replace_segments(Node join, const std::vector<Segment>& segments, Rewrite& rw) {
  if (!segments.empty())
    rw.replace(join, join_segments(rw, join.operands(), segments, dim_of(join), join.has_role(OpRole::cat)));
}

/// cat([x]) = x, and stack([x]) = unsqueeze(x)
inline void drop_single_join(const Match& match, Rewrite& rw) {
  const Node join = match.root();
  if (join.operand_count() != 1) return;
  rw.replace(join, join.has_role(OpRole::cat) ? join.operand(0) : rw.unsqueeze(join.operand(0), dim_of(join)));
}

/// cat([a, x[i:j], x[j:k], b]) = cat([a, x[i:k], b]), and likewise for a stack
inline void join_runs(Node join, Rewrite& rw) {
  if (is_inner_cat(join) || !is_plain_join(join)) return;
  const Values parts = join.operands();
  const std::int64_t dim = dim_of(join);
  const bool is_cat = join.has_role(OpRole::cat);
  const std::vector<Run> runs = find_runs(rw, parts, is_cat ? std::optional(dim) : std::nullopt);
  replace_segments(join, segments_of(rw, parts, runs, dim, is_cat), rw);
}

/// Whether `parts` are reshapes of tensors of one shape, and so many that one reshape of a stack saves time.
inline bool are_many_reshapes(const Rewrite& rw, const Values& parts) {
  constexpr std::size_t many = 6;
  const Sizes& sizes = before_reshapes(parts[0]).sizes();
  return parts.size() >= many && sizes != parts[0].sizes() && std::ranges::all_of(parts, [&](Value part) {
           return is_reshape(part.producer()) && part.data_use_count() == 1 && before_reshapes(part).sizes() == sizes &&
                  is_stable(rw, part);
         });
}

/// stack([f(x[2]), f(x[0]), f(x[2])]) = f(index_select(x, [2, 0, 2])), for a view f, and likewise for a cat
///
/// The rule applies to each stretch of parts of one shape that has a bundle cheaper than its stack. Elsewhere it does
/// what `join_runs` does.
inline void join_bundle(Node join, Rewrite& rw) {
  if (is_inner_cat(join) || !is_plain_join(join)) return;
  const Values parts = join.operands();
  const std::int64_t dim = dim_of(join);
  const bool is_cat = join.has_role(OpRole::cat);
  const std::vector<Run> runs = find_runs(rw, parts, is_cat ? std::optional(dim) : std::nullopt);
  Bundler bundler(rw, {&join, 1});
  std::vector<Segment> segments;
  auto run = runs.begin();
  for (std::size_t first = 0, end = 0; first < parts.size(); first = end) {
    while (end < parts.size() && parts[end].sizes() == parts[first].sizes()) ++end;
    const auto first_run = run;
    while (run != runs.end() && run->first < end) ++run;
    const std::size_t covered = run == first_run ? end : std::prev(run)->first + std::prev(run)->count;
    const bool is_run = covered > end || (run != first_run && first_run->count == end - first);
    const Values stretch(parts.begin() + static_cast<std::ptrdiff_t>(first),
                         parts.begin() + static_cast<std::ptrdiff_t>(end));
    if (!is_run && stretch.size() > 1 &&
        (bundler.holding(stretch) == Batch::Holding::stacked || (run == first_run && are_many_reshapes(rw, stretch)))) {
      const Value stack = bundler.stacked(stretch, dim);
      segments.push_back({first, end - first, is_cat ? merge_dims(rw, stack, dim, dim + 1) : stack});
    } else {
      std::ranges::move(segments_of(rw, parts, {first_run, run}, dim, is_cat), std::back_inserter(segments));
    }
    end = std::max(end, covered);
  }
  replace_segments(join, segments, rw);
}

/// cat([a, cat([b, c])]) = cat([a, b, c])
inline void merge_nested_cats(const Match& match, Rewrite& rw) {
  const Node root = match.root();
  if (is_inner_cat(root)) return;
  Values parts, pending{root.result()};
  std::size_t merged = 0;
  while (!pending.empty()) {
    const Value part = pending.back();
    pending.pop_back();
    const Node cat = part.producer();
    if (cat != root && !(is_matching_cat(cat, root) && part.data_use_count() == 1)) {
      parts.push_back(part);
      continue;
    }
    ++merged;
    for (std::size_t i = cat.operand_count(); i-- > 0;) pending.push_back(cat.operand(i));
  }
  if (merged > 1) rw.replace(root, rw.cat(parts, dim_of(root)));
}

/// Builds the fused op that produces `results` again, with its members in the order of `results`, and with a single
/// result that is their cat along `dim`.
inline Value rebuild_joined(Rewrite& rw, std::span<const Value> results, std::int64_t dim) {
  const Node fused = results[0].producer();
  const std::vector<Arg> given = fused.args();
  CallArgs args;
  for (std::size_t p = 0; p < given.size() && fused.op().params[p].name != "cat_dim"; ++p) {
    Arg::List reordered;
    const bool is_per_member = !given[p].items().empty() && fused.op().params[p].name != "normalized_shape";
    for (std::size_t i = 0; is_per_member && i < results.size(); ++i)
      reordered.push_back(given[p].items()[result_index(results[i])]);
    args.emplace_back(is_per_member ? Arg(std::move(reordered)) : given[p]);
  }
  args.emplace_back("cat_dim", dim);
  return rw(fused.is(fused::grouped_linear) ? fused::grouped_linear_with_epilogue : std::string_view(fused.op().name),
            std::move(args));
}

/// cat([a, grouped_op(...)[0], ..., grouped_op(...)[n - 1], b], dim) = cat([a, grouped_op(..., cat_dim=dim), b], dim)
///
/// The rule applies if all results of a fused op are consecutive parts of the join, in any order, and have no other
/// user. For a stack, the fused op's result is then reshaped.
inline void write_into_join(const Match& match, Rewrite& rw) {
  const Node join = match.root();
  const std::int64_t dim = dim_of(join);
  const Values parts = join.operands();
  if (!rw.can_emit(fused::grouped_linear_with_epilogue) || !is_plain_join(join) || dim >= parts[0].rank()) return;
  std::vector<Segment> segments;
  for (std::size_t first = 0, end = 0; first < parts.size(); first = std::max(end, first + 1)) {
    const Node fused = parts[first].producer();
    for (end = first; end < parts.size() && parts[end].producer() == fused && parts[end].data_use_count() == 1;) ++end;
    if (!fused.has_role(OpRole::grouped) || end - first != fused.result_count() || !fused.arg("cat_dim").is_none())
      continue;
    Value joined = rebuild_joined(rw, std::span(parts).subspan(first, end - first), dim);
    if (join.has_role(OpRole::stack))
      joined = reshape_to(rw, joined, with_dim(parts[0].sizes(), dim, static_cast<std::int64_t>(end - first)));
    segments.push_back({first, end - first, joined});
  }
  replace_segments(join, segments, rw);
}

/// Returns the rules of this file, except `merge_nested_cats`, which runs in separate sweeps.
inline Rules join_rules(bool is_priced) {
  const Pattern join = pattern::with_role({OpRole::cat, OpRole::stack});
  // A gather is only sometimes faster than the join that it replaces, so it needs the cost model's consent.
  const auto cancel = [is_priced](const Match& match, Rewrite& rw) {
    (is_priced ? join_bundle : join_runs)(match.root(), rw);
  };
  return {{join, drop_single_join}, {join, cancel}, {join, write_into_join}};
}

}  // namespace weft::inline v1::passes::detail
