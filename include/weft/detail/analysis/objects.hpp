// Which values are one Python object. A caller can tell: `unsqueeze_` or `requires_grad_` changes a tensor, and leaves
// its views as they are.
#pragma once

#include "weft/detail/analysis/pieces.hpp"

namespace weft::inline v1::detail {

/// Whether ATen may return the base itself. In-place ops do, and so do conversions, dropouts and a `flatten` that have
/// nothing to do. Every other view is a new object.
inline bool may_be_its_base(Value value) {
  const Node node = value.producer();
  if (!value.base()) return false;
  return node.op().family != OpFamily::view ||
         (node.is("aten.flatten.using_ints") && value.rank() == value.base().rank());
}

/// The first value that may be the same object, within a limited number of steps.
inline Value object_of(Value value) {
  for (std::size_t i = 0; i < max_view_steps && may_be_its_base(value); ++i) value = value.base();
  return value;
}

/// Whether the graph may return the value, or a later one that is the same object. After `budget` uses it says yes.
inline bool may_be_returned_itself(Value value, std::size_t budget) {
  for (Values pending{value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (next.use_count() > budget) return true;
    budget -= next.use_count();
    for (const Use& use : next.uses()) {
      if (!use.user) return true;
      const Value result = use.user.result();
      const bool is_same = result.base() == next && may_be_its_base(result);
      if (!is_same && (use.user.op().is_known() && use.user.op().family != OpFamily::region)) continue;
      for (const Value each : use.user.results()) {
        if (each.aliasing() != Aliasing::fresh) pending.push_back(each);
      }
    }
  }
  return false;
}

}  // namespace weft::inline v1::detail
