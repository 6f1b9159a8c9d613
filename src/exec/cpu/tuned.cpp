#include "exec/cpu/tuned.hpp"

namespace weft::inline v1::detail {

const float* TunedResources::packed_b(std::byte* const* storage, std::int64_t offset, const cpu::Gemm& gemm) {
  const bool repeats = (gemm.b.row_stride == 0 && gemm.k > 1) || gemm.b.column_stride == 0;
  // Packing a few long columns would store mostly padding, and dot products are faster for that shape.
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
    for (const char* name : {"add", "sub", "rsub", "mul", "div"}) table[name] = tuned_pointwise;
    for (const fused::ActivationDef& each : fused::activations)
      table[std::string(each.op.substr(each.op.find('.') + 1))] = tuned_pointwise;
    table["layer_norm"] = table["native_layer_norm"] = tuned_layer_norm;
    table["softmax"] = table["_softmax"] = tuned_softmax;
    return table;
  }();
  const TunedKernel* found = find_by_op(all, op);
  return found ? *found : nullptr;
}

bool is_f32(const KernelCall& call) {
  return call.all_views([](const View& view) { return view.dtype == DType::f32; });
}

}  // namespace weft::inline v1::detail
