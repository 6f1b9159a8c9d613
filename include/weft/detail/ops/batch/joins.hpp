// The batch rules of `cat` and `stack`.
#pragma once

#include "weft/detail/ops/batch/dims.hpp"

namespace weft::inline v1::detail {

/// cat([x_i, y_i], dim) = cat([stack(x), stack(y)], dim + 1)[i]
inline void batch_cat(Batch& batch) {
  std::optional<std::int64_t> axis;
  std::vector<Bundle> bundles;
  for (std::size_t i = 0; i < batch.first().operand_count(); ++i) {
    bundles.push_back(batch.bundle(batch.operands(i), axis.value_or(0)));
    if (!axis) axis = bundles.back().axis;
  }
  Values parts;
  for (const Bundle& bundle : bundles) parts.push_back(batch.along(bundle, axis.value_or(0)));
  batch.result({batch.builder().cat(parts, past_axis(pass_helpers::dim_of(batch.first()), axis.value_or(0))), axis});
}

/// stack([x_i, y_i], dim) is a view of one bundle of all members' parts, which is at most one copy however many parts
/// there are.
inline void batch_stack(Batch& batch) {
  const auto parts = static_cast<std::int64_t>(batch.first().operand_count());
  Values all;
  for (const Node member : batch.members()) std::ranges::copy(member.operands(), std::back_inserter(all));
  // If the parts lie in several tensors, they are listed by position instead of by member, since the parts at one
  // position are the most likely to lie in one tensor.
  const bool is_by_member = batch.holding(all) == Batch::Holding::stacked;
  for (std::int64_t i = 0; !is_by_member && i < parts; ++i)
    std::ranges::copy(batch.operands(i), all.begin() + i * batch.count());
  const std::int64_t dim = pass_helpers::dim_of(batch.first());
  const Bundle flat = batch.bundle(all, dim);
  const std::int64_t at = flat.axis.value_or(0);
  Sizes sizes = flat.sizes();
  sizes.insert(sizes.begin() + at, {is_by_member ? batch.count() : parts, is_by_member ? parts : batch.count()});
  pass_helpers::Dims order = pass_helpers::all_dims({.sizes = sizes});
  order.erase(order.begin() + at, order.begin() + at + 2);
  order.insert(order.begin() + dim, is_by_member ? at + 1 : at);
  order.insert(order.begin(), is_by_member ? at : at + 1);
  const Value grid = batch.reshape({flat.value}, sizes).value;
  batch.result({std::ranges::is_sorted(order) ? grid : batch.builder().permute(grid, order), 0});
}

}  // namespace weft::inline v1::detail
