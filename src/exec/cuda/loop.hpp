// The interface between the host and the chain kernel. A loop walks views of one shape. A chain is a sequence of loops
// that are cut into tiles in the same way, so that a block can run all of them for one tile. What they pass to each
// other stays in the block's shared memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "exec/cuda/tile.hpp"
#include "exec/kernel/formulas.hpp"

namespace weft::inline v1::detail::gpu {

using formulas::Formula;

/// The dtypes that weft computes with, in the order of `DType`. The kernels do not include the header of `DType`.
enum class Element : std::uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64 };

inline constexpr int loop_views = 6, most_loop_dimensions = 8, most_chain_axes = 3, most_chain_loops = 24;

inline constexpr int chain_threads = 256;

/// How many blocks of the chain kernel a multiprocessor has registers for.
constexpr int resident_chain_blocks(bool has_products) { return has_products ? 2 : 3; }

/// A thread computes this many adjacent elements of a row at a time.
inline constexpr int octet = 8;

/// Each kind lists its views. The first is a result.
enum class LoopKind : std::uint8_t {
  map,          ///< result = formula(x, y, z, w), in f32.
  integer_map,  ///< The same in i64.
  copy,         ///< to, from, and up to four indices into the further dimensions of `from`.
  scatter,      ///< The same with indices into `to`.
  scatter_add,  ///< The same, but adding to what `to` holds.
  lines,        ///< result, x, weight, bias, and the further results mean and inverse deviation.
  sort,         ///< The sorted values, x, and as the fifth view the positions of those values in x.
  product,      ///< c, a, b, bias. The last three dimensions are m, n and k.
};

/// Whether the loop writes the view with this number.
constexpr bool is_result(LoopKind kind, int view) {
  return view == 0 || (view >= 4 && (kind == LoopKind::lines || kind == LoopKind::sort));
}

/// An op on lines. A line is a set of elements whose coordinates differ only in the dimensions that the op combines.
enum class LineOp : std::uint8_t {
  sum,
  mean,
  norm,
  variance,
  deviation,
  layer_norm,
  rms_norm,
  // These ops begin by finding the largest or the smallest element.
  max,
  min,
  log_sum_exp,
  softmax,
  safe_softmax,
  log_softmax,
};

/// What a loop computes. Each kind reads only its own fields.
struct LoopArguments {
  LoopKind kind{};
  Formula formula{};
  LineOp line_op{};
  /// The dtype in which ATen computes a map. Bit k of `rounded` is set if operand k must first be converted to it.
  Element common = Element::f32;
  std::uint8_t rounded = 0;
  /// How many operands a map has, or how many indices a copy or a scatter has.
  std::uint8_t arity = 0;
  bool counts_from_end = false, descends = false;
  cpu::Activation activation = cpu::Activation::none;
  Arithmetic arithmetic = Arithmetic::f32;
  /// The factor of a product or of what is scattered, and the factor of a bias.
  float alpha = 1, beta = 1;
  /// The eps of a norm, or the correction of a variance.
  float eps_or_correction = 0;
  /// The value of each operand that has no view, which an integer map reads from `integers`.
  float reals[4] = {};
  std::uint32_t unused = 0;
  std::int64_t integers[4] = {};
};

/// The loops that have short code of their own, in kernels/plain.cuh.
enum class PlainForm : std::uint8_t { none, map, norm, softmax, columns, dots };

/// A thread of `PlainForm::softmax` holds up to this many elements.
inline constexpr int softmax_elements = 4;

/// The formulas of `PlainForm::map`, besides `identity`. They are those that usually stand between products.
#define WEFT_PLAIN_FORMULAS(F) F(add) F(sub) F(mul) F(glu) F(mish) F(silu)

enum class Home : std::uint8_t { none, global, shared };

/// A view of one tile. Strides are in bytes, and the innermost dimension comes first.
struct alignas(16) DeviceView {
  /// The block fills in the address for each tile.
  std::byte* data = nullptr;
  Home home = Home::none;
  Element element = Element::f32;
  /// Whether the view holds f32 or halves, in contiguous rows.
  bool has_octets = false;
  std::uint8_t item_size = 0;
  std::uint32_t unused = 0;
  std::int64_t strides[most_loop_dimensions] = {};
  /// The distance from one tile to the next, along each axis of the chain.
  std::int64_t tile_strides[most_chain_axes] = {};
  /// Where the view begins if its home is shared memory.
  std::int64_t shared_offset = 0;
};

struct alignas(16) DeviceLoop {
  LoopArguments arguments{};
  /// A row is the innermost of the loop's `rank` dimensions. The dimensions that indices select in follow those.
  std::uint32_t rank = 0, rows = 0, sizes[most_loop_dimensions] = {};
  /// 2 to this power threads share a row or a line.
  std::uint32_t lane_bits = 0;
  /// The number of rows in a line.
  std::uint32_t segments = 1;
  /// The number of bytes that a copy moves as one element.
  std::uint32_t item_size = 0;
  /// A warp computes 16 or 32 rows and columns of a product, and 2 to the power `team_bits` warps divide the k of
  /// those.
  std::uint32_t square_rows = 0, square_columns = 0, team_bits = 0;
  /// These hold only in a launch whose storages are all aligned.
  PlainForm form = PlainForm::none;
  bool has_plain_operands = false, has_plain_results = false;
  /// These take the place of `lane_bits` and `rows` in the short code, for which each result of a product is a line.
  std::uint8_t plain_lane_bits = 0;
  std::uint32_t lines = 0, unused[2] = {};
  DeviceView views[loop_views] = {};
};

/// The tiles of a chain that one block computes.
struct alignas(16) Slice {
  /// The position of the chain's loops in the launch's first table, in units of 16 bytes, and the position in the
  /// second table at which the addresses of their views begin.
  std::uint32_t loops, addresses;
  std::uint32_t loop_count, first_tile, tile_count;
  /// The number of tiles along each axis.
  std::uint32_t grid[most_chain_axes];
};

/// Flags that a kernel sets to 1 when it meets data for which PyTorch would raise an error.
struct Faults {
  std::int32_t index = 0, offset = 0, division = 0;
};

struct ChainConstants {
  Faults* faults = nullptr;
  /// Whether the launch touches nothing that the previous launch does, and so need not wait for that launch to end.
  bool is_independent = false;
  /// Whether every storage begins at a multiple of 16 bytes.
  bool is_aligned = false;
};

/// A block's shared memory holds its loops, then the partial sums of any teams, and then the chain's own tensors.
inline constexpr int team_bytes_per_thread = octet * sizeof(float);

}  // namespace weft::inline v1::detail::gpu
