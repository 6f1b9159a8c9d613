// Describes the ops that read or write a table at positions given by index tensors. The description is the same for
// every device.
#pragma once

#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail {

/// An index tensor, and the dimension of the table that it gives positions in.
struct LookupIndex {
  View positions;
  std::int64_t dim;
};

/// Elements move between the table and a dense tensor. The dense tensor and the indices broadcast to `spread`.
struct LookupCall {
  enum class Kind { read, write, add };

  /// The dense tensor has no storage if the call writes a number.
  View table, dense;
  std::vector<LookupIndex> indices;
  bool counts_from_end = false;
  Kind kind = Kind::read;
  /// What the dense tensor is multiplied by before it is added.
  float factor = 1;
  /// The table with the sizes of the selected elements. It has stride 0 along the dimensions that come from the
  /// indices.
  View spread{};
  /// For a functional update, the tensor that must first be copied to the table.
  std::optional<View> source{};
};

/// Returns nothing for a form of the op that is not a lookup.
using DescribeLookup = std::optional<LookupCall> (*)(const KernelCall& call);

/// Keyed like a `KernelTable`.
const std::map<std::string, DescribeLookup, std::less<>>& lookups();

}  // namespace weft::inline v1::detail
