// Reductions, norms and softmax. The threads of a line pass over the line up to three times: to find its centre (a mean
// or an extreme), to find its spread around the centre, and to write the result.
#pragma once

#include "exec/cuda/kernels/walk.cuh"

namespace weft::inline v1::detail::gpu {

/// One thread's share of a line. Its first octet stays in registers, and each pass reads any others again.
class Line {
 public:
  /// If `wanted` is false, the thread reads and writes nothing, but it still takes part in `reduce`.
  __device__ Line(const DeviceLoop& loop, std::uint32_t index, bool wanted)
      : loop_(loop),
        lanes_(1 << loop.lane_bits),
        first_row_(index * loop.segments),
        first_position_(octet * (threadIdx.x & (lanes_ - 1))),
        segments_(wanted ? loop.segments : 0) {
    if (wanted && first_position_ < loop.sizes[0]) held_ = load(0, first_position_);
  }

  __device__ float size() const { return static_cast<float>(loop_.segments) * static_cast<float>(loop_.sizes[0]); }

  /// Combines `term(x)` over the line. Every thread of the line gets the result.
  template <class Term, class Combine>
  __device__ __forceinline__ float reduce(float start, Term term, Combine combine) const {
    float own = start;
    for_each_octet([&](std::uint32_t, std::uint32_t position, Octet x) {
      transform(x.values, term);
      if (const int count = count_at(loop_, position); count < octet) {
#pragma unroll
        for (int i = 1; i < octet; ++i) x.values[i] = i < count ? x.values[i] : start;
      }
      const auto quad = [&](const float* v) { return combine(combine(v[0], v[1]), combine(v[2], v[3])); };
      own = combine(own, combine(quad(x.values), quad(x.values + 4)));
    });
#pragma unroll 1
    for (unsigned distance = min(lanes_, 32U) / 2; distance > 0; distance /= 2)
      own = combine(own, __shfl_xor_sync(whole_warp, own, distance));
    if (lanes_ <= 32) return own;
    float* const of_warps = warp_results();
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    own = start;
#pragma unroll 1
    for (unsigned i = 0; i < lanes_ / 32; ++i) own = combine(own, of_warps[(threadIdx.x & ~(lanes_ - 1)) / 32 + i]);
    return own;
  }

  /// Stores one number as the result for the whole line.
  __device__ void put(const DeviceView& view, float value) const {
    if (view.home == Home::none || first_position_ != 0 || segments_ == 0) return;
    std::byte* start[1];
    locate(loop_, first_row_, start, &view);
    scatter(start[0], 0, view.element, 1, {value});
  }

  /// Stores each octet, once `change` has been applied to it.
  template <class Change>
  __device__ __forceinline__ void write(Change change) const {
    const DeviceView& result = loop_.views[0];
    for_each_octet([&](std::uint32_t segment, std::uint32_t position, Octet x) {
      const int count = count_at(loop_, position);
      std::byte* start[1];
      locate(loop_, first_row_ + segment, start, &result);
      change(x);
      Place(result, start[0], position, count).store(result, count, x);
    });
  }

  /// Stores `activation(x * weight + bias)` for each octet x, once `change` has been applied to the octet.
  template <class Change>
  __device__ __forceinline__ void write_affine(Change change) const {
    const DeviceView *const views = loop_.views, &weight = views[2], &bias = views[3];
    for_each_octet([&](std::uint32_t segment, std::uint32_t position, Octet x) {
      const int count = count_at(loop_, position);
      std::byte* starts[4];
      locate(loop_, first_row_ + segment, starts, views);
      const Place in_weight(weight, starts[2], position, count), in_bias(bias, starts[3], position, count);
      Octet factors{}, addends{};
      in_weight.start_load(weight, factors);
      in_bias.start_load(bias, addends);
      change(x);
      in_weight.finish_load(weight, count, 1, factors);
      in_bias.finish_load(bias, count, 0, addends);
#pragma unroll
      for (int i = 0; i < octet; ++i) x.values[i] = fmaf(x.values[i], factors.values[i], addends.values[i]);
      activate(loop_.arguments.activation, x);
      Place(views[0], starts[0], position, count).store(views[0], count, x);
    });
  }

 private:
  __device__ static float* warp_results() {
    __shared__ float results[32];
    return results;
  }

  __device__ __forceinline__ Octet load(std::uint32_t segment, std::uint32_t position) const {
    const DeviceView& view = loop_.views[1];
    std::byte* start[1];
    locate(loop_, first_row_ + segment, start, &view);
    const int count = count_at(loop_, position);
    const Place place(view, start[0], position, count);
    Octet x{};
    place.start_load(view, x);
    place.finish_load(view, count, 0, x);
    return x;
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_octet(Visit visit) const {
    const std::uint32_t length = loop_.sizes[0];
    if (segments_ == 0 || first_position_ >= length) return;
    Octet x = held_;
    for (std::uint32_t segment = 0, position = first_position_;; x = load(segment, position)) {
      visit(segment, position, x);
      position += octet * lanes_;
      if (position < length) continue;
      if (++segment == segments_) return;
      position = first_position_;
    }
  }

  const DeviceLoop& loop_;
  std::uint32_t lanes_, first_row_, first_position_, segments_;
  Octet held_{};
};

template <class Term>
__device__ __forceinline__ float sum(const Line& line, Term term) {
  return line.reduce(0, term, [](float a, float b) { return a + b; });
}

/// Computes the ops whose first pass finds the largest or the smallest element.
__device__ __forceinline__ void from_extreme(const DeviceLoop& loop, const Line& line) {
  const LineOp op = loop.arguments.line_op;
  const float sign = op == LineOp::min ? -1 : 1;
  const float top = sign * line.reduce(-INFINITY, [=](float x) { return sign * x; }, larger);
  if (op == LineOp::max || op == LineOp::min) return line.put(loop.views[0], top);
  const float shift = op == LineOp::log_sum_exp && isinf(top) ? 0 : top;
  const float total = sum(line, [=](float x) { return expf(x - shift); });
  if (op == LineOp::log_sum_exp) return line.put(loop.views[0], shift + logf(total));
  const bool is_masked = op == LineOp::safe_softmax && top == -INFINITY;
  const float last = op == LineOp::log_softmax ? logf(total) : 1 / total;
  line.write([=](Octet& x) {
    if (op == LineOp::log_softmax) return transform(x.values, [=](float value) { return value - top - last; });
    transform(x.values, [=](float value) { return is_masked ? 0 : expf(value - top) * last; });
  });
}

/// Computes the ops whose first pass finds the sum or the sum of squares.
__device__ __forceinline__ void from_sums(const DeviceLoop& loop, const Line& line) {
  const LineOp op = loop.arguments.line_op;
  const float eps_or_correction = loop.arguments.eps_or_correction;
  const float total = op == LineOp::norm || op == LineOp::rms_norm ? 0 : sum(line, [](float x) { return x; });
  const float mean = total / line.size();
  if (op == LineOp::sum || op == LineOp::mean) return line.put(loop.views[0], op == LineOp::sum ? total : mean);
  const float squares = sum(line, [=](float x) { return (x - mean) * (x - mean); });
  line.put(loop.views[4], mean);
  if (op == LineOp::norm || op == LineOp::variance || op == LineOp::deviation) {
    const float spread = op == LineOp::norm ? squares : squares / fmaxf(line.size() - eps_or_correction, 0);
    return line.put(loop.views[0], op == LineOp::variance ? spread : sqrtf(spread));
  }
  const float scale = rsqrtf(__fdividef(squares, line.size()) + eps_or_correction);
  line.put(loop.views[5], scale);
  line.write_affine([=](Octet& x) { transform(x.values, [=](float value) { return (value - mean) * scale; }); });
}

/// `loop.rows` counts lines here.
__device__ __forceinline__ void run_lines(const DeviceLoop& loop) {
  const std::uint32_t bits = loop.lane_bits, own = threadIdx.x >> bits;
  // A warp that has no line stops, unless the lines are so wide that all warps must meet.
  const std::uint32_t first_of_warp = bits > 5 ? 0 : threadIdx.x / 32 * 32 >> bits;
#pragma unroll 1
  for (std::uint32_t first = 0; first + first_of_warp < loop.rows; first += chain_threads >> bits) {
    const Line line(loop, first + own, first + own < loop.rows);
    loop.arguments.line_op >= LineOp::max ? from_extreme(loop, line) : from_sums(loop, line);
  }
}

}  // namespace weft::inline v1::detail::gpu
