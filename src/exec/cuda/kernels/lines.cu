// Reductions, norms and softmax. The threads of a line pass over the line up to three times: to find its centre (a mean
// or an extreme), to find its spread around the centre, and to write the result.
#include <cmath>

#include "exec/cuda/kernels/line.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

template <class Line, class Term>
__device__ __forceinline__ float sum(const Line& line, Term term) {
  return line.reduce(0, term, [](float a, float b) { return a + b; });
}

/// Computes the ops whose first pass finds the largest or the smallest element.
template <class Line>
__device__ __forceinline__ void from_extreme(const Loop& loop, const Line& line) {
  const LineOp op = loop.line_op;
  const float sign = op == LineOp::min ? -1 : 1;
  const float top = sign * line.reduce(-INFINITY, [=](float x) { return sign * x; }, larger);
  if (op == LineOp::max || op == LineOp::min) return line.put(loop.result, top);
  const float shift = op == LineOp::log_sum_exp && isinf(top) ? 0 : top;
  const float total = sum(line, [=](float x) { return expf(x - shift); }), logarithm = logf(total), share = 1 / total;
  if (op == LineOp::log_sum_exp) return line.put(loop.result, shift + logarithm);
  const bool is_masked = op == LineOp::safe_softmax && top == -INFINITY;
  line.write([=](float x) {
    return op == LineOp::log_softmax ? x - top - logarithm : is_masked ? 0 : expf(x - top) * share;
  });
}

/// Computes the ops whose first pass finds the sum or the sum of squares.
template <class Line>
__device__ __forceinline__ void from_sums(const Loop& loop, const Line& line) {
  const LineOp op = loop.line_op;
  const float total = op == LineOp::norm || op == LineOp::rms_norm ? 0 : sum(line, [](float x) { return x; });
  const float mean = total / line.size();
  if (op == LineOp::sum || op == LineOp::mean) return line.put(loop.result, op == LineOp::sum ? total : mean);
  const float squares = sum(line, [=](float x) { return (x - mean) * (x - mean); });
  if (op == LineOp::norm || op == LineOp::variance || op == LineOp::deviation) {
    const float spread = op == LineOp::norm ? squares : squares / fmaxf(line.size() - loop.eps_or_correction, 0);
    return line.put(loop.result, op == LineOp::variance ? spread : sqrtf(spread));
  }
  const float scale = rsqrtf(squares / line.size() + loop.eps_or_correction);
  line.put(loop.mean, mean);
  line.put(loop.inverse_deviation, scale);
  line.write([=](float x) { return (x - mean) * scale; });
}

template <class Line>
__global__ __launch_bounds__(loop_threads, 4) void along_lines(const Slice* __restrict__ slices,
                                                               const Loop* __restrict__ loops) {
  const Slice slice = slices[blockIdx.x];
  const Loop& loop = fetch(loops[slice.loop]);
  const LineOp op = loop.line_op;
  const bool seeks_extreme = op == LineOp::max || op == LineOp::min || op == LineOp::log_sum_exp ||
                             op == LineOp::softmax || op == LineOp::safe_softmax || op == LineOp::log_softmax;
  const std::uint32_t at_once = loop_threads / loop.lanes, own = threadIdx.x / loop.lanes;
  await_earlier_kernels();
  for (std::uint32_t first = 0; first < slice.count; first += at_once) {
    const Line line(loop, slice.first + first + own, first + own < slice.count);
    seeks_extreme ? from_extreme(loop, line) : from_sums(loop, line);
  }
}

}  // namespace

DeviceKernel line_kernel() { return describe(along_lines<WalkedLine>, loop_threads); }

DeviceKernel held_line_kernel(Element element) {
  return describe(element == Element::f16    ? along_lines<RegisterLine<__half>>
                  : element == Element::bf16 ? along_lines<RegisterLine<__nv_bfloat16>>
                                             : along_lines<RegisterLine<float>>,
                  loop_threads);
}

}  // namespace weft::inline v1::detail::gpu
