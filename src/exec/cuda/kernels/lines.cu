// Reductions, norms and softmax. The threads of a line pass over it up to three times, of which the cache serves the
// later ones: for its centre (a mean or an extreme), for its spread around that, and to write.
#include <cmath>

#include "exec/cuda/kernels/walk.cuh"

namespace weft::inline v1::detail::gpu {
namespace {

class Line {
 public:
  /// One that is not `wanted` reads and writes nothing, but its threads still take part in combining.
  __device__ Line(const Loop& loop, std::uint32_t index, bool wanted)
      : loop_(loop),
        first_row_(index * loop.segments),
        segments_(wanted ? loop.segments : 0),
        lane_(threadIdx.x & (loop.lanes - 1)) {}

  __device__ float size() const { return static_cast<float>(loop_.segments) * static_cast<float>(loop_.length); }

  /// Combines `term(x)` over the line. All its threads get the result.
  template <class Term, class Combine>
  __device__ __forceinline__ float reduce(float start, Term term, Combine combine) const {
    float own = start;
    for_each_quad({loop_.operands}, [&](Quad quad, const std::int64_t(&offsets)[1]) {
      float x[4];
      quad.load(loop_.operands[0], offsets[0], x);
      const auto at = [&](int i) { return i < quad.count ? term(x[i]) : start; };
      own = combine(own, combine(combine(at(0), at(1)), combine(at(2), at(3))));
    });
    for (unsigned distance = min(loop_.lanes, 32U) / 2; distance > 0; distance /= 2)
      own = combine(own, __shfl_xor_sync(whole_warp, own, distance));
    if (loop_.lanes <= 32) return own;
    __shared__ float of_warps[loop_threads / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    own = start;
    for (unsigned i = 0; i < loop_.lanes / 32; ++i) own = combine(own, of_warps[(threadIdx.x - lane_) / 32 + i]);
    return own;
  }

  template <class Term>
  __device__ __forceinline__ float sum(Term term) const {
    return reduce(0, term, [](float a, float b) { return a + b; });
  }

  /// Stores `change(x)`, times the weight, plus the bias, through the activation.
  template <class Change>
  __device__ __forceinline__ void write(Change change) const {
    const Walker* const operands = loop_.operands;
    for_each_quad({operands, operands + 1, operands + 2, &loop_.result},
                  [&](Quad quad, const std::int64_t(&offsets)[4]) {
                    float v[3][4];
#pragma unroll
                    for (int a = 0; a < 3; ++a) quad.load(operands[a], offsets[a], v[a]);
#pragma unroll
                    for (int i = 0; i < 4; ++i) v[0][i] = fmaf(change(v[0][i]), v[1][i], v[2][i]);
                    activate(loop_.activation, v[0]);
                    quad.store(loop_.result, offsets[3], v[0]);
                  });
  }

  /// One number for the whole line.
  __device__ void put(const Walker& walker, float value) const {
    if (!walker.data || lane_ != 0 || segments_ == 0) return;
    std::int64_t offset[1];
    locate(loop_, first_row_, {&walker}, offset);
    scatter(walker.data + offset[0], 0, walker.element, 1, {value});
  }

 private:
  template <int N, class Visit>
  __device__ __forceinline__ void for_each_quad(const Walker* const (&walkers)[N], Visit visit) const {
    for (std::uint32_t segment = 0; segment < segments_; ++segment) {
      std::int64_t offsets[N];
      locate(loop_, first_row_ + segment, walkers, offsets);
#pragma unroll 1
      for (std::uint32_t position = 4 * lane_; position < loop_.length; position += 4 * loop_.lanes)
        visit(quad_at(loop_, position), offsets);
    }
  }

  const Loop& loop_;
  std::uint32_t first_row_, segments_, lane_;
};

/// The ops that begin with the largest or the smallest element.
__device__ __forceinline__ void from_extreme(const Loop& loop, const Line& line) {
  const LineOp op = loop.line_op;
  const float sign = op == LineOp::min ? -1 : 1;
  const float top = sign * line.reduce(-INFINITY, [=](float x) { return sign * x; }, larger);
  if (op == LineOp::max || op == LineOp::min) return line.put(loop.result, top);
  const float shift = op == LineOp::log_sum_exp && isinf(top) ? 0 : top;
  const float total = line.sum([=](float x) { return expf(x - shift); }), logarithm = logf(total), share = 1 / total;
  if (op == LineOp::log_sum_exp) return line.put(loop.result, shift + logarithm);
  const bool is_masked = op == LineOp::safe_softmax && top == -INFINITY;
  line.write([=](float x) {
    return op == LineOp::log_softmax ? x - top - logarithm : is_masked ? 0 : expf(x - top) * share;
  });
}

/// The ops that begin with the sum or with the sum of squares.
__device__ __forceinline__ void from_sums(const Loop& loop, const Line& line) {
  const LineOp op = loop.line_op;
  const float total = op == LineOp::norm || op == LineOp::rms_norm ? 0 : line.sum([](float x) { return x; });
  const float mean = total / line.size();
  if (op == LineOp::sum || op == LineOp::mean) return line.put(loop.result, op == LineOp::sum ? total : mean);
  const float squares = line.sum([=](float x) { return (x - mean) * (x - mean); });
  if (op == LineOp::norm || op == LineOp::variance || op == LineOp::deviation) {
    const float spread = op == LineOp::norm ? squares : squares / fmaxf(line.size() - loop.setting, 0);
    return line.put(loop.result, op == LineOp::variance ? spread : sqrtf(spread));
  }
  const float scale = rsqrtf(squares / line.size() + loop.setting);
  line.put(loop.mean, mean);
  line.put(loop.inverse_deviation, scale);
  line.write([=](float x) { return (x - mean) * scale; });
}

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

DeviceKernel line_kernel() { return describe(along_lines, loop_threads); }

}  // namespace weft::inline v1::detail::gpu
