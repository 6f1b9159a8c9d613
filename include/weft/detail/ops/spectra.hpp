// The Fourier transform of real tensors.
#pragma once

#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

/// Each FFT library chooses its own strides for the result, so the layout is left unspecified.
inline Status infer_real_fft(Call& call) {
  const TensorMeta& self = call.self();
  WEFT_ASSIGN(const Dims dims, call.dims("dim", self.rank()));
  if (dims.empty() || self.rank() == 0 || (self.dtype != DType::f32 && self.dtype != DType::f64))
    return unsupported("self must be f32 or f64, and have a dimension to transform");
  Sizes sizes = self.sizes;
  WEFT_ASSIGN(const Size length, call.size("n", sizes[dims.back()]));
  sizes[dims.back()] = call.arg("onesided") == false ? length : floor_div(length, 2) + 1;
  return call.result({self.dtype == DType::f32 ? DType::c64 : DType::c128, std::move(sizes), {}, self.device});
}

inline void add_spectrum_ops(OpTable& table) {
  const OpDef transform{.infer = infer_real_fft, .layout_use = LayoutUse::opaque};
  table.add("aten._fft_r2c(Tensor self, int[] dim, int normalization, bool onesided)", transform);
  table.add("aten.fft_rfft(Tensor self, int? n=None, int dim=-1, str? norm=None)", transform);
}

}  // namespace weft::inline v1::detail
