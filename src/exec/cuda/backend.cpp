#include "exec/cuda/backend.hpp"

#include <bit>

#include "exec/cuda/gemm.hpp"
#include "exec/cuda/ops.hpp"

namespace weft::inline v1::detail::gpu {
namespace {

/// Returns the range of bytes that the view spans in its storage, from its first element to just past its last.
std::pair<std::int64_t, std::int64_t> extent_of(const View& view) {
  std::int64_t last = view.offset;
  for (std::int64_t d = 0; d < view.rank(); ++d) last += (view.sizes[d] - 1) * view.strides[d];
  return {view.offset * item_size(view.dtype), (last + 1) * item_size(view.dtype)};
}

/// Whether a thread could overwrite an element of `read` before another thread has read the element.
bool races(const View& read, const View& written) {
  if (read.storage != written.storage) return false;
  const bool is_same = read.offset == written.offset && item_size(read.dtype) == item_size(written.dtype) &&
                       read.broadcast_to(written.sizes).strides == written.strides;
  const auto [read_start, read_end] = extent_of(read);
  const auto [written_start, written_end] = extent_of(written);
  return !is_same && read_start < written_end && written_start < read_end;
}

template <class T>
cuda::Matrix<T> matrix_of(const View& view, std::int64_t index) {
  return {*view.storage + view.matrix_offset(index) * item_size(view.dtype), view.strides.end()[-2],
          view.strides.back()};
}

void add_members(const Product& product, cuda::Activation activation, std::vector<cuda::Gemm>& group) {
  const auto& [a, b, c, bias, alpha, beta] = product;
  for (std::int64_t i = 0; i < c.numel(0, c.rank() - 2); ++i) {
    group.push_back({c.sizes.end()[-2], c.sizes.back(), a.sizes.back(), matrix_of<const void>(a, i),
                     matrix_of<const void>(b, i), bias ? matrix_of<const void>(*bias, i) : cuda::Matrix<const void>(),
                     matrix_of<void>(c, i), static_cast<float>(*alpha.number()), static_cast<float>(*beta.number()),
                     activation});
  }
}

}  // namespace

bool GpuBackend::applies_activation(Node node) const {
  const OpDef& op = node.op();
  const bool is_norm = works_on_lines(op) && op.param_index("eps");
  const bool is_formula = op.family == OpFamily::pointwise && is_pointwise(op) && !find_by_op(fillers(), op);
  return (is_product_op(op) || is_norm || is_formula) && check_arithmetic(node.result().dtype());
}

Result<Step> GpuBackend::prepare(KernelCall call) {
  return prepare_members(call, [&](Calls calls) { return prepare_together(calls); });
}

Result<Step> GpuBackend::prepare_together(Calls calls) {
  const OpDef& op = calls[0].op;
  if (is_product_op(op)) return prepare_products(calls);
  if (const Mover* mover = find_by_op(movers(), op)) {
    std::vector<Step> steps;
    for (const KernelCall& call : calls) {
      WEFT_ASSIGN(const Rounds rounds, (*mover)(call));
      for (const std::vector<Move>& moves : rounds) {
        WEFT_ASSIGN(steps.emplace_back(), prepare_moves(moves));
      }
    }
    return in_sequence(std::move(steps));
  }
  const bool on_lines = works_on_lines(op);
  if (!on_lines && !is_pointwise(op)) return unsupported("the GPU has no kernel for {}", op.name);
  std::vector<LoopDraft> drafts;
  for (const KernelCall& call : calls) {
    if (std::ranges::all_of(call.results, [](const View& result) { return result.numel() == 0; })) continue;
    WEFT_ASSIGN(drafts.emplace_back(), on_lines ? line_draft(call) : pointwise_draft(call));
  }
  return on_lines ? launch_step(LoopKind::lines, std::move(drafts))
                  : prepare_elementwise(LoopKind::pointwise, std::move(drafts));
}

Result<Step> GpuBackend::prepare_products(Calls calls) {
  std::map<DType, std::vector<std::pair<Product, cuda::Activation>>> by_dtype;
  for (const KernelCall& call : calls) {
    const DType dtype = call.result().dtype;
    WEFT_TRY(check_arithmetic(dtype));
    if (!call.all_views([&](const View& view) { return view.dtype == dtype; }))
      return unsupported("the GPU multiplies only operands of one dtype");
    Product product = product_of(call);
    if (product.c.numel() == 0) continue;
    fold_batch_into_rows(product);
    by_dtype[dtype].emplace_back(std::move(product), kind_of(call.activation));
  }
  return [this, by_dtype = std::move(by_dtype)]() -> Status {
    for (const auto& [dtype, products] : by_dtype) {
      std::vector<cuda::Gemm> group;
      for (const auto& [product, activation] : products) add_members(product, activation, group);
      WEFT_TRY(add_gemms(program_, group, {dtype, options_.allow_tf32, options_.allow_cublas, options_.autotune}));
    }
    return {};
  };
}

Result<Step> GpuBackend::prepare_moves(const std::vector<Move>& moves) {
  std::vector<LoopDraft> copies, conversions;
  for (const Move& move : moves) {
    if (move.to.numel() == 0) continue;
    const auto size = static_cast<std::uint32_t>(item_size(move.to.dtype));
    if (move.from.dtype == move.to.dtype && std::has_single_bit(size) && size <= 16) {
      copies.emplace_back(LoopDraft{.result = move.to, .operands = {move.from}}).loop.item_size = size;
    } else {
      WEFT_ASSIGN(conversions.emplace_back(), conversion_draft(move));
    }
  }
  std::vector<Step> steps(2);
  WEFT_ASSIGN(steps[0], prepare_elementwise(LoopKind::copy, std::move(copies)));
  WEFT_ASSIGN(steps[1], prepare_elementwise(LoopKind::pointwise, std::move(conversions)));
  return in_sequence(std::move(steps));
}

Result<Step> GpuBackend::prepare_elementwise(LoopKind kind, std::vector<LoopDraft> drafts) {
  std::vector<Move> operand_copies;
  for (LoopDraft& draft : drafts) {
    for (std::optional<View>& operand : draft.operands) {
      if (!operand || !races(*operand, draft.result)) continue;
      const OperandCopy& copy = operand_copies_.emplace_back(OperandCopy{operand_copies_size_});
      operand_copies_size_ += aligned_size(operand->numel() * item_size(operand->dtype));
      const View saved = View::row_major(&copy.data, operand->dtype, operand->sizes);
      operand_copies.push_back({*std::exchange(operand, saved), saved});
    }
    WEFT_TRY(arrange(draft, kind));
  }
  if (operand_copies.empty()) return launch_step(kind, std::move(drafts));
  WEFT_ASSIGN(Step save, prepare_moves(operand_copies));
  return in_sequence({std::move(save), launch_step(kind, std::move(drafts))});
}

Step GpuBackend::launch_step(LoopKind kind, std::vector<LoopDraft> drafts) {
  return infallible([this, kind, drafts = std::move(drafts)] { add_loops(program_, kind, drafts); });
}

}  // namespace weft::inline v1::detail::gpu
