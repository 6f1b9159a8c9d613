#include "exec/cuda/ops.hpp"

#include <cmath>
#include <limits>
#include <numeric>

namespace weft::inline v1::detail::gpu {
namespace {

bool fits_f32(DType dtype) { return dtype <= DType::i16 || (is_floating(dtype) && dtype < DType::f64); }

Status check_readable(const KernelCall& call) {
  DType last = DType::f32;
  if (call.all_views([&](const View& view) { return is_computable(last = view.dtype); })) return {};
  return unsupported("weft does not compute with {}", to_string(last));
}

Result<LoopDraft> fill_draft(const KernelCall& call) {
  const DType dtype = call.result().dtype;
  const double value = fill_value(call).number().value_or(0);
  const auto number = static_cast<float>(dtype == DType::boolean ? value != 0
                                         : is_floating(dtype)    ? value
                                                                 : std::trunc(value));
  if (!fits_f32(dtype) && number != (is_floating(dtype) ? value : std::trunc(value)) && !std::isnan(value))
    return unsupported("the GPU cannot fill {} with {}, which f32 does not hold", to_string(dtype), value);
  LoopDraft draft{.result = call.result()};
  draft.loop.operands[0].number = number;
  return draft;
}

/// Returns a reduction's result with the combined dimensions restored, each with size 1.
View with_dimensions(View reduced, const View& source, const Extents& combined) {
  if (reduced.rank() == source.rank()) return reduced;
  for (std::int64_t d = 0; d < source.rank(); ++d) {
    if (std::ranges::count(combined, d) > 0) reduced = reduced.unsqueezed(d);
  }
  return reduced;
}

}  // namespace

Status check_arithmetic(DType dtype) {
  if (dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::f16) return {};
  return unsupported("the GPU computes in f32, bf16 and f16, not in {}", to_string(dtype));
}

Result<LoopDraft> pointwise_draft(const KernelCall& call) {
  WEFT_TRY(check_readable(call));
  if (find_by_op(fillers(), call.op)) return fill_draft(call);
  LoopDraft draft{.result = call.result()};
  Loop& loop = draft.loop;
  const fused::ActivationDef* own = fused::activation_of(call.op, call.arg("approximate"));
  if (!own && !formula_of(call.op)) return unsupported("the GPU has no kernel for this form of {}", call.op.name);
  if (own && call.activation) return unsupported("the GPU applies one activation at a time");
  if (!call.arg("rounding_mode").is_none()) return unsupported("the GPU has no kernel for a division that rounds");
  loop.formula = own ? Formula::identity : *formula_of(call.op);
  loop.activation = kind_of(own ? own : call.activation);
  if (loop.formula == Formula::pow && call.arg("exponent").number() == 0.5) loop.formula = Formula::sqrt;

  const DType common = working_dtype(call);
  const bool gives_truth = call.result().dtype == DType::boolean;
  if (common != DType::boolean || !gives_truth) WEFT_TRY(check_arithmetic(common));
  loop.common = static_cast<Element>(common);
  for (std::size_t i = 0; i < std::min<std::size_t>(call.args.size(), 3); ++i) {
    draft.operands[i] = call.view(call.args[i]);
    // A none argument is an omitted bound of `clamp`, and becomes an infinity.
    const double missing = (i == 1 ? -1 : 1) * std::numeric_limits<double>::infinity();
    loop.operands[i].number = static_cast<float>(call.args[i].number().value_or(missing));
    // Arithmetic on halves keeps scalar arguments in f32, but a comparison rounds them to halves.
    loop.operands[i].element = gives_truth ? Element::f32 : loop.common;
  }
  if (call.args.size() > 3) loop.last_argument = static_cast<float>(call.args[3].number().value_or(0));
  return draft;
}

Result<LoopDraft> conversion_draft(const Move& move) {
  const DType from = move.from.dtype, to = move.to.dtype;
  // The kernel converts through f32, which must not change the result.
  const bool is_exact =
      fits_f32(from) || (fits_f32(to) && (is_floating(to) || (to == DType::boolean && from != DType::f64)));
  if (!is_computable(from) || !is_computable(to) || !is_exact)
    return unsupported("the GPU cannot convert {} to {}", to_string(from), to_string(to));
  return LoopDraft{.result = move.to, .operands = {move.from}};
}

Result<LoopDraft> line_draft(const KernelCall& call) {
  const View source = call.tensor(0);
  WEFT_TRY(check_readable(call));
  WEFT_TRY(check_arithmetic(call.result().dtype));
  if (call.result().dtype != source.dtype && call.result().dtype != DType::f32)
    return unsupported("the GPU cannot convert {} to {} before it reduces", to_string(source.dtype),
                       to_string(call.result().dtype));
  if (call.arg("ord").number().value_or(2) != 2) return unsupported("the GPU has only the Euclidean norm");

  Extents combined;
  call.arg("dim").for_each_leaf([&](const Arg& dim) {
    if (!dim.is_none()) combined.push_back(*dim.get<std::int64_t>());
  });
  if (combined.empty()) {
    const Arg shape = call.arg("normalized_shape");
    combined.resize(shape.is_none() ? source.sizes.size() : shape.items().size());
    std::iota(combined.begin(), combined.end(), source.rank() - std::ssize(combined));
  }

  LoopDraft draft{.result = with_dimensions(call.result(), source, combined),
                  .operands = {source, call.view(call.arg("weight")), call.view(call.arg("bias"))}};
  if (call.results.size() == 3) {
    draft.mean = call.results[1];
    draft.inverse_deviation = call.results[2];
  }
  Loop& loop = draft.loop;
  loop.line_op = *line_op_of(call.op);
  loop.activation = kind_of(call.activation);
  loop.operands[1].number = 1;
  loop.eps_or_correction = static_cast<float>(
      call.op.param_index("eps") ? call.arg("eps").number().value_or(std::numeric_limits<float>::epsilon())
                                 : call.arg("correction").number().value_or(call.arg("unbiased") == false ? 0 : 1));
  WEFT_TRY(arrange(draft, LoopKind::lines, combined));
  return draft;
}

}  // namespace weft::inline v1::detail::gpu
