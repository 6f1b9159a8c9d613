// weft.scale runs over whole weights, so unlike the other reference kernels it makes no f64 copy, and uses all threads.
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// `Count` is a constant so that the compiler can vectorise the loop.
template <std::size_t Count, class T>
void scale_block(const std::byte* from, const std::byte* factor, std::byte* to) {
  using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
  const double by = *reinterpret_cast<const double*>(factor);
  std::array<T, Count> block;
  std::copy_n(reinterpret_cast<const T*>(from), Count, block.begin());
  for (T& element : block) element = static_cast<T>(static_cast<Wide>(static_cast<Wide>(element) * by));
  std::ranges::copy(block, reinterpret_cast<T*>(to));
}

template <class T>
void scale_rows(const RowLoop<3>& loop) {
  constexpr std::int64_t block = 16;
  const bool is_plain = loop.step(0) == sizeof(T) && loop.step(1) == 0 && loop.step(2) == sizeof(T);
  const std::int64_t in_blocks = is_plain ? loop.length() - loop.length() % block : 0;
  loop.run([&](const RowLoop<3>::Pointers& row) {
    const auto at = [&](std::size_t view, std::int64_t i) { return row[view] + i * loop.step(view); };
    for (std::int64_t i = 0; i < in_blocks; i += block) scale_block<block, T>(at(0, i), row[1], at(2, i));
    for (std::int64_t i = in_blocks; i < loop.length(); ++i) scale_block<1, T>(at(0, i), at(1, i), at(2, i));
  });
}

Step scale(const KernelCall& call) {
  View result = call.result();
  View x = call.tensor(0).broadcast_to(result.sizes), factor = call.tensor(1).broadcast_to(result.sizes);
  const std::array views{&result, &x, &factor};
  // With sorted dimensions, rows follow the memory and each task has its own range of it.
  sort_dimensions_by_stride(views);
  for (View* view : views) *view = view->unsqueezed(view->rank());  // Even a scalar needs a dimension to divide.

  constexpr std::int64_t task_elements = 1 << 16;
  const std::int64_t outer = result.sizes[0], tasks = std::min(outer, result.numel() / task_elements + 1);
  std::vector<RowLoop<3>> loops;
  for (std::int64_t t = 0; t < tasks; ++t) {
    const std::int64_t start = outer / tasks * t + std::min(t, outer % tasks),
                       count = outer / tasks + (t < outer % tasks ? 1 : 0);
    loops.emplace_back(
        std::array{x.narrowed(0, start, count), factor.narrowed(0, start, count), result.narrowed(0, start, count)});
  }
  const auto rows = x.dtype == DType::f16    ? scale_rows<Eigen::half>
                    : x.dtype == DType::bf16 ? scale_rows<Eigen::bfloat16>
                    : x.dtype == DType::f32  ? scale_rows<float>
                                             : scale_rows<double>;
  return infallible([loops = std::move(loops), rows, parallel = call.parallel] {
    run_tasks(parallel, loops.size(), [&](std::size_t i) { rows(loops[i]); });
  });
}

}  // namespace

void add_reference_scale(KernelTable& table) { table["weft.scale"] = scale; }

}  // namespace weft::inline v1::detail
