#include "exec/tuned/lowering.hpp"

#include <cstring>
#include <numeric>

#include "exec/kernel/overlap.hpp"
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// Makes the task of a kernel that treats every element alike, given views of one shape. Its rows run along the
/// result's smallest stride. Tiles never cut a row, so each element of a very long row is made a row by itself. The
/// kernels vectorise across such rows.
Task elementwise_task(std::vector<View> views, double nanoseconds_each) {
  std::int64_t rank = simplify_dimensions(views, views[0].rank());
  if (rank == 1 || views[0].sizes.back() >= 4096) {
    for (View& view : views) view = view.unsqueezed(rank);
    ++rank;
  }
  const auto elements = static_cast<double>(views[0].numel());
  return {.views = std::move(views), .outer = rank - 1, .nanoseconds = elements * nanoseconds_each};
}

/// A constant size turns each `memmove` into a load and a store. The blocks make a transpose use whole cache lines.
template <std::size_t Size>
void copy_apart(cpu::Matrix<std::byte> to, cpu::Matrix<std::byte> from, Index m, Index n) {
  constexpr Index block = 32;
  for (Index left = 0; left < n; left += block) {
    for (Index i = 0; i < m; ++i) {
      for (Index j = left; j < std::min(left + block, n); ++j) {
        std::memmove(to.data + (i * to.row_stride + j * to.column_stride) * Index{Size},
                     from.data + (i * from.row_stride + j * from.column_stride) * Index{Size}, Size);
      }
    }
  }
}

/// Copies bit for bit. `size` is that of an element, and is a power of two up to 16.
void copy_bits(cpu::Matrix<std::byte> to, cpu::Matrix<std::byte> from, Index m, Index n, Index size) {
  if (n == 1 && m > 1) return copy_bits(transposed(to), transposed(from), 1, m, size);
  if (to.column_stride == 1 && from.column_stride == 1) {
    for (Index i = 0; i < m; ++i)
      std::memmove(to.data + i * to.row_stride * size, from.data + i * from.row_stride * size, n * size);
    return;
  }
  constexpr std::array by_size{copy_apart<1>, copy_apart<2>, copy_apart<4>, copy_apart<8>, copy_apart<16>};
  constexpr Index band = 32;
  for (Index top = 0; top < m; top += band) {
    const auto lowered = [&](cpu::Matrix<std::byte> matrix) {
      return placed(matrix, matrix.data + top * matrix.row_stride * size);
    };
    by_size[std::countr_zero(static_cast<unsigned>(size))](lowered(to), lowered(from), std::min(band, m - top), n);
  }
}

bool is_contiguous_from(View view, std::int64_t first) {
  if (first >= view.rank() || view.numel(first) == 1) return true;
  return merge_dimensions(std::array{&view}, first, view.rank()) == 1 && view.strides.back() == 1;
}

}  // namespace

const void* PackableWeights::of(const View& b, std::int64_t index) const {
  const std::int64_t k = b.sizes.end()[-2], n = b.sizes.back();
  const cpu::Matrix<const void> matrix = matrix_of<const void>(b);
  const bool repeats = (matrix.row_stride == 0 && k > 1) || matrix.column_stride == 0;
  if (!storages.contains(b.storage) || k == 0 || repeats) return nullptr;
  return packed.of(b.dtype, placed(matrix, *b.storage + b.matrix_offset(index) * item_size(b.dtype)), k, n);
}

Task& Lowering::map(Formula formula, View result, std::vector<MapOperand> operands, bool is_integer) {
  struct Number {
    float real = 0;
    std::int64_t integer = 0;
  };
  std::array<Number, 4> numbers{};
  std::array<std::uint8_t, 4> view_of{};  // 0 stands for a number.
  std::vector<View> views{std::move(result)};
  const std::size_t arity = formulas::definition(formula).arity;
  for (std::size_t k = 0; k < arity; ++k) {
    if (const View* view = std::get_if<View>(&operands[k])) {
      view_of[k] = static_cast<std::uint8_t>(views.size());
      views.push_back(view->broadcast_to(views[0].sizes));
    } else {
      numbers[k] =
          is_integer ? Number{.integer = std::get<std::int64_t>(operands[k])} : Number{std::get<float>(operands[k])};
    }
  }
  Task task = elementwise_task(std::move(views), 0.25);
  const auto matrix = [](const View& view) {
    return AnyMatrix{nullptr, view.strides.end()[-2], view.strides.back(), view.dtype};
  };
  Map shape{formula, is_integer, 0, task.views[0].sizes.back(), matrix(task.views[0])};
  for (std::size_t k = 0; k < arity; ++k)
    shape.operands[k] =
        view_of[k] ? matrix(task.views[view_of[k]]) : AnyMatrix{.dtype = is_integer ? DType::i64 : DType::f32};
  task.kernel = [shape, numbers, view_of, arity](const Rows& rows) {
    Map map = shape;
    map.m = rows.count;
    map.result.data = rows.data[0];
    for (std::size_t k = 0; k < arity; ++k) {
      const void* const number = map.is_integer ? static_cast<const void*>(&numbers[k].integer) : &numbers[k].real;
      map.operands[k].data = view_of[k] ? rows.data[view_of[k]] : const_cast<void*>(number);
    }
    rows.worker.kernels.map(map);
    return Status();
  };
  return add(std::move(task));
}

Task* Lowering::copy(const View& from, View to) {
  const std::int64_t size = item_size(to.dtype);
  if (from.dtype != to.dtype) {
    const bool is_integer = !is_floating(from.dtype) && !is_floating(to.dtype);
    // A map computes in f32 unless both dtypes are integers, which would round a cast between an integer and an f64.
    const bool is_exact =
        from.dtype != DType::f64 ? is_floating(from.dtype) || to.dtype != DType::f64 : is_floating(to.dtype);
    if (!is_computable(from.dtype) || !is_computable(to.dtype) || !is_exact) return nullptr;
    return &map(Formula::identity, std::move(to), {from}, is_integer);
  }
  if (size > 16 || !std::has_single_bit(static_cast<unsigned>(size))) return nullptr;
  const View source = from.broadcast_to(to.sizes);
  Task task = elementwise_task({std::move(to), source}, 0.04 * static_cast<double>(size));
  task.kernel = [result = matrix_of<std::byte>(task.views[0]), operand = matrix_of<std::byte>(task.views[1]),
                 n = task.views[0].sizes.back(), size](const Rows& rows) {
    copy_bits(placed(result, rows.data[0]), placed(operand, rows.data[1]), rows.count, n, size);
    return Status();
  };
  return &add(std::move(task));
}

View Lowering::temporary(const Extents& sizes, DType dtype) {
  const Result<View> made = make_temporary_(dtype, sizes);
  has_failed_ = has_failed_ || !made;
  return made ? *made : View{nullptr, dtype}.broadcast_to(sizes);
}

View Lowering::temporary(const View& model, DType dtype) {
  Extents order(model.sizes.size()), inverse(order.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t d) { return model.strides[d]; });
  for (std::int64_t d = 0; d < model.rank(); ++d) inverse[order[d]] = d;
  return temporary(model.permuted(order).sizes, dtype).permuted(inverse);
}

View Lowering::f32_operand(View operand, std::int64_t first) {
  const bool has_rows = is_contiguous_from(operand, first);
  if (operand.dtype == DType::f32 && has_rows) return operand;
  const Extents sizes = operand.sizes;
  operand = operand.without_repeats(first);
  const View copied = first < operand.rank() ? temporary(operand.sizes) : temporary(operand);
  copy(operand, copied);
  return copied.broadcast_to(sizes);
}

View Lowering::f32_result(const View& result, std::int64_t first) {
  if (result.dtype == DType::f32 && is_contiguous_from(result, first)) return result;
  const View staged = first < result.rank() ? temporary(result.sizes) : temporary(result);
  return pending_.emplace_back(Move{staged, result}).from;
}

void Lowering::copy_results() {
  for (const auto& [from, to] : std::exchange(pending_, {})) copy(from, to);
}

std::optional<MapOperand> fill_operand(const Arg& number, DType dtype) {
  if (dtype >= DType::f64) return std::nullopt;
  if (dtype == DType::boolean) return number.number().value_or(0) != 0 ? 1.0F : 0.0F;
  if (!is_floating(dtype)) return number_as<std::int64_t>(number);
  return number.get<double>() ? static_cast<float>(*number.get<double>()) : number_as<float>(number);
}

bool has_tuned_floats(const KernelCall& call) {
  return call.all_views([](const View& view) { return has_tuned_kernels(view.dtype); });
}

bool has_distinct_elements(View view) {
  sort_dimensions_by_stride(std::array{&view});
  for (std::int64_t d = 0; d < view.rank(); ++d) {
    if (view.sizes[d] > 1 && view.strides[d] < view.span(d + 1)) return false;
  }
  return true;
}

bool may_run_in_any_order(const View& read, const View& written) {
  return has_distinct_elements(written) &&
         (read.storage != written.storage || (read.dtype == written.dtype && is_free_of_races(read, written)));
}

std::int64_t simplify_dimensions(std::vector<View>& views, std::int64_t count, bool reorders) {
  Extents order(count);
  std::iota(order.begin(), order.end(), 0);
  if (reorders) std::ranges::stable_sort(order, std::greater(), [&](std::int64_t d) { return views[0].strides[d]; });
  std::vector<View*> all;
  all.reserve(views.size());
  for (View& view : views) all.push_back(&(view = view.permuted(order)));
  return merge_dimensions(all, 0, count);
}

}  // namespace weft::inline v1::detail
