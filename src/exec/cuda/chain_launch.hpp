// Describes tiled chains to the chain kernel.
#pragma once

#include <set>

#include "exec/cuda/chain.hpp"

namespace weft::inline v1::detail::gpu {

/// One launch of the chain kernel, which depends on everything but the addresses of the storages.
class ChainLaunch {
 public:
  using Storage = std::byte* const*;

  /// Takes the plan's chains. `is_private` tells whether a storage is a temporary that only one chain touches, and
  /// which may therefore stay in shared memory.
  ChainLaunch(const LevelPlan& plan, const Gpu& gpu, FunctionRef<bool(Storage)> is_private);

  /// The storages that the launch needs in global memory.
  std::set<Storage> storages() const;

  /// Appends the launch, for the addresses that the storages have now.
  Status add_to(Program& program, ChainConstants constants) const;

 private:
  class Builder;

  struct Address {
    Storage storage = nullptr;
    std::int64_t offset = 0;
  };

  DeviceKernel kernel_{};
  std::size_t blocks_ = 0;
  /// The slices, followed by the loops.
  std::vector<std::byte> table_;
  std::vector<Address> addresses_;
};

/// Appends one launch for independent loops that are not products, and whose storages have their addresses.
Status add_loops(Program& program, std::span<const Loop> loops);

}  // namespace weft::inline v1::detail::gpu
