#include "exec/cuda/program.hpp"

#include <algorithm>

namespace weft::inline v1::detail::gpu {
namespace {

constexpr std::size_t table_alignment = 256;

/// If `overlaps` is set, the kernel may start before the previous kernel has ended, and must itself wait for that end.
Status launch(const DeviceKernel& kernel, std::size_t blocks, void** arguments, cudaStream_t stream, bool overlaps) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kernel.threads);
  config.dynamicSmemBytes = kernel.shared_bytes;
  config.stream = stream;
  config.attrs = &attribute;
  config.numAttrs = overlaps ? 1 : 0;
  return check(cudaLaunchKernelExC(&config, kernel.function, arguments), "launch a kernel");
}

}  // namespace

Result<int> Program::resident_blocks(const DeviceKernel& kernel) const {
  const auto& [function, threads, shared_bytes] = kernel;
  WEFT_TRY(check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
                 "give a kernel its shared memory"));
  int each = 0;
  WEFT_TRY(
      check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, function, threads, shared_bytes), "query a kernel"));
  return std::max(each, 1) * gpu_.multiprocessors;
}

std::size_t Program::append(std::span<const std::byte> table) {
  const std::size_t offset = tables_.size();
  tables_.insert(tables_.end(), table.begin(), table.end());
  tables_.resize((tables_.size() + table_alignment - 1) / table_alignment * table_alignment);
  return offset;
}

Status Program::load(std::span<std::byte> workspace, cudaStream_t stream) {
  if (workspace_size() == 0) return {};
  WEFT_TRY(check_is_current(gpu_));
  if (workspace.size() < workspace_size())
    return invalid("the workspace has {} bytes, but needs {}", workspace.size(), workspace_size());
  if (!workspace.data() || reinterpret_cast<std::uintptr_t>(workspace.data()) % table_alignment != 0)
    return invalid("the workspace is null, or not aligned to {} bytes", table_alignment);
  loaded_ = nullptr;
  const auto chunk = std::make_unique<UploadChunk>();
  // The last chunk is empty. A kernel reads its tables while the previous kernel may still be running, so the previous
  // kernel must not be one that writes the tables.
  for (std::size_t start = 0, size = 1; size > 0; start += size) {
    size = std::min(sizeof(UploadChunk), tables_.size() - start);
    std::copy_n(tables_.data() + start, size, chunk->bytes);
    std::byte* to = workspace.data() + start;
    auto count = static_cast<unsigned>(size);
    void* arguments[] = {chunk.get(), static_cast<void*>(&to), &count};
    WEFT_TRY(launch(upload_kernel(), 1, arguments, stream, false));
  }
  loaded_ = workspace.data();
  return {};
}

Status Program::run(cudaStream_t stream) const {
  if (launches_.empty()) return {};
  if (!loaded_ && workspace_size() > 0) return invalid("`load` must come before `run`");
  WEFT_TRY(check_is_current(gpu_));
  for (const auto& [kernel, blocks, offsets, call] : launches_) {
    std::byte* tables[] = {loaded_ + offsets[0], loaded_ + offsets[1]};
    void* arguments[] = {static_cast<void*>(&tables[0]), static_cast<void*>(&tables[1])};
    WEFT_TRY(call.queue ? call.queue(loaded_ + tables_.size(), stream)
                        : launch(kernel, blocks, arguments, stream, gpu_.is_hopper));
  }
  return {};
}

}  // namespace weft::inline v1::detail::gpu
