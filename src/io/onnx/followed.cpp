// The ops with which exporters compute sizes. Each rule works on scalars and short vectors of symbolic sizes.
#include "io/onnx/import.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

/// Returns a bound of a slice, counted from the front and clamped to the range from `least` to `most`.
std::int64_t clamped(std::int64_t bound, std::int64_t length, std::int64_t least, std::int64_t most) {
  return std::max(std::min(bound < 0 ? bound + length : bound, most), least);
}

/// Returns the vector at `index`, after checking that `axes`, if there are any, name its only dimension.
Integers vector_at(Import& in, int index, const Dims& axes) {
  Integers x = in.integers(index);
  in.require(!x.is_scalar && (axes.empty() || axes == Dims{0} || axes == Dims{-1}));
  return x;
}

Integers follow_shape(Import& in) {
  const Sizes sizes = in.meta(0).sizes;
  const std::int64_t rank = std::ssize(sizes), start = clamped(in.integer("start", 0), rank, 0, rank);
  return {{sizes.begin() + start, sizes.begin() + clamped(in.integer("end", rank), rank, start, rank)}};
}

Integers follow_gather(Import& in) {
  const Integers x = vector_at(in, 0, {in.integer("axis", 0)});
  Integers y{{}, in.integers(1).is_scalar, x.dtype};
  for (const std::int64_t index : in.constants(1)) {
    if (const std::int64_t at = in.dim(index, std::ssize(x.items)); in.ok()) y.items.push_back(x.items[at]);
  }
  return y;
}

Integers follow_slice(Import& in) {
  const Integers x = vector_at(in, 0, in.has(3) ? in.constants(3) : Dims());
  const Dims starts = in.constants(1), ends = in.constants(2), steps = in.has(4) ? in.constants(4) : Dims{1};
  Integers y{.dtype = x.dtype};
  if (!in.require(starts.size() == 1 && ends.size() == 1 && steps.size() == 1 && steps[0] != 0 && !x.items.empty()))
    return y;
  const std::int64_t length = std::ssize(x.items), step = std::clamp(steps[0], -length, length);
  const std::int64_t most = step > 0 ? length : length - 1, end = clamped(ends[0], length, step > 0 ? 0 : -1, most);
  // Runtimes differ on a backward slice that ends at the largest integer.
  in.require(step > 0 || ends[0] < INT32_MAX);
  for (std::int64_t i = clamped(starts[0], length, 0, most); step > 0 ? i < end : i > end; i += step)
    y.items.push_back(x.items[i]);
  return y;
}

Integers follow_concat(Import& in) {
  Integers y = vector_at(in, 0, {in.integer("axis", 0)});
  for (int i = 1; in.ok() && i < in.count(); ++i)
    std::ranges::copy(vector_at(in, i, {}).items, std::back_inserter(y.items));
  return y;
}

Integers follow_cast(Import& in) {
  Integers x = in.integers(0);
  in.integer("saturate", 1);
  x.dtype = dtype_of(in.integer("to", 0)).value_or(DType::f32);
  in.require(x.dtype == DType::i64 || x.dtype == DType::i32);
  return x;
}

Integers follow_reshape(Import& in) {
  Integers x = in.integers(0);
  const Dims shape = in.constants(1);
  in.integer("allowzero", 0);
  x.is_scalar = shape.empty();
  in.require(!x.items.empty() &&
             (x.is_scalar ? x.items.size() == 1 : shape == Dims{-1} || shape == Dims{std::ssize(x.items)}));
  return x;
}

Integers follow_fill(Import& in) {
  const Dims shape = in.constants(0);
  const proto::AttributeProto* value = in.attribute("value", proto::AttributeProto::TENSOR);
  if (!in.require(value && value->t().data_type() == proto::TensorProto::INT64 && shape.size() == 1 && shape[0] >= 0 &&
                  std::cmp_less_equal(shape[0], Integers::max_count)))
    return {};
  proto::TensorProto tensor = value->t();
  const Bytes data = inline_data(tensor, true);
  if (!in.require(data.size() == sizeof(std::int64_t))) return {};
  return {Sizes(shape[0], element(DType::i64, data, 0).value_or<std::int64_t>(0))};
}

/// Applies `apply` to the corresponding elements of `arity` inputs, which broadcast.
Integers elementwise(Import& in, int arity, FunctionRef<Size(const Sizes&)> apply) {
  std::vector<Integers> operands;
  Integers y{.is_scalar = true};
  std::size_t length = 1;
  for (int i = 0; i < arity; ++i) {
    const Integers& x = operands.emplace_back(in.integers(i));
    in.require(length == 1 || x.items.size() == 1 || x.items.size() == length);
    length = x.items.size() == 1 ? length : x.items.size();
    y = {{}, y.is_scalar && x.is_scalar, x.dtype};
  }
  for (std::size_t i = 0; in.ok() && i < length; ++i) {
    Sizes items;
    for (const Integers& x : operands) items.push_back(x.items[x.items.size() == 1 ? 0 : i]);
    y.items.push_back(apply(items));
  }
  return y;
}

template <Size (*apply)(Size, Size)>
Integers follow_arithmetic(Import& in) {
  return elementwise(in, 2, [](const Sizes& x) { return apply(x[0], x[1]); });
}

template <Truth (*compare)(Size, Size), bool swaps = false>
Integers follow_comparison(Import& in) {
  Integers y = elementwise(in, 2, [](const Sizes& x) {
    const Truth holds = compare(x[swaps ? 1 : 0], x[swaps ? 0 : 1]);
    return holds == Truth::unknown ? Size::unknown() : surely(holds) ? 1 : 0;
  });
  y.dtype = DType::boolean;
  return y;
}

/// ONNX rounds a quotient towards zero, which is the floor only where the quotient is not negative.
Size truncated_div(Size a, Size b) {
  if (const std::optional<Size> exact = b == 0 ? std::nullopt : exact_div(a, b)) return *exact;
  return surely(less_equal(0, a)) && surely(less_equal(0, b)) ? floor_div(a, b) : Size::unknown();
}

constexpr std::pair<std::string_view, Integers (*)(Import&)> follow_rules[] = {
    {"Add", follow_arithmetic<operator+ >},
    {"Cast", follow_cast},
    {"Concat", follow_concat},
    {"ConstantOfShape", follow_fill},
    {"Div", follow_arithmetic<truncated_div>},
    {"Equal", follow_comparison<equal>},
    {"Gather", follow_gather},
    {"Greater", follow_comparison<less, true>},
    {"Identity", [](Import& in) { return in.integers(0); }},
    {"Less", follow_comparison<less>},
    {"Max", follow_arithmetic<max>},
    {"Min", follow_arithmetic<min>},
    {"Mod",
     [](Import& in) { return in.require(in.integer("fmod", 0) == 0) ? follow_arithmetic<mod>(in) : Integers(); }},
    {"Mul", follow_arithmetic<operator*>},
    {"Neg", [](Import& in) { return elementwise(in, 1, [](const Sizes& x) { return -x[0]; }); }},
    {"ReduceProd",
     [](Import& in) {
       const Integers x = vector_at(in, 0, in.list("axes", 1));
       in.require(in.integer("noop_with_empty_axes", 0) == 0);
       return Integers{{product(x.items)}, in.integer("keepdims", 1) == 0, x.dtype};
     }},
    {"Reshape", follow_reshape},
    {"Shape", follow_shape},
    {"Size", [](Import& in) { return Integers{{in.meta(0).numel()}, true}; }},
    {"Slice", follow_slice},
    {"Squeeze",
     [](Import& in) {
       Integers x = vector_at(in, 0, in.list("axes", 1));
       x.is_scalar = in.require(x.items.size() == 1);
       return x;
     }},
    {"Sub", follow_arithmetic<operator- >},
    {"Unsqueeze",
     [](Import& in) {
       Integers x = in.integers(0);
       const Dims axes = in.list("axes", 1);
       in.require(std::exchange(x.is_scalar, false) && (axes == Dims{0} || axes == Dims{-1}));
       return x;
     }},
    {"Where", [](Import& in) { return elementwise(in, 3, [](const Sizes& x) { return x[0] == 0 ? x[2] : x[1]; }); }}};

}  // namespace

std::optional<Integers> follow(Import& in) {
  const auto* rule =
      std::ranges::find(follow_rules, in.source().op_type(), [](const auto& each) { return each.first; });
  if (rule == std::end(follow_rules) || in.source().output_size() != 1) return std::nullopt;
  Integers result = rule->second(in);
  // A constant may have overflowed its dtype. A model whose symbolic sizes do so has gone wrong already.
  const auto is_exact = [&](Size item) {
    if (result.dtype == DType::boolean) return item == 0 || item == 1;
    return item.is_constant() ? result.dtype == DType::i64 || std::in_range<std::int32_t>(item.constant())
                              : !item.is_unknown();
  };
  if (!in.is_understood() || result.items.size() > Integers::max_count || !std::ranges::all_of(result.items, is_exact))
    return std::nullopt;
  return result;
}

}  // namespace weft::inline v1::detail::onnx
