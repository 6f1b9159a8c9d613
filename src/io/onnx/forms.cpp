// The ONNX form of each ATen op. A form returns an empty name for a call that it cannot write, which is then
// decomposed. Where an opset lacks a layer, the layer is spelled as exporters spell it, so that a runtime can fuse it
// again.
#include <numbers>
#include <sstream>

#include "io/onnx/emitter.hpp"
#include "io/onnx/pointwise.hpp"
#include "weft/detail/ir/permutation.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

using pass_helpers::dim_of;

/// Returns the argument `name` as a tensor of the result's dtype, or an empty name if the argument is none.
std::string promoted(Emitter& emit, Node node, std::string_view name) {
  return node.arg(name).is_none() ? "" : emit.tensor(node.arg(name), node.result().dtype());
}

std::string first_promoted(Emitter& emit, Node node) { return emit.tensor(node.args()[0], node.result().dtype()); }

Size size_in(const Arg& arg) {
  if (const auto* value = arg.get<Value>()) return value->type().scalar()->value;
  return arg.value_or<std::int64_t>(0);
}

bool are_literals(const Arg& list) {
  return std::ranges::all_of(list.items(), [](const Arg& item) { return item.get<std::int64_t>() != nullptr; });
}

// Pointwise ops

/// Returns an operand that broadcasts to the result of `node`. ONNX Runtime applies a tensor of rank 0 along the last
/// dimension, and so one element at a time if that dimension is 1. A literal then gets the rank of the result.
std::string broadcast_operand(Emitter& emit, Node node, const Arg& operand, DType dtype) {
  const bool is_raised = operand.number() && node.result().rank() > 1 && node.result().size(-1) == 1;
  return is_raised ? emit.filled(Sizes(node.result().rank(), 1), operand, dtype) : emit.tensor(operand, dtype);
}

/// Writes `where` and `masked_fill`, which choose the argument `if_true` where their mask holds.
std::string where_form(Emitter& emit, Node node, Value mask, std::string_view if_true, std::string_view if_false) {
  const auto choice = [&](std::string_view name) {
    return broadcast_operand(emit, node, node.arg(name), node.result().dtype());
  };
  const std::string holds = emit.tensor(mask);
  if (node.result().dtype() != DType::boolean) return emit("Where", {holds, choice(if_true), choice(if_false)});
  // ONNX Runtime has no Where for booleans.
  return emit("Or", {emit("And", {holds, choice(if_true)}), emit("And", {emit("Not", {holds}), choice(if_false)})});
}

/// Returns the dtype in which a comparison is made, if that is plain to see.
std::optional<DType> compared_dtype(const std::vector<Arg>& args) {
  const DType dtype = args[0].value_or(Value()).dtype();
  const Value other = args[1].value_or(Value());
  if (other && other.is_tensor()) {
    // A tensor of rank 0 may be rounded to the dtype of the other operand.
    const bool is_plain = other.dtype() == dtype || (other.rank() == 0) == (args[0].value_or(Value()).rank() == 0);
    return is_plain ? std::optional(promote(dtype, other.dtype())) : std::nullopt;
  }
  if (is_floating(dtype)) return dtype;
  return args[1].get<double>() ? DType::f32 : dtype == DType::boolean && args[1].get<bool>() ? dtype : DType::i64;
}

std::string pointwise_form(Emitter& emit, Node node, const PointwiseOp& op) {
  const std::vector<Arg> args = node.args();
  const bool compares = op.operands == PointwiseOp::ordered || op.operands == PointwiseOp::comparable;
  const std::optional<DType> dtype = compares                  ? compared_dtype(args)
                                     : op.onnx_name == "IsNaN" ? node.operand(0).dtype()
                                                               : node.result().dtype();
  if (!dtype || !accepts(op, *dtype) || emit.opset() < op.since) return {};
  Names inputs;
  for (int i = 0; i < op.arity; ++i) inputs.push_back(broadcast_operand(emit, node, args[i], *dtype));
  // The further parameters must have their defaults, unless ONNX has them too.
  Attributes attributes;
  for (std::size_t p = op.arity; p < args.size(); ++p) {
    const Param& param = node.op().params[p];
    if (param.name == op.param && args[p].number()) {
      attributes.emplace_back(op.attribute, *args[p].number());
    } else if (param.name == "alpha" && op.arity == 2) {
      if (args[p].number() != 1.0) inputs[1] = emit("Mul", {inputs[1], emit.tensor(args[p], *dtype)});
    } else if (!param.fallback ||
               (args[p] != *param.fallback && (!args[p].number() || args[p].number() != param.fallback->number()))) {
      return {};
    }
  }
  return emit(op.onnx_name, inputs, attributes);
}

const PointwiseOp* pointwise_op_like(std::string_view short_name) {
  const auto* found = std::ranges::find_if(pointwise_ops, [&](const PointwiseOp& op) {
    const std::string_view name = op.aten_name.substr(op.aten_name.find('.') + 1);
    return name.substr(0, name.find('.')) == short_name;
  });
  return found == std::end(pointwise_ops) ? nullptr : found;
}

std::string inequality_form(Emitter& emit, Node node) {
  const std::string holds = pointwise_form(emit, node, *pointwise_op_like("eq"));
  return holds.empty() ? "" : emit("Not", {holds});
}

std::string div_form(Emitter& emit, Node node) {
  const Arg mode = node.arg("rounding_mode");
  const std::string a = promoted(emit, node, "self"), b = promoted(emit, node, "other");
  const bool is_integral = !is_floating(node.result().dtype());
  if (mode.is_none() || (is_integral && mode == Arg("trunc"))) return emit("Div", {a, b});
  return is_integral ? emit("Div", {emit("Sub", {a, emit("Mod", {a, b})}), b}) : "";
}

std::string mod_form(Emitter& emit, Node node) {
  const bool truncates = node.op().short_name() == "fmod";
  if (!truncates && is_floating(node.result().dtype()) && emit.opset() < 28) return {};
  return emit("Mod", {promoted(emit, node, "self"), promoted(emit, node, "other")}, {{"fmod", truncates}});
}

std::string clip_form(Emitter& emit, Node node) {
  const std::vector<Arg> args = node.args();
  const DType dtype = node.result().dtype();
  // Clip takes integers only from opset 12 on, and so do Max and Min.
  if (const bool selects = !is_floating(dtype) && emit.opset() < 12; selects || node.is("aten.clamp.Tensor")) {
    std::string y = first_promoted(emit, node);
    for (const bool is_upper : {false, true}) {
      if (args[is_upper ? 2 : 1].is_none()) continue;
      const std::string bound = emit.tensor(args[is_upper ? 2 : 1], dtype);
      y = selects ? emit("Where", {emit(is_upper ? "Greater" : "Less", {y, bound}), bound, y})
                  : emit(is_upper ? "Min" : "Max", {y, bound});
    }
    return y;
  }
  // A missing bound would be the largest finite number.
  const auto bound = [&](const Arg& given, double sign) {
    if (given.is_none() && !is_floating(dtype)) return std::string();
    return emit.tensor(given.is_none() ? sign * std::numeric_limits<double>::infinity() : given, dtype);
  };
  return emit("Clip", {first_promoted(emit, node), bound(args[1], -1), bound(args[2], 1)});
}

std::string gelu_form(Emitter& emit, Node node) {
  const std::string x = emit.tensor(node.operand(0));
  if (emit.opset() >= 20) return emit("Gelu", {x}, {{"approximate", node.arg("approximate")}});
  if (node.arg("approximate") != Arg("none")) return {};
  const auto number = [&](double value) { return emit.tensor(value, node.result().dtype()); };
  const std::string gate = emit("Add", {emit("Erf", {emit("Div", {x, number(std::numbers::sqrt2)})}), number(1)});
  return emit("Mul", {emit("Mul", {x, gate}), number(0.5)});
}

// Ops that move elements

std::string permute_form(Emitter& emit, Node node) { return emit.permute(node.operand(0), permuted_dims(node)); }

std::string slice_form(Emitter& emit, Node node) {
  const Value x = node.operand(0);
  const std::int64_t dim = dim_of(node);
  if (node.result().sizes() == x.sizes()) return emit.tensor(x);
  Size start = size_in(node.arg("start"));
  if (node.op().param_index("length") && surely(less(start, 0))) start = start + x.size(dim);
  const Size end = node.op().param_index("length") ? start + node.result().size(dim)
                   : node.arg("end").is_none()     ? INT64_MAX
                                                   : size_in(node.arg("end"));
  const Size step = node.arg("step").is_none() ? 1 : size_in(node.arg("step"));
  return emit("Slice", {emit.tensor(x), emit.integers({start}), emit.integers({end}), emit.integers({dim}),
                        step == 1 ? "" : emit.integers({step})});
}

Names split_form(Emitter& emit, Node node) {
  const Value x = node.operand(0);
  const std::int64_t dim = dim_of(node);
  const bool unbinds = node.has_role(OpRole::unbind);
  Sizes lengths;
  Attributes attributes{{"axis", dim}};
  for (const Value piece : node.results()) lengths.push_back(unbinds ? 1 : piece.size(dim));
  Names inputs{emit.tensor(x)};
  if (emit.opset() >= 13) {
    inputs.push_back(emit.integers(lengths));
  } else if (std::ranges::all_of(lengths, &Size::is_constant)) {
    Dims numbers;
    for (const Size length : lengths) numbers.push_back(length.constant());
    attributes.emplace_back("split", numbers);
  } else if (std::ranges::count(lengths, lengths[0]) != std::ssize(lengths)) {
    return {};
  }
  Names pieces = lengths.size() == 1 ? Names{inputs[0]} : emit.add("Split", inputs, attributes, lengths.size());
  Sizes sizes = x.sizes();
  sizes[dim] = 1;
  for (std::size_t i = 0; unbinds && i < pieces.size(); ++i)
    pieces[i] = emit.reshape(pieces[i], sizes, node.result().sizes());
  return pieces;
}

/// A stack is one reshape of a Concat, unless its new dimension is the last.
std::string join_form(Emitter& emit, Node node) {
  const Value y = node.result();
  const std::int64_t dim = dim_of(node);
  const bool stacks = node.has_role(OpRole::stack), unsqueezes = stacks && dim == y.rank() - 1;
  Names parts;
  Sizes sizes;
  for (const Value part : node.operands()) {
    // ATen's `cat` skips an empty vector, whatever the rank of the other parts.
    if (!stacks && part.rank() != y.rank()) continue;
    sizes = part.sizes();
    if (unsqueezes) sizes.emplace_back(1);
    parts.push_back(emit.reshape(emit.tensor(part, y.dtype()), part.sizes(), sizes));
  }
  std::string joined = parts.size() == 1 ? parts[0] : emit("Concat", parts, {{"axis", dim}});
  if (!stacks) return joined;
  sizes[dim] = sizes[dim] * std::ssize(parts);
  return emit.reshape(joined, sizes, y.sizes());
}

std::string expand_form(Emitter& emit, Node node) {
  const Value x = node.operand(0);
  Sizes sizes = node.result().sizes();
  if (x.meta().numel() == node.result().meta().numel() && !is_empty(x.meta()))
    return emit.reshape(emit.tensor(x), x.sizes(), sizes);
  for (std::int64_t d = -x.rank(); d < 0; ++d) {
    if (sizes.end()[d] == x.size(d)) sizes.end()[d] = 1;
  }
  return emit("Expand", {emit.tensor(x), emit.integers(sizes)});
}

/// Returns indices that must not be negative. Gather would count such an index from the end, and ATen fails.
std::string checked_indices(Emitter& emit, Value indices, Size length) {
  std::string all = emit.tensor(indices);
  if (const Input* known = indices.input(); known && known->kind == InputKind::constant && known->data) {
    bool is_valid = true;
    for (std::size_t i = 0; i < known->data.size() / item_size(indices.dtype()); ++i)
      is_valid &= element(indices.dtype(), known->data, i).value_or<std::int64_t>(-1) >= 0;
    if (is_valid) return all;
  }
  const std::string outside = emit.cast(emit.reshape(emit.integers({length}), {1}, {}), indices.dtype());
  return emit("Where", {emit("Less", {all, emit.tensor(0, indices.dtype())}), outside, all});
}

std::string lookup_form(Emitter& emit, Node node) {
  const Value table = node.operand(0), indices = node.operand(1);
  const std::int64_t dim = dim_of(node);
  const std::string checked = checked_indices(emit, indices, table.size(dim));
  const bool needs_vector = node.is("aten.index_select") && indices.rank() == 0;
  return emit(node.is("aten.gather") ? "GatherElements" : "Gather",
              {emit.tensor(table), needs_vector ? emit.reshape(checked, {}, {1}) : checked}, {{"axis", dim}});
}

std::string index_form(Emitter& emit, Node node) {
  if (node.operand_count() != 2) return {};
  const Arg indices = node.arg("indices");
  const auto dim = std::ranges::find(indices.items(), false, &Arg::is_none) - indices.items().begin();
  return emit("Gather", {emit.tensor(node.operand(0)), emit.tensor(node.operand(1))}, {{"axis", dim}});
}

std::string pad_form(Emitter& emit, Node node) {
  const Value x = node.operand(0);
  if (node.arg("mode").value_or(std::string("constant")) != "constant") return {};
  const Arg amounts = node.arg("pad");
  Sizes pads(2 * x.rank());
  for (std::int64_t i = 0; i < std::ssize(amounts.items()); ++i)
    pads[x.rank() - 1 - i / 2 + i % 2 * x.rank()] = size_in(amounts.items()[i]);
  return emit("Pad", {emit.tensor(x), emit.integers(pads), promoted(emit, node, "value")});
}

std::string tile_form(Emitter& emit, Node node) {
  const Value x = node.operand(0);
  const Arg given = node.arg("repeats");
  Sizes sizes = x.sizes(), repeats;
  sizes.insert(sizes.begin(), given.items().size() - sizes.size(), 1);
  std::ranges::transform(given.items(), std::back_inserter(repeats), size_in);
  return emit("Tile", {emit.reshape(emit.tensor(x), x.sizes(), sizes), emit.integers(repeats)});
}

std::string fill_form(Emitter& emit, Node node) {
  const std::string name = node.op().short_name();
  const Arg number = name.find("ones") != std::string::npos    ? 1
                     : name.find("zeros") != std::string::npos ? 0
                     : node.op().param_index("s")              ? node.arg("s")
                                                               : node.arg("fill_value");
  return emit.filled(node.result().sizes(), number, node.result().dtype());
}

std::string range_form(Emitter& emit, Node node) {
  const DType dtype = node.result().dtype();
  const auto bound = [&](std::string_view name, int fallback) {
    return emit.tensor(node.arg(name).is_none() ? fallback : node.arg(name), dtype);
  };
  return dtype == DType::i64 || dtype == DType::i32
             ? emit("Range", {bound("start", 0), bound("end", 0), bound("step", 1)})
             : "";
}

// Products and windows

std::string linear_form(Emitter& emit, Node node) {
  const Value x = node.operand(0), weight = node.operand(1), bias = node.operand("bias");
  const Node transpose = weight.producer();
  const bool has_source = weight.rank() == 2 && pass_helpers::swaps_last_axes(transpose);
  if (x.rank() == 2 && weight.rank() == 2 && is_floating(x.dtype())) {
    return emit("Gemm", {emit.tensor(x), emit.tensor(has_source ? transpose.operand(0) : weight), emit.tensor(bias)},
                {{"transB", !has_source}});
  }
  const std::string right = has_source           ? emit.tensor(transpose.operand(0))
                            : weight.rank() == 2 ? emit.permute(weight, {1, 0})
                                                 : emit.tensor(weight);
  const std::string y = emit("MatMul", {emit.tensor(x), right});
  return bias ? emit("Add", {y, emit.tensor(bias)}) : y;
}

std::string addmm_form(Emitter& emit, Node node) {
  const std::optional<double> alpha = node.arg("alpha").number(), beta = node.arg("beta").number();
  // The factors of a Gemm are f32.
  const auto fits = [&](double factor) {
    return node.result().dtype() != DType::f64 || static_cast<float>(factor) == factor;
  };
  if (!alpha || !beta || !is_floating(node.result().dtype()) || !fits(*alpha) || !fits(*beta)) return {};
  return emit("Gemm", {emit.tensor(node.operand(1)), emit.tensor(node.operand(2)), emit.tensor(node.operand(0))},
              {{"alpha", *alpha}, {"beta", *beta}});
}

std::string product_form(Emitter& emit, Node node) {
  return emit("MatMul", {emit.tensor(node.operand(0)), emit.tensor(node.operand(1))});
}

std::string einsum_form(Emitter& emit, Node node) {
  Names operands;
  for (const Value operand : node.operands()) operands.push_back(emit.tensor(operand));
  return emit.opset() < 12 ? "" : emit("Einsum", operands, {{"equation", node.arg("equation")}});
}

/// Returns the attributes of a window over `rank` dimensions, or none if the call has no batch or no constant window.
Attributes window_attributes(Node node, std::size_t rank) {
  const auto list = [&](std::string_view name) {
    const Arg given = node.arg(name == "stride" && node.arg(name).items().empty() ? "kernel_size" : name);
    return given.items().size() == 1 ? Arg::List(rank, given.items()[0]) : given.items();
  };
  Attributes attributes;
  for (const auto& [own, name] : {std::pair("kernel_size", "kernel_shape"),
                                  {"stride", "strides"},
                                  {"padding", "pads"},
                                  {"dilation", "dilations"}}) {
    if (!node.op().param_index(own)) continue;
    Arg::List items = list(own);
    if (items.size() != rank || !are_literals(items)) return {};
    if (std::string_view(own) == "padding") std::ranges::copy(list(own), std::back_inserter(items));
    attributes.emplace_back(name, items);
  }
  return node.operand(0).rank() == std::int64_t(rank) + 2 ? attributes : Attributes();
}

std::string convolution_form(Emitter& emit, Node node) {
  const Value weight = node.operand("weight");
  Attributes attributes = window_attributes(node, weight.rank() - 2);
  if (attributes.empty() || !node.arg("groups").get<std::int64_t>()) return {};
  const bool is_transposed = pass_helpers::output_channel_axis(node) == 1;
  attributes.emplace_back("group", node.arg("groups"));
  if (const Arg extra = node.arg("output_padding"); is_transposed) {
    if (std::ssize(extra.items()) != weight.rank() - 2 || !are_literals(extra)) return {};
    attributes.emplace_back("output_padding", extra);
  }
  return emit(is_transposed ? "ConvTranspose" : "Conv",
              {emit.tensor(node.operand(0)), emit.tensor(weight), emit.tensor(node.operand("bias"))}, attributes);
}

std::string pool_form(Emitter& emit, Node node) {
  const std::string name = node.op().short_name();
  const std::string x = emit.tensor(node.operand(0));
  const std::size_t rank = name[name.find("pool") + 4] - '0';
  if (node.op().param_index("output_size")) {
    const bool is_global =
        node.arg("output_size") == Arg(Dims(rank, 1)) && node.operand(0).rank() == std::int64_t(rank) + 2;
    return is_global ? emit("GlobalAveragePool", {x}) : "";
  }
  Attributes attributes = window_attributes(node, rank);
  if (attributes.empty() || node.arg("ceil_mode") == true || !node.arg("divisor_override").is_none()) return {};
  if (name.starts_with("max")) return emit("MaxPool", {x}, attributes);
  attributes.emplace_back("count_include_pad", node.arg("count_include_pad"));
  return emit("AveragePool", {x}, attributes);
}

// Norms and reductions

/// Returns a norm's weight or bias, for which ONNX has no default.
std::string affine(Emitter& emit, Node node, std::string_view name, const Sizes& sizes) {
  return node.operand(name) ? promoted(emit, node, name)
                            : emit.filled(sizes, name == "weight" ? 1 : 0, node.result().dtype());
}

std::string channel_norm_form(Emitter& emit, Node node) {
  const Sizes channels{node.operand(0).size(1)};
  Names inputs{emit.tensor(node.operand(0)), affine(emit, node, "weight", channels),
               affine(emit, node, "bias", channels)};
  const Attributes attributes{{"epsilon", node.arg("eps")}};
  if (node.is("aten.instance_norm")) {
    const bool is_plain =
        node.arg("use_input_stats") == true && !node.operand("running_mean") && node.operand(0).rank() > 2;
    return is_plain ? emit("InstanceNormalization", inputs, attributes) : "";
  }
  if (!pass_helpers::is_eval_batch_norm(node)) return {};
  inputs.insert(inputs.end(), {promoted(emit, node, "running_mean"), promoted(emit, node, "running_var")});
  return emit("BatchNormalization", inputs, attributes);
}

std::string layer_norm_form(Emitter& emit, Node node) {
  const Value input = node.operand(0);
  const std::int64_t axis = input.rank() - std::ssize(node.arg("normalized_shape").items());
  const Sizes sizes(input.sizes().begin() + axis, input.sizes().end());
  const bool centres = node.op().param_index("bias").has_value();
  if (!node.arg("eps").number() || node.result().dtype() != input.dtype()) return {};
  std::string x = emit.tensor(input);
  const std::string weight = affine(emit, node, "weight", sizes);
  const Attributes attributes{{"axis", axis - input.rank()}, {"epsilon", node.arg("eps")}};
  if (emit.opset() >= (centres ? 17 : 23)) {
    return emit(centres ? "LayerNormalization" : "RMSNormalization", {x, weight, promoted(emit, node, "bias")},
                attributes);
  }
  // The squares of a narrower dtype might overflow.
  if (bit_width(input.dtype()) < 32) return {};
  Dims axes = all_dims(input.meta());
  axes.erase(axes.begin(), axes.begin() + axis);
  for (std::int64_t& each : axes) each -= input.rank();
  const auto mean = [&](const std::string& of) { return emit.with_axes("ReduceMean", of, axes, 18); };
  if (centres) x = emit("Sub", {x, mean(x)});
  const std::string variance =
      emit("Add", {mean(emit("Pow", {x, emit.tensor(2, input.dtype())})), promoted(emit, node, "eps")});
  const std::string y = emit("Mul", {emit("Div", {x, emit("Sqrt", {variance})}), weight});
  return centres ? emit("Add", {y, affine(emit, node, "bias", sizes)}) : y;
}

std::string softmax_form(Emitter& emit, Node node) {
  const std::int64_t dim = dim_of(node), rank = node.result().rank();
  if (rank == 0) return {};
  const char* op = node.op().short_name().ends_with("log_softmax") ? "LogSoftmax" : "Softmax";
  const std::string x = first_promoted(emit, node);
  if (emit.opset() >= 13 || dim == rank - 1) return emit(op, {x}, {{"axis", dim}});
  // Before opset 13, the op takes all dimensions from its axis on as one.
  Dims swap = all_dims(node.result().meta());
  std::swap(swap[dim], swap.back());
  return emit("Transpose", {emit(op, {emit("Transpose", {x}, {{"perm", swap}})}, {{"axis", rank - 1}})},
              {{"perm", swap}});
}

std::string reduction_form(Emitter& emit, Node node) {
  const std::string name = node.op().short_name();
  const bool is_norm = name == "linalg_vector_norm";
  if (node.operand(0).rank() == 0 || node.result().dtype() == DType::boolean ||
      (is_norm && node.arg("ord").number() != 2.0))
    return {};
  Dims axes;
  node.arg("dim").for_each_leaf([&](const Arg& dim) {
    if (!dim.is_none()) axes.push_back(dim.value_or<std::int64_t>(0));
  });
  if (axes.empty()) axes = all_dims(node.operand(0).meta());
  const char* op = is_norm          ? "ReduceL2"
                   : name == "sum"  ? "ReduceSum"
                   : name == "mean" ? "ReduceMean"
                   : name == "amax" ? "ReduceMax"
                                    : "ReduceMin";
  return emit.with_axes(op, first_promoted(emit, node), axes, name == "sum" ? 13 : 18,
                        {{"keepdims", node.arg("keepdim") == true}});
}

using Form = std::string (*)(Emitter&, Node);

/// The forms by the short names of ATen's ops, so that each serves all overloads.
constexpr std::pair<std::string_view, Form> forms_by_name[] = {
    {"_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d "
     "avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d max_pool2d_with_indices",
     pool_form},
    {"_log_softmax _softmax log_softmax softmax", softmax_form},
    {"addmm", addmm_form},
    {"amax amin linalg_vector_norm mean sum", reduction_form},
    {"arange", range_form},
    {"bmm dot matmul mm mv", product_form},
    {"clamp hardtanh", clip_form},
    {"constant_pad_nd pad", pad_form},
    {"contiguous detach lift_fresh_copy", first_promoted},
    {"cumsum",
     [](Emitter& emit, Node node) {
       return node.result().rank() == 0
                  ? ""
                  : emit("CumSum", {first_promoted(emit, node), emit.tensor(dim_of(node), DType::i64)});
     }},
    {"div", div_form},
    {"dropout", [](Emitter& emit, Node node) { return node.arg("train") == false ? first_promoted(emit, node) : ""; }},
    {"einsum", einsum_form},
    {"embedding gather index_select", lookup_form},
    {"expand_as", expand_form},
    {"fmod remainder", mod_form},
    {"full full_like new_full new_ones new_zeros ones ones_like scalar_tensor zeros zeros_like", fill_form},
    {"gelu", gelu_form},
    {"hardsigmoid",
     [](Emitter& emit, Node node) { return emit("HardSigmoid", {first_promoted(emit, node)}, {{"alpha", 1.0 / 6}}); }},
    {"index", index_form},
    {"instance_norm", channel_norm_form},
    {"layer_norm native_layer_norm rms_norm", layer_norm_form},
    {"linear", linear_form},
    {"masked_fill",
     [](Emitter& emit, Node node) { return where_form(emit, node, node.operand("mask"), "value", "self"); }},
    {"ne", inequality_form},
    {"repeat", tile_form},
    {"silu",
     [](Emitter& emit, Node node) {
       const std::string x = first_promoted(emit, node);
       return emit("Mul", {x, emit("Sigmoid", {x})});
     }},
    {"tril triu",
     [](Emitter& emit, Node node) {
       if (emit.opset() < 14) return std::string();
       return emit("Trilu", {first_promoted(emit, node), emit.tensor(node.arg("diagonal"), DType::i64)},
                   {{"upper", node.is("aten.triu")}});
     }},
    {"where", [](Emitter& emit, Node node) { return where_form(emit, node, node.operand(0), "self", "other"); }}};

Form form_of(const OpDef& op) {
  if (op.reshapes) {
    return [](Emitter& emit, Node node) {
      return emit.reshape(emit.tensor(node.operand(0)), node.operand(0).sizes(), node.result().sizes());
    };
  }
  switch (op.role) {
    case OpRole::alias:
    case OpRole::clone:
    case OpRole::cast:
    case OpRole::cast_like: return first_promoted;
    case OpRole::expand: return expand_form;
    case OpRole::transpose:
    case OpRole::permute: return permute_form;
    case OpRole::select:
      return [](Emitter& emit, Node node) {
        return emit("Gather", {emit.tensor(node.operand(0)), emit.tensor(node.arg("index"), DType::i64)},
                    {{"axis", dim_of(node)}});
      };
    case OpRole::slice: return slice_form;
    case OpRole::cat:
    case OpRole::stack: return join_form;
    case OpRole::convolution:
    case OpRole::transposed_convolution: return convolution_form;
    case OpRole::batch_norm: return channel_norm_form;
    default: break;
  }
  if (!op.name.starts_with("aten.")) return nullptr;
  static const auto by_name = [] {
    std::map<std::string, Form, std::less<>> table;
    for (const auto& [names, form] : forms_by_name) {
      std::istringstream words{std::string(names)};
      for (std::string name; words >> name;) table.emplace(name, form);
    }
    return table;
  }();
  if (const auto found = by_name.find(op.short_name()); found != by_name.end()) return found->second;
  return [](Emitter& emit, Node node) {
    const PointwiseOp* like = pointwise_op_like(node.op().short_name());
    return like ? pointwise_form(emit, node, *like) : std::string();
  };
}

}  // namespace

Names emit_form(Emitter& emit, Node node) {
  if (node.has_role(OpRole::split) || node.has_role(OpRole::unbind)) return split_form(emit, node);
  const Form form = node.result_count() > 0 && node.op().is_known() ? form_of(node.op()) : nullptr;
  const std::string name = form ? form(emit, node) : "";
  return name.empty() ? Names() : Names{name};
}

}  // namespace weft::inline v1::detail::onnx
