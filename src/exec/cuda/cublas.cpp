#include "exec/cuda/cublas.hpp"

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>
#include <dlfcn.h>

#include <map>
#include <mutex>

#include "exec/cuda/series.hpp"

namespace weft::inline v1::detail::gpu {
namespace {

/// The functions of cuBLASLt, loaded at run time. Descriptors are initialised in the caller's memory, so they need not
/// be destroyed.
class CublasLt {
  void* library_ = dlopen(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR).c_str(), RTLD_NOW | RTLD_LOCAL);
  bool is_loaded_ = library_ != nullptr;

  void* find(const char* name) {
    void* const function = is_loaded_ ? dlsym(library_, name) : nullptr;
    is_loaded_ = function != nullptr;
    return function;
  }

 public:
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared
#define WEFT_FUNCTION(name, symbol) decltype(&(symbol)) name = reinterpret_cast<decltype(&(symbol))>(find(#symbol))
  WEFT_FUNCTION(create, cublasLtCreate);
  WEFT_FUNCTION(init_product, cublasLtMatmulDescInit_internal);
  WEFT_FUNCTION(set_product, cublasLtMatmulDescSetAttribute);
  WEFT_FUNCTION(init_layout, cublasLtMatrixLayoutInit_internal);
  WEFT_FUNCTION(set_layout, cublasLtMatrixLayoutSetAttribute);
  WEFT_FUNCTION(init_preference, cublasLtMatmulPreferenceInit_internal);
  WEFT_FUNCTION(set_preference, cublasLtMatmulPreferenceSetAttribute);
  WEFT_FUNCTION(choose, cublasLtMatmulAlgoGetHeuristic);
  WEFT_FUNCTION(multiply, cublasLtMatmul);
  WEFT_FUNCTION(explain, cublasLtGetStatusString);
#undef WEFT_FUNCTION

  /// Returns the handle for `gpu`, which must be current, or null if cuBLASLt is unavailable. Handles are never
  /// destroyed, because destroying a handle waits for the GPU.
  cublasLtHandle_t handle(const Gpu& gpu) {
    const std::scoped_lock lock(mutex_);
    cublasLtHandle_t& handle = handles_[gpu.index];
    if (!handle && is_loaded_ && create(&handle) != CUBLAS_STATUS_SUCCESS) handle = nullptr;
    return handle;
  }

 private:
  std::mutex mutex_;
  std::map<int, cublasLtHandle_t> handles_;
};

/// One cuBLASLt call for a series of members. cuBLASLt is column-major, so the call computes cᵀ = w aᵀ.
class SeriesCall {
 public:
  SeriesCall(const CublasLt& lt, cublasLtHandle_t handle, std::span<const Tile> series, Arithmetic arithmetic)
      : lt_(lt), handle_(handle), first_(series[0]) {
    describe_series(series, arithmetic);
    choose_kernel();
  }

  bool is_ready() const { return is_ready_; }
  std::size_t scratch_size() const { return chosen_.workspaceSize; }

  Status queue(std::byte* scratch, cudaStream_t stream) {
    const float zero = 0;
    const cublasStatus_t status =
        lt_.multiply(handle_, &product_, &first_.alpha, first_.w.data, &w_, first_.a.data, &a_, &zero, first_.c.data,
                     &c_, first_.c.data, &c_, &chosen_.algo, scratch, scratch_size(), stream);
    if (status != CUBLAS_STATUS_SUCCESS) return invalid("cuBLASLt cannot multiply: {}", lt_.explain(status));
    return {};
  }

 private:
  void require(cublasStatus_t status) { is_ready_ = is_ready_ && status == CUBLAS_STATUS_SUCCESS; }

  template <class Setter, class Descriptor, class Attribute, class Value>
  void set(Setter setter, Descriptor& descriptor, Attribute attribute, const Value& value) {
    require(setter(&descriptor, attribute, static_cast<const void*>(&value), sizeof(Value)));
  }

  void describe_series(std::span<const Tile> series, Arithmetic arithmetic) {
    const std::int64_t size = bytes_of(arithmetic);
    const cudaDataType type = size == 4 ? CUDA_R_32F : arithmetic == Arithmetic::f16 ? CUDA_R_16F : CUDA_R_16BF;
    const auto [a_step, w_step, bias_step, c_step] = distances(first_, series[series.size() > 1 ? 1 : 0]);
    // Fills in `layout`. Returns whether the matrix is row-major, in which case cuBLASLt sees it as transposed.
    const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t& layout, const auto& matrix, int rows, int columns,
                             std::int64_t step) {
      const bool in_rows = has_plain_rows(matrix, columns, size);
      require(lt_.init_layout(&layout, sizeof(layout), type, in_rows ? columns : rows, in_rows ? rows : columns,
                              in_rows ? matrix.row_stride : matrix.column_stride));
      set(lt_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(series.size()));
      set(lt_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, step / size);
      return in_rows;
    };
    require(lt_.init_product(&product_, sizeof(product_),
                             arithmetic == Arithmetic::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                             CUDA_R_32F));
    set(lt_.set_product, product_, CUBLASLT_MATMUL_DESC_TRANSA,
        lay_out(w_, first_.w, first_.n, first_.k, w_step) ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(lt_.set_product, product_, CUBLASLT_MATMUL_DESC_TRANSB,
        lay_out(a_, first_.a, first_.m, first_.k, a_step) ? CUBLAS_OP_N : CUBLAS_OP_T);
    lay_out(c_, first_.c, first_.m, first_.n, c_step);
    if (!first_.bias.data) return;
    set(lt_.set_product, product_, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(lt_.set_product, product_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, first_.bias.data);
    set(lt_.set_product, product_, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, bias_step / size);
  }

  void choose_kernel() {
    cublasLtMatmulPreferenceOpaque_t preference{};
    require(lt_.init_preference(&preference, sizeof(preference)));
    for (const auto operand : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                               CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      set(lt_.set_preference, preference, operand, std::uint32_t{16});
    set(lt_.set_preference, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20);
    // The other schemes for splitting k round the partial sums to half precision.
    set(lt_.set_preference, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    int found = 0;
    if (is_ready_) require(lt_.choose(handle_, &product_, &w_, &a_, &c_, &c_, &preference, 1, &chosen_, &found));
    is_ready_ = is_ready_ && found > 0;
  }

  const CublasLt& lt_;
  cublasLtHandle_t handle_;
  Tile first_;
  cublasLtMatmulDescOpaque_t product_{};
  cublasLtMatrixLayoutOpaque_t a_{}, w_{}, c_{};
  cublasLtMatmulHeuristicResult_t chosen_{};
  bool is_ready_ = true;
};

}  // namespace

std::optional<Program::Call> cublas_call(std::span<const Tile> series, Arithmetic arithmetic, const Gpu& gpu) {
  static CublasLt lt;
  cublasLtContext* const handle = lt.handle(gpu);
  if (!handle) return std::nullopt;
  const auto call = std::make_shared<SeriesCall>(lt, handle, series, arithmetic);
  if (!call->is_ready()) return std::nullopt;
  return Program::Call{std::bind_front(&SeriesCall::queue, call), call->scratch_size()};
}

}  // namespace weft::inline v1::detail::gpu

#else

namespace weft::inline v1::detail::gpu {

std::optional<Program::Call> cublas_call(std::span<const Tile>, Arithmetic, const Gpu&) { return std::nullopt; }

}  // namespace weft::inline v1::detail::gpu

#endif
