// The tuned kernels, as the executor sees them. A kernel takes calls of one op, which are either a single call or the
// members of a grouped op, and prepares one step that also applies their activations. A kernel returns an empty step
// for calls that it does not handle.
#pragma once

#include <cstring>
#include <set>

#include "exec/cpu/packed_weights.hpp"
#include "exec/kernel/kernel.hpp"
#include "weft/exec/rows.hpp"

namespace weft::inline v1::detail {

/// What the tuned kernels of one plan share.
struct TunedResources {
  cpu::GemmOptions options;
  PackedWeights& packed;
  /// The storages of the weights that may be packed.
  std::set<std::byte* const*> packable{};
  /// Set by a kernel that will use `options.workspace`.
  bool needs_workspace = false;

  /// Returns the packed copy of `b[k, n]`, which starts at `offset` in the storage of `view`. The address in `b` is
  /// ignored. Returns null if the storage may not be packed, packing would not help, or memory runs out.
  const void* packed_b(const View& view, std::int64_t offset, cpu::Matrix<const void> b, std::int64_t k,
                       std::int64_t n);
};

using TunedKernel = Step (*)(std::span<const KernelCall> calls);

/// Returns the op's tuned kernel, or null if the op has none.
TunedKernel tuned_kernel(const OpDef& op);

Step tuned_products(std::span<const KernelCall> calls);
Step tuned_convolution(std::span<const KernelCall> calls);
Step tuned_pointwise(std::span<const KernelCall> calls);
Step tuned_layer_norm(std::span<const KernelCall> calls);
Step tuned_softmax(std::span<const KernelCall> calls);

/// Whether all tensors of the call are f32.
bool is_f32(const KernelCall& call);

/// The members of a group that is passed to a kernel. The addresses of their matrices are filled in for each run.
template <class Member>
class Members {
 public:
  Member& add(const Member& member) { return members_.emplace_back(member); }

  /// Binds `field`, which must belong to the last member, to matrix `index` of `view`.
  template <class T>
  void place(cpu::Matrix<T>& field, const View& view, std::int64_t index) {
    const std::int64_t row = view.rank() - 2;
    field.row_stride = view.strides[row];
    field.column_stride = view.sizes[row + 1] == 1 ? 1 : view.strides[row + 1];
    addresses_.push_back({reinterpret_cast<std::byte*>(&field.data) - bytes(), view.storage,
                          view.matrix_offset(index) * item_size(view.dtype)});
  }

  /// Fills in the storages' current addresses, and returns the members.
  std::span<const Member> with_addresses() {
    std::byte* const start = bytes();
    for (const auto& [field, storage, offset] : addresses_) {
      const void* const address = *storage + offset;
      std::memcpy(start + field, static_cast<const void*>(&address), sizeof address);
    }
    return members_;
  }

 private:
  struct Address {
    /// The field's distance in bytes from the first member. A pointer would dangle when more members are added.
    std::ptrdiff_t field;
    std::byte* const* storage;
    /// In bytes.
    std::int64_t offset;
  };

  std::byte* bytes() { return reinterpret_cast<std::byte*>(members_.data()); }

  std::vector<Member> members_;
  std::vector<Address> addresses_;
};

}  // namespace weft::inline v1::detail
