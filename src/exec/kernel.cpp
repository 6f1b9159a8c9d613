#include "exec/kernel.hpp"

#include "weft/ir/print.hpp"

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

}  // namespace

const Kernel* find_kernel(Kernels kind, const OpDef& op) {
  static const KernelTable reference =
      make_table({add_reference_copies, add_reference_pointwise, add_reference_products, add_reference_reductions});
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

Result<Step> prepare_kernel(const KernelCall& call, Kernels kind) {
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

std::vector<Product> products_of(const KernelCall& call) {
  const auto linear = [&](const Arg& input, const Arg& weight, const Arg& bias, const View& result) {
    const View w = *call.view(weight);
    return make_product(*call.view(input), w.rank() == 2 ? w.transposed() : w, result, call.view(bias));
  };
  const std::vector<Arg>& args = call.args;
  if (call.op.name == "aten.linear") return {linear(args[0], args[1], args[2], call.result())};
  if (call.op.returns_list) {
    std::vector<Product> products;
    products.reserve(call.results.size());
    for (std::size_t i = 0; i < call.results.size(); ++i) {
      products.push_back(linear(args[0].items()[i], args[1].items()[i], args[2].items()[i], call.results[i]));
    }
    return products;
  }
  if (args.size() == 2) return {make_product(call.tensor(0), call.tensor(1), call.result(), std::nullopt)};
  Product product = make_product(call.tensor(1), call.tensor(2), call.result(), call.tensor(0));
  product.alpha = call.arg("alpha");
  product.beta = call.arg("beta");
  if (product.beta.number() == 0.0) product.bias.reset();  // Not even its NaNs count.
  return {product};
}

}  // namespace weft::inline v1::detail
