// The epilogue turns the sums of a product into c = activation(alpha * sum + beta * bias). Only relu is applied in
// registers. `finish_activation` applies any other activation while c is still in L1.
#if defined(WEFT_GEMM_EPILOGUE_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_GEMM_EPILOGUE_HPP
#undef WEFT_GEMM_EPILOGUE_HPP
#else
#define WEFT_GEMM_EPILOGUE_HPP
#endif

#include "exec/cpu/row_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {

struct Epilogue {
  cpu::Matrix<const float> bias;
  cpu::Matrix<float> c;
  float alpha, beta;
  bool has_relu;

  HWY_INLINE bool has_unit_strides() const { return c.column_stride == 1 && (!bias.data || bias.column_stride == 1); }

  /// Finishes and stores a whole vector of elements, starting at (i, j). Requires `has_unit_strides()`.
  template <class D>
  HWY_INLINE void store_whole(D d, hn::Vec<D> sum, Index i, Index j) const {
    sum = hn::Mul(sum, hn::Set(d, alpha));
    if (bias.data) sum = hn::MulAdd(hn::LoadU(d, bias.data + i * bias.row_stride + j), hn::Set(d, beta), sum);
    hn::StoreU(has_relu ? relu(d, sum) : sum, d, c.data + i * c.row_stride + j);
  }

  /// Finishes and stores `count` elements, but at most a vector, starting at (i, j). Works for any strides.
  template <class D>
  HWY_INLINE void store(D d, hn::Vec<D> sum, Index i, Index j, Index count) const {
    sum = hn::Mul(sum, hn::Set(d, alpha));
    if (bias.data) {
      sum = hn::MulAdd(load_strided(d, from(bias, i, j).data, bias.column_stride, count), hn::Set(d, beta), sum);
    }
    store_strided(has_relu ? relu(d, sum) : sum, d, c.data + i * c.row_stride + j * c.column_stride, c.column_stride,
                  count);
  }
};

/// Returns an epilogue whose element (0, 0) is the product's element (i, j). The bias is null if beta is 0.
HWY_INLINE Epilogue epilogue_of(const cpu::Gemm& g, Index i = 0, Index j = 0) {
  Epilogue out{from(g.bias, i, j), from(g.c, i, j), g.alpha, g.beta, g.activation == cpu::Activation::relu};
  if (g.beta == 0) out.bias.data = nullptr;
  return out;
}

/// The epilogue of tiles that end within a vector or have unusual strides. `sums` is [rows, width].
static HWY_NOINLINE void store_edge(const cpu::Gemm& g, const float* sums, Index top, int rows, Index left,
                                    Index width) {
  const Epilogue out = epilogue_of(g, top, left);
  const Index columns = HWY_MIN(width, g.n - left);
  for (Index j = 0; j < columns; j += lanes) {
    for (Index i = 0; i < rows; ++i) out.store(floats, hn::Load(floats, sums + i * width + j), i, j, columns - j);
  }
}

/// Whether partial vectors use masked loads and stores, which take no more code than whole vectors do.
inline constexpr bool masks_edges = lanes == 16 && !HWY_MEM_OPS_MIGHT_FAULT;

template <int Rows, int Vectors>
HWY_INLINE void store_tile(const cpu::Gemm& g, Vector (&sum)[Rows * Vectors], Index top, Index left) {
  constexpr int size = Rows * Vectors;
  const Index last = HWY_MIN(g.n - left - (Vectors - 1) * lanes, lanes);
  const bool has_bias = g.bias.data && g.beta != 0;
  if (HWY_UNLIKELY((last < lanes && !masks_edges) || g.c.column_stride != 1 ||
                   (has_bias && g.bias.column_stride != 1))) {
    HWY_ALIGN float sums[size * lanes];
    WEFT_UNROLL
    for (int t = 0; t < size; ++t) hn::Store(sum[t], floats, sums + t * lanes);
    return store_edge(g, sums, top, Rows, left, Vectors * lanes);
  }
  if (HWY_UNLIKELY(g.alpha != 1)) {
    WEFT_UNROLL
    for (Vector& value : sum) value = hn::Mul(value, all(g.alpha));
  }
  if (has_bias) {
    const float* source = g.bias.data + top * g.bias.row_stride + left;
    WEFT_UNROLL
    for (int t = 0; t < size; ++t) {
      if (t > 0 && t % Vectors == 0) source = opaque(source + g.bias.row_stride);
      const float* own = source + t % Vectors * lanes;
      const bool is_edge = masks_edges && t % Vectors == Vectors - 1;
      sum[t] = hn::MulAdd(is_edge ? load_partial(floats, own, last) : hn::LoadU(floats, own), all(g.beta), sum[t]);
    }
  }
  if (g.activation == cpu::Activation::relu) {
    WEFT_UNROLL
    for (Vector& value : sum) value = relu(floats, value);
  }
  const Index stride = g.c.row_stride;
  float* target = g.c.data + top * stride + left;
  WEFT_UNROLL
  for (int t = 0; t < size; ++t) {
    if (t > 0 && t % Vectors == 0) target = opaque(target + stride);
    float* own = target + t % Vectors * lanes;
    masks_edges&& t % Vectors == Vectors - 1 ? store_partial(sum[t], floats, own, last)
                                             : hn::StoreU(sum[t], floats, own);
  }
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
