// Every product op queues members of `grouped_gemm`, which reads the operands in place. Each row of the result is one
// row of the task.
#include "exec/kernel/routed_product.hpp"
#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

double product_nanoseconds(const View& c, std::int64_t k) {
  return static_cast<double>(c.numel()) * static_cast<double>(k + 4) / 40;
}

bool has_one_tuned_dtype(const Product& product) {
  const DType dtype = product.c.dtype;
  return has_tuned_kernels(dtype) && product.a.dtype == dtype && product.b.dtype == dtype &&
         (!product.bias || product.bias->dtype == dtype);
}

/// Returns the product's first member, without addresses.
cpu::AnyGemm shape_of(const Product& product, const fused::ActivationDef* activation) {
  const auto& [a, b, c, bias, alpha, beta] = product;
  return {c.sizes.end()[-2],
          c.sizes.back(),
          a.sizes.back(),
          matrix_of<const void>(a),
          matrix_of<const void>(b),
          bias ? matrix_of<const void>(*bias) : cpu::Matrix<const void>(),
          matrix_of<void>(c),
          static_cast<float>(*alpha.number()),
          static_cast<float>(*beta.number()),
          kind_of(activation)};
}

/// Returns the packed copy of each matrix of `b`, or none at all.
std::vector<const void*> packed_matrices(const Lowering& lowering, const View& b) {
  std::vector<const void*> packed;
  for (std::int64_t i = 0; i < b.matrix_count(); ++i) {
    if (!packed.emplace_back(lowering.packable().of(b, i))) return {};
  }
  return packed;
}

bool lower_product(Lowering& lowering, const KernelCall& call) {
  const Product product = product_of(call);
  if (!has_one_tuned_dtype(product) || product.a.numel() == 0) return false;
  add_product(lowering, product, call.activation);

  return true;
}

bool lower_routed_product(Lowering& lowering, const KernelCall& call) {
  const RoutedProduct routed(call);
  if (!has_one_tuned_dtype(routed.whole) || routed.whole.a.numel() == 0) return false;
  const Product& whole = routed.whole;
  Task task{.views = {whole.c, whole.a, whole.b},
            .nanoseconds = product_nanoseconds(whole.c, whole.a.sizes.back()),
            .kind = Task::Kind::whole};
  if (routed.offsets) task.views.push_back(*routed.offsets);
  task.kernel = [routed, activation = call.activation,
                 packed = whole.b.rank() == 3 ? packed_matrices(lowering, whole.b)
                                              : std::vector<const void*>()](const Rows& rows) {
    return routed.for_each_group([&](const Product& group, std::int64_t index) {
      cpu::AnyGemm& member = rows.worker.queue(group.c.dtype, shape_of(group, activation));
      member.a.data = group.a.data();
      member.b.data = group.b.data();
      member.c.data = group.c.data();
      if (!packed.empty() && member.k > 0) member.packed_b = packed[index];
    });
  };
  lowering.add(std::move(task));
  return true;
}

}  // namespace

void add_product(Lowering& lowering, Product product, const fused::ActivationDef* activation) {
  fold_batch_into_rows(product);
  const auto& [a, b, c, bias, alpha, beta] = product;
  const cpu::AnyGemm shape = shape_of(product, activation);
  const std::int64_t outer = c.rank() - 1;
  std::vector<const void*> packed = packed_matrices(lowering, b);
  // Each call of the kernel packs `b` unless it is packed already, which only many rows pay for.
  Task task{.views = {c, a, b.unsqueezed(outer - 1).narrowed(outer - 1, 0, shape.m)},
            .outer = outer,
            .nanoseconds = product_nanoseconds(c, shape.k),
            .kind = Task::Kind::product,
            .least_rows = std::min<std::int64_t>(shape.m, packed.empty() ? 192 : 24),
            .shared_bytes = c.matrix_count() > 1 ? 0 : static_cast<std::size_t>(b.numel() * item_size(b.dtype))};
  if (bias) task.views.push_back(*bias);
  task.kernel = [shape, dtype = c.dtype, has_bias = bias.has_value(), packed = std::move(packed)](const Rows& rows) {
    cpu::AnyGemm& member = rows.worker.queue(dtype, shape);
    member.m = rows.count;
    member.c.data = rows.data[0];
    member.a.data = rows.data[1];
    member.b.data = rows.data[2];
    if (has_bias) member.bias.data = rows.data[3];
    if (!packed.empty()) member.packed_b = packed[packed.size() == 1 ? 0 : rows.first / shape.m];
    return Status();
  };
  lowering.add(std::move(task));
}

void add_tuned_products(LowerTable& table) {
  for (const char* name : product_ops) table[name] = lower_product;
  for (const char* name : routed_product_ops) table[name] = lower_routed_product;
}

}  // namespace weft::inline v1::detail
