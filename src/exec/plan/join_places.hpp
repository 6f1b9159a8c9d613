// A fused op, a pointwise op or a product of matrices whose result goes only into a `cat` or a `stack` is computed
// there, and the join copies nothing. That holds however many nodes the parts come from.
#pragma once

#include <map>

#include "exec/plan/bindings.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

class JoinPlaces {
 public:
  struct Place {
    Value join;
    /// Within the join's storage.
    TensorMeta meta;
  };

  JoinPlaces(const Graph& graph, const Bindings& bindings);

  /// Null unless the value is such a result, or a reshape between one and its join.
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
