// Declares the private types that the private members of public classes mention.
#pragma once

#include "weft/detail/config.hpp"
#include "weft/detail/standard_library.hpp"

namespace weft::inline v1::detail {

class AccessTracker;
class Analyses;
class Commit;
class DryRun;
class GroupSearch;
class Legality;
class Sharing;
struct CommitPlan;
struct FusionRequest;
struct GraphData;
struct NodeData;
struct Polynomial;
struct SizePool;
struct ValueData;

/// A placeholder for an operand in a node's stored arguments. Calls that differ only in their operands can then share
/// one argument list.
struct Slot {
  std::uint32_t index;  ///< The position among the node's operands.

  bool operator==(const Slot&) const = default;
};

/// The changes of layout that are known to be harmless, so that a legality check may allow them.
struct LayoutAssumptions {
  /// The strides of every graph output may change.
  bool free_outputs = false;
  /// If not null, holds a flag for each graph output. The strides of an output whose flag is false may change.
  const std::vector<bool>* observed_outputs = nullptr;
  /// The offset of a scatter's base may change, because nothing indexes the storage of the scatter's result.
  bool free_scatter_offsets = false;
};

}  // namespace weft::inline v1::detail
