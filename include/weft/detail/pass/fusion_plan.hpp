#pragma once

#include "weft/ir/arg.hpp"

namespace weft::inline v1::detail {

/// What the cost model has decided for one fusion pass on one graph.
struct FusionPlan {
  /// Members stand in the order in which they are to be stacked.
  std::vector<std::vector<NodeId>> groups;
  std::vector<std::pair<std::vector<NodeId>, std::string>> declined;
  /// These groups were priced as chains, so the target is not asked about each.
  bool is_being_followed = false;
};

inline std::string_view option_kind(const Arg& value) {
  if (value.get<bool>()) return "true or false";
  if (value.number()) return value.get<double>() ? "a number" : "a whole number";
  return value.get<std::string>() ? "a string" : "something else";
}

}  // namespace weft::inline v1::detail
