// Lets bench/experts.py run weft's expert layer in bf16 on PyTorch's own tensors, through ctypes.
#include "weft/exec/cuda/experts.hpp"

#include <fmt/format.h>

namespace weft::bench {
namespace {

/// The layer that was prepared last.
std::optional<cuda::GroupedGemm> prepared;
std::shared_ptr<std::byte> workspace;

Status prepare(const cuda::ExpertLayer& layer, cuda::Stream stream) {
  WEFT_ASSIGN(prepared, cuda::prepare_experts(layer, {DType::bf16}));
  WEFT_ASSIGN(workspace, cuda::allocate(prepared->workspace_size()));
  return prepared->load({workspace.get(), prepared->workspace_size()}, stream);
}

bool has_succeeded(const Status& status) {
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return static_cast<bool>(status);
}

}  // namespace

/// The sizes and the arrays are in the order of `ExpertLayer`.
extern "C" bool weft_prepare_layer(const std::int64_t* sizes, void* const* arrays, cuda::Stream stream) {
  return has_succeeded(prepare({sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], arrays[0], arrays[1], arrays[2],
                                arrays[3], arrays[4], arrays[5]},
                               stream));
}

extern "C" bool weft_run_layer(cuda::Stream stream) { return prepared && has_succeeded(prepared->run(stream)); }

}  // namespace weft::bench
