// The kernel for every pointwise op, cast and fill. A formula runs on whole vectors of f32 or i64. An operand that has
// that type and contiguous rows is read in place. Any other operand, and the end of a row, passes through a small
// buffer, a block at a time.
#if defined(WEFT_MAP_KERNEL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_MAP_KERNEL_HPP
#undef WEFT_MAP_KERNEL_HPP
#else
#define WEFT_MAP_KERNEL_HPP
#endif

#include "exec/cpu/functions.hpp"
#include "exec/kernel/convert.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::inline v1::detail::HWY_NAMESPACE {
namespace functions {

/// A matrix of whole vectors. The steps are in bytes.
struct Vectors {
  std::byte* data;
  Index row_step, column_step;
};

/// The result, followed by the operands.
using Block = std::array<Vectors, 5>;

using formulas::Domain;

#define WEFT_FUNCTION(name, arity, domain, ...)                                                     \
  struct name##_formula { /* NOLINT(readability-identifier-naming) */                               \
    template <class V>                                                                              \
    static HWY_INLINE V of(V x, [[maybe_unused]] V y, [[maybe_unused]] V z, [[maybe_unused]] V w) { \
      [[maybe_unused]] const V zero{}, one = zero + 1;                                              \
      return __VA_ARGS__;                                                                           \
    }                                                                                               \
  };
WEFT_FORMULAS(WEFT_FUNCTION)  // NOLINT(misc-redundant-expression)
#undef WEFT_FUNCTION

template <class Formula, int Arity, class V>
HWY_NOINLINE void apply(const Block& given, Index rows, Index columns) {
  Vectors at[Arity + 1];  // A local copy cannot alias the stores, so it stays in registers.
  WEFT_UNROLL
  for (int k = 0; k <= Arity; ++k) at[k] = given[k];
  for (Index i = 0; i < rows; ++i) {
    // The hardware prefetcher does not follow short rows that lie far apart. They are usually one part of a join, whose
    // next part is written next.
    prefetch(address_of(at[0].data, i * at[0].row_step + columns * vector_bytes + line_bytes));
    for (Index j = 0; j < columns; ++j) {
      V operands[4] = {};
      WEFT_UNROLL
      for (int k = 1; k <= Arity; ++k)
        std::memcpy(&operands[k - 1], at[k].data + i * at[k].row_step + j * at[k].column_step, sizeof(V));
      const V result = Formula::of(operands[0], operands[1], operands[2], operands[3]);
      std::memcpy(at[0].data + i * at[0].row_step + j * vector_bytes, &result, sizeof(V));
    }
  }
}

using Apply = void (*)(const Block&, Index, Index);

/// Returns the formula's loops for floats and for integers, each of which is null if the formula has no such form.
template <class Formula, int Arity, Domain Types>
constexpr std::array<Apply, 2> loops_of() {
  std::array<Apply, 2> loops{};
  if constexpr (Types != Domain::bitwise) loops[0] = apply<Formula, Arity, Reals>;
  if constexpr (Types == Domain::ordered) loops[1] = apply<Formula, Arity, Signed>;
  if constexpr (Types > Domain::ordered) loops[1] = apply<Formula, Arity, Unsigned>;
  return loops;
}

#define WEFT_LOOPS(name, arity, domain, ...) loops_of<name##_formula, arity, Domain::domain>(),
inline constexpr std::array all_loops{WEFT_FORMULAS(WEFT_LOOPS)};
#undef WEFT_LOOPS

/// A stored boolean, for which any non-zero byte is true.
enum class Truth : std::uint8_t {};

/// Converts the whole vectors of a contiguous row, for the two common pairs of types that compilers do not vectorise.
/// Returns the number of elements done.
template <bool Loads, class T, class Stored>
HWY_INLINE Index transfer_vectors([[maybe_unused]] Stored* row, [[maybe_unused]] Index columns,
                                  [[maybe_unused]] T* buffer) {
  Index j = 0;
  if constexpr (std::is_same_v<T, float> && std::is_same_v<Stored, Truth>) {
    const hn::RebindToSigned<Floats> ints;
    const hn::Rebind<std::uint8_t, Floats> bytes;
    for (auto* const stored = reinterpret_cast<std::uint8_t*>(row); j + lanes <= columns; j += lanes) {
      if constexpr (Loads) {
        const Vector number = hn::ConvertTo(floats, hn::PromoteTo(ints, hn::LoadU(bytes, stored + j)));
        hn::Store(hn::Min(number, hn::Set(floats, 1)), floats, buffer + j);
      } else {
        const auto is_zero = hn::RebindMask(ints, hn::Eq(hn::Load(floats, buffer + j), hn::Zero(floats)));
        hn::StoreU(hn::DemoteTo(bytes, hn::IfThenZeroElse(is_zero, hn::Set(ints, 1))), bytes, stored + j);
      }
    }
  } else if constexpr (std::is_same_v<T, std::int64_t> && std::is_same_v<Stored, std::int32_t>) {
    using Narrow = std::int32_t __attribute__((vector_size(vector_bytes / 2)));
    for (; j + width<T> <= columns; j += width<T>) {
      Narrow narrow;
      Signed wide;
      if constexpr (Loads) {
        std::memcpy(&narrow, row + j, sizeof narrow);
        wide = __builtin_convertvector(narrow, Signed);
        std::memcpy(buffer + j, &wide, sizeof wide);
      } else {
        std::memcpy(&wide, buffer + j, sizeof wide);
        narrow = __builtin_convertvector(wide, Narrow);
        std::memcpy(row + j, &narrow, sizeof narrow);
      }
    }
  }
  return j;
}

/// Copies `rows` rows of `columns` elements between a matrix and a buffer of `T`, in the direction that `Loads` says. A
/// loaded row is padded with ones, on which no formula is slow.
template <bool Loads, class T, class Stored>
HWY_NOINLINE void transfer_as(const AnyMatrix& matrix, Index rows, Index columns, T* buffer, Index buffer_stride) {
  constexpr bool is_half = std::is_class_v<Stored>, is_truth = std::is_same_v<Stored, Truth>;
  const Index row_stride = matrix.row_stride, stride = matrix.column_stride;
  for (Index i = 0; i < rows; ++i, buffer += buffer_stride) {
    Stored* const row = static_cast<Stored*>(matrix.data) + i * row_stride;
    if constexpr (std::is_same_v<T, float> && (is_half || std::is_same_v<Stored, float>)) {
      if (is_half || stride <= 1) {
        for (Index j = 0; j < (Loads ? buffer_stride : columns); j += lanes) {
          const Index count = HWY_MIN(columns - j, lanes);
          if constexpr (Loads) {
            const Vector v = count > 0 ? load_strided(floats, row + j * stride, stride, count) : hn::Set(floats, 1);
            const bool is_whole = count == lanes || count <= 0;
            hn::Store(is_whole ? v : hn::IfThenElse(hn::FirstN(floats, count), v, hn::Set(floats, 1)), floats,
                      buffer + j);
          } else {
            store_strided(hn::Load(floats, buffer + j), floats, row + j * stride, stride, count);
          }
        }
        continue;
      }
    }
    const Index done = stride == 1 ? transfer_vectors<Loads>(row, columns, buffer) : 0;
    if constexpr (!is_half && Loads) {
      for (Index j = done; j < columns; ++j)
        buffer[j] = is_truth ? T(row[j * stride] != Stored{}) : convert<T>(row[j * stride]);
      for (Index j = columns; j < buffer_stride; ++j) buffer[j] = 1;
    } else if constexpr (!is_half) {
      for (Index j = done; j < columns; ++j)
        row[j * stride] = is_truth ? static_cast<Stored>(buffer[j] != 0) : convert<Stored>(buffer[j]);
    }
  }
}

template <bool Loads, class T>
HWY_INLINE void transfer(const AnyMatrix& matrix, Index rows, Index columns, T* buffer, Index buffer_stride) {
  static constexpr std::array by_dtype{transfer_as<Loads, T, Truth>,        transfer_as<Loads, T, std::uint8_t>,
                                       transfer_as<Loads, T, std::int8_t>,  transfer_as<Loads, T, std::int16_t>,
                                       transfer_as<Loads, T, std::int32_t>, transfer_as<Loads, T, std::int64_t>,
                                       transfer_as<Loads, T, Float16>,      transfer_as<Loads, T, BFloat16>,
                                       transfer_as<Loads, T, float>,        transfer_as<Loads, T, double>};
  static_assert(by_dtype.size() == static_cast<std::size_t>(DType::f64) + 1);
  by_dtype[static_cast<std::size_t>(matrix.dtype)](matrix, rows, columns, buffer, buffer_stride);
}

HWY_INLINE AnyMatrix from(AnyMatrix matrix, Index i, Index j) {
  const Index offset = i * matrix.row_stride + j * matrix.column_stride;
  matrix.data = static_cast<std::byte*>(matrix.data) + offset * item_size(matrix.dtype);
  return matrix;
}

template <class T>
HWY_INLINE void map_as(const Map& map, DType dtype) {
  constexpr Index size = sizeof(T), capacity = 4096 / size;
  const Apply loop = all_loops[static_cast<std::size_t>(map.formula)][map.is_integer];
  const std::size_t count = formulas::definition(map.formula).arity + 1;
  // Rows of very few elements would leave most lanes idle, so then the vectors run down the columns.
  const bool transposes = map.n < 4 && map.m > map.n;
  const Index m = transposes ? map.n : map.m, n = transposes ? map.m : map.n, whole = n - n % width<T>;

  HWY_ALIGN_MAX T buffers[5][capacity];
  AnyMatrix matrices[5];
  Block block;
  bool is_constant[5], is_direct[5], all_direct = true, has_gaps = false;
  for (std::size_t k = 0; k < count; ++k) {
    AnyMatrix& matrix = matrices[k] = k == 0 ? map.result : map.operands[k - 1];
    if (transposes) std::swap(matrix.row_stride, matrix.column_stride);
    is_direct[k] = matrix.dtype == dtype && matrix.column_stride == 1;
    is_constant[k] = k > 0 && matrix.dtype == dtype && matrix.column_stride == 0 && (matrix.row_stride == 0 || m == 1);
    block[k] = {static_cast<std::byte*>(matrix.data), matrix.row_stride * size, vector_bytes};
    if (is_constant[k]) {
      const T value = *static_cast<const T*>(matrix.data);
      for (Index j = 0; j < width<T>; ++j) buffers[k][j] = value;
      block[k] = {reinterpret_cast<std::byte*>(buffers[k]), 0, 0};
    }
    all_direct = all_direct && (is_direct[k] || is_constant[k]);
    has_gaps = has_gaps || matrix.column_stride > 1;
  }
  if (all_direct) loop(block, m, whole / width<T>);

  // With gaps between the elements of a row, as in a transpose, blocks are square so that they use whole cache lines.
  const Index first = all_direct ? whole : 0, most_columns = has_gaps && m > 1 ? 32 : capacity;
  if (first == n) return;
  const Index most_rows = capacity / HWY_MIN(ceil_div(n - first, width<T>) * width<T>, most_columns);
  for (Index top = 0; top < m; top += most_rows) {
    const Index rows = HWY_MIN(m - top, most_rows);
    for (Index left = first, columns = 0; left < n; left += columns) {
      columns = HWY_MIN((left < whole ? whole : n) - left, most_columns);
      const Index vectors = ceil_div(columns, width<T>), padded = vectors * width<T>;
      for (std::size_t k = 0; k < count; ++k) {
        if (is_constant[k]) continue;
        const AnyMatrix part = from(matrices[k], top, left);
        if (is_direct[k] && columns == padded) {
          block[k] = {static_cast<std::byte*>(part.data), part.row_stride * size, vector_bytes};
          continue;
        }
        // What an operand repeats is buffered once.
        const bool repeats_row = k > 0 && part.row_stride == 0, repeats_column = k > 0 && part.column_stride == 0;
        const Index stride = repeats_column ? width<T> : padded;
        if (k > 0) transfer<true>(part, repeats_row ? 1 : rows, repeats_column ? stride : columns, buffers[k], stride);
        block[k] = {reinterpret_cast<std::byte*>(buffers[k]), repeats_row ? 0 : stride * size,
                    repeats_column ? 0 : vector_bytes};
      }
      loop(block, rows, vectors);
      if (!is_direct[0] || columns != padded)
        transfer<false>(from(matrices[0], top, left), rows, columns, buffers[0], padded);
    }
  }
}

}  // namespace functions

inline void map(const Map& given) {
  given.is_integer ? functions::map_as<std::int64_t>(given, DType::i64) : functions::map_as<float>(given, DType::f32);
}

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
