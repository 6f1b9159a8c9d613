// Short code for the usual loops, whose views all consist of aligned octets of one dtype. A chain's tiles are small, so
// its time goes to issuing instructions, and the general code spends most of those on telling cases apart.
#pragma once

#include <functional>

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

/// Combines a value over `lanes` adjacent threads of a warp, all of which get the result.
template <class Combine>
__device__ __forceinline__ float across_lanes(float value, unsigned lanes, Combine combine) {
#pragma unroll
  for (unsigned distance = 16; distance > 0; distance /= 2) {
    if (distance < lanes) value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
  }
  return value;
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
  const auto mean_of = [&](float sum) { return across_lanes(sum, lanes, std::plus<float>()) * share; };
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

/// A softmax of short lines, with any strides.
template <class T>
__device__ __forceinline__ void run_plain_softmax(const DeviceLoop& loop) {
  const std::uint32_t bits = loop.plain_lane_bits, lanes = 1 << bits, length = loop.sizes[0], rows = loop.lines;
  const std::uint32_t own = threadIdx.x >> bits, first_of_warp = threadIdx.x / 32 * 32 >> bits,
                      lane = threadIdx.x & (lanes - 1);
  const std::int64_t to_step = loop.views[0].strides[0], from_step = loop.views[1].strides[0];
  const bool is_safe = loop.arguments.line_op == LineOp::safe_softmax;
#pragma unroll 1
  for (std::uint32_t first = 0; first + first_of_warp < rows; first += chain_threads >> bits) {
    std::byte* starts[2];
    locate(loop, min(first + own, rows - 1), starts, loop.views);
    float x[softmax_elements];
#pragma unroll
    for (int i = 0; i < softmax_elements; ++i) {
      const std::uint32_t position = lane + i * lanes;
      x[i] = position < length ? static_cast<float>(*reinterpret_cast<const T*>(starts[1] + position * from_step))
                               : -INFINITY;
    }
    static_assert(softmax_elements == 4);
    const float top = across_lanes(larger(larger(x[0], x[1]), larger(x[2], x[3])), lanes, larger);
    transform(x, [=](float value) { return expf(value - top); });
    const float share = __fdividef(1, across_lanes(x[0] + x[1] + x[2] + x[3], lanes, std::plus<float>()));
#pragma unroll
    for (int i = 0; i < softmax_elements; ++i) {
      const std::uint32_t position = lane + i * lanes;
      if (position < length && first + own < rows)
        *reinterpret_cast<T*>(starts[0] + position * to_step) =
            static_cast<T>(is_safe && top == -INFINITY ? 0 : x[i] * share);
    }
  }
}

/// A sum, a mean or an extreme of lines that lie side by side, or the product of a row with a matrix of such lines. A
/// thread takes eight lines, and shares their length with other threads of its warp.
template <class T>
__device__ __forceinline__ void run_plain_columns(const DeviceLoop& loop) {
  const std::uint32_t bits = loop.plain_lane_bits, length = loop.sizes[0], octets = loop.lines / octet;
  const std::uint32_t side_by_side = 32 >> bits, lane = threadIdx.x % 32 >> (5 - bits),
                      own = threadIdx.x & (side_by_side - 1);
  const auto run = [&]<int View>(float start, float factor, auto combine) {
    const std::int64_t step = loop.views[View].strides[0], weight_step = loop.views[1].strides[0];
#pragma unroll 1
    for (std::uint32_t first = threadIdx.x / 32 * side_by_side; first < octets; first += chain_threads >> bits) {
      std::byte* starts[View + 1];
      locate(loop, min(first + own, octets - 1) * octet, starts, loop.views);
      Octet total;
      transform(total.values, [=](float) { return start; });
#pragma unroll 1
      for (std::uint32_t position = lane; position < length; position += 4 << bits) {
        Packed<T> held[4];
        T weights[4] = {};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const std::uint32_t at = position + (j << bits);
          if (at < length) held[j].load(starts[View] + at * step, 0);
          if (at < length && View == 2) weights[j] = *reinterpret_cast<const T*>(starts[1] + at * weight_step);
        }
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if (position + (j << bits) >= length) break;
          const Octet x = held[j].unpacked();
#pragma unroll
          for (int i = 0; i < octet; ++i)
            total.values[i] =
                combine(total.values[i], View == 2 ? static_cast<float>(weights[j]) * x.values[i] : x.values[i]);
        }
      }
#pragma unroll 1
      for (unsigned distance = side_by_side; distance < 32; distance *= 2)
        transform(total.values, [&](float x) { return combine(x, __shfl_xor_sync(whole_warp, x, distance)); });
      if (factor != 1) transform(total.values, [=](float x) { return View == 2 ? x * factor : x / factor; });
      if (View == 2) activate(loop.arguments.activation, total);
      if (lane == 0 && first + own < octets) Packed<T>::store(starts[0], 0, total);
    }
  };
  if (loop.arguments.kind == LoopKind::product)
    return run.template operator()<2>(0, loop.arguments.alpha, std::plus<float>());
  const LineOp op = loop.arguments.line_op;
  if (op == LineOp::max) return run.template operator()<1>(-INFINITY, 1, larger);
  if (op == LineOp::min) return run.template operator()<1>(INFINITY, 1, smaller);
  run.template operator()<1>(0, op == LineOp::mean ? static_cast<float>(length) : 1, std::plus<float>());
}

/// A product of which each result is computed on its own, by up to the whole block. `staged` has room for each warp's
/// sum.
template <class T>
__device__ __forceinline__ void run_plain_dots(const DeviceLoop& loop, float* staged) {
  const std::uint32_t bits = loop.plain_lane_bits, lanes = 1 << bits, length = loop.sizes[0], rows = loop.lines;
  const std::uint32_t own = threadIdx.x >> bits, lane = threadIdx.x & (lanes - 1);
  // There is only one round if a line has several warps, and all warps meet in it.
  const std::uint32_t first_of_warp = bits > 5 ? 0 : threadIdx.x / 32 * 32 >> bits;
#pragma unroll 1
  for (std::uint32_t first = 0; first + first_of_warp < rows; first += chain_threads >> bits) {
    std::byte* starts[4];
    locate(loop, min(first + own, rows - 1), starts, loop.views);
    const T bias = starts[3] ? *reinterpret_cast<const T*>(starts[3]) : T{};
    float sums[2] = {};
    constexpr int at_once = 8 / sizeof(T);
#pragma unroll 1
    for (std::uint32_t position = octet * lane; position < length; position += at_once * octet << bits) {
      Packed<T> a[at_once], b[at_once];
#pragma unroll
      for (int j = 0; j < at_once; ++j) {
        const std::uint32_t at = position + (j * octet << bits);
        if (at < length) a[j].load(starts[1], at), b[j].load(starts[2], at);
      }
#pragma unroll
      for (int j = 0; j < at_once; ++j) {
        if (position + (j * octet << bits) >= length) break;
        const Octet x = a[j].unpacked(), y = b[j].unpacked();
#pragma unroll
        for (int i = 0; i < octet; ++i) sums[i % 2] = fmaf(x.values[i], y.values[i], sums[i % 2]);
      }
    }
    float total[] = {across_lanes(sums[0] + sums[1], lanes, std::plus<float>())};
    if (bits > 5) {
      if (threadIdx.x % 32 == 0) staged[threadIdx.x / 32] = total[0];
      __syncthreads();
#pragma unroll
      for (std::uint32_t i = 1; i < chain_threads / 32; ++i) {
        if (lane == 0 && 32 * i < lanes) total[0] += staged[threadIdx.x / 32 + i];
      }
    }
    if (lane != 0 || first + own >= rows) continue;
    total[0] = fmaf(loop.arguments.alpha, total[0], starts[3] ? loop.arguments.beta * static_cast<float>(bias) : 0);
    activate(loop.arguments.activation, total);
    *reinterpret_cast<T*>(starts[0]) = static_cast<T>(total[0]);
  }
}

}  // namespace weft::inline v1::detail::gpu
