// How much memory a graph's weights take, and how much of it a rewrite would release.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "weft/analysis/storage.hpp"
#include "weft/ir/estimate.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::pass_helpers {

/// Tied weights count once.
double stored_bytes(const Graph& graph);

/// Finds the weights that would go if some reads of constants went. The work is in proportion to those reads.
class ReleasedWeights {
 public:
  explicit ReleasedWeights(const StorageAnalysis& storage) : storage_(storage) {}

  void drop_read(Value value);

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
