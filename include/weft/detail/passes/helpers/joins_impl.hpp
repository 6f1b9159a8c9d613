#pragma once

#include "weft/detail/passes/helpers/runs.hpp"
#include "weft/passes/helpers/joins.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE bool is_immutable(const Rewrite& rw, Value value) {
  const Node from = value.producer() ? value.producer() : rw.graph().first_node();
  return !rw.is_staged(value) && !rw.storage().is_written(value) && !rw.storage().first_barrier(from);
}

WEFT_INLINE Value slice_of(Rewrite& rw, const Piece& block) {
  if (block.is_whole()) return block.source;
  return rw("aten.slice.Tensor", {block.source, block.dim, block.start.constant(), block.end().constant()});
}

WEFT_INLINE bool all_same(const Values& values) { return std::ranges::count(values, values[0]) == std::ssize(values); }

WEFT_INLINE Value stacked(Rewrite& rw, const Values& parts) {
  if (!rw.ok() || rw.is_staged(parts[0])) return rw.stack(parts);
  const Sizes& part = parts[0].sizes();
  const Sizes whole = with_dim(part, 0, std::ssize(parts));
  if (all_same(parts) && is_immutable(rw, parts[0])) {
    Arg::List sizes(whole.size(), -1);
    sizes[0] = parts.size();
    return rw.expand(parts[0], std::move(sizes));
  }
  if (!parts[0].producer() || parts[0].producer().op().family != OpFamily::view) return rw.stack(parts);
  Values sources;
  for (const Value each : parts) {
    sources.push_back(before_reshapes(each));
    if (!is_immutable(rw, each) || !is_immutable(rw, sources.back())) return rw.stack(parts);
  }
  const std::vector<passes::detail::Run> runs = passes::detail::find_runs(rw, parts, std::nullopt);
  if (runs.size() == 1 && runs[0].count == parts.size()) return passes::detail::stack_of_run(rw, runs[0], part, 0);
  // If the parts are reshapes of tensors with one shape, stack those tensors and reshape only once.
  const bool alike = std::ranges::all_of(sources, [&](Value each) { return each.sizes() == sources[0].sizes(); });
  return alike && can_express_sizes(whole, sources[0].sizes()) ? reshape_to(rw, rw.stack(sources), whole)
                                                               : rw.stack(parts);
}

WEFT_INLINE Value stacked_for_rank(Rewrite& rw, const Values& parts, std::int64_t rank) {
  Value all = stacked(rw, parts);
  while (rw.ok() && all.rank() < rank) all = rw.unsqueeze(all, 1);
  return all;
}

}  // namespace weft::inline v1::pass_helpers
