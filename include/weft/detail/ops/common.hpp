// What the op families share: a helper that registers ops, and ATen's rules for broadcasting, type promotion and the
// strides of new tensors.
#pragma once

#include "weft/detail/ir/strides.hpp"
#include "weft/ir/call.hpp"
#include "weft/ir/context.hpp"

namespace weft::inline v1::detail {

/// Returns the name of an op's in-place twin: "aten.add_.Tensor" for "aten.add.Tensor".
inline std::string in_place_name(std::string name) {
  return name.insert(std::min(name.find('.', name.find('.') + 1), name.size()), "_");
}

/// The predicate for a trait of `OpDef` that holds whatever the call's arguments are.
inline bool every_call(Node /*call*/) { return true; }

/// Returns the definition of an op whose only traits are that every call is exact, and perhaps a batch rule.
inline OpDef exact_op(Status (*infer)(Call&), BatchRule batch = {}) {
  return {.infer = infer, .is_exact = every_call, .batch = std::move(batch)};
}

/// Returns the `OpDef::gradient_flow` of an op whose backward pass gives `flow` to the operand at index `operand`, and
/// a new tensor to each other operand.
inline auto flows_to(std::size_t operand, GradientFlow flow = GradientFlow::same) {
  return [=](Node /*call*/, std::size_t index) { return index == operand ? flow : GradientFlow::fresh; };
}

/// Whether the argument named `factor`, such as "alpha", may be 1.
inline bool may_be_unscaled(Node call, std::string_view factor) { return call.arg(factor).number().value_or(1) == 1; }

/// The `OpDef::decompose` of the standard ops, by the ops' names.
using Decompositions = std::map<std::string, std::function<Values(Builder&, Node)>, std::less<>>;

/// Adds ops to a context and keeps the first error.
class OpTable {
 public:
  /// With `adds_fallbacks`, the ops are added through `Context::add_fallback_op`.
  OpTable(Context& context, const Decompositions& decompositions, bool adds_fallbacks = false)
      : context_(context), decompositions_(decompositions), adds_fallbacks_(adds_fallbacks) {}

  void add(std::string_view schema, OpDef op) {
    const auto found = decompositions_.find(schema.substr(0, schema.find('(')));
    if (found != decompositions_.end()) op.decompose = found->second;
    keep(adds_fallbacks_ ? context_.add_fallback_op(schema, std::move(op)) : context_.add_op(schema, std::move(op)));
  }
  void synonym(const std::string& name, std::string_view op) { keep(context_.add_synonym(name, op)); }

  /// Adds the op `name(Tensor self, params)` and its in-place twin, both with the traits of `op`. `name` may include an
  /// overload, as in "aten.add.Tensor". `self` is the first parameter, with `{}` where the twin has its `!`.
  void add_twins(const std::string& name, std::string_view params, OpDef op, std::string_view self = "Tensor{} self") {
    OpDef twin = op;
    twin.functional_twin = name;
    op.in_place_twin = in_place_name(name);
    add(fmt::format("{}({}{})", op.in_place_twin, fmt::format(fmt::runtime(self), "!"), params), std::move(twin));
    add(fmt::format("{}({}{})", name, fmt::format(fmt::runtime(self), ""), params), std::move(op));
  }

  Status status() const { return status_; }

 private:
  void keep(Status status) {
    if (status_) status_ = std::move(status);
  }

  Context& context_;
  const Decompositions& decompositions_;
  bool adds_fallbacks_;
  Status status_;
};

inline Result<Sizes> broadcast(Sizes a, const Sizes& b) {
  const Sizes given = a;
  if (a.size() < b.size()) a.insert(a.begin(), b.size() - a.size(), 1);
  for (std::size_t i = 0; i < b.size(); ++i) {
    Size& size = a[a.size() - b.size() + i];
    if (b[i] == 1 || b[i] == size) continue;
    if (size != 1 && !possibly(equal(size, b[i]))) {
      const bool wrong = !possibly(equal(size, 1)) && !possibly(equal(b[i], 1));
      return Error{fmt::format("{} and {} do not broadcast", to_string(given), to_string(b)),
                   wrong ? Error::Kind::invalid : Error::Kind::unsupported};
    }
    // Two expressions may be equal through a guard that weft does not know, or one of them may be 1.
    if (size != 1 && possibly(equal(size, 1)) && possibly(equal(b[i], 1))) {
      return unsupported("cannot tell how {} and {} broadcast", to_string(given), to_string(b));
    }
    if (possibly(equal(size, 1)) || b[i].is_constant()) size = b[i];
  }
  return a;
}

/// Fails if the shape `from` cannot be broadcast to exactly the shape `to`.
inline Status check_expands(const Sizes& from, const Sizes& to) {
  bool fits = from.size() <= to.size();
  for (std::size_t i = 1; fits && i <= from.size(); ++i) {
    const Size size = from[from.size() - i];
    fits = possibly(equal(size, 1)) || possibly(equal(size, to[to.size() - i]));
  }
  return fits ? Status() : invalid("{} does not broadcast to {}", to_string(from), to_string(to));
}

inline Status check_rank(const TensorMeta& meta, std::int64_t least, std::int64_t most = max_rank) {
  if (meta.rank() >= least && meta.rank() <= most) return {};
  return invalid("{} has too {} dimensions", to_string(meta), meta.rank() < least ? "few" : "many");
}

/// Returns the dtype that a scalar argument has in type promotion.
inline DType scalar_dtype(const Call& call, const Arg& arg) {
  using Kind = ScalarMeta::Kind;
  const auto computed = [&](Kind kind) {
    return arg.get<Value>() && call.type(*arg.get<Value>()).scalar()->kind == kind;
  };
  if (arg.get<bool>() || computed(Kind::boolean)) return DType::boolean;
  return arg.get<double>() || computed(Kind::floating) ? call.default_dtype() : DType::i64;
}

/// Returns the common dtype of `operands`. Tensors with dimensions take priority over tensors without, which take
/// priority over numbers. An operand of lower priority counts only if its dtype is of a higher category. The
/// categories, from low to high, are bool, integer and floating.
inline DType promoted_dtype(const Call& call, const std::vector<const Arg*>& operands) {
  std::array<std::optional<DType>, 3> by_rank;
  for (const Arg* operand : operands) {
    const TensorMeta* meta = call.meta(*operand);
    const DType dtype = meta ? meta->dtype : scalar_dtype(call, *operand);
    std::optional<DType>& slot = by_rank[!meta ? 2 : meta->rank() == 0 ? 1 : 0];
    slot = promote(slot.value_or(dtype), dtype);
  }
  const auto category = [](DType dtype) { return is_floating(dtype) ? 2 : dtype == DType::boolean ? 0 : 1; };
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : by_rank) {
    if (dtype && (!result || category(*dtype) > category(*result))) result = dtype;
  }
  return result.value_or(call.default_dtype());
}

/// Returns the layout of an elementwise result, or nothing if the layout cannot be determined. The result is dense, and
/// its dimensions are in the order of the operands' strides. For each pair of dimensions, the first operand whose
/// strides order the pair decides.
inline std::optional<Layout> elementwise_layout(const Sizes& sizes, const std::vector<const TensorMeta*>& operands) {
  if (std::ranges::any_of(operands, [](const TensorMeta* t) { return !t->layout; })) return std::nullopt;
  const auto is_full_and_contiguous = [&](const TensorMeta* t) { return t->sizes == sizes && is_contiguous(*t); };
  if (std::ranges::all_of(operands, is_full_and_contiguous)) return contiguous_layout(sizes);

  const std::int64_t rank = std::ssize(sizes);
  const auto stride = [&](const TensorMeta& t, std::int64_t d) -> Size {
    const std::int64_t own = d - (rank - t.rank());
    return own < 0 || (t.sizes[own] == 1 && sizes[d] != 1) ? 0 : t.layout->strides[own];
  };
  bool decided = true;
  const auto is_outer = [&](std::int64_t a, std::int64_t b) -> std::optional<bool> {
    for (const TensorMeta* t : operands) {
      const Size x = stride(*t, a), y = stride(*t, b);
      if (x == 0 || y == 0) continue;
      const Truth outer = x == y ? stride_less(sizes[b], sizes[a]) : stride_less(y, x);
      decided = decided && outer != Truth::unknown;
      if (x != y || surely(outer)) return surely(outer);
    }
    return std::nullopt;
  };

  // `is_outer` is not a strict order, so the result depends on the sorting method. Like ATen, use an insertion sort
  // that skips the pairs which no operand orders.
  Dims order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (std::int64_t i = 1; i < rank; ++i) {
    for (std::int64_t moving = i, j = i - 1; j >= 0; --j) {
      const std::optional<bool> swap = is_outer(order[j], order[moving]);
      if (swap == false) break;
      if (swap) std::swap(order[j], order[std::exchange(moving, j)]);
    }
  }
  return decided ? std::optional(dense_layout(sizes, order)) : std::nullopt;
}

/// Returns the channels-last or the contiguous layout, as `channels_last` says, or nothing if that is unknown.
inline std::optional<Layout> suggested_layout(const Sizes& sizes, Truth channels_last) {
  if (channels_last == Truth::unknown) return std::nullopt;
  return surely(channels_last) ? dense_layout(sizes, channels_last_order(std::ssize(sizes))) : contiguous_layout(sizes);
}

/// Whether the tensor is contiguous and cannot be taken for channels-last.
inline bool has_plain_layout(const TensorMeta* t) { return is_contiguous(*t) && !possibly(looks_channels_last(*t)); }

/// Adds a new tensor to the call's results. The tensor is contiguous if every operand has a plain layout. Otherwise the
/// back end chooses the layout, so the layout is left unspecified.
inline Status add_plain_result(Call& call, DType dtype, Sizes sizes) {
  TensorMeta meta = contiguous_tensor(dtype, std::move(sizes), call.device());
  if (!std::ranges::all_of(call.tensors(), has_plain_layout)) meta.layout.reset();
  return call.result(std::move(meta));
}

/// Returns the layout of a new tensor that is made like `source` in the given memory format, as by `empty_like`.
inline Result<std::optional<Layout>> layout_like(const TensorMeta& source, MemoryFormat format) {
  if (format == MemoryFormat::preserve) {
    if (is_dense(source)) return std::optional(Layout{source.layout->strides});
    return elementwise_layout(source.sizes, {&source});
  }
  if (format == MemoryFormat::contiguous) return std::optional(contiguous_layout(source.sizes));
  const std::int64_t rank = format == MemoryFormat::channels_last ? 4 : 5;
  WEFT_TRY(check_rank(source, rank, rank));
  return suggested_layout(source.sizes, Truth::yes);
}

/// Infers a new tensor like `self`. The call's `dtype`, `device` and `memory_format` arguments, if it has them,
/// override the properties of `self`.
inline Status infer_like(Call& call) {
  TensorMeta meta = call.self();
  const MemoryFormat format = call.arg("memory_format").value_or(MemoryFormat::preserve);
  WEFT_ASSIGN(meta.layout, layout_like(call.self(), format));
  meta.dtype = call.arg("dtype").value_or(meta.dtype);
  meta.device = call.arg("device").value_or(meta.device);
  return call.exact_result(std::move(meta));
}

/// Returns the argument `dim`, counted from the front. Unlike `Call::dim`, this fails if `self` has no dimensions.
inline Result<std::int64_t> existing_dim(Call& call) {
  WEFT_TRY(check_rank(call.self(), 1));
  return call.dim("dim", call.self().rank());
}

}  // namespace weft::inline v1::detail
