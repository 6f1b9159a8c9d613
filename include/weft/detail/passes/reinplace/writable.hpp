// Checks whether a tensor could hold a result at all, regardless of which other nodes read or write the tensor.
#pragma once

#include "weft/analysis/storage.hpp"
#include "weft/detail/analysis/aliasing.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail {

/// Whether no two elements of the value share memory. Where the strides cannot show this, the value's base is asked
/// instead: a view that repeats no element is free of overlap if its base is, whatever their sizes.
inline bool is_free_of_overlap(Value value) {
  for (std::size_t i = 0; i < max_view_steps && value && value.is_tensor(); ++i, value = value.base()) {
    if (has_distinct_elements(value.meta())) return true;
    const Node view = value.producer();
    const bool has_known_mapping =
        view.op().reshapes || !view.has_role(OpRole::none) || value.type() == value.base().type();
    if (value.aliasing() != Aliasing::view || view.layout_use() >= LayoutUse::opaque || view.has_role(OpRole::expand) ||
        !has_known_mapping)
      break;
  }
  return false;
}

/// Names an unknown op that writes the value's storage, for a message. The search is cut short, because it runs for
/// each declined node.
inline std::string describe_unknown_writer(const Graph& graph, const StorageAnalysis& storage, Value value) {
  Node writer = storage.first_writer(value, graph.first_node());
  for (int tries = 64; writer && tries > 0; --tries, writer = storage.first_writer(value, writer.next())) {
    if (!writer.op().is_known()) return describe(writer);
  }
  return "an unknown op";
}

/// Checks that `target` has the type of `result`, and is a tensor that may be written. An error names what forces a
/// copy.
inline Status check_writable(const Graph& graph, const StorageAnalysis& storage, Value target, Value result) {
  const TensorMeta &old = target.meta(), &now = result.meta();
  if (old.dtype != now.dtype || old.sizes != now.sizes || old.device != now.device)
    return unsupported("the result is {}, but {} is {}", to_string(now), describe(target), to_string(old));
  if (!old.layout) return unsupported("the layout of {} is unspecified", describe(target));
  if (!now.layout && !copies_the_storage(result.producer()))
    return unsupported("the layout of the result is unspecified");
  if (result.producer().op().is_known() && result.producer().layout_use() == LayoutUse::opaque &&
      !same_strides(old, now))
    return unsupported("the result has different strides than {}", describe(target));
  if (!is_free_of_overlap(target)) return unsupported("{} may overlap itself", describe_with_producer(target));
  if (!storage.is_located(target)) {
    const Value origin = graph[storage.origin_of(target)];
    return origin.input() ? unsupported("{} may overlap other inputs", describe(origin))
                          : unsupported("{} may be a view of something else", describe(origin.producer()));
  }
  if (storage.may_be_lazy(target)) return unsupported("{} may have the conjugate or negative bit", describe(target));
  for (const Value value : {target, result}) {
    if (storage.facts(value).reshaped)
      return unsupported("{} may change its shape", describe_unknown_writer(graph, storage, value));
  }
  if (const Node barrier = storage.first_barrier(graph.first_node()))
    return barrier.op().is_known()
               ? unsupported("{} is a barrier, so it could observe an in-place write", describe(barrier))
               : unsupported("{} may change global state, such as grad mode", describe(barrier));
  return {};
}

}  // namespace weft::inline v1::detail
