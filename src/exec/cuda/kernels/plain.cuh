// Short code for the usual loops, whose views all consist of aligned octets of one dtype. A chain's tiles are small, so
// its time goes to issuing instructions, and the general code spends most of those on telling cases apart.
#pragma once

#include "exec/cuda/kernels/map.cuh"

namespace weft::inline v1::detail::gpu {

/// An octet as it lies in memory.
template <class T>
struct Packed {
  static constexpr int chunks = sizeof(T) / 2;
  uint4 bits[chunks] = {};

  __device__ __forceinline__ void load(const std::byte* row, std::uint32_t position) {
#pragma unroll
    for (int c = 0; c < chunks; ++c) bits[c] = reinterpret_cast<const uint4*>(row + position * sizeof(T))[c];
  }

  __device__ __forceinline__ Octet unpacked() const {
    Octet x;
#pragma unroll
    for (int c = 0; c < chunks; ++c) {
      float part[octet / chunks];
      unpack<T>(bits[c], part);
#pragma unroll
      for (int i = 0; i < octet / chunks; ++i) x.values[4 * c + i] = part[i];
    }
    return x;
  }

  __device__ __forceinline__ static void store(std::byte* row, std::uint32_t position, const Octet& x) {
#pragma unroll
    for (int c = 0; c < chunks; ++c)
      reinterpret_cast<uint4*>(row + position * sizeof(T))[c] = pack<T>(x.values + 4 * c);
  }
};

/// The first operand is a view, the second a view or a number, and any others are numbers.
template <class T>
__device__ __forceinline__ void run_plain_map(const DeviceLoop& loop) {
  const Formula formula = loop.arguments.formula;
  const cpu::Activation activation = loop.arguments.activation;
  const bool has_second = loop.views[2].home != Home::none;
  const float second = loop.arguments.reals[1], third = loop.arguments.reals[2];
  for_each_run<3, octet>(loop, [&](std::byte* const(&starts)[3], std::uint32_t position) {
    Packed<T> first_bits, second_bits;
    first_bits.load(starts[1], position);
    if (has_second) second_bits.load(starts[2], position);
    Octet x = first_bits.unpacked(), y = second_bits.unpacked();
    if (!has_second) transform(y.values, [=](float) { return second; });
#define WEFT_CASE(name)                                                       \
  if (formula == Formula::name) {                                             \
    _Pragma("unroll") for (int i = 0; i < octet; ++i) x.values[i] =           \
        functions::name##_formula<float>(x.values[i], y.values[i], third, 0); \
  }
    WEFT_PLAIN_FORMULAS(WEFT_CASE)
#undef WEFT_CASE
    activate(activation, x);
    Packed<T>::store(starts[0], position, x);
  });
}

/// A layer or RMS norm. Each of a line's threads, which are within one warp, holds up to two octets.
template <class T>
__device__ __forceinline__ void run_plain_norm(const DeviceLoop& loop) {
  const std::uint32_t bits = loop.plain_lane_bits, lanes = 1 << bits, length = loop.sizes[0], rows = loop.rows;
  const std::uint32_t own = threadIdx.x >> bits, first_of_warp = threadIdx.x / 32 * 32 >> bits;
  if (first_of_warp >= rows) return;
  const std::uint32_t positions[] = {octet * (threadIdx.x & (lanes - 1)),
                                     octet * (lanes + (threadIdx.x & (lanes - 1)))};
  const bool has_weight = loop.views[2].home != Home::none, has_bias = loop.views[3].home != Home::none;
  const bool centres = loop.arguments.line_op == LineOp::layer_norm;
  const float share = __fdividef(1, static_cast<float>(length)), eps = loop.arguments.eps_or_correction;
  const cpu::Activation activation = loop.arguments.activation;
  Packed<T> weights[2], biases[2];
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    if (has_weight && positions[h] < length) weights[h].load(loop.views[2].data, positions[h]);
    if (has_bias && positions[h] < length) biases[h].load(loop.views[3].data, positions[h]);
  }
  const auto mean_of = [&](float sum) {
#pragma unroll 1
    for (unsigned distance = lanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(whole_warp, sum, distance);
    return sum * share;
  };
#pragma unroll 1
  for (std::uint32_t first = 0; first + first_of_warp < rows; first += chain_threads >> bits) {
    std::byte* starts[2];
    locate(loop, min(first + own, rows - 1), starts, loop.views);
    Packed<T> held[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (positions[h] < length) held[h].load(starts[1], positions[h]);
    }
    Octet x[] = {held[0].unpacked(), held[1].unpacked()};
    float sums[2] = {}, squares[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * octet; ++i) sums[i % 2] += x[i % 2].values[i / 2];
    const float mean = centres ? mean_of(sums[0] + sums[1]) : 0;
#pragma unroll
    for (int i = 0; i < 2 * octet; ++i) {
      float& value = x[i % 2].values[i / 2];
      value -= mean;
      squares[i % 2] = fmaf(value, value, squares[i % 2]);
    }
    const float scale =
        rsqrtf(mean_of((positions[0] < length ? squares[0] : 0) + (positions[1] < length ? squares[1] : 0)) + eps);
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (positions[h] >= length || first + own >= rows) break;
      const Octet factors = weights[h].unpacked(), addends = biases[h].unpacked();
#pragma unroll
      for (int i = 0; i < octet; ++i)
        x[h].values[i] = fmaf(x[h].values[i] * scale, has_weight ? factors.values[i] : 1, addends.values[i]);
      activate(activation, x[h]);
      Packed<T>::store(starts[0], positions[h], x[h]);
    }
  }
}

/// A sum, a mean or an extreme of lines that lie side by side. A thread takes eight lines, and shares their length with
/// other threads of its warp.
template <class T>
__device__ __forceinline__ void run_plain_columns(const DeviceLoop& loop) {
  const std::uint32_t bits = loop.plain_lane_bits, length = loop.sizes[0], octets = loop.rows / octet;
  const std::uint32_t side_by_side = 32 >> bits, lane = threadIdx.x % 32 >> (5 - bits),
                      own = threadIdx.x & (side_by_side - 1);
  const LineOp op = loop.arguments.line_op;
  const std::int64_t step = loop.views[1].strides[0];
  const auto run = [&](float start, float factor, auto combine) {
#pragma unroll 1
    for (std::uint32_t first = threadIdx.x / 32 * side_by_side; first < octets; first += chain_threads >> bits) {
      std::byte* starts[2];
      locate(loop, min(first + own, octets - 1) * octet, starts, loop.views);
      Octet total;
      transform(total.values, [=](float) { return start; });
#pragma unroll 4
      for (std::uint32_t position = lane; position < length; position += 1 << bits) {
        Packed<T> held;
        held.load(starts[1] + position * step, 0);
        const Octet x = held.unpacked();
#pragma unroll
        for (int i = 0; i < octet; ++i) total.values[i] = combine(total.values[i], x.values[i]);
      }
#pragma unroll 1
      for (unsigned distance = side_by_side; distance < 32; distance *= 2)
        transform(total.values, [&](float x) { return combine(x, __shfl_xor_sync(whole_warp, x, distance)); });
      transform(total.values, [=](float x) { return x / factor; });
      if (lane == 0 && first + own < octets) Packed<T>::store(starts[0], 0, total);
    }
  };
  if (op == LineOp::max) return run(-INFINITY, 1, larger);
  if (op == LineOp::min) return run(INFINITY, 1, smaller);
  run(0, op == LineOp::mean ? static_cast<float>(length) : 1, [](float a, float b) { return a + b; });
}

}  // namespace weft::inline v1::detail::gpu
