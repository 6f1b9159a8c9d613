#include "weft/exec/tensor.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "exec/kernel/random_values.hpp"
#include "exec/reference/elements.hpp"
#include "support/memory.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;

/// Gives `meta` a contiguous layout if it has none, and checks that a tensor can have that type.
Status complete(TensorMeta& meta) {
  if (!meta.layout) meta.layout = contiguous_layout(meta.sizes);
  if (!is_static(meta)) return invalid("a tensor needs constant sizes, not {}", to_string(meta));
  if (item_size(meta.dtype) == 0) return unsupported("the elements of {} are not whole bytes", to_string(meta.dtype));
  return check_meta(meta);
}

Status check_computable(DType dtype) {
  return is_computable(dtype) ? Status() : unsupported("weft does not compute with {}", to_string(dtype));
}

}  // namespace

Result<std::shared_ptr<std::byte>> detail::allocate_bytes(std::size_t size) {
  constexpr std::size_t cache_line = 64, huge_page = 1 << 21;
  void* memory = nullptr;
  if (posix_memalign(&memory, size >= huge_page ? huge_page : cache_line, std::max<std::size_t>(size, 1)) != 0)
    return out_of_memory(fmt::format("out of memory for {} bytes", size));
#ifdef MADV_HUGEPAGE
  // With small pages, the page faults take longer than filling the memory does.
  if (size >= huge_page) madvise(memory, size - size % huge_page, MADV_HUGEPAGE);
#endif
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(memory), [](std::byte* owned) { std::free(owned); });
}

Result<Tensor> Tensor::allocate(TensorMeta meta) {
  WEFT_TRY(complete(meta));
  const std::size_t size = storage_bytes(meta);
  WEFT_ASSIGN(const auto memory, allocate_bytes(size));
  // The gaps between elements are zeroed, because the whole storage may be saved to a file.
  if (!is_dense(meta) || meta.layout->offset != 0) std::memset(memory.get(), 0, size);
  return Tensor(std::move(meta), {memory.get(), size}, memory);
}

Result<Tensor> Tensor::borrow(TensorMeta meta, std::span<std::byte> storage, std::shared_ptr<void> owner) {
  WEFT_TRY(complete(meta));
  if (storage_bytes(meta) > storage.size()) {
    return invalid("{} needs {} bytes, but its storage has {}", to_string(meta), storage_bytes(meta), storage.size());
  }
  const auto alignment = std::min<std::uintptr_t>(item_size(meta.dtype), alignof(double));
  if (reinterpret_cast<std::uintptr_t>(storage.data()) % alignment != 0)
    return invalid("the storage is misaligned for {}", to_string(meta.dtype));
  return Tensor(std::move(meta), storage, std::move(owner));
}

Result<Tensor> Tensor::copy_of(TensorMeta meta, const Bytes& storage) {
  WEFT_ASSIGN(const auto memory, allocate_bytes(storage.size()));
  std::copy_n(storage.data(), storage.size(), memory.get());
  return borrow(std::move(meta), {memory.get(), storage.size()}, memory);
}

Result<Tensor> Tensor::from_values(TensorMeta meta, std::span<const double> values) {
  WEFT_TRY(check_computable(meta.dtype));
  if (meta.numel() != std::ssize(values)) return invalid("{} values do not fill {}", values.size(), to_string(meta));
  WEFT_ASSIGN(Tensor tensor, allocate(std::move(meta)));
  std::byte* const storage = tensor.storage_.data();
  return guarded([&]() -> Result<Tensor> {
    store<double>(Eigen::ArrayXd::Map(values.data(), std::ssize(values)), View::of(tensor.meta_, &storage));
    return tensor;
  });
}

Result<Tensor> Tensor::random(TensorMeta meta, std::uint64_t seed) {
  WEFT_TRY(complete(meta));
  return guarded([&] {
    std::mt19937_64 bits(seed);
    std::vector<double> values(meta.numel().constant());
    for (double& value : values)
      value = is_floating(meta.dtype) ? signed_uniform(bits) : static_cast<double>(bits() >> 63);
    return from_values(meta, values);
  });
}

Result<Tensor> Tensor::clone(std::optional<Layout> layout) const {
  WEFT_ASSIGN(Tensor copy, allocate({meta_.dtype, meta_.sizes, std::move(layout), meta_.device}));
  std::byte *const from = storage_.data(), *const to = copy.storage_.data();
  WEFT_TRY(copy_step(View::of(meta_, &from), View::of(copy.meta_, &to))());
  return copy;
}

Result<std::vector<double>> Tensor::values() const {
  WEFT_TRY(check_computable(meta_.dtype));
  std::byte* const storage = storage_.data();
  return guarded([&]() -> Result<std::vector<double>> {
    const Elements<double> elements = load<double>(View::of(meta_, &storage));
    return std::vector<double>(elements.begin(), elements.end());
  });
}

}  // namespace weft::inline v1
