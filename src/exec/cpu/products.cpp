// Every f32 product op becomes one call of `grouped_gemm`, on its operands where they lie.
#include "exec/cpu/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// Turns leading dimensions into more rows, while all of them meet the same `b` and the strides allow it.
void fold_batch_into_rows(Product& product) {
  std::vector<View*> by_row{&product.a, &product.c};
  if (product.bias) by_row.push_back(&*product.bias);
  for (std::int64_t row = product.c.rank() - 2; row > 0; --row) {
    const std::int64_t rows = product.c.sizes[row], repeats = product.c.sizes[row - 1];
    const auto continues = [&](const View* view) {
      return rows == 1 || view->strides[row - 1] == rows * view->strides[row];
    };
    if (repeats != 1 && (product.b.strides[row - 1] != 0 || !std::ranges::all_of(by_row, continues))) return;
    const auto drop = [&](View& view) {
      view.sizes.erase(view.sizes.begin() + row - 1);
      view.strides.erase(view.strides.begin() + row - 1);
    };
    for (View* view : by_row) {
      view->sizes[row] *= repeats;
      if (rows == 1) view->strides[row] = view->strides[row - 1];
      drop(*view);
    }
    drop(product.b);
  }
}

void add_product(Members<cpu::Gemm>& group, const KernelCall& call) {
  Product product = product_of(call);
  if (product.c.numel() == 0) return;
  fold_batch_into_rows(product);
  const auto& [a, b, c, bias, alpha, beta] = product;
  for (std::int64_t i = 0; i < c.numel(0, c.rank() - 2); ++i) {
    cpu::Gemm& gemm = group.add({.m = c.sizes.end()[-2],
                                 .n = c.sizes.back(),
                                 .k = a.sizes.back(),
                                 .alpha = static_cast<float>(*alpha.number()),
                                 .beta = static_cast<float>(*beta.number()),
                                 .activation = kind_of(call.activation)});
    group.place(gemm.a, a, i);
    const std::int64_t offset = group.place(gemm.b, b, i);
    gemm.packed_b = call.tuned->packed_b(b.storage, offset, gemm);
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
  return [group = std::move(group), options = &calls[0].tuned->options]() mutable {
    cpu::grouped_gemm(group.located(), *options);
    return Status();
  };
}

}  // namespace weft::inline v1::detail
