// Finds the results that can be computed directly into a join (a `cat` or a `stack`), so that the join need not copy
// them. A result qualifies if it comes from a grouped op, a pointwise op or a matrix product, and the join is its only
// reader. The parts of one join may come from any number of nodes.
#pragma once

#include <map>

#include "exec/plan/bindings.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

struct JoinPlace {
  Value join;
  /// The value's sizes and layout within the join's storage.
  TensorMeta meta;
};

using JoinPlaces = std::map<ValueId, JoinPlace>;

/// Returns the place of each qualifying result, and of each reshape between such a result and its join.
JoinPlaces join_places(const Graph& graph, const Bindings& bindings);

}  // namespace weft::inline v1::detail
