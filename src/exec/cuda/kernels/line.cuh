// The threads that work on one line (see `LineOp`), and two ways for them to pass over the line.
#pragma once

#include "exec/cuda/kernels/walk.cuh"

namespace weft::inline v1::detail::gpu {

class LineThreads {
 public:
  /// If `wanted` is false, the threads read and write nothing, but they still take part in `combined`.
  __device__ LineThreads(const Loop& loop, std::uint32_t index, bool wanted)
      : loop_(loop),
        first_row_(index * loop.segments),
        segments_(wanted ? loop.segments : 0),
        lane_(threadIdx.x & (loop.lanes - 1)) {}

  __device__ float size() const { return static_cast<float>(loop_.segments) * static_cast<float>(loop_.length); }

  /// Stores one number as the result for the whole line.
  __device__ void put(const DeviceView& walker, float value) const {
    if (!walker.data || lane_ != 0 || segments_ == 0) return;
    std::int64_t offset[1];
    locate(loop_, first_row_, {&walker}, offset);
    scatter(walker.data + offset[0], 0, walker.element, 1, {value});
  }

 protected:
  /// Combines the `own` values of the line's threads. Every thread gets the result.
  template <class Combine>
  __device__ __forceinline__ float combined(float own, float start, Combine combine) const {
#pragma unroll 1
    for (unsigned distance = min(loop_.lanes, 32U) / 2; distance > 0; distance /= 2)
      own = combine(own, __shfl_xor_sync(whole_warp, own, distance));
    if (loop_.lanes <= 32) return own;
    __shared__ float of_warps[loop_threads / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    own = start;
#pragma unroll 1
    for (unsigned i = 0; i < loop_.lanes / 32; ++i) own = combine(own, of_warps[(threadIdx.x - lane_) / 32 + i]);
    return own;
  }

  const Loop& loop_;
  std::uint32_t first_row_, segments_, lane_;
};

/// Handles any line. Each pass reads the line again, from the cache.
class WalkedLine : public LineThreads {
 public:
  using LineThreads::LineThreads;

  /// Combines `term(x)` over the line.
  template <class Term, class Combine>
  __device__ __forceinline__ float reduce(float start, Term term, Combine combine) const {
    float own = start;
    for_each_quad({loop_.operands}, [&](Quad quad, const std::int64_t(&offsets)[1]) {
      float x[4];
      quad.load(loop_.operands[0], offsets[0], x);
      const auto at = [&](int i) { return i < quad.count ? term(x[i]) : start; };
      own = combine(own, combine(combine(at(0), at(1)), combine(at(2), at(3))));
    });
    return combined(own, start, combine);
  }

  /// Stores `activation(change(x) * weight + bias)` for each element x.
  template <class Change>
  __device__ __forceinline__ void write(Change change) const {
    const DeviceView* const operands = loop_.operands;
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

 private:
  template <int N, class Visit>
  __device__ __forceinline__ void for_each_quad(const DeviceView* const (&walkers)[N], Visit visit) const {
    for (std::uint32_t segment = 0; segment < segments_; ++segment) {
      std::int64_t offsets[N];
      locate(loop_, first_row_ + segment, walkers, offsets);
#pragma unroll 1
      for (std::uint32_t position = 4 * lane_; position < loop_.length; position += 4 * loop_.lanes)
        visit(quad_at(loop_, position), offsets);
    }
  }
};

/// Like `WalkedLine`, but for a short line of aligned chunks of 16 bytes, which is read once and stays in registers.
template <class T>
class RegisterLine : public LineThreads {
 public:
  __device__ RegisterLine(const Loop& loop, std::uint32_t index, bool wanted) : LineThreads(loop, index, wanted) {
    const DeviceView* const operands = loop.operands;
    locate(loop, index, {operands, operands + 1, operands + 2, &loop.result}, offsets_);
#pragma unroll
    for (int c = 0; c < chunks; ++c) {
      held_[c] = has(c) ? *chunk_of(operands[0], offsets_[0], c) : uint4{};
      for (int a = 1; a < 3; ++a) {
        if (has(c) && operands[a].data)
          asm volatile("prefetch.global.L1 [%0];" ::"l"(chunk_of(operands[a], offsets_[a], c)));
      }
    }
  }

  template <class Term, class Combine>
  __device__ __forceinline__ float reduce(float start, Term term, Combine combine) const {
    float own = start;
#pragma unroll
    for (int c = 0; c < chunks; ++c) {
      float x[each];
      unpack<T>(held_[c], x);
      float part = term(x[0]);
#pragma unroll
      for (int i = 1; i < each; ++i) part = combine(part, term(x[i]));
      own = has(c) ? combine(own, part) : own;
    }
    return combined(own, start, combine);
  }

  template <class Change>
  __device__ __forceinline__ void write(Change change) const {
    float results[held_elements];
#pragma unroll
    for (int c = 0; c < chunks; ++c) {
      float v[3][each];
      unpack<T>(held_[c], v[0]);
#pragma unroll
      for (int a = 1; a < 3; ++a) {
        const DeviceView& walker = loop_.operands[a];
        transform(v[a], [&](float) { return walker.number; });
        if (has(c) && walker.data) unpack<T>(*chunk_of(walker, offsets_[a], c), v[a]);
      }
#pragma unroll
      for (int i = 0; i < each; ++i) results[c * each + i] = fmaf(change(v[0][i]), v[1][i], v[2][i]);
    }
    activate(loop_.activation, results);
#pragma unroll
    for (int c = 0; c < chunks; ++c)
      store_if(has(c), chunk_of(loop_.result, offsets_[3], c), pack<T>(results + c * each));
  }

 private:
  static constexpr int each = 16 / sizeof(T), chunks = held_elements / each;

  __device__ std::uint32_t place(int chunk) const { return lane_ + chunk * loop_.lanes; }
  __device__ bool has(int chunk) const { return segments_ > 0 && place(chunk) * each < loop_.length; }
  __device__ uint4* chunk_of(const DeviceView& walker, std::int64_t offset, int chunk) const {
    return in_global(reinterpret_cast<uint4*>(walker.data + offset) + place(chunk));
  }

  std::int64_t offsets_[4];
  uint4 held_[chunks];
};

}  // namespace weft::inline v1::detail::gpu
