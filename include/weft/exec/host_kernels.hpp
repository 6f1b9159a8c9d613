// Lets a host give weft the kernel for an op. With it, weft folds and verifies the op's calls, and `Executor` runs
// them:
//
//     const auto softsign = [](const HostCall& call) -> Status {
//       if (call.results[0].meta().dtype != DType::f32) return unsupported("the kernel computes only in f32");
//       const std::span<float> x = elements<float>(call.operands[0]), y = elements<float>(call.results[0]);
//       std::ranges::transform(x, y.begin(), [](float each) { return each / (1 + std::abs(each)); });
//       return {};
//     };
//     WEFT_TRY(add_kernel(context, "npu.softsign", softsign));
//
// An op that has a decomposition needs no kernel. See `OpDef::decompose`.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "weft/exec/tensor.hpp"
#include "weft/ir/context.hpp"

namespace weft::inline v1 {

/// One call of an op, as a host's kernel sees it.
///
/// Each tensor is row-major and fills its storage, since weft copies operands and results that lie otherwise. The
/// tensors are valid only during the call.
struct HostCall {
  /// The op that is called.
  const OpDef& op;
  /// One argument for each of the op's parameters. A computed number has become a literal, and a tensor has become
  /// none.
  std::span<const Arg> args;
  /// The tensors among the arguments, in order and with lists flattened, except those of `Like` parameters. The kernel
  /// may write only those whose parameter has a `!`.
  std::span<const Tensor> operands;
  /// The results that are tensors, in order, which the kernel must fill. A result that inference states to be a view
  /// of an operand, as that of an in-place op is, is left out.
  std::span<const Tensor> results;

  /// Returns the argument for the parameter `name`, or none if the op has no such parameter.
  Arg arg(std::string_view name) const;
};

/// Computes one call, or returns an error. An `unsupported` error says that the kernel does not handle such a call, so
/// that a fold is merely declined. Several threads may call a kernel at once.
using HostKernel = std::function<Status(const HostCall&)>;

/// Returns the elements of a tensor of a `HostCall`. `T` must be the type of one element.
template <class T>
std::span<T> elements(const Tensor& tensor) {
  return {reinterpret_cast<T*>(tensor.storage().data()), tensor.storage().size() / sizeof(T)};
}

/// Makes `kernel` the CPU's kernel for the op `op_name`, in place of the op's decomposition and of any kernel of
/// weft's. Fails if the context has no such op, if `kernel` is null, or if the op already has a kernel of the host's.
Status add_kernel(Context& context, std::string_view op_name, HostKernel kernel);

}  // namespace weft::inline v1
