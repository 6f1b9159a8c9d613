// Kernels prepare, then run. Preparing sees sizes, strides and attributes, but no data.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "exec/kernel/view.hpp"
#include "weft/detail/ops/grouped.hpp"
#include "weft/exec/executor.hpp"
#include "weft/exec/gemm.hpp"

namespace weft::inline v1::detail {

using Step = std::function<Status()>;

struct TunedResources;

/// How a convolution's window moves along one dimension.
struct Sliding {
  std::int64_t stride, padding, dilation;
};

struct KernelCall {
  const Context& context;
  const OpDef& op;
  /// Computed sizes have become literals, so every value left is a tensor.
  std::vector<Arg> args;
  FunctionRef<View(Value)> view_of;
  std::vector<View> results;
  Parallel* parallel = nullptr;
  /// Null keeps to the reference kernels.
  TunedResources* tuned = nullptr;
  /// It is applied to the first result.
  const fused::ActivationDef* activation = nullptr;
  /// The op is functional, but stands for an in-place one, so its result has the dtype of its first operand.
  bool overwrites_self = false;

  /// None if the op has no such parameter.
  Arg arg(std::string_view name) const {
    const auto index = op.param_index(name);
    return index ? args[*index] : Arg();
  }
  std::optional<View> view(const Arg& given) const {
    return given.get<Value>() ? std::optional(view_of(*given.get<Value>())) : std::nullopt;
  }
  View tensor(std::size_t index) const { return *view(args[index]); }
  const View& result() const { return results[0]; }

  /// Whether all operands and results pass the test.
  bool all_views(FunctionRef<bool(const View&)> test) const;
  /// Entry `d` of a list that may also have one for all dimensions, or none.
  std::int64_t setting(std::string_view name, std::int64_t d, std::int64_t fallback) const;
  Sliding sliding(std::int64_t d) const;
};

/// It returns no step for a call that it does not handle.
using Kernel = std::function<Step(const KernelCall&)>;

/// By op name or, for all overloads and the in-place twin of an ATen op, by its short name: "add".
using KernelTable = std::map<std::string, Kernel, std::less<>>;

/// The short name of an ATen op or of its functional twin; the whole name of any other.
std::string kernel_name(const OpDef& op);

/// Null if the table has nothing for the op.
template <class T>
const T* find_by_op(const std::map<std::string, T, std::less<>>& table, const OpDef& op) {
  auto found = table.find(op.name);
  if (found == table.end()) found = table.find(kernel_name(op));
  return found == table.end() || !op.is_known() ? nullptr : &found->second;
}

inline cpu::Activation kind_of(const fused::ActivationDef* activation) {
  return activation ? activation->kind : cpu::Activation::none;
}

/// The dtype in which ATen computes a pointwise op. A comparison or an in-place op returns another.
DType working_dtype(const KernelCall& call);

/// Hands `together` the call itself, all members of a fused op at once, or those of a foreach op one by one.
Result<Step> prepare_members(const KernelCall& call, FunctionRef<Result<Step>(std::span<const KernelCall>)> together);

Step in_sequence(std::vector<Step> steps);

/// On the calling thread if `parallel` is null.
void run_tasks(Parallel* parallel, std::size_t count, FunctionRef<void(std::size_t)> task);

/// c = alpha * a b + beta * bias. All have the same leading dimensions, then two for the matrix.
struct Product {
  View a, b, c;
  std::optional<View> bias;
  Arg alpha = 1, beta = 1;
};

inline constexpr std::array<const char*, 7> product_ops = {
    "mm", "addmm", "bmm", "baddbmm", "matmul", "linear", "weft.transposed_matmul"};

/// What a call of one of the `product_ops` computes.
Product product_of(const KernelCall& call);

/// Turns leading dimensions into more rows, while all of them meet the same `b` and the strides allow it.
void fold_batch_into_rows(Product& product);

inline constexpr std::array<const char*, 7> convolution_ops = {
    "convolution", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"};

inline bool is_transposed_convolution(const KernelCall& call) {
  return call.op.name.starts_with("aten.conv_transpose") || call.arg("transposed") == true;
}

}  // namespace weft::inline v1::detail
