#include "exec/cpu/tuned.hpp"

namespace weft::inline v1::detail {

const void* TunedResources::packed_b(const View& view, std::int64_t offset, cpu::Matrix<const void> b, std::int64_t k,
                                     std::int64_t n) {
  const bool repeats = (b.row_stride == 0 && k > 1) || b.column_stride == 0;
  if (!packable.contains(view.storage) || k == 0 || repeats) return nullptr;
  b.data = *view.storage + offset * item_size(view.dtype);
  return packed.of(view.dtype, b, k, n);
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
