#include "exec/kernel.hpp"

#include "weft/ir/print.hpp"
#include "weft/ops/foreach.hpp"
#include "weft/ops/grouped.hpp"

namespace weft::inline v1::detail {
namespace {

KernelTable make_table(std::initializer_list<void (*)(KernelTable&)> parts) {
  KernelTable table;
  for (const auto add : parts) add(table);
  return table;
}

/// A vector counts as a row on the left and as a column on the right, and the result lacks that dimension.
Product make_product(View a, View b, View c, std::optional<View> bias) {
  if (bias) bias = bias->broadcast_to(c.sizes);
  const auto restore = [&](std::int64_t dim) {
    c = c.unsqueezed(dim);
    if (bias) bias = bias->unsqueezed(dim);
  };
  if (b.rank() == 1) {
    b = b.unsqueezed(1);
    restore(c.rank());
  }
  if (a.rank() == 1) {
    a = a.unsqueezed(0);
    restore(c.rank() - 1);
  }
  const auto batched = [&](const View& matrix) {
    Dims sizes = c.sizes;
    std::copy(matrix.sizes.end() - 2, matrix.sizes.end(), sizes.end() - 2);
    return matrix.broadcast_to(sizes);
  };
  return {batched(a), batched(b), c, bias};
}

const Kernel* find_kernel(Kernels kind, const OpDef& op) {
  static const KernelTable reference =
      make_table({add_reference_channels, add_reference_copies, add_reference_indexing, add_reference_pointwise,
                  add_reference_products, add_reference_quantized, add_reference_reductions, add_reference_scale});
  static const KernelTable tuned = make_table({add_tuned_pointwise, add_tuned_products});
  if (!op.is_known()) return nullptr;
  const KernelTable& table = kind == Kernels::tuned ? tuned : reference;
  auto found = table.find(op.name);
  if (found == table.end() && op.name.starts_with("aten.")) {
    std::string name = short_name(op);
    if (name.ends_with('_')) name.pop_back();
    found = table.find(name);
  }
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace

bool has_kernel(const OpDef& op) {
  return is_grouped(op) || is_foreach(op) || find_kernel(Kernels::reference, op) != nullptr;
}

Step in_sequence(std::vector<Step> steps) {
  return [steps = std::move(steps)]() -> Status {
    for (const Step& step : steps) WEFT_TRY(step());
    return {};
  };
}

void run_tasks(Parallel* parallel, std::size_t count, FunctionRef<void(std::size_t)> task) {
  if (parallel && count > 1) return parallel->parallel_for(count, task);
  for (std::size_t i = 0; i < count; ++i) task(i);
}

Result<Step> prepare_kernel(const KernelCall& call, Kernels kind) {
  if (is_grouped(call.op)) return prepare_grouped(call, kind);
  if (is_foreach(call.op)) return prepare_foreach(call, kind);
  const bool only_moves = call.op.family == OpFamily::copy || call.op.family == OpFamily::view;
  for (const View& result : call.results) {
    if (!only_moves && !is_computable(result.dtype))
      return unsupported("weft does not compute with {}", to_string(result.dtype));
  }
  for (const Kernels each : {kind, Kernels::reference}) {
    const Kernel* kernel = find_kernel(each, call.op);
    if (Step step = kernel ? (*kernel)(call) : nullptr) return step;
  }
  return unsupported("there is no kernel for {}", call.op.name);
}

Product product_of(const KernelCall& call) {
  if (call.op.name == "aten.linear") {
    const View w = call.tensor(1);
    return make_product(call.tensor(0), w.rank() == 2 ? w.transposed() : w, call.result(), call.view(call.args[2]));
  }
  if (!call.op.param_index("beta")) {
    const auto operand = [&](std::size_t i, std::string_view flag) {
      return call.arg(flag) == true ? call.tensor(i).transposed() : call.tensor(i);
    };
    return make_product(operand(0, "transpose_self"), operand(1, "transpose_other"), call.result(), std::nullopt);
  }
  Product product = make_product(call.tensor(1), call.tensor(2), call.result(), call.tensor(0));
  product.alpha = call.arg("alpha");
  product.beta = call.arg("beta");
  if (product.beta.number() == 0.0) product.bias.reset();  // Not even its NaNs count.
  return product;
}

}  // namespace weft::inline v1::detail
