#include "exec/cuda/faults.hpp"

#include <atomic>
#include <mutex>

#include "exec/cuda/runtime.hpp"

namespace weft::inline v1::detail::gpu {

Result<Faults*> make_faults() {
  constexpr std::size_t page_size = 4096;
  static std::mutex mutex;
  static std::span<Faults> unused;
  const std::scoped_lock lock(mutex);
  if (unused.empty()) {
    const RelaxedCapture relaxed;
    void* page = nullptr;
    WEFT_TRY(
        check(cudaHostAlloc(&page, page_size, cudaHostAllocPortable | cudaHostAllocMapped), "allocate host memory"));
    unused = {static_cast<Faults*>(page), page_size / sizeof(Faults)};
  }
  return std::construct_at(std::exchange(unused, unused.subspan(1)).data());
}

Status take_fault(Faults* faults) {
  if (!faults) return {};
  const auto take = [](std::int32_t& flag) { return std::atomic_ref(flag).exchange(0) != 0; };
  const bool index = take(faults->index), offset = take(faults->offset), division = take(faults->division);
  if (index) return invalid("a run on the GPU met an index that is out of range");
  if (offset) return invalid("a run on the GPU met offsets of groups that fall, or lie beyond the operand's end");
  return division ? invalid("a run on the GPU met an integer division by zero") : Status();
}

}  // namespace weft::inline v1::detail::gpu
