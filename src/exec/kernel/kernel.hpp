// What all kernels share. A kernel works in two phases: it prepares a `Step` from sizes, strides and attributes,
// without seeing any data, and the step then runs on the data.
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

/// A prepared kernel, ready to run.
using Step = std::function<Status()>;

/// Makes a step of a function that returns nothing.
Step infallible(auto body) {
  return [body = std::move(body)]() mutable {
    body();
    return Status();
  };
}

/// Makes a step that fails when it runs, for an error that must not be reported unless the step is reached.
inline Step failing(Error error) {
  return [error = std::move(error)] { return Status(error); };
}

/// A call of an op, as a kernel sees it while preparing a step.
struct KernelCall {
  const Context& context;
  const OpDef& op;
  /// Computed sizes have been replaced by literals, so every `Value` among the arguments is a tensor.
  std::vector<Arg> args;
  FunctionRef<View(Value)> view_of;
  std::vector<View> results;
  Parallel* parallel = nullptr;

  /// The activation to apply to the first result, or null.
  const fused::ActivationDef* activation = nullptr;
  /// Whether the op is functional but stands for an in-place op, so that the result has the dtype of the first operand.
  bool overwrites_self = false;

  /// Returns the argument with this name, or a none argument if the op has no such parameter.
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
  /// Returns the entry for dimension `d` of a list argument such as `stride`. A list with one entry applies to all
  /// dimensions, and an empty or missing list gives `fallback`.
  std::int64_t window_arg(std::string_view name, std::int64_t d, std::int64_t fallback) const;
};

/// Prepares a step for a call. Returns an empty step if the kernel does not handle the call.
using Kernel = std::function<Step(const KernelCall&)>;

/// A key is either an op's full name, or the short name of an ATen op, such as "add". A short name covers all overloads
/// and the in-place twin.
using KernelTable = std::map<std::string, Kernel, std::less<>>;

/// Returns the short name of an ATen op, without the underscore of an in-place op. For any other op, returns the full
/// name.
std::string kernel_name(const OpDef& op);

/// Looks an op up in a table that is keyed like a `KernelTable`. Returns null if there is no entry or the op is
/// unknown.
template <class T>
const T* find_by_op(const std::map<std::string, T, std::less<>>& table, const OpDef& op) {
  auto found = table.find(op.name);
  if (found == table.end()) found = table.find(kernel_name(op));
  return found == table.end() || !op.is_known() ? nullptr : &found->second;
}

inline cpu::Activation kind_of(const fused::ActivationDef* activation) {
  return activation ? activation->kind : cpu::Activation::none;
}

/// The dtype in which ATen computes a pointwise op. The result of a comparison or an in-place op may have a different
/// dtype.
DType working_dtype(const KernelCall& call);

/// Splits a call into its members, and prepares them with `together`. The members of a grouped op are passed all at
/// once, and the members of a foreach op one at a time. Any other call is passed as it is.
Result<Step> prepare_members(const KernelCall& call, FunctionRef<Result<Step>(std::span<const KernelCall>)> together);

/// Calls `visit` with each member of a grouped or foreach op, or with any other call as it is.
Status for_each_member(const KernelCall& call, FunctionRef<void(const KernelCall&)> visit);

Step in_sequence(std::vector<Step> steps);

/// Runs `task` for each index below `count`. If `parallel` is null, all tasks run on the calling thread.
void run_tasks(Parallel* parallel, std::size_t count, FunctionRef<void(std::size_t)> task);

/// c = alpha * a b + beta * bias. All views have the same batch dimensions, followed by the two matrix dimensions.
struct Product {
  View a, b, c;
  std::optional<View> bias;
  Arg alpha = 1, beta = 1;
};

inline constexpr std::array<const char*, 7> product_ops = {
    "mm", "addmm", "bmm", "baddbmm", "matmul", "linear", "weft.transposed_matmul"};

/// Returns the product that a call of one of the `product_ops` computes.
Product product_of(const KernelCall& call);

/// Merges batch dimensions into the rows, innermost first, as long as `b` is broadcast along the dimension and the
/// strides allow the merge.
void fold_batch_into_rows(Product& product);

inline constexpr std::array<const char*, 7> convolution_ops = {
    "convolution", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"};

/// How a convolution's window moves along one dimension.
struct Sliding {
  std::int64_t stride, padding, dilation;
};

/// A call of one of the `convolution_ops`. The input and the result are [batch, channels, positions...] tensors.
struct ConvolutionCall {
  explicit ConvolutionCall(const KernelCall& call);

  /// The window moves over the image, and stops once for each position of the grid.
  const View& image() const { return is_transposed ? result : input; }
  const View& grid() const { return is_transposed ? input : result; }

  View input, weight, result;
  std::optional<View> bias;
  std::int64_t groups;
  bool is_transposed;
  /// One entry for each dimension of positions.
  std::vector<Sliding> slidings;
};

}  // namespace weft::inline v1::detail
