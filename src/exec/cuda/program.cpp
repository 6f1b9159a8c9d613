#include "exec/cuda/program.hpp"

#include <algorithm>

namespace weft::inline v1::detail::gpu {
namespace {

/// If `overlaps` is set, the kernel may start before the previous kernel has ended, and must itself wait for that end.
Status launch(const DeviceKernel& kernel, std::size_t blocks, void** arguments, cudaStream_t stream, bool overlaps) {
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (overlaps) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (kernel.cluster_size > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(kernel.cluster_size), 1, 1};
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kernel.threads);
  config.dynamicSmemBytes = kernel.shared_bytes;
  config.stream = stream;
  config.attrs = attributes;
  config.numAttrs = count;
  return check(cudaLaunchKernelExC(&config, kernel.function, arguments), "launch a kernel");
}

Status upload_chunk(std::span<const std::byte> bytes, std::byte* to, cudaStream_t stream) {
  const auto chunk = std::make_unique<UploadChunk>();
  std::ranges::copy(bytes, chunk->bytes);
  auto count = static_cast<unsigned>(bytes.size());
  void* arguments[] = {chunk.get(), static_cast<void*>(&to), &count};
  return launch(upload_kernel(), 1, arguments, stream, false);
}

}  // namespace

Status grant_shared_memory(const DeviceKernel& kernel, int bytes) {
  return check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
               "give a kernel its shared memory");
}

Status prefer_shared_memory(const DeviceKernel& kernel) {
  return check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributePreferredSharedMemoryCarveout,
                                    cudaSharedmemCarveoutMaxShared),
               "give a kernel its shared memory");
}

Result<int> Program::resident_blocks(const DeviceKernel& kernel) const {
  // Another launch of the same kernel may need more shared memory than this one.
  if (kernel.shared_bytes > 0) WEFT_TRY(grant_shared_memory(kernel, gpu_.most_shared_bytes));
  int each = 0;
  WEFT_TRY(
      check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel.function, kernel.threads, kernel.shared_bytes),
            "query a kernel"));
  return std::max(each, 1) * gpu_.multiprocessors;
}

std::size_t Program::append(std::span<const std::byte> table) {
  const std::size_t offset = tables_.size();
  tables_.insert(tables_.end(), table.begin(), table.end());
  tables_.resize(aligned_size(tables_.size()));
  return offset;
}

Status Program::check_workspace(std::span<std::byte> workspace) const {
  WEFT_TRY(check_is_current(gpu_));
  if (workspace.size() < workspace_size())
    return invalid("the workspace has {} bytes, but needs {}", workspace.size(), workspace_size());
  if (!workspace.data() || reinterpret_cast<std::uintptr_t>(workspace.data()) % memory_alignment != 0)
    return invalid("the workspace is null, or not aligned to {} bytes", memory_alignment);
  return {};
}

Status Program::load(std::span<std::byte> workspace, cudaStream_t stream) {
  if (workspace_size() == 0) return {};
  WEFT_TRY(check_workspace(workspace));
  loaded_ = nullptr;
  WEFT_TRY(upload(workspace.data(), stream));
  // The first kernel of `run` starts early, so an empty chunk separates it from the kernels that write the tables.
  WEFT_TRY(upload_chunk({}, workspace.data(), stream));
  loaded_ = workspace.data();
  return {};
}

Status Program::run(cudaStream_t stream) const {
  if (launches_.empty()) return {};
  if (!loaded_ && workspace_size() > 0) return invalid("`load` must come before `run`");
  WEFT_TRY(check_is_current(gpu_));
  return run_at(loaded_, loaded_ + tables_.size(), stream, true);
}

Status Program::upload(std::byte* tables, cudaStream_t stream) const {
  for (std::size_t start = 0; start < tables_.size(); start += sizeof(UploadChunk)) {
    const std::size_t size = std::min(sizeof(UploadChunk), tables_.size() - start);
    WEFT_TRY(upload_chunk(std::span(tables_).subspan(start, size), tables + start, stream));
  }
  return {};
}

Status Program::run_at(std::byte* tables, std::byte* scratch, cudaStream_t stream, bool starts_early) const {
  for (const auto& [kernel, blocks, offsets, constants, routed_tiles, call] : launches_) {
    if (call.queue) {
      WEFT_TRY(call.queue(scratch, stream));
      continue;
    }
    void* own_tables[] = {routed_tiles ? static_cast<void*>(routed_tiles) : tables + offsets[0], tables + offsets[1]};
    Constants placed = constants;
    if (auto* const gemm = std::get_if<LaunchConstants>(&placed)) {
      gemm->counters = reinterpret_cast<unsigned*>(tables + offsets[2]);
      gemm->slots = reinterpret_cast<float*>(scratch);
    }
    // A kernel ignores the arguments that it does not declare.
    void* arguments[] = {static_cast<void*>(&own_tables[0]), static_cast<void*>(&own_tables[1]),
                         std::visit([](auto& last) -> void* { return &last; }, placed)};
    WEFT_TRY(launch(kernel, blocks, arguments, stream, gpu_.is_hopper && starts_early));
    // A kernel that starts early would read its tiles while the routing kernel is writing them.
    starts_early = !std::holds_alternative<Routing>(constants);
  }
  return {};
}

}  // namespace weft::inline v1::detail::gpu
