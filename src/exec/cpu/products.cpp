// Every product op in f32, bf16 or f16 becomes one call of `grouped_gemm`, which reads the operands in place.
#include "exec/cpu/simd.hpp"
#include "exec/cpu/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

void add_product(Members<cpu::AnyGemm>& group, const KernelCall& call) {
  Product product = product_of(call);
  if (product.c.numel() == 0) return;
  fold_batch_into_rows(product);
  const auto& [a, b, c, bias, alpha, beta] = product;
  for (std::int64_t i = 0; i < c.matrix_count(); ++i) {
    cpu::AnyGemm& gemm = group.add({.m = c.sizes.end()[-2],
                                    .n = c.sizes.back(),
                                    .k = a.sizes.back(),
                                    .alpha = static_cast<float>(*alpha.number()),
                                    .beta = static_cast<float>(*beta.number()),
                                    .activation = kind_of(call.activation)});
    group.place(gemm.a, a, i);
    group.place(gemm.b, b, i);
    gemm.packed_b = call.tuned->packed_b(b, b.matrix_offset(i), gemm.b, gemm.k, gemm.n);
    group.place(gemm.c, c, i);
    if (bias) group.place(gemm.bias, *bias, i);
  }
}

}  // namespace

Step tuned_products(std::span<const KernelCall> calls) {
  const DType dtype = calls[0].result().dtype;
  const auto is_uniform = [&](const KernelCall& call) {
    return call.all_views([&](const View& view) { return view.dtype == dtype; });
  };
  if (!has_tuned_kernels(dtype) || !std::ranges::all_of(calls, is_uniform)) return nullptr;
  Members<cpu::AnyGemm> group;
  for (const KernelCall& call : calls) add_product(group, call);
  calls[0].tuned->needs_workspace = true;
  return [dtype, group = std::move(group), options = &calls[0].tuned->options]() mutable {
    return cpu::grouped_gemm(dtype, group.with_addresses(), *options);
  };
}

}  // namespace weft::inline v1::detail
