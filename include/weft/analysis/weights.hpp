// How much memory a graph's weights take, and how much of it a rewrite would release.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "weft/analysis/storage.hpp"
#include "weft/ir/estimate.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::pass_helpers {

/// Returns the size in bytes of the data that the graph's weights and constants hold. Tied weights count once, and a
/// weight without data does not count.
double stored_bytes(const Graph& graph);

/// Adds up the weights that a rewrite would leave unused by removing some reads of constant values.
///
/// The work is proportional to the number of removed reads. The total may be too low, because the search from a read
/// back to its weights has a limited number of steps.
class ReleasedWeights {
 public:
  /// Starts with no reads removed. `storage` must outlive this object.
  explicit ReleasedWeights(const StorageAnalysis& storage) : storage_(storage) {}

  /// Records that one read of the constant `value` would be removed. The graph is not changed.
  ///
  /// If no read of the value would be left, the weights behind it lose a read too, looking through views and joins.
  void drop_read(Value value);

  /// Returns the size in bytes of the weights that would have no reads left. Tied weights count once, and only if none
  /// of them would still be read.
  double bytes() const { return bytes_; }

 private:
  void release(Value weight);

  const StorageAnalysis& storage_;
  std::unordered_map<std::uint32_t, std::size_t> dropped_reads_, dropped_results_, dropped_ties_;
  std::size_t budget_ = 0;
  double bytes_ = 0;
};

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/analysis/weights_impl.hpp"
#endif
