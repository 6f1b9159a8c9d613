#include "exec/cuda/experts.hpp"

#include "exec/cuda/chain_launch.hpp"
#include "exec/cuda/routed_products.hpp"
#include "support/memory.hpp"

namespace weft::inline v1 {
namespace detail::gpu {
namespace {

Status check_array(std::string_view name, const void* data, std::int64_t item_size) {
  if (!data || reinterpret_cast<std::uintptr_t>(data) % item_size != 0)
    return invalid("`{}` is null, or not aligned to its elements", name);
  return {};
}

Status check_flag(const std::int32_t* flag) {
  return flag ? check_array("out_of_range", flag, sizeof(*flag)) : Status();
}

Status check_layer(const cuda::ExpertLayer& layer, DType dtype) {
  // This limit keeps every size in bytes far from overflowing.
  constexpr std::int64_t widest = 1 << 24;
  if (layer.experts < 1 || layer.experts > most_groups)
    return invalid("the number of experts, {}, is not between 1 and {}", layer.experts, most_groups);
  if (std::min(layer.hidden, layer.inner) < 1 || std::max(layer.hidden, layer.inner) > widest)
    return invalid("the widths {} and {} are not both between 1 and {}", layer.hidden, layer.inner, widest);
  if (layer.tokens < 0 || layer.choices < 1 || layer.tokens > largest_size / layer.choices)
    return invalid("cannot route {} tokens with {} choices each", layer.tokens, layer.choices);
  if (layer.id_dtype != DType::i32 && layer.id_dtype != DType::i64)
    return invalid("the ids are {}, not i32 or i64", to_string(layer.id_dtype));
  if (layer.weight_dtype != DType::f32 && layer.weight_dtype != dtype)
    return invalid("the weights are {}, but the matrices are {}", to_string(layer.weight_dtype), to_string(dtype));
  if (layer.tokens == 0) return {};
  WEFT_TRY(check_array("ids", layer.ids, item_size(layer.id_dtype)));
  WEFT_TRY(check_array("weights", layer.weights, item_size(layer.weight_dtype)));
  for (const auto& [name, data] :
       {std::pair{"x", layer.x}, {"gate_up", layer.gate_up}, {"down", layer.down}, {"y", layer.y}})
    WEFT_TRY(check_array(name, data, item_size(dtype)));
  return check_flag(layer.out_of_range);
}

cpu::Matrix<const void> as_operand(const cpu::Matrix<void>& matrix) {
  return {matrix.data, matrix.row_stride, matrix.column_stride};
}

/// Appends the launches of a layer. Each choice of an expert gets a row, and the rows are sorted by expert.
class LayerBuilder {
 public:
  LayerBuilder(Program& program, std::byte* scratch, const cuda::ExpertLayer& layer, DType dtype, Arithmetic arithmetic,
               std::optional<Tiling> forced)
      : program_(program),
        layer_(layer),
        dtype_(dtype),
        arithmetic_(arithmetic),
        products_(program, scratch, arithmetic, forced) {}

  Status add() {
    const cpu::Matrix<const void> x{layer_.x, layer_.hidden, 1};
    const cpu::Matrix<void> gated = take_rows(layer_.inner), results = take_rows(layer_.hidden);
    WEFT_TRY(products_.plan(product(as_operand(gated), layer_.inner, layer_.down, results, layer_.hidden, 1)));
    const bool can_fuse = program_.gpu().is_hopper && size_ == 2 && has_mappable_rows(x, size_) &&
                          has_mappable_rows({layer_.gate_up, layer_.hidden, 1}, size_);
    // The picked rows of x are dead by the time the results are written.
    WEFT_TRY(can_fuse ? add_fused_gate(x, gated) : add_separate_gate(x, results, gated));
    products_.add_product(0);
    add_mix({static_cast<int>(layer_.tokens),
             static_cast<int>(layer_.hidden),
             static_cast<int>(layer_.choices),
             places_,
             layer_.weights,
             layer_.weight_dtype == DType::f32,
             as_operand(results),
             {layer_.y, layer_.hidden, 1}});
    return {};
  }

 private:
  Status add_fused_gate(const cpu::Matrix<const void>& x, const cpu::Matrix<void>& gated) {
    WEFT_TRY(products_.plan(gate_product(x, gated), sources_));
    WEFT_TRY(add_routing());
    products_.add_product(1);
    return {};
  }

  /// Works on any GPU, and for any dtype and alignment.
  Status add_separate_gate(const cpu::Matrix<const void>& x, const cpu::Matrix<void>& picked,
                           const cpu::Matrix<void>& gated) {
    const cpu::Matrix<void> gate = take_rows(layer_.inner), up = take_rows(layer_.inner);
    const void* const up_weights = static_cast<const char*>(layer_.gate_up) + layer_.inner * layer_.hidden * size_;
    WEFT_TRY(products_.plan(gate_product(as_operand(picked), gate)));
    WEFT_TRY(products_.plan(product(as_operand(picked), layer_.hidden, up_weights, up, layer_.inner, 2)));
    WEFT_TRY(add_routing());
    add_mix({.rows = rows_, .columns = static_cast<int>(layer_.hidden), .picks = sources_, .from = x, .to = picked});
    products_.add_product(1);
    products_.add_product(2);
    std::byte* const addresses[] = {static_cast<std::byte*>(gated.data), static_cast<std::byte*>(gate.data),
                                    static_cast<std::byte*>(up.data)};
    const auto view = [&](int i) { return View{&addresses[i], dtype_, {rows_, layer_.inner}, {gate.row_stride, 1}}; };
    WEFT_ASSIGN(const Loop loop, map_loop({.formula = Formula::mul}, view(0),
                                          std::array{std::optional(view(1)), std::optional(view(2))}));
    return add_loops(program_, {&loop, 1});
  }

  /// Rows begin at cache lines, where the copy engine is fastest.
  cpu::Matrix<void> take_rows(std::int64_t columns) {
    const std::int64_t stride = round_up(columns, box_row_bytes / size_);
    return {products_.take<std::byte>(rows_ * stride * size_), stride, 1};
  }

  /// c = a wᵀ, where each expert has `matrices` matrices of the size of w.
  cuda::RoutedGemm product(const cpu::Matrix<const void>& a, std::int64_t k, const void* w, const cpu::Matrix<void>& c,
                           std::int64_t n, int matrices) const {
    return {{.m = rows_, .n = n, .k = k, .a = a, .b = {w, 1, k}, .c = c}, layer_.experts, matrices * n * k};
  }

  cuda::RoutedGemm gate_product(const cpu::Matrix<const void>& a, const cpu::Matrix<void>& c) const {
    cuda::RoutedGemm gate = product(a, layer_.hidden, layer_.gate_up, c, layer_.inner, 2);
    gate.gemm.activation = layer_.activation;
    return gate;
  }

  Status add_routing() {
    return products_.add_routing({.groups = static_cast<int>(layer_.experts),
                                  .rows = rows_,
                                  .ids = layer_.ids,
                                  .has_wide_ids = layer_.id_dtype == DType::i64,
                                  .choices = static_cast<int>(layer_.choices),
                                  .sources = sources_,
                                  .places = places_,
                                  .out_of_range = layer_.out_of_range});
  }

  void add_mix(const RowMix& mix) {
    const bool in_chunks = has_aligned_rows(mix.from, size_) && has_aligned_rows(mix.to, size_);
    const std::int64_t threads = std::int64_t{mix.rows} * mix.columns / (in_chunks ? 16 / size_ : 1);
    const std::vector<std::byte> none;
    program_.add(row_mix_kernel(arithmetic_, in_chunks), divide_up(threads, mix_threads), none, none, mix);
  }

  Program& program_;
  const cuda::ExpertLayer& layer_;
  DType dtype_;
  Arithmetic arithmetic_;
  RoutedProducts products_;
  std::int64_t size_ = bytes_of(arithmetic_);
  int rows_ = static_cast<int>(layer_.tokens * layer_.choices);
  std::int32_t *sources_ = products_.take<std::int32_t>(rows_), *places_ = products_.take<std::int32_t>(rows_);
};

}  // namespace

Status add_launches(Program& program, std::byte* scratch, const cuda::RoutedGemm& routed,
                    const cuda::GemmOptions& options, std::optional<Tiling> forced) {
  WEFT_ASSIGN(const Arithmetic arithmetic, arithmetic_of(options));
  if (routed.groups < 0 || routed.groups > most_groups)
    return invalid("the number of groups, {}, is not between 0 and {}", routed.groups, most_groups);
  if (routed.groups == 0) return {};
  WEFT_TRY(check_array("ends", routed.ends, sizeof(std::int32_t)));
  WEFT_TRY(check_flag(routed.out_of_range));
  RoutedProducts products(program, scratch, arithmetic, forced);
  WEFT_TRY(products.plan(routed));
  WEFT_TRY(products.add_routing({.groups = static_cast<int>(routed.groups),
                                 .rows = static_cast<int>(routed.gemm.m),
                                 .ends = routed.ends,
                                 .out_of_range = routed.out_of_range}));
  products.add_product(0);
  return {};
}

Status add_launches(Program& program, std::byte* scratch, const cuda::ExpertLayer& layer,
                    const cuda::GemmOptions& options, std::optional<Tiling> forced) {
  WEFT_ASSIGN(const Arithmetic arithmetic, arithmetic_of(options));
  WEFT_TRY(check_layer(layer, options.dtype));
  return layer.tokens == 0 ? Status() : LayerBuilder(program, scratch, layer, options.dtype, arithmetic, forced).add();
}

template <class Operation>
Result<PlacedProgram> program_for_current_gpu(const Operation& operation, const cuda::GemmOptions& options) {
  return guarded([&]() -> Result<PlacedProgram> {
    WEFT_ASSIGN(const Gpu gpu, current_gpu());
    return program_for(gpu, operation, options);
  });
}

}  // namespace detail::gpu

Result<cuda::GroupedGemm> cuda::prepare_routed(const RoutedGemm& routed, const GemmOptions& options) {
  WEFT_ASSIGN(detail::gpu::PlacedProgram program, detail::gpu::program_for_current_gpu(routed, options));
  return GroupedGemm(std::make_unique<GroupedGemm::State>(GroupedGemm::State{std::move(program)}));
}

Result<cuda::GroupedGemm> cuda::prepare_experts(const ExpertLayer& layer, const GemmOptions& options) {
  WEFT_ASSIGN(detail::gpu::PlacedProgram program, detail::gpu::program_for_current_gpu(layer, options));
  return GroupedGemm(std::make_unique<GroupedGemm::State>(GroupedGemm::State{std::move(program)}));
}

}  // namespace weft::inline v1
