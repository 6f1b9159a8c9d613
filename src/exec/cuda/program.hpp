// A list of launches, with the tables that tell their blocks what to do.
#pragma once

#include <cstring>
#include <vector>

#include "exec/cuda/kernels/kernels.hpp"
#include "exec/cuda/runtime.hpp"

namespace weft::inline v1::detail::gpu {

class Program {
 public:
  explicit Program(Gpu gpu) : gpu_(gpu) {}

  const Gpu& gpu() const { return gpu_; }

  /// How many blocks of the kernel the GPU holds at once. It must be asked before the kernel is added.
  Result<int> resident_blocks(const DeviceKernel& kernel) const;

  /// Appends a launch, whose arguments are the two tables.
  template <class First, class Second>
  void add(const DeviceKernel& kernel, std::size_t blocks, const std::vector<First>& first,
           const std::vector<Second>& second) {
    if (blocks > 0)
      launches_.push_back(
          {kernel, blocks, {append(std::as_bytes(std::span(first))), append(std::as_bytes(std::span(second)))}});
  }

  std::size_t launch_count() const { return launches_.size(); }
  std::size_t workspace_size() const { return tables_.size(); }

  // As in `cuda::GroupedGemm`.
  Status load(std::span<std::byte> workspace, cudaStream_t stream);
  Status run(cudaStream_t stream) const;

 private:
  struct Launch {
    DeviceKernel kernel;
    std::size_t blocks;
    std::size_t offsets[2];
  };

  std::size_t append(std::span<const std::byte> table);

  Gpu gpu_;
  std::vector<std::byte> tables_;
  std::vector<Launch> launches_;
  std::byte* loaded_ = nullptr;
};

}  // namespace weft::inline v1::detail::gpu
