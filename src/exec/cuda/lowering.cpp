#include "exec/cuda/lowering.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "exec/cuda/gemm.hpp"
#include "exec/kernel/overlap.hpp"
#include "exec/reference/pointwise_call.hpp"

namespace weft::inline v1::detail::gpu {
namespace {

bool fits_f32(DType dtype) { return dtype <= DType::i16 || (is_floating(dtype) && dtype < DType::f64); }

Status check_readable(const KernelCall& call) {
  DType last = DType::f32;
  if (call.all_views([&](const View& view) { return is_computable(last = view.dtype); })) return {};
  return unsupported("weft does not compute with {}", to_string(last));
}

Error unsupported_form(const KernelCall& call) {
  return unsupported("the GPU has no kernel for this form of {}", call.op.name);
}

/// Returns a reduction's result with the combined dimensions restored, each with size 1.
View with_dimensions(View reduced, const View& source, const Extents& combined) {
  if (reduced.rank() == source.rank()) return reduced;
  for (std::int64_t d = 0; d < source.rank(); ++d) {
    if (std::ranges::count(combined, d) > 0) reduced = reduced.unsqueezed(d);
  }
  return reduced;
}

/// Makes operand `k` of a map a number that fills a tensor of `dtype`, and chooses the kind of map that holds the
/// number exactly. The kernel sees an f64 tensor as its bits, for which `dtype` becomes i64.
void set_fill_operand(LoopArguments& arguments, int k, const Arg& number, DType& dtype) {
  const bool is_real = is_floating(dtype) && dtype != DType::f64;
  arguments.kind = is_real ? LoopKind::map : LoopKind::integer_map;
  arguments.reals[k] = number.get<double>() ? static_cast<float>(*number.get<double>()) : number_as<float>(number);
  arguments.integers[k] = dtype == DType::f64       ? std::bit_cast<std::int64_t>(number_as<double>(number))
                          : dtype == DType::boolean ? number.number().value_or(0) != 0
                                                    : number_as<std::int64_t>(number);
  if (dtype == DType::f64) dtype = DType::i64;
}

/// Makes one move of consecutive moves that differ only in their offsets, if those rise in equal steps. A join of the
/// pieces of one tensor is then one loop, which can follow that tensor's loop in a chain.
std::vector<Move> in_series(std::span<const Move> moves) {
  const auto step_of = [&](std::size_t i, View Move::* side) -> std::int64_t {
    const View &first = moves[i].*side, &second = moves[i + 1].*side;
    const bool are_alike = first.storage == second.storage && first.dtype == second.dtype &&
                           first.sizes == second.sizes && first.strides == second.strides;
    return are_alike ? second.offset - first.offset : -1;
  };
  const auto steps_of = [&](std::size_t i) { return std::pair(step_of(i, &Move::from), step_of(i, &Move::to)); };
  std::vector<Move> merged;
  for (std::size_t first = 0, end = 1; first < moves.size(); first = end++) {
    auto& [from, to] = merged.emplace_back(moves[first]);
    if (end == moves.size() || from.sizes != to.sizes || from.storage == to.storage ||
        to.rank() >= most_loop_dimensions)
      continue;
    const auto steps = steps_of(first);
    if (steps.first < 0 || steps.second <= 0) continue;
    const auto longest = static_cast<std::size_t>(most_loop_elements / std::max<std::int64_t>(to.numel(), 1));
    while (end < moves.size() && end - first < longest && steps_of(end - 1) == steps) ++end;
    for (const auto& [view, step] : {std::pair(&from, steps.first), std::pair(&to, steps.second)}) {
      view->sizes.push_back(static_cast<std::int64_t>(end - first));
      view->strides.push_back(step);
    }
  }
  return merged;
}

}  // namespace

Status check_arithmetic(DType dtype) {
  if (dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::f16) return {};
  return unsupported("the GPU computes in f32, bf16 and f16, not in {}", to_string(dtype));
}

Status LoopLowering::add(const KernelCall& call) {
  const OpGroup* const group = group_of(call.op);
  if (!group) return unsupported("the GPU has no kernel for {}", call.op.name);
  if (*group != OpGroup::move && *group != OpGroup::lookup) WEFT_TRY(check_readable(call));
  if (std::ranges::all_of(call.results, [](const View& result) { return result.numel() == 0; })) return {};
  round_ = 0;
  switch (*group) {
    case OpGroup::pointwise: return add_pointwise(call);
    case OpGroup::masked_fill: return add_masked_fill(call);
    case OpGroup::glu: return add_glu(call);
    case OpGroup::fill: return add_fill(call.result(), fill_value(call));
    case OpGroup::move: return add_moves(call);
    case OpGroup::pieces: return add_pieces(call);
    case OpGroup::lookup: return add_lookup(call);
    case OpGroup::lines: return add_lines(call);
    case OpGroup::sort: return add_sort(call);
    case OpGroup::product: return add_product(product_of(call), call.activation);
    case OpGroup::routed: return add_routed(call);
    case OpGroup::experts: return add_experts(call);
  }
  return {};
}

Status LoopLowering::push(Result<Loop> loop) {
  if (!loop) return loop.error();
  rounds_.resize(std::max(rounds_.size(), round_ + 1));
  rounds_[round_].push_back(*std::move(loop));
  return {};
}

Result<View> LoopLowering::copy_of(const View& operand, DType dtype) {
  WEFT_ASSIGN(View copy, make_temporary_(dtype, operand.sizes));
  WEFT_TRY(add_move({operand, copy}));
  ++round_;
  return copy;
}

Result<View> LoopLowering::row_major(const View& operand, DType dtype) {
  const bool is_ready =
      operand.dtype == dtype && operand.strides == View::row_major(nullptr, dtype, operand.sizes).strides;
  return is_ready ? operand : copy_of(operand, dtype);
}

Status LoopLowering::add_map(const LoopArguments& arguments, const View& result,
                             std::vector<std::optional<View>> operands) {
  for (std::optional<View>& operand : operands) {
    if (!operand || is_free_of_races(*operand, result)) continue;
    WEFT_ASSIGN(operand, copy_of(operand->without_repeats(), operand->dtype));
  }
  return push(map_loop(arguments, result, operands));
}

Status LoopLowering::add_move(Move move) {
  auto& [from, to] = move;
  if (to.numel() == 0) return {};
  const auto size = static_cast<std::uint32_t>(item_size(to.dtype));
  if (from.dtype == to.dtype && std::has_single_bit(size) && size <= 16) {
    if (!is_free_of_races(from, to)) {
      WEFT_ASSIGN(from, copy_of(from, from.dtype));
    }
    return push(elementwise_loop({{.kind = LoopKind::copy}, {to, from.broadcast_to(to.sizes)}, to.rank()}));
  }
  // A float is converted through f32, which must not change the result.
  if (!is_computable(from.dtype) || !is_computable(to.dtype) || (from.dtype == DType::f64 && !is_floating(to.dtype)))
    return unsupported("the GPU cannot convert {} to {}", to_string(from.dtype), to_string(to.dtype));
  const bool is_real = is_floating(from.dtype) || fits_f32(from.dtype);
  return add_map({.kind = is_real ? LoopKind::map : LoopKind::integer_map}, to, {from});
}

Status LoopLowering::add_fill(const View& result, const Arg& number) {
  LoopArguments arguments;
  View filled = result;
  set_fill_operand(arguments, 0, number, filled.dtype);
  return add_map(arguments, filled, {});
}

Status LoopLowering::add_pointwise(const KernelCall& call) {
  const PointwiseCall parts(call);
  if (is_floating(parts.common)) WEFT_TRY(check_arithmetic(parts.common));
  std::optional<Formula> formula = parts.formula();
  if (!formula) return unsupported_form(call);
  bool is_integer = parts.is_integer();
  const auto is_one_of = [&](std::initializer_list<Formula> some) { return std::ranges::count(some, *formula) > 0; };
  if (is_integer) {
    using enum Formula;
    if (is_one_of({floor, ceil, trunc, round, nan_to_num})) formula = identity;
    is_integer = !is_one_of({isnan, isinf, isfinite});
    if (parts.name == "pow" && !parts.operands[1].view && parts.number<std::int64_t>(1) < 0)
      return invalid("an integer cannot be raised to a negative power");
  }
  const formulas::Domain excluded = is_integer ? formulas::Domain::real : formulas::Domain::bitwise;
  if (formulas::definition(*formula).domain == excluded && formula != Formula::pow) return unsupported_form(call);

  LoopArguments arguments{.kind = is_integer ? LoopKind::integer_map : LoopKind::map,
                          .formula = *formula,
                          .common = static_cast<Element>(parts.common),
                          .activation = kind_of(call.activation)};
  std::vector<std::optional<View>> operands;
  for (std::size_t k = 0; k < formulas::definition(*formula).arity; ++k) {
    const auto& [view, number, keeps_f32] = parts.operands[k];
    operands.push_back(view);
    if (view && view->dtype != parts.common && view->dtype != DType::boolean && !keeps_f32 &&
        parts.common != DType::f32)
      arguments.rounded |= 1U << k;
    if (!view && is_integer) arguments.integers[k] = parts.number<std::int64_t>(k);
    if (!view && !is_integer) arguments.reals[k] = static_cast<float>(parts.number<double>(k));
  }
  if (formula != Formula::div_trunc || is_integer) return add_map(arguments, call.result(), std::move(operands));
  // ATen rounds the quotient to its dtype before it truncates.
  WEFT_ASSIGN(const View quotient, make_temporary_(parts.common, call.result().sizes));
  arguments.formula = Formula::div;
  const cpu::Activation activation = std::exchange(arguments.activation, cpu::Activation::none);
  WEFT_TRY(add_map(arguments, quotient, std::move(operands)));
  ++round_;
  return add_map({.formula = Formula::trunc, .activation = activation}, call.result(), {quotient});
}

Status LoopLowering::add_masked_fill(const KernelCall& call) {
  View result = call.result(), self = call.tensor(0);
  std::optional<View> value = call.view(call.args[2]);
  if (value && value->dtype != result.dtype) {
    WEFT_ASSIGN(value, copy_of(*value, result.dtype));
  }
  LoopArguments arguments{.formula = Formula::where, .activation = kind_of(call.activation)};
  set_fill_operand(arguments, 1, value ? Arg(0) : call.args[2], result.dtype);
  self.dtype = result.dtype;
  if (value) value->dtype = result.dtype;
  return add_map(arguments, result, {call.tensor(1), value, self});
}

Status LoopLowering::add_glu(const KernelCall& call) {
  WEFT_TRY(check_arithmetic(call.result().dtype));
  const std::int64_t dim = *call.args[1].get<std::int64_t>(), half = call.result().sizes[dim];
  const View x = call.tensor(0);
  return add_map({.formula = Formula::glu}, call.result(), {x.narrowed(dim, 0, half), x.narrowed(dim, half, half)});
}

Status LoopLowering::add_moves(const KernelCall& call) {
  WEFT_ASSIGN(const Rounds rounds, (*find_by_op(movers(), call.op))(call));
  for (const std::vector<Move>& moves : rounds) {
    for (const Move& move : in_series(moves)) WEFT_TRY(add_move(move));
    ++round_;
  }
  return {};
}

Status LoopLowering::add_pieces(const KernelCall& call) {
  const std::optional<MovesAndFills> pieces = (*find_by_op(piecewise_ops(), call.op))(call);
  if (!pieces) return unsupported_form(call);
  for (const View& border : pieces->borders) WEFT_TRY(add_fill(border, call.arg("value")));
  for (const Move& move : in_series(pieces->moves)) WEFT_TRY(add_move(move));
  return {};
}

Status LoopLowering::add_lookup(const KernelCall& call) {
  std::optional<LookupCall> lookup = (*find_by_op(lookups(), call.op))(call);
  if (!lookup || lookup->indices.size() + 2 > loop_views || item_size(lookup->table.dtype) > 16)
    return unsupported_form(call);
  auto& [table, dense, indices, counts_from_end, kind, factor, spread, source] = *lookup;
  const bool reads = kind == LookupCall::Kind::read, adds = kind == LookupCall::Kind::add;
  if (adds && table.dtype != DType::i32 && table.dtype != DType::i64) WEFT_TRY(check_arithmetic(table.dtype));
  if (source) WEFT_TRY(add_move({*source, table}));
  if (spread.numel() == 0) return {};
  if (table.numel() == 0) return invalid("an index is out of range for size 0");
  if (!dense.storage) {
    WEFT_ASSIGN(dense, make_temporary_(table.dtype, {}));
    WEFT_TRY(add_fill(dense, call.arg("value")));
  }
  if (!reads) ++round_;

  Loop loop{.arguments = {.kind = reads  ? LoopKind::copy
                                  : adds ? LoopKind::scatter_add
                                         : LoopKind::scatter,
                          .arity = static_cast<std::uint8_t>(indices.size()),
                          .counts_from_end = counts_from_end,
                          .alpha = factor},
            .rank = spread.rank()};
  const auto place = [&](std::size_t v, View view, DType dtype) -> Status {
    if (!view.broadcasts_to(spread.sizes)) return unsupported_form(call);
    if (view.dtype != dtype || (!reads && view.storage == table.storage)) {
      WEFT_ASSIGN(view, copy_of(view, dtype));
    }
    loop.views[v] = view.broadcast_to(spread.sizes);
    return {};
  };
  WEFT_TRY(place(reads ? 0 : 1, dense, table.dtype));
  View selected = spread;
  for (std::size_t k = 0; k < indices.size(); ++k) {
    const auto& [positions, dim] = indices[k];
    if (!is_index(positions))
      return unsupported("the GPU takes indices of i32 or i64, not {}", to_string(positions.dtype));
    WEFT_TRY(place(k + 2, positions, positions.dtype));
    selected.sizes.push_back(table.sizes[dim]);
    selected.strides.push_back(table.strides[dim]);
  }
  loop.views[reads ? 1 : 0] = selected;
  return push(elementwise_loop(std::move(loop)));
}

Status LoopLowering::add_lines(const KernelCall& call) {
  const View source = call.tensor(0);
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
  const double eps_or_correction =
      call.op.param_index("eps") ? call.arg("eps").number().value_or(std::numeric_limits<float>::epsilon())
                                 : call.arg("correction").number().value_or(call.arg("unbiased") == false ? 0 : 1);
  Loop loop{{.kind = LoopKind::lines,
             .line_op = *line_op_of(call.op),
             .activation = kind_of(call.activation),
             .eps_or_correction = static_cast<float>(eps_or_correction)},
            {{std::nullopt, source, call.view(call.arg("weight")), call.view(call.arg("bias"))}},
            source.rank()};
  for (std::size_t i = 0; i < call.results.size(); ++i)
    loop.views[i == 0 ? 0 : i + 3] = with_dimensions(call.results[i], source, combined);
  for (View* view : loop.present_views()) *view = view->broadcast_to(source.sizes);
  return push(line_loop(std::move(loop), combined));
}

Status LoopLowering::add_sort(const KernelCall& call) {
  // The kernel compares each element with the others of its line.
  constexpr std::int64_t longest = 8192;
  const auto along_last = [&](const View& view) {
    return view.rank() == 0 ? view.unsqueezed(0) : view.with_last(call.arg("dim").value_or<std::int64_t>(0));
  };
  const View x = along_last(call.tensor(0));
  if (is_floating(x.dtype)) WEFT_TRY(check_arithmetic(x.dtype));
  if (x.sizes.back() > longest) return unsupported("the GPU sorts up to {} elements, not {}", longest, x.sizes.back());
  const auto by_place = [&](const View& result) {
    return along_last(result).unsqueezed(x.rank() - 1).narrowed(x.rank() - 1, 0, x.sizes.back());
  };
  WEFT_ASSIGN(const View values,
              call.results.size() == 2 ? call.result() : make_temporary_(x.dtype, call.result().sizes));
  Loop loop{{.kind = LoopKind::sort, .descends = call.arg("descending") == true || call.arg("largest") == true},
            {by_place(values), x},
            x.rank()};
  loop.views[4] = by_place(call.results.back());
  return push(line_loop(std::move(loop), {x.rank() - 1}));
}

Status LoopLowering::add_product(const Product& product, const fused::ActivationDef* activation) {
  const DType dtype = product.c.dtype;
  WEFT_TRY(check_arithmetic(dtype));
  if (product.a.dtype != dtype || product.b.dtype != dtype || (product.bias && product.bias->dtype != dtype))
    return unsupported("the GPU multiplies only operands of one dtype");
  WEFT_ASSIGN(const Arithmetic arithmetic, arithmetic_of({dtype, allows_tf32_}));
  return push(product_loop(product, arithmetic, kind_of(activation)));
}

}  // namespace weft::inline v1::detail::gpu
