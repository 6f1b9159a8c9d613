#include "exec/cpu/tuned.hpp"

#include "weft/ir/print.hpp"

namespace weft::inline v1::detail {

const float* TunedResources::packed_b(std::byte* const* storage, std::int64_t offset, const cpu::Gemm& gemm) {
  const bool repeats = (gemm.b.row_stride == 0 && gemm.k > 1) || gemm.b.column_stride == 0;
  // A few long columns would mostly be padding, and do better as dot products.
  const bool is_narrow = gemm.n <= 4 && gemm.k >= 64 && gemm.b.row_stride == 1;
  if (!packable.contains(storage) || gemm.k == 0 || repeats || is_narrow) return nullptr;
  return packed.of({reinterpret_cast<const float*>(*storage) + offset, gemm.b.row_stride, gemm.b.column_stride}, gemm.k,
                   gemm.n);
}

TunedKernel tuned_kernel(const OpDef& op) {
  static const auto all = [] {
    std::map<std::string, TunedKernel, std::less<>> table;
    for (const char* name : product_ops) table[name] = tuned_products;
    for (const char* name : convolution_ops) table[name] = tuned_convolution;
    for (const char* name : {"add", "sub", "rsub", "mul", "div", "relu", "tanh", "sigmoid", "silu", "gelu"})
      table[name] = tuned_pointwise;
    table["layer_norm"] = table["native_layer_norm"] = tuned_layer_norm;
    table["softmax"] = table["_softmax"] = tuned_softmax;
    return table;
  }();
  const TunedKernel* found = find_by_op(all, op);
  return found ? *found : nullptr;
}

cpu::Activation kind_of(const Activation* activation) {
  using enum cpu::Activation;
  constexpr std::array<cpu::Activation, activations.size()> kinds = {relu, tanh, sigmoid, silu, gelu, gelu_tanh};
  return activation ? kinds[activation - activations.data()] : none;
}

bool is_f32(const KernelCall& call) {
  return call.all_views([](const View& view) { return view.dtype == DType::f32; });
}

std::int64_t merge_dimensions(std::span<View* const> views, std::int64_t first, std::int64_t end) {
  for (View* view : views) *view = view->unsqueezed(first);
  for (std::int64_t inner = end++; inner > first; --inner) {
    const std::int64_t size = views[0]->sizes[inner];
    const auto continues = [&](const View* view) { return view->strides[inner - 1] == size * view->strides[inner]; };
    if (size != 1 && views[0]->sizes[inner - 1] != 1 && !std::ranges::all_of(views, continues)) continue;
    for (View* view : views) {
      if (size != 1) view->strides[inner - 1] = view->strides[inner];
      view->sizes[inner - 1] *= size;
      view->sizes.erase(view->sizes.begin() + inner);
      view->strides.erase(view->strides.begin() + inner);
    }
    --end;
  }
  return end - first;
}

}  // namespace weft::inline v1::detail
