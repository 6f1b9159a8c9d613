// Kernels prepare, then run. Preparing sees sizes, strides and attributes, but no data.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "exec/view.hpp"
#include "weft/exec/executor.hpp"

namespace weft::inline v1::detail {

using Step = std::function<Status()>;

struct KernelCall {
  const Context& context;
  const OpDef& op;
  /// Computed sizes have become literals, so every value left is a tensor.
  std::vector<Arg> args;
  FunctionRef<View(Value)> view_of;
  std::vector<View> results;
  Parallel* parallel = nullptr;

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
};

/// A tuned kernel returns no step for a call that it does not handle.
using Kernel = std::function<Step(const KernelCall&)>;

/// By op name or, for all overloads and the in-place twin of an ATen op, by its short name: "add".
using KernelTable = std::map<std::string, Kernel, std::less<>>;

bool has_kernel(const OpDef& op);

/// The tuned kernel, if that is asked for and handles the call; else the reference one.
Result<Step> prepare_kernel(const KernelCall& call, Kernels kind);

/// The same for one of weft's fused ops.
Result<Step> prepare_grouped(const KernelCall& call, Kernels kind);

/// The same for an op of the foreach family.
Result<Step> prepare_foreach(const KernelCall& call, Kernels kind);

Step in_sequence(std::vector<Step> steps);

/// On the calling thread if `parallel` is null.
void run_tasks(Parallel* parallel, std::size_t count, FunctionRef<void(std::size_t)> task);

void add_reference_channels(KernelTable& table);
void add_reference_copies(KernelTable& table);
void add_reference_indexing(KernelTable& table);
void add_reference_pointwise(KernelTable& table);
void add_reference_products(KernelTable& table);
void add_reference_quantized(KernelTable& table);
void add_reference_reductions(KernelTable& table);
void add_reference_scale(KernelTable& table);
void add_tuned_pointwise(KernelTable& table);
void add_tuned_products(KernelTable& table);

/// Broadcasts and converts. The two may overlap only if `may_overlap`.
Step copy_step(const View& from, const View& to, bool may_overlap = false);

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

/// Calls of `product_ops` as one step; null unless the tuned kernel handles them all.
Step tuned_products(std::span<const KernelCall> calls);

}  // namespace weft::inline v1::detail
