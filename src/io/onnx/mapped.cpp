// The ONNX ops that mean the same as some ATen calls. forms.cpp must be able to write every call that is built here.
#include <numeric>

#include "io/onnx/import.hpp"
#include "io/onnx/pointwise.hpp"
#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

// Pointwise ops

/// Applies `op` to the inputs from left to right. A constant of rank 0 becomes a literal where ATen takes one, as it
/// would be in a model from PyTorch.
Value map_pointwise(Import& in, const PointwiseOp& op) {
  Value x = in.tensor(0);
  if (!in.require(accepts(op, x.dtype()))) return {};
  if (!op.attribute.empty()) return in(op.aten_name, {x, {std::string(op.param), in.real(op.attribute, op.fallback)}});
  if (op.arity == 1) return in(op.aten_name, {x});
  const bool takes_literal = op.aten_name.ends_with(".Tensor") && x.dtype() != DType::boolean;
  for (int i = 1; i < std::max(in.count(), 2); ++i) {
    const Value y = in.tensor(i);
    if (op.onnx_name == "Pow" && !in.literal(1).is_none()) return in("aten.pow.Tensor_Scalar", {x, in.literal(1)});
    in.require(y.dtype() == x.dtype());
    const Arg left = takes_literal && i == 1 ? in.literal(0) : Arg(), right = takes_literal ? in.literal(i) : Arg();
    const bool commutes = op.onnx_name == "Add" || op.onnx_name == "Mul";
    x = !right.is_none()              ? in(op.aten_name, {x, right})
        : !left.is_none() && commutes ? in(op.aten_name, {y, left})
                                      : in(op.aten_name, {x, y});
  }
  return x;
}

const PointwiseOp* pointwise_op(std::string_view name) {
  const PointwiseOp* found = std::ranges::find(pointwise_ops, name, &PointwiseOp::onnx_name);
  return found == std::end(pointwise_ops) ? nullptr : found;
}

/// Returns two operands of one dtype, which is not boolean.
CallArgs two_numbers(Import& in, int first = 0) {
  const Value a = in.tensor(first), b = in.tensor(first + 1);
  in.require(a.dtype() == b.dtype() && a.dtype() != DType::boolean);
  return {a, b};
}

Value map_div(Import& in) {
  if (is_floating(in.tensor(0).dtype())) return map_pointwise(in, *pointwise_op("Div"));
  CallArgs args = two_numbers(in);
  args.emplace_back("trunc");
  return in("aten.div.Tensor_mode", std::move(args));
}

Value map_clip(Import& in) {
  const Value x = in.floats(0);
  const Arg least = in.literal(1), most = in.literal(2);
  const auto is_usable = [&](const Arg& bound, int index) {
    return !in.has(index) || bound.number() == bound.number().value_or(0);
  };
  in.require(is_usable(least, 1) && is_usable(most, 2));
  // A missing bound is the largest finite number, so an infinity does not pass.
  const double largest =
      x.dtype() == DType::f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  in.require(bit_width(x.dtype()) >= 32 || (in.has(1) && in.has(2)));
  return in("aten.clamp", {x, in.has(1) ? least : -largest, in.has(2) ? most : largest});
}

Value cast_to(Import& in, std::optional<DType> dtype) {
  // These two attributes concern only 8-bit floats.
  in.integer("saturate", 1);
  in.text("round_mode", "");
  return in.require(dtype && is_computable(*dtype)) ? in("aten.to.dtype", {in.tensor(0), *dtype}) : Value();
}

Value map_dropout(Import& in) {
  in.real("ratio", 0);
  in.integer("seed", 0);
  in.require((!in.has(1) || !in.literal(1).is_none()) && (!in.has(2) || in.literal(2) == false));
  return in.floats(0);
}

// Ops that move elements

Value map_reshape(Import& in) {
  const Value x = in.tensor(0);
  Sizes sizes = in.integers(1).items;
  const bool zero_copies = in.integer("allowzero", 0) == 0;
  for (std::int64_t d = 0; zero_copies && d < std::ssize(sizes); ++d) {
    if (sizes[d] == 0) sizes[d] = x.size(d);
    // A symbolic size may be 0 too. It then copies a size, which matters unless the input is empty.
    in.require(!possibly(equal(sizes[d], 0)) || sizes[d] == x.size(d) || exact_div(x.meta().numel(), sizes[d]));
  }
  return in.reshape(x, in.args(sizes));
}

Value map_flatten(Import& in) {
  const Value x = in.tensor(0);
  const std::int64_t given = in.integer("axis", 1), axis = given == x.rank() ? given : in.dim(given, x.rank());
  const auto middle = x.sizes().begin() + axis;
  return in.reshape(x, in.args({product({x.sizes().begin(), middle}), product({middle, x.sizes().end()})}));
}

Value map_squeeze(Import& in) {
  Value x = in.tensor(0);
  Dims axes = in.list("axes", 1);
  if (axes.empty()) return in.require(!in.has(1)) ? in("aten.squeeze", {x}) : x;
  // ATen leaves a dimension that is not 1 alone, where ONNX fails.
  for (std::int64_t& axis : axes) in.require(x.size(axis = in.dim(axis, x.rank())) == 1);
  return axes.size() == 1 ? in("aten.squeeze.dim", {x, axes[0]}) : in("aten.squeeze.dims", {x, axes});
}

Value map_unsqueeze(Import& in) {
  Value x = in.tensor(0);
  Dims axes = in.list("axes", 1);
  for (std::int64_t& axis : axes) axis = in.dim(axis, x.rank() + std::ssize(axes));
  std::ranges::sort(axes);
  in.require(std::ranges::adjacent_find(axes) == axes.end());
  for (const std::int64_t axis : axes) x = in.unsqueeze(x, axis);
  return x;
}

Value map_transpose(Import& in) {
  const Value x = in.tensor(0);
  Dims reversed = all_dims(x.meta());
  std::ranges::reverse(reversed);
  return in.permute(x, in.ints("perm", reversed));
}

Value map_slice(Import& in) {
  Value x = in.tensor(0);
  const Sizes starts = in.integers(1).items, ends = in.integers(2).items;
  Dims axes(starts.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (in.has(3)) axes = in.constants(3);
  const Dims steps = in.has(4) ? in.constants(4) : Dims(starts.size(), 1);
  if (!in.require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size()))
    return {};
  for (std::size_t i = 0; i < starts.size(); ++i) {
    // Exporters say "to the end" with the largest integer of either width.
    const bool is_open = ends[i] == INT64_MAX || ends[i] == INT32_MAX;
    x = in("aten.slice.Tensor",
           {x, in.dim(axes[i], x.rank()), in.arg(starts[i]), is_open ? Arg() : in.arg(ends[i]), steps[i]});
  }
  return x;
}

Values map_split(Import& in) {
  const Value x = in.tensor(0);
  const std::int64_t axis = in.dim(in.integer("axis", 0), x.rank()), count = in.source().output_size();
  const Dims listed = in.ints("split");
  Sizes sizes(listed.begin(), listed.end());
  if (in.has(1) && in.scope().integers(in.source().input(1))) {
    sizes = in.integers(1).items;
  } else if (in.has(1)) {
    // A list that is too long to follow may still be a constant.
    const Value list = in.tensor(1);
    const Input* stored = list.input();
    if (!in.require(stored && stored->kind == InputKind::constant && stored->data && list.dtype() == DType::i64 &&
                    list.sizes() == Sizes{count}))
      return {};
    for (std::int64_t i = 0; i < count; ++i)
      sizes.emplace_back(element(DType::i64, stored->data, i).value_or<std::int64_t>(0));
  }
  if (in.require(in.integer("num_outputs", count) == count && count > 0) && sizes.empty()) {
    sizes.assign(count, floor_div(x.size(axis) + count - 1, count));
    sizes.back() = x.size(axis) - sizes[0] * (count - 1);
  }
  return in.split(x, in.args(sizes), axis);
}

Value map_concat(Import& in) {
  Values parts;
  for (int i = 0; i < in.count(); ++i) {
    parts.push_back(in.tensor(i));
    in.require(parts[i].dtype() == parts[0].dtype() && parts[i].rank() == parts[0].rank());
  }
  return in.cat(parts, in.integer("axis", INT64_MAX));
}

Value map_expand(Import& in) {
  const Value x = in.tensor(0);
  const Result<Sizes> sizes = broadcast(x.sizes(), in.integers(1).items);
  return in.require(sizes && std::ranges::count(*sizes, -1) == 0) ? in.expand(x, in.args(*sizes)) : Value();
}

/// An index may count from the end, as it may for `index` but not for `embedding` or `index_select`.
Value map_gather(Import& in) {
  const Value x = in.tensor(0);
  const std::int64_t axis = in.dim(in.integer("axis", 0), x.rank());
  const Integers* known = in.ok() && in.has(1) ? in.scope().integers(in.source().input(1)) : nullptr;
  if (known && known->items.size() == 1 && known->items[0].is_constant()) {
    const Value part = in("aten.select.int", {x, axis, in.constants(1)[0]});
    return known->is_scalar ? part : in.unsqueeze(part, axis);
  }
  Arg::List indices(axis);
  indices.emplace_back(in.tensor(1));
  return in("aten.index.Tensor", {x, indices});
}

Value map_pad(Import& in) {
  const Value x = in.tensor(0);
  const Sizes pads = in.integers(1).items;
  const Arg value = in.has(2) ? in.literal(2) : 0;
  if (!in.require(in.text("mode", "constant") == "constant" && std::ssize(pads) == 2 * x.rank())) return {};
  Sizes amounts;
  for (std::int64_t d = x.rank() - 1; d >= 0; --d) amounts.insert(amounts.end(), {pads[d], pads[d + x.rank()]});
  return in("aten.constant_pad_nd", {x, in.args(amounts), value});
}

Value map_fill(Import& in) {
  const Arg::List sizes = in.args(in.integers(0).items);
  const proto::AttributeProto* given = in.attribute("value", proto::AttributeProto::TENSOR);
  if (!given) return in("aten.full", {sizes, 0.0, DType::f32});
  proto::TensorProto tensor = given->t();
  const DType dtype = dtype_of(tensor.data_type()).value_or(DType::c32);
  const Bytes data = inline_data(tensor, true);
  if (!in.require(is_computable(dtype) && std::cmp_equal(data.size(), item_size(dtype)))) return {};
  return in("aten.full", {sizes, element(dtype, data, 0), dtype});
}

Value map_range(Import& in) {
  const Integers start = in.integers(0), end = in.integers(1);
  const Dims step = in.constants(2);
  in.integer("stash_type", 1);
  // ATen fails where ONNX gives no elements.
  if (!in.require(start.is_scalar && end.is_scalar && step.size() == 1 && step[0] > 0 &&
                  surely(less_equal(start.items[0], end.items[0]))))
    return {};
  return in("aten.arange.start_step", {in.arg(start.items[0]), in.arg(end.items[0]), step[0], start.dtype});
}

Value map_triangle(Import& in) {
  const Value x = in.tensor(0);
  return in(in.integer("upper", 1) != 0 ? "aten.triu" : "aten.tril", {x, in.has(1) ? in.literal(1) : 0});
}

// Products and windows

Value map_gemm(Import& in) {
  Value a = in.floats(0), b = in.floats(1);
  const Value c = in.optional_floats(2);
  const double alpha = in.real("alpha", 1), beta = in.real("beta", 1);
  in.require(a.rank() == 2 && b.rank() == 2);
  if (in.integer("transA", 0) != 0) a = in.transpose(a, 0, 1);
  if (in.integer("transB", 0) != 0) {
    if (alpha == 1 && (!c || (beta == 1 && c.sizes() == Sizes{b.size(0)}))) return in.linear(a, b, c);
    b = in.transpose(b, 0, 1);
  }
  if (c) return in("aten.addmm", {c, a, b, beta, alpha});
  const Value y = in("aten.mm", {a, b});
  return alpha == 1 ? y : in.mul(y, alpha);
}

Value map_einsum(Import& in) {
  Values operands;
  for (int i = 0; i < in.count(); ++i) operands.push_back(in.floats(i));
  return in("aten.einsum", {in.text("equation", ""), operands});
}

struct Window {
  Dims strides, padding, dilations;
};

/// Reads a window over all dimensions of `x` after the channels. ATen pads both ends alike.
Window read_window(Import& in, Value x) {
  const std::int64_t rank = std::max<std::int64_t>(x.rank() - 2, 0);
  Dims pads = in.ints("pads", Dims(2 * rank));
  const std::string automatic = in.text("auto_pad", "NOTSET");
  in.require(rank >= 1 && rank <= 3 && std::ssize(pads) == 2 * rank &&
             std::equal(pads.begin(), pads.begin() + rank, pads.begin() + rank) &&
             (automatic == "NOTSET" || (automatic == "VALID" && pads == Dims(2 * rank))));
  pads.resize(rank);
  Window window{in.ints("strides", Dims(rank, 1)), pads, in.ints("dilations", Dims(rank, 1))};
  in.require(std::ssize(window.strides) == rank && std::ssize(window.dilations) == rank);
  return window;
}

template <bool is_transposed>
Value map_convolution(Import& in) {
  const Value x = in.floats(0), weight = in.floats(1), bias = in.optional_floats(2);
  const auto [strides, padding, dilations] = read_window(in, x);
  const Dims kernel = in.ints("kernel_shape"), none(padding.size());
  if (!in.require(weight.rank() == x.rank())) return {};
  in.require(kernel.empty() ||
             Sizes(kernel.begin(), kernel.end()) == Sizes(weight.sizes().begin() + 2, weight.sizes().end()));
  return in("aten.convolution", {x, weight, bias, strides, padding, dilations, is_transposed,
                                 is_transposed ? in.ints("output_padding", none) : none, in.integer("group", 1)});
}

template <bool takes_maximum>
Value map_pool(Import& in) {
  const Value x = in.floats(0);
  const auto [strides, padding, dilations] = read_window(in, x);
  const Dims kernel = in.ints("kernel_shape");
  // With ceil_mode, opsets and runtimes differ on a window that starts in the padding.
  in.require(in.integer("ceil_mode", 0) == 0 && kernel.size() == strides.size());
  if (takes_maximum) {
    in.integer("storage_order", 0);
    return in(fmt::format("aten.max_pool{}d", kernel.size()), {x, kernel, strides, padding, dilations});
  }
  in.require(dilations == Dims(kernel.size(), 1));
  return in(fmt::format("aten.avg_pool{}d", kernel.size()),
            {x, kernel, strides, padding, false, in.integer("count_include_pad", 0) != 0});
}

Value map_global_pool(Import& in) {
  const Value x = in.floats(0);
  if (!in.require(x.rank() >= 3 && x.rank() <= 5)) return {};
  return in(fmt::format("aten.adaptive_avg_pool{}d", x.rank() - 2), {x, Dims(x.rank() - 2, 1)});
}

// Norms and reductions

Value map_batch_norm(Import& in) {
  const Value x = in.floats(0);
  in.real("momentum", 0);
  in.require(in.integer("training_mode", 0) == 0);
  for (int i = 1; i < 5; ++i) in.require(in.floats(i).dtype() == x.dtype());
  return in("aten.batch_norm",
            {x, in.floats(1), in.floats(2), in.floats(3), in.floats(4), false, 0.1, in.real("epsilon", 1e-5), false});
}

template <bool subtracts_mean>
Value map_layer_norm(Import& in) {
  const Value x = in.floats(0), scale = in.floats(1), bias = subtracts_mean ? in.optional_floats(2) : Value();
  const Sizes normalised(x.sizes().begin() + in.dim(in.integer("axis", -1), x.rank()), x.sizes().end());
  in.require(in.integer("stash_type", 1) == proto::TensorProto::FLOAT && scale.sizes() == normalised &&
             scale.dtype() == x.dtype() && (!bias || bias.sizes() == normalised) && is_static(scale.meta()));
  const double epsilon = in.real("epsilon", 1e-5);
  return subtracts_mean ? in("aten.layer_norm", {x, in.args(normalised), scale, bias, epsilon})
                        : in("aten.rms_norm", {x, in.args(normalised), scale, epsilon});
}

Value map_softmax(Import& in) {
  const Value x = in.floats(0);
  // Before opset 13, the op took all dimensions from its axis on as one.
  const std::int64_t axis = in.dim(in.integer("axis", in.opset() < 13 ? 1 : -1), x.rank());
  in.require(in.opset() >= 13 || axis == x.rank() - 1);
  return in(in.source().op_type() == "Softmax" ? "aten.softmax.int" : "aten.log_softmax.int", {x, axis});
}

Value map_reduction(Import& in) {
  const std::string& op = in.source().op_type();
  const bool takes_integers = op == "ReduceSum" || op == "ReduceMax" || op == "ReduceMin";
  const Value x = takes_integers ? in.tensor(0) : in.floats(0);
  Dims axes = in.list("axes", 1);
  const bool keeps = in.integer("keepdims", 1) != 0;
  in.require((in.integer("noop_with_empty_axes", 0) == 0 || !axes.empty()) && x.rank() > 0 &&
             x.dtype() != DType::boolean);
  if (axes.empty()) axes = all_dims(x.meta());
  if (op == "ReduceSum")
    return in("aten.sum.dim_IntList", {x, axes, keeps, is_floating(x.dtype()) ? Arg() : x.dtype()});
  // Of no elements, ONNX takes an extreme where ATen fails, and leaves the mean undefined.
  in.require(!is_empty(x.meta()));
  if (op == "ReduceL2") return in("aten.linalg_vector_norm", {x, 2, axes, keeps});
  return in(op == "ReduceMean" ? "aten.mean.dim" : op == "ReduceMax" ? "aten.amax" : "aten.amin", {x, axes, keeps});
}

Value map_cumulative_sum(Import& in) {
  const Value x = in.tensor(0);
  const Dims axis = in.constants(1);
  if (!in.require(in.integer("exclusive", 0) == 0 && in.integer("reverse", 0) == 0 && axis.size() == 1)) return {};
  return in("aten.cumsum", {x, in.dim(axis[0], x.rank()), x.dtype()});
}

constexpr std::pair<std::string_view, Value (*)(Import&)> map_rules[] = {
    {"AveragePool", map_pool<false>},
    {"BatchNormalization", map_batch_norm},
    {"Cast", [](Import& in) { return cast_to(in, dtype_of(in.integer("to", 0))); }},
    {"CastLike", [](Import& in) { return cast_to(in, in.meta(1).dtype); }},
    {"Clip", map_clip},
    {"Concat", map_concat},
    {"ConstantOfShape", map_fill},
    {"Conv", map_convolution<false>},
    {"ConvTranspose", map_convolution<true>},
    {"CumSum", map_cumulative_sum},
    {"Div", map_div},
    {"Dropout", map_dropout},
    {"Einsum", map_einsum},
    {"Expand", map_expand},
    {"Flatten", map_flatten},
    {"Gather", map_gather},
    {"Gelu", [](Import& in) { return in("aten.gelu", {in.floats(0), in.text("approximate", "none")}); }},
    {"Gemm", map_gemm},
    {"GlobalAveragePool", map_global_pool},
    {"HardSigmoid",
     [](Import& in) {
       in.require(in.real("alpha", 0.2) == 1.0F / 6 && in.real("beta", 0.5) == 0.5);
       return in("aten.hardsigmoid", {in.floats(0)});
     }},
    {"Identity", [](Import& in) { return in.tensor(0); }},
    {"InstanceNormalization",
     [](Import& in) {
       return in("aten.instance_norm",
                 {in.floats(0), in.floats(1), in.floats(2), Arg(), Arg(), true, 0.1, in.real("epsilon", 1e-5), false});
     }},
    {"LayerNormalization", map_layer_norm<true>},
    {"LogSoftmax", map_softmax},
    {"MatMul", [](Import& in) { return in("aten.matmul", {in.floats(0), in.floats(1)}); }},
    {"MaxPool", map_pool<true>},
    {"Mod",
     [](Import& in) {
       return in(in.integer("fmod", 0) != 0 ? "aten.fmod.Tensor" : "aten.remainder.Tensor", two_numbers(in));
     }},
    {"Pad", map_pad},
    {"RMSNormalization", map_layer_norm<false>},
    {"Range", map_range},
    {"ReduceL2", map_reduction},
    {"ReduceMax", map_reduction},
    {"ReduceMean", map_reduction},
    {"ReduceMin", map_reduction},
    {"ReduceSum", map_reduction},
    {"Reshape", map_reshape},
    {"Slice", map_slice},
    {"Softmax", map_softmax},
    {"Squeeze", map_squeeze},
    {"Sum", [](Import& in) { return in.count() == 1 ? in.tensor(0) : map_pointwise(in, *pointwise_op("Add")); }},
    {"Swish",
     [](Import& in) { return in.require(in.real("alpha", 1) == 1) ? in("aten.silu", {in.floats(0)}) : Value(); }},
    {"Tile",
     [](Import& in) {
       const Value x = in.tensor(0);
       const Sizes repeats = in.integers(1).items;
       return in.require(std::ssize(repeats) == x.rank()) ? in("aten.repeat", {x, in.args(repeats)}) : Value();
     }},
    {"Transpose", map_transpose},
    {"Trilu", map_triangle},
    {"Unsqueeze", map_unsqueeze},
    {"Where", [](Import& in) {
       const Value a = in.tensor(1), b = in.tensor(2);
       return in.require(a.dtype() == b.dtype()) ? in("aten.where.self", {in.tensor(0), a, b}) : Value();
     }}};

Values build_calls(Import& in) {
  const std::string& name = in.source().op_type();
  if (name == "Split") return map_split(in);
  const auto* rule = std::ranges::find(map_rules, name, [](const auto& each) { return each.first; });
  const PointwiseOp* op = pointwise_op(name);
  if (rule == std::end(map_rules) && !op) return {};
  const Value y = recompose_layer(in, rule != std::end(map_rules) ? rule->second(in) : map_pointwise(in, *op));
  // Each name needs a value of its own.
  return {y.name().empty() ? y : in.alias(y)};
}

}  // namespace

Values map_to_calls(Import& in) {
  const Values results = build_calls(in);
  const auto& names = in.source().output();
  const bool has_all = std::ssize(results) <= names.size() &&
                       std::all_of(names.begin() + std::ssize(results), names.end(), std::mem_fn(&std::string::empty));
  return in.is_understood() && has_all ? results : Values();
}

}  // namespace weft::inline v1::detail::onnx
