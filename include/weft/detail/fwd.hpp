// The private types that the private members of public classes mention.
#pragma once

#include "weft/detail/config.hpp"
#include "weft/detail/standard_library.hpp"

namespace weft::inline v1::detail {

class Analyses;
class Commit;
class GradientRoutes;
class GroupSearch;
class InPlaceAnalysis;
struct CommitPlan;
struct FusionPlan;
struct FusionRequest;
struct GraphData;
struct NodeData;
struct Polynomial;
struct SizePool;
struct ValueData;

/// Stands for an operand in a stored argument, so that like calls share one argument list.
struct Slot {
  std::uint32_t index;

  bool operator==(const Slot&) const = default;
};

/// What is known not to matter.
struct LayoutAssumptions {
  bool free_outputs = false;
  /// If given, the strides of any other output may change.
  const std::vector<bool>* seen_outputs = nullptr;
  /// Nothing indexes the storage of a scatter's result.
  bool free_scatter_offsets = false;
};

}  // namespace weft::inline v1::detail
