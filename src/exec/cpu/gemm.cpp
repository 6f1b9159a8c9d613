// Checks the arguments of the public products, and presents each kind of product as a group of jobs.
#include "weft/exec/gemm.hpp"

#include <cstring>

#include "exec/cpu/gemm_schedule.hpp"

namespace weft::inline v1::detail {
namespace {

template <class T>
struct ListedJobs {
  DType dtype;
  std::span<const cpu::BasicGemm<T>> members;

  std::size_t size() const { return members.size(); }
  GemmJob operator[](std::size_t i) const { return job_of(members[i], dtype); }
  std::size_t multiply_small(const GemmWorker& worker, std::size_t first, std::size_t end) const {
    if (dtype != DType::f32) return 0;
    return std::get<MultiplySmall<T>>(worker.kernels.multiply_small)(members.subspan(first, end - first),
                                                                     worker.workspace);
  }
};

/// One job for each expert.
struct RoutedJobs {
  DType dtype;
  const cpu::RoutedGemm& routed;

  std::size_t size() const { return routed.offsets.size(); }
  GemmJob operator[](std::size_t expert) const {
    const Index top = expert == 0 ? 0 : routed.offsets[expert - 1], index = static_cast<Index>(expert);
    const auto own_part = [&](const auto* per_row) { return per_row ? per_row + top : nullptr; };
    GemmJob g{routed.product,
              dtype,
              routed.has_f32_result ? DType::f32 : dtype,
              own_part(routed.gather.data),
              own_part(routed.scatter.data),
              own_part(routed.row_weights)};
    g.m = routed.offsets[expert] - top;
    if (!g.gather) g.a = from(g.a, top, 0, dtype);
    if (!g.scatter) g.c = from(g.c, top, 0, g.c_dtype);
    const void*& b = g.packed_b ? g.packed_b : g.b.data;
    b = advanced(b, index * routed.b_stride, dtype);
    g.bias = {advanced(g.bias.data, index * routed.bias_stride, dtype), 0, g.bias.column_stride};
    return g;
  }
  static std::size_t multiply_small(const GemmWorker& /*worker*/, std::size_t /*first*/, std::size_t /*end*/) {
    return 0;
  }
};

Status check_gemm_dtype(DType dtype) {
  if (has_tuned_kernels(dtype)) return {};
  return unsupported("the CPU's matrix products take only f32, bf16 and f16");
}

Status check_row_indices(std::string_view name, const cpu::RowIndices& indices, Index count) {
  for (Index i = 0; indices.data && i < count; ++i) {
    if (indices.data[i] < 0 || indices.data[i] >= indices.limit)
      return invalid("{} index {} is {}, but the matrix has {} rows", name, i, indices.data[i], indices.limit);
  }
  return {};
}

Status check_routes(const cpu::RoutedGemm& routed) {
  Index end = 0;
  for (std::size_t i = 0; i < routed.offsets.size(); end = routed.offsets[i++]) {
    if (routed.offsets[i] < end || routed.offsets[i] > routed.product.m)
      return invalid("offset {} is {}, but must be from {} to {}", i, routed.offsets[i], end, routed.product.m);
  }
  WEFT_TRY(check_row_indices("gather", routed.gather, end));
  return check_row_indices("scatter", routed.scatter, end);
}

void pack_matrix(DType dtype, cpu::Matrix<const void> b, Index k, Index n, void* packed) {
  if (!packs_as_columns(k, n)) return simd_kernels().pack(dtype, b, k, n, packed);
  for (Index j = 0; j < n; ++j) {
    for (Index p = 0; p < k; ++p)
      std::memcpy(advanced(packed, j * k + p, dtype), from(b, p, j, dtype).data, bytes_of(dtype));
  }
}

}  // namespace
}  // namespace weft::inline v1::detail

namespace weft::inline v1::cpu {

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const detail::SimdKernels& kernels : detail::all_simd_kernels()) names.push_back(kernels.instruction_set);
  return names;
}

std::int64_t packed_size(std::int64_t k, std::int64_t n) {
  return k * (detail::packs_as_columns(k, n) ? n : detail::round_up(n, detail::panel_columns));
}

void pack(Matrix<const float> b, std::int64_t k, std::int64_t n, float* packed) {
  detail::pack_matrix(DType::f32, detail::matrix_cast<const void>(b), k, n, packed);
}

Status pack_as(DType dtype, Matrix<const void> b, std::int64_t k, std::int64_t n, void* packed) {
  WEFT_TRY(detail::check_gemm_dtype(dtype));
  detail::pack_matrix(dtype, b, k, n, packed);
  return {};
}

std::size_t workspace_size(int threads) {
  return std::max(threads, 1) * sizeof(detail::GemmWorkspace) + alignof(detail::GemmWorkspace);
}

void grouped_gemm(std::span<const Gemm> group, const GemmOptions& options) {
  detail::multiply_group(detail::ListedJobs<float>{DType::f32, group}, options);
}

Status grouped_gemm_as(DType dtype, std::span<const AnyGemm> group, const GemmOptions& options) {
  WEFT_TRY(detail::check_gemm_dtype(dtype));
  detail::multiply_group(detail::ListedJobs<void>{dtype, group}, options);
  return {};
}

Status routed_gemm(DType dtype, const RoutedGemm& routed, const GemmOptions& options) {
  WEFT_TRY(detail::check_gemm_dtype(dtype));
  WEFT_TRY(detail::check_routes(routed));
  detail::multiply_group(detail::RoutedJobs{dtype, routed}, options);
  return {};
}

}  // namespace weft::inline v1::cpu
