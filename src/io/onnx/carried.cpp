// What can be told about a node that weft only carries. A file need not declare the types of results, and all that
// depends on a result of unknown rank must be carried too. So the common ops have a rule here, if only for their rank.
#include <unordered_set>

#include "io/onnx/import.hpp"
#include "io/onnx/pointwise.hpp"
#include "weft/detail/analysis/replaceable.hpp"
#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

using Metas = std::vector<TensorMeta>;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

/// Returns `meta` with all sizes from `first` on unknown.
TensorMeta unknown_from(TensorMeta meta, std::int64_t first) {
  std::fill(meta.sizes.begin() + std::min(first, meta.rank()), meta.sizes.end(), Size::unknown());
  return meta;
}

/// A model that adds `table[:n]` to n rows fails where n exceeds the table. With that bound, the two sizes are equal.
void note_bound(Scope& scope, Size sliced, Size whole) {
  const std::int64_t most = sliced.range().max;
  if (whole.symbol() && most > 1 && most != Range::no_max && sliced == min(whole, most)) scope.note_bound(whole, most);
}

Sizes broadcast_sizes(Scope& scope, Sizes a, Sizes b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (std::size_t d = 0; d < a.size(); ++d) {
    note_bound(scope, a[d], b[d]);
    note_bound(scope, b[d], a[d]);
    const Result<Sizes> both = broadcast({a[d]}, {b[d]});
    a[d] = both ? (*both)[0] : Size::unknown();
  }
  return a;
}

TensorMeta broadcast_inputs(Import& in, DType dtype) {
  TensorMeta y{dtype};
  for (int i = 0; i < in.count(); ++i) y.sizes = broadcast_sizes(in.scope(), y.sizes, in.meta(i).sizes);
  return y;
}

/// Returns the sizes that the input at `index` lists, which are all unknown if the input is not followed.
Sizes listed_sizes(Import& in, int index) {
  const TensorMeta list = in.meta(index);
  if (!in.require(list.rank() == 1 && list.size(0).is_constant() && list.size(0).constant() <= std::int64_t{max_rank}))
    return {};
  const Integers* known = in.scope().integers(in.source().input(index));
  return known ? known->items : Sizes(list.size(0).constant(), Size::unknown());
}

TensorMeta product_type(Import& in, DType dtype) {
  const TensorMeta a = in.meta(0), b = in.meta(1);
  if (!in.require(a.rank() >= 2 && b.rank() >= 2)) return {};
  Sizes sizes = broadcast_sizes(in.scope(), {a.sizes.begin(), a.sizes.end() - 2}, {b.sizes.begin(), b.sizes.end() - 2});
  sizes.insert(sizes.end(), {a.size(-2), b.size(-1)});
  return {dtype, std::move(sizes)};
}

/// The type of a convolution or a pooling, whose spatial sizes are known unless they are rounded up.
TensorMeta window_type(Import& in, DType dtype, Size channels, const Sizes& kernel) {
  const TensorMeta x = in.meta(0);
  TensorMeta y = unknown_from({dtype, x.sizes}, 2);
  if (!in.require(x.rank() > 2)) return y;
  y.sizes[1] = channels;
  const auto rank = static_cast<std::size_t>(x.rank() - 2);
  const Dims pads = in.ints("pads", Dims(2 * rank)), strides = in.ints("strides", Dims(rank, 1));
  const Dims dilations = in.ints("dilations", Dims(rank, 1));
  const std::string automatic = in.text("auto_pad", "NOTSET");
  const bool is_same = automatic.starts_with("SAME") && dilations == Dims(rank, 1);
  if (in.integer("ceil_mode", 0) != 0 || kernel.size() != rank || pads.size() != 2 * rank || strides.size() != rank ||
      dilations.size() != rank || !(is_same || automatic == "NOTSET"))
    return y;
  for (std::size_t d = 0; d < rank; ++d) {
    const Size room = is_same ? 0 : Size(pads[d]) + pads[d + rank] - (kernel[d] - 1) * dilations[d];
    // Runtimes differ on a window that is larger than its input.
    if (const Size last_start = x.sizes[d + 2] + room - 1; !surely(less(last_start, 0)))
      y.sizes[d + 2] = floor_div(last_start, strides[d]) + 1;
  }
  return y;
}

TensorMeta resize_type(Import& in) {
  const TensorMeta x = in.meta(0);
  TensorMeta y = unknown_from(x, 0);
  const bool is_plain = in.ints("axes").empty() && in.text("keep_aspect_ratio_policy", "stretch") == "stretch" &&
                        in.text("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  if (is_plain && in.has(3)) y.sizes = listed_sizes(in, 3);
  const Value scales = is_plain && !in.has(3) && in.has(2) ? in.floats(2) : Value();
  if (!scales.input() || scales.input()->metadata.contains(replaceable_mark) || !scales.input()->data ||
      scales.sizes() != Sizes{x.rank()})
    return y;
  for (std::int64_t d = 0; d < x.rank(); ++d) {
    const double scale = element(scales.dtype(), scales.input()->data, d).number().value_or(0);
    if (scale >= 1 && scale <= 64 && scale == std::floor(scale))
      y.sizes[d] = x.sizes[d] * static_cast<std::int64_t>(scale);
  }
  return y;
}

/// The type of an op that changes only the size along its `axis`.
TensorMeta along_axis(Import& in, std::int64_t fallback) {
  TensorMeta y = in.meta(0);
  if (const std::int64_t axis = in.dim(in.integer("axis", fallback), y.rank()); in.ok())
    y.sizes[axis] = Size::unknown();
  return y;
}

Metas quantization_types(Import& in, const std::string& op) {
  const Sizes sizes = in.meta(0).sizes;
  const std::optional<DType> named = dtype_of(in.integer("output_dtype", 0));
  if (op == "DequantizeLinear") return {{named ? *named : in.meta(1).dtype, sizes}};
  if (op == "QuantizeLinear") return {{named ? *named : in.has(2) ? in.meta(2).dtype : DType::u8, sizes}};
  return {{DType::u8, sizes}, {DType::f32}, {DType::u8}};
}

Metas types_by_op(Import& in) {
  const std::string& op = in.source().op_type();
  const TensorMeta x = in.meta(0);
  if (is_one_of(op, {"BatchNormalization",
                     "BitwiseNot",
                     "Celu",
                     "Clip",
                     "CumSum",
                     "Dropout",
                     "Gelu",
                     "GroupNormalization",
                     "HardSigmoid",
                     "Hardmax",
                     "Identity",
                     "InstanceNormalization",
                     "LRN",
                     "LayerNormalization",
                     "LogSoftmax",
                     "LpNormalization",
                     "MeanVarianceNormalization",
                     "PRelu",
                     "ReverseSequence",
                     "RotaryEmbedding",
                     "ScatterElements",
                     "ScatterND",
                     "Selu",
                     "Shrink",
                     "Sign",
                     "Softmax",
                     "Softsign",
                     "ThresholdedRelu",
                     "Trilu"}))
    return {x};
  if (is_one_of(op, {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"}))
    return {broadcast_inputs(in, DType::boolean)};
  if (std::ranges::count(pointwise_ops, op, &PointwiseOp::onnx_name) > 0 ||
      is_one_of(op, {"BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mean", "Mod", "Sum"}))
    return {broadcast_inputs(in, x.dtype)};
  if (op == "Where") return {broadcast_inputs(in, in.meta(1).dtype)};
  if (op == "Cast") {
    const std::optional<DType> dtype = dtype_of(in.integer("to", 0));
    return dtype ? Metas{{*dtype, x.sizes}} : Metas();
  }
  if (is_one_of(op, {"DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"})) return quantization_types(in, op);
  if (op == "MatMul" || op == "MatMulInteger") return {product_type(in, op == "MatMul" ? x.dtype : DType::i32)};
  if (op == "Conv" || op == "ConvInteger") {
    const TensorMeta weight = in.meta(1);
    if (!in.require(weight.rank() > 2)) return {};
    return {window_type(in, op == "Conv" ? x.dtype : DType::i32, weight.size(0),
                        {weight.sizes.begin() + 2, weight.sizes.end()})};
  }
  if (is_one_of(op, {"AveragePool", "LpPool", "MaxPool"})) {
    const Dims kernel = in.ints("kernel_shape");
    return {window_type(in, x.dtype, x.size(1), {kernel.begin(), kernel.end()})};
  }
  if (op == "Resize") return {resize_type(in)};
  if (is_one_of(op, {"ConvTranspose", "DepthToSpace", "GlobalMaxPool", "SpaceToDepth"})) return {unknown_from(x, 1)};
  if (is_one_of(op, {"Pad", "Slice", "Tile"})) return {unknown_from(x, 0)};
  if (op == "Concat") return {along_axis(in, 0)};
  if (op == "Split") return Metas(in.source().output_size(), along_axis(in, 0));
  if (op == "TopK") return {along_axis(in, -1), {DType::i64, along_axis(in, -1).sizes}};
  if (op == "Reshape") {
    Sizes sizes = listed_sizes(in, 1);
    std::ranges::replace_if(sizes, [](Size size) { return possibly(less(size, 1)); }, Size::unknown());
    return {{x.dtype, sizes}};
  }
  if (op == "Expand") return {{x.dtype, broadcast_sizes(in.scope(), x.sizes, listed_sizes(in, 1))}};
  if (op == "Range") return {{x.dtype, {Size::unknown()}}};
  if (op == "NonZero" && x.rank() > 0) return {{DType::i64, {x.rank(), Size::unknown()}}};
  if (op == "GatherElements") return {{x.dtype, in.meta(1).sizes}};
  if (op == "GatherND") {
    TensorMeta y{x.dtype, in.meta(1).sizes};
    const Size taken = y.size(-1) + in.integer("batch_dims", 0);
    if (!in.require(y.rank() > 0 && taken.is_constant() && taken.constant() >= 0 && taken.constant() <= x.rank()))
      return {};
    y.sizes.insert(y.sizes.erase(y.sizes.end() - 1), x.sizes.begin() + taken.constant(), x.sizes.end());
    return {y};
  }
  if (op == "ArgMax" || op == "ArgMin") {
    TensorMeta y{DType::i64, x.sizes};
    const std::int64_t axis = in.dim(in.integer("axis", 0), x.rank());
    if (!in.ok()) return {};
    y.sizes[axis] = 1;
    if (in.integer("keepdims", 1) == 0) y.sizes.erase(y.sizes.begin() + axis);
    return {y};
  }
  return {};
}

}  // namespace

Metas carried_types(Import& in) {
  const Metas types = types_by_op(in);
  return in.ok() ? types : Metas();
}

std::vector<bool> quantized_nodes(const proto::GraphProto& graph) {
  // The steps that may lie between the parts of a pattern. A view passes a dequantised value on to its layer. After an
  // integer product come a cast, the product of the scales, and the bias.
  const auto is_view = [](const std::string& op) {
    return is_one_of(op, {"Cast", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"});
  };
  std::vector<bool> is_part(graph.node_size());
  std::unordered_set<std::string_view> dequantized, products, quantized;
  for (int i = 0; i < graph.node_size(); ++i) {
    const proto::NodeProto& node = graph.node(i);
    const std::string& op = node.op_type();
    const auto reads = [&](const auto& names) {
      return std::ranges::any_of(node.input(), [&](const std::string& name) { return names.contains(name); });
    };
    const bool rescales = reads(products) && is_one_of(op, {"Cast", "Mul", "Add"});
    is_part[i] = rescales || reads(dequantized);
    if (op == "DequantizeLinear" || (is_view(op) && reads(dequantized)))
      dequantized.insert(node.output().begin(), node.output().end());
    if (is_one_of(op, {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"}) || (rescales && op != "Add"))
      products.insert(node.output().begin(), node.output().end());
  }
  for (int i = graph.node_size() - 1; i >= 0; --i) {
    const proto::NodeProto& node = graph.node(i);
    const bool is_read = !node.output().empty() && quantized.contains(node.output(0));
    is_part[i] = is_part[i] || is_read;
    const bool passes_on =
        node.op_type() == "QuantizeLinear" || (is_read && is_one_of(node.op_type(), {"Clip", "Relu"}));
    if (passes_on && !node.input().empty()) quantized.insert(node.input(0));
  }
  return is_part;
}

}  // namespace weft::inline v1::detail::onnx
