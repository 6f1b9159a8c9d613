// Every f32 product op becomes one call of `grouped_gemm`, which reads the operands in place.
#include "exec/cpu/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

void add_product(Members<cpu::Gemm>& group, const KernelCall& call) {
  Product product = product_of(call);
  if (product.c.numel() == 0) return;
  fold_batch_into_rows(product);
  const auto& [a, b, c, bias, alpha, beta] = product;
  for (std::int64_t i = 0; i < c.matrix_count(); ++i) {
    cpu::Gemm& gemm = group.add({.m = c.sizes.end()[-2],
                                 .n = c.sizes.back(),
                                 .k = a.sizes.back(),
                                 .alpha = static_cast<float>(*alpha.number()),
                                 .beta = static_cast<float>(*beta.number()),
                                 .activation = kind_of(call.activation)});
    group.place(gemm.a, a, i);
    group.place(gemm.b, b, i);
    gemm.packed_b = call.tuned->packed_b(b.storage, b.matrix_offset(i), gemm);
    group.place(gemm.c, c, i);
    if (bias) group.place(gemm.bias, *bias, i);
  }
}

}  // namespace

Step tuned_products(std::span<const KernelCall> calls) {
  if (!std::ranges::all_of(calls, is_f32)) return nullptr;
  Members<cpu::Gemm> group;
  for (const KernelCall& call : calls) add_product(group, call);
  calls[0].tuned->needs_workspace = true;
  return infallible([group = std::move(group), options = &calls[0].tuned->options]() mutable {
    cpu::grouped_gemm(group.with_addresses(), *options);
  });
}

}  // namespace weft::inline v1::detail
