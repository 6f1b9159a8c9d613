// Finds the results that can be computed directly into a join (a `cat` or a `stack`), so that the join need not copy
// them. A result qualifies if it comes from a grouped op, a pointwise op or a matrix product, and the join is its only
// reader. The parts of one join may come from any number of nodes.
#pragma once

#include <map>

#include "exec/plan/bindings.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

class JoinPlaces {
 public:
  struct Place {
    Value join;
    /// The value's sizes and layout within the join's storage.
    TensorMeta meta;
  };

  JoinPlaces(const Graph& graph, const Bindings& bindings);

  /// Returns where the value lies in its join. Returns null unless the value is a qualifying result, or a reshape
  /// between such a result and the join.
  const Place* of(Value value) const {
    const auto found = places_.find(value);
    return found == places_.end() ? nullptr : &found->second;
  }

  TensorMeta meta_of(Value join) const { return bindings_.evaluate(join.meta()); }

 private:
  void add_join(Node join);
  void add_part(Value part, Place place);

  const Bindings& bindings_;
  std::map<ValueId, Place> places_;
};

}  // namespace weft::inline v1::detail
