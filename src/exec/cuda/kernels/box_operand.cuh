// Loads an operand, with any strides and alignment, into boxes in shared memory. A box of halves keeps the operand's
// own orientation, so a transposed operand is copied as fast as any other. The rows of a box of floats always lie along
// k, since the tensor cores' loads can transpose only halves.
#pragma once

#include "exec/cuda/kernels/half_epilogue.cuh"

namespace weft::inline v1::detail::gpu {

/// A box is followed by a ninth chunk for each of its rows.
inline constexpr int long_box_bytes = box_bytes + box_side * 16;

/// An asynchronous copy moves an aligned piece of 4, 8 or 16 bytes, and the operand takes the largest piece that it
/// consists of. If it consists of none, each row is copied from the multiple of 16 bytes at or before its start, as
/// nine chunks, and is shifted into place when it has arrived.
template <class T, int Threads>
class BoxOperand {
 public:
  /// The bytes of an element, and the number of elements in a row of a box.
  static constexpr int size = sizeof(T), width = box_row_bytes / size;

  __device__ BoxOperand(const cpu::Matrix<const void>& matrix, int rows, int depth)
      : matrix_(matrix),
        is_transposed_(size == 2 && matrix.row_stride == 1 && matrix.column_stride != 1),
        outers_(is_transposed_ ? depth : rows),
        inners_(is_transposed_ ? rows : depth) {
    const std::uint64_t stride = size * (is_transposed_ ? matrix.column_stride : matrix.row_stride);
    stride_ = static_cast<std::uint32_t>(stride);
    const auto bits = low_bits(matrix.data) | stride_ | unsigned{size} * inners_ | 16;
    piece_ = (is_transposed_ || matrix.column_stride == 1) && stride == stride_ ? bits & -bits : 0;
    // If rows are shifted, only the last one may reach the chunk in which the operand ends.
    if (piece_ == 2 && stride_ < 16) piece_ = 0;
    const unsigned position = threadIdx.x * (piece_ < 4 ? 16 : piece_);
    own_row_ = position / box_row_bytes;
    own_byte_ = position % box_row_bytes;
    offset_ = kept(swizzled(own_row_, own_byte_ / 16) + own_byte_ % 16);
    from_ = static_cast<const std::byte*>(matrix.data) + kept(std::uint64_t{stride_} * unsigned(own_row_) + own_byte_);
  }

  /// Starts to load the operand's last eight elements, which `load_around` may leave out.
  __device__ __forceinline__ void fetch_end() {
    if (size != 2 || piece_ != 2 || !has_last_row() || last_element() < 0) return;
    const std::byte* const last_row = from_ - own_byte_ + std::uint64_t{stride_} * unsigned(outers_ - 1 - own_row_);
    asm volatile("ld.global.b16 %0, [%1];" : "=r"(end_) : "l"(last_row + std::size_t{2} * last_element()));
  }

  /// Starts to fill the box that begins at `row` and `depth`, with zeros beyond the edges up to a multiple of 16.
  __device__ __forceinline__ void load(std::byte* box, int row, int depth) const {
    const int outer = is_transposed_ ? depth : row, inner = is_transposed_ ? row : depth;
    const int outers = outers_ - outer, bytes = size * min(inners_ - inner, width) - own_byte_;
    if (row > 0 && (outers <= 0 || inner >= inners_)) return;
    const std::byte* const from =
        from_ + std::uint64_t{stride_} * unsigned(outer) + std::uint64_t{size} * unsigned(inner);
    const std::uint32_t to = shared_address(box);
    if (piece_ == 16) return load_pieces<16>(to, from, outers, bytes);
    if (piece_ == 8) return load_pieces<8>(to, from, outers, bytes);
    if (piece_ == 4) return load_pieces<4>(to, from, outers, bytes);
    if (size == 2 && piece_ == 2) return load_around(to, from - shift(), outers, inners_ - inner);
    size == 2 ? load_halves(box, outer, inner) : load_floats(to, row, depth);
  }

  /// Finishes `load`, once the copies of the thread's warp have arrived.
  __device__ __forceinline__ void shift_into_place(std::byte* box, int row, int depth) const {
    if (size != 2 || piece_ != 2 || row >= (is_transposed_ ? inners_ : outers_)) return;
    const int outers = outers_ - (is_transposed_ ? depth : row);
    const bool is_last = chunk() == 7;
    std::byte* const own = box + offset_;
    const std::byte* const next = box + (is_last ? box_bytes + 16 * own_row_ : swizzled(own_row_, chunk() + 1));
#pragma unroll
    for (int top = 0; top < box_side; top += 2 * rows_per_pass) {
      if (top > 0 && top >= outers) break;
      uint4 placed[2];
#pragma unroll
      for (int i = 0, r = top; i < 2; ++i, r += rows_per_pass) {
        placed[i] = shifted(*reinterpret_cast<const uint4*>(own + r * box_row_bytes),
                            *reinterpret_cast<const uint4*>(next + r * (is_last ? 16 : box_row_bytes)), shift());
      }
      __syncwarp();
#pragma unroll
      for (int i = 0, r = top; i < 2; ++i, r += rows_per_pass)
        *reinterpret_cast<uint4*>(own + r * box_row_bytes) = placed[i];
    }
    __syncwarp();
    const int place = last_element() - (is_transposed_ ? row : depth);
    if (outers <= box_side && has_last_row() && place >= 0 && place < box_side)
      element_of(box, outers - 1, place) = static_cast<std::uint16_t>(end_);
  }

  __device__ bool is_transposed() const { return is_transposed_; }

 private:
  /// For threads that take whole chunks, of which eight adjacent threads share a row.
  static constexpr int rows_per_pass = Threads / 8, passes = box_side / rows_per_pass;
  __device__ static int chunk() { return threadIdx.x % 8; }

  /// Each of the eight threads of the last row looks after one of that row's last elements.
  __device__ bool has_last_row() const { return (outers_ - 1) % rows_per_pass == own_row_; }
  __device__ int last_element() const { return inners_ - 1 - chunk(); }

  __device__ static std::uint32_t low_bits(const void* address) {
    return static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(address));
  }

  /// Hides how a value was computed. The compiler would otherwise save its register, and compute it again in each step.
  template <class Integer>
  __device__ static Integer kept(Integer value) {
    return __shfl_sync(whole_warp, value, threadIdx.x);
  }

  /// All of a thread's rows, in every box, have the same shift, since they are multiples of eight rows apart.
  __device__ int shift() const { return low_bits(from_) % 16; }

  /// `bytes` is the distance from `from` to the end of the row within the box.
  template <int Piece>
  __device__ __forceinline__ void load_pieces(std::uint32_t box, const std::byte* from, int outers, int bytes) const {
    constexpr int step = Threads * Piece / box_row_bytes;
    const int filled = bytes > 0 ? outers - own_row_ : 0;
#pragma unroll
    for (int r = 0; r < box_side; r += step) {
      if (r > 0 && r % (4 * step) == 0 && r >= outers) break;
      start_copy<Piece>(box + (offset_ ^ r % 8 * 16) + r * box_row_bytes, from + std::uint64_t{stride_} * unsigned(r),
                        r < filled);
    }
  }

  /// Copies the aligned chunks that the rows touch. A copy of a part of a chunk counts as a read of the whole chunk, so
  /// the chunk in which the operand ends is left out: the allocation may end there too.
  __device__ __forceinline__ void load_around(std::uint32_t box, const std::byte* from, int outers, int inners) const {
    // `skipped` is the distance of the chunk from `from`.
    const auto copy = [&](std::uint32_t to, int r, int skipped) {
      const auto bytes_up_to = [&](int end) { return 2 * min(inners, end) - own_byte_ + shift() - skipped; };
      const int filled = outers - own_row_ - (bytes_up_to(2 * box_side) < 16 ? 1 : 0);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                   "l"(from + skipped + std::uint64_t{stride_} * unsigned(r)),
                   "r"(r < filled ? min(max(bytes_up_to(box_side), 0), 16) : 0));
    };
#pragma unroll
    for (int r = 0; r < box_side; r += rows_per_pass) copy(box + offset_ + r * box_row_bytes, r, 0);
    if (const int r = chunk() * rows_per_pass; chunk() < passes)
      copy(box + box_bytes + 16 * (own_row_ + r), r, box_row_bytes - own_byte_);
  }

  /// Loads an operand that is contiguous in neither direction, or whose rows are very close or very far apart.
  __device__ __forceinline__ void load_halves(std::byte* box, int outer, int inner) const {
#pragma unroll 2
    for (int i = threadIdx.x; i < box_side * box_side; i += Threads) {
      const int r = i / box_side, c = i % box_side, along = outer + r, across = inner + c;
      element_of(box, r, c) =
          along < outers_ && across < inners_
              ? *element_at<std::uint16_t>(matrix_, is_transposed_ ? across : along, is_transposed_ ? along : across)
              : 0;
    }
  }

  /// Adjacent threads take adjacent rows, which suits a transposed operand. Each thread fills whole chunks.
  __device__ __forceinline__ void load_floats(std::uint32_t box, int row, int depth) const {
    constexpr int count = box_side * width / Threads;
    const int own = threadIdx.x % box_side, first = threadIdx.x / box_side * count;
    const int filled = row + own < outers_ ? inners_ - depth - first : 0;
    const std::int64_t step = matrix_.column_stride;
    const float* from = element_at<float>(matrix_, row + own, depth + first);
#pragma unroll
    for (int i = 0; i < count; ++i, from += step)
      start_copy<4>(box + (swizzled(own, first / 4) ^ i / 4 * 16) + i % 4 * 4, from, i < filled);
  }

  const cpu::Matrix<const void>& matrix_;
  bool is_transposed_;
  int outers_, inners_;
  /// The bytes from one row to the next, and the size of a piece, which is 0 if the rows cannot be copied.
  std::uint32_t stride_, piece_;
  /// The thread's first piece: its place in a box before and after the swizzle, and its address in the first box.
  int own_row_, own_byte_, offset_;
  const std::byte* from_;
  /// The element that `fetch_end` has loaded.
  std::uint32_t end_ = 0;
};

}  // namespace weft::inline v1::detail::gpu
