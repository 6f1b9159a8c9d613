// The steps of a random program. Each step takes a tensor and returns a tensor, or null if inference refuses the
// generated call.
#pragma once

#include <string>

#include "dice.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/exec/tensor.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ir/estimate.hpp"

namespace weft::fuzz {

/// The state that the steps share: the graph, its tensors, and the dice for the choices in which siblings differ.
class Program {
 public:
  Program(Graph& graph, Dice own) : dice(own), graph_(graph) {}

  Graph& graph() { return graph_; }

  /// Adds a call and returns its results. An invalid call returns no values and leaves the graph unchanged.
  Values call(std::string_view op, CallArgs args) {
    Builder b(graph_);
    const Node made = b.node(op, std::move(args));
    if (!made) return {};
    graph_.set_location(made, {{"random.py", static_cast<std::int64_t>(graph_.node_count())}});
    for (const Value result : made.results()) {
      if (result.is_tensor()) tensors.push_back(result);
    }
    return made.results();
  }

  Value operator()(std::string_view op, CallArgs args) {
    const Values results = call(op, std::move(args));
    return results.empty() ? Value() : results[0];
  }

  Arg size(Value x, std::int64_t dim) { return Builder(graph_).size(x, dim); }

  Value input(DType dtype, const Sizes& sizes, InputKind kind, bool positive = false) {
    TensorMeta meta = contiguous_tensor(dtype, sizes);
    if (sizes.size() > 1 && dice.percent(12)) {
      pass_helpers::Dims order(sizes.size());
      std::iota(order.rbegin(), order.rend(), 0);
      std::swap(order[0], order[1 + dice.below(order.size() - 1)]);
      meta.layout = detail::dense_layout(sizes, order);
    }
    if (!is_static(meta)) kind = InputKind::user;
    const std::string name = fmt::format("{}{}", kind == InputKind::user ? "x" : "w", tensors.size());
    Input input{kind};
    if (kind == InputKind::parameter && !is_floating(dtype)) input.kind = InputKind::buffer;
    if (kind != InputKind::user) {
      std::vector<double> values(meta.numel().constant());
      for (double& value : values) {
        const auto drawn = static_cast<double>(dice.below(2000));
        value = positive ? 0.5 + drawn / 2000 : is_floating(dtype) ? drawn / 1000 - 1 : std::floor(drawn / 1000);
      }
      input = {input.kind, name, Tensor::from_values(meta, values)->bytes(), input.kind == InputKind::parameter};
    }
    return tensors.emplace_back(*graph_.add_input(name, meta, std::move(input)));
  }

  /// With a probability of `chance` per cent, returns an earlier tensor of this type if there is one. Otherwise returns
  /// null.
  Value earlier(DType dtype, const Sizes& sizes, int chance) {
    Values fitting = tensors;
    std::erase_if(fitting, [&](Value each) { return each.dtype() != dtype || each.sizes() != sizes; });
    return !fitting.empty() && dice.percent(chance) ? dice.pick(fitting) : Value();
  }

  Value weight(DType dtype, const Sizes& sizes) {
    const Value shared = earlier(dtype, sizes, 8);
    return shared ? shared : input(dtype, sizes, dice.percent(88) ? InputKind::parameter : InputKind::buffer);
  }

  Value data(DType dtype, const Sizes& sizes) {
    const Value shared = earlier(dtype, sizes, 60);
    return shared ? shared : input(dtype, sizes, dice.percent(75) ? InputKind::user : InputKind::buffer);
  }

  Dice dice;
  Values tensors;

 private:
  Graph& graph_;
};

/// `alike` makes the choices that siblings have in common.
using Step = Value (*)(Program&, Dice& alike, Value x);

inline Value storage_root(Value value) {
  while (value.base()) value = value.base();
  return value;
}

/// Sizes that broadcast to `sizes`.
inline Sizes broadcastable(Dice& dice, Sizes sizes) {
  if (dice.percent(35)) return sizes;
  sizes.erase(sizes.begin(), sizes.begin() + dice.below(sizes.size() + 1));
  for (Size& size : sizes) size = dice.percent(35) ? 1 : size;
  return sizes;
}

inline Value product(Program& p, Dice& alike, Value x) {
  if (x.rank() == 0 || !is_floating(x.dtype())) return {};
  const Size depth = x.size(-1), usual = alike.pick<Size>({depth, depth, 4, 3, 1, 8, 2, 4, 3, 0});
  const Size width = alike.percent(20) ? p.dice.pick<Size>({2, 4, 5}) : usual;
  const Value w = p.weight(x.dtype(), {width, depth});
  const Sizes bias_sizes = alike.percent(85) || x.rank() != 2 ? Sizes{width} : broadcastable(alike, {x.size(0), width});
  const Value bias = alike.percent(70) && p.dice.percent(95) ? p.weight(x.dtype(), bias_sizes) : Value();
  const std::int64_t spelling = alike.below(10);
  if (spelling < 6) return p("aten.linear", {x, w, bias});
  const Value columns = p("aten.t", {w});
  if (x.rank() != 2 || spelling == 6) return p("aten.matmul", {x, columns});
  if (!bias) return p("aten.mm", {x, columns});
  return p("aten.addmm",
           {bias, x, columns, {"beta", alike.pick({1., 1., 1., .5, 0.})}, {"alpha", alike.pick({1., 1., 2.})}});
}

inline Value batched_product(Program& p, Dice& alike, Value x) {
  if (x.rank() != 3 || !is_floating(x.dtype())) return {};
  const Value left = alike.percent(50) ? p("aten.transpose.int", {x, 1, 2}) : x;
  const Value other = p.data(x.dtype(), {x.size(0), 3, left.size(2)});
  return p(alike.pick({"aten.bmm", "aten.matmul"}), {left, p("aten.transpose.int", {other, 1, 2})});
}

inline Value batch_norm(Program& p, Dice& alike, Value x) {
  if (x.rank() < 2 || !is_floating(x.dtype()) || !x.size(1).is_constant() || x.size(1) == 0) return {};
  const Sizes channels{x.size(1)};
  const auto affine = [&] { return alike.percent(80) ? p.weight(x.dtype(), channels) : Value(); };
  const Value gamma = affine(), beta = affine();
  const Value mean = p.input(x.dtype(), channels, InputKind::buffer),
              variance = p.input(x.dtype(), channels, InputKind::buffer, true);
  return alike.percent(50)
             ? p("aten.batch_norm", {x, gamma, beta, mean, variance, false, 0.1, 1e-5, false})
             : p("aten._native_batch_norm_legit_no_training", {x, gamma, beta, mean, variance, 0.1, 1e-5});
}

inline Value convolution(Program& p, Dice& alike, Value x) {
  if (x.rank() < 3 || x.rank() > 4 || !is_floating(x.dtype()) || !x.size(1).is_constant() ||
      pass_helpers::is_empty(x.meta()))
    return {};
  const std::int64_t in = x.size(1).constant(), groups = in % 2 == 0 && alike.percent(25) ? 2 : 1;
  const std::int64_t out = alike.pick({2, 4}), window = alike.pick({1, 3});
  const bool transposed = alike.percent(20);
  Sizes sizes = transposed ? Sizes{in, out / groups} : Sizes{out, in / groups};
  sizes.resize(x.rank(), window);
  const Value w = p.weight(x.dtype(), sizes), bias = alike.percent(60) ? p.weight(x.dtype(), {out}) : Value();
  // With non-contiguous operands, the result's strides would be known only from an exported archive.
  if (!is_contiguous(x.meta()) || !is_contiguous(w.meta())) return {};
  const auto each = [&](std::int64_t value) { return Arg::List(x.rank() - 2, value); };
  const Value y = p("aten.convolution", {x, w, bias, each(1), each(window / 2), each(1), transposed, each(0), groups});
  if (!y || !y.meta().layout) return y ? p("aten.clone", {y, MemoryFormat::contiguous}) : y;
  return alike.percent(60) ? batch_norm(p, alike, y) : y;
}

inline Value layer_norm(Program& p, Dice& alike, Value x) {
  if (x.rank() == 0 || !is_floating(x.dtype())) return {};
  const std::int64_t count = x.rank() > 1 && alike.percent(20) ? 2 : 1;
  const Sizes shape(x.sizes().end() - count, x.sizes().end());
  Arg::List sizes;
  for (std::int64_t d = -count; d < 0; ++d) sizes.push_back(p.size(x, d));
  const auto affine = [&] { return alike.percent(80) && p.dice.percent(95) ? p.weight(x.dtype(), shape) : Value(); };
  const Value w = affine(), b = affine();
  return p(alike.pick({"aten.layer_norm", "aten.native_layer_norm"}), {x, sizes, w, b, alike.pick({1e-5, 0.1})});
}

inline Value unary(Program& p, Dice& alike, Value x) {
  if (x.dtype() == DType::boolean) return p("aten.logical_not", {x});
  if (!is_floating(x.dtype()))
    return p(alike.pick({"aten.neg", "aten.relu", "aten.abs", "aten.sigmoid", "aten.tanh"}), {x});
  switch (alike.below(14)) {
    case 0: return p("aten.gelu", {x, alike.pick({"none", "tanh"})});
    case 1: return p("aten.clamp", {x, -0.5, p.dice.pick({0.5, 0.5, 0.25})});
    case 2: return p("aten.leaky_relu", {x, alike.pick({0.1, 0.3})});
    case 3: return p("aten.sqrt", {p("aten.abs", {x})});
    case 4: return p("aten.softmax.int", {x, alike.below(x.rank())});
    case 5: return p("aten.sum.dim_IntList", {x, Arg::list({alike.below(x.rank())}), alike.percent(50)});
    default:
      return p(alike.pick({"aten.relu", "aten.relu", "aten.tanh", "aten.tanh", "aten.sigmoid", "aten.silu", "aten.neg",
                           "aten.sin"}),
               {x});
  }
}

inline Value binary(Program& p, Dice& alike, Value x) {
  if (x.dtype() == DType::boolean)
    return p("aten.where.self", {x, p.data(DType::f32, x.sizes()), p.weight(DType::f32, {})});
  const DType dtype = alike.percent(90) ? x.dtype() : alike.pick({DType::f32, DType::f64, DType::i64, DType::f16});
  const Sizes sizes = broadcastable(alike, x.sizes());
  const std::int64_t op = alike.below(9), kind = alike.below(4);
  if (op == 0)
    return p("aten.div.Tensor", {x, kind == 0 ? Arg(1.5) : p.input(dtype, sizes, InputKind::parameter, true)});
  const Arg other = kind == 0   ? p.dice.pick<Arg>({2, 2, 2, 0.5, -1.25, 0})
                    : kind == 1 ? p.weight(dtype, sizes)
                                : p.data(dtype, sizes);
  const bool swaps = kind != 0 && alike.percent(25);
  const Arg a = swaps ? other : x, b = swaps ? x : other;
  if (op < 4) return p("aten.mul.Tensor", {a, b});
  if (op == 4 && kind != 0) return p(alike.pick({"aten.maximum", "aten.gt.Tensor"}), {a, b});
  return p(op < 7 ? "aten.add.Tensor" : "aten.sub.Tensor", {a, b, alike.percent(70) ? 1 : p.dice.pick({2, 2, -1})});
}

inline Value view(Program& p, Dice& alike, Value x) {
  const std::int64_t d = alike.below(x.rank()), e = alike.below(x.rank());
  switch (alike.below(11)) {
    case 0: return p("aten.transpose.int", {x, d, e});
    case 1: return p("aten.transpose.int", {x, -2, -1});
    case 2: return x.rank() < 4 ? p("aten.unsqueeze", {x, alike.below(x.rank() + 1)}) : Value();
    case 3: return x.size(d).is_constant() ? p("aten.squeeze.dim", {x, d}) : Value();
    case 4: return p("aten.flatten.using_ints", {x, std::min(d, e), std::max(d, e)});
    case 5: return p("aten.select.int", {x, d, p.dice.pick({0, 1, -1})});
    case 6:
      return p("aten.slice.Tensor", {x, d, alike.pick({0, 1}), alike.pick({2, 1, -1, 1000}), alike.pick({1, 1, 2})});
    case 7: return p("aten.unflatten.int", {x, d, Arg::list({alike.pick({2, 1}), -1})});
    default: break;
  }
  Arg::List sizes;
  for (std::int64_t i = 0; i < x.rank(); ++i) sizes.push_back(p.size(x, i));
  if (x.rank() < 4 && alike.percent(35)) {
    sizes.insert(sizes.begin(), 2);
    return p("aten.expand", {x, sizes});
  }
  if (x.rank() > 0) std::swap(sizes[d], sizes[e]);
  return p(alike.pick({"aten.reshape", "aten.view"}), {x, sizes});
}

inline Value copy(Program& p, Dice& alike, Value x) {
  switch (alike.below(7)) {
    case 0: return p("aten.dropout", {x, 0.1, false});
    case 1: return p("aten.to.dtype", {x, alike.pick({x.dtype(), DType::f32, DType::f64, DType::bf16})});
    case 2: return p("aten._to_copy", {x, {"dtype", alike.pick({x.dtype(), DType::f32, DType::f16})}});
    default: return p(alike.pick({"aten.clone", "aten.clone", "aten.contiguous", "aten.alias", "aten.detach"}), {x});
  }
}

/// PyTorch refuses to write a parameter, a piece of a split, or a tensor whose elements repeat.
inline bool is_writable(Value x) {
  for (Value each = x; each; each = each.base()) {
    if (each.input() ? each.input()->requires_grad : each.producer().op().returns_list) return false;
    if (!detail::has_distinct_elements(each.meta())) return false;
  }
  return true;
}

inline Value write(Program& p, Dice& alike, Value x) {
  if (!is_writable(x) || !is_floating(x.dtype())) return {};
  const Value target = alike.percent(30) ? view(p, alike, x) : x;
  if (!target || !is_writable(target)) return {};
  Value done;
  if (alike.percent(50)) {
    done = p(alike.pick({"aten.relu_", "aten.relu_", "aten.tanh_", "aten.cos_"}), {target});
  } else {
    Value other = p.data(x.dtype(), broadcastable(alike, target.sizes()));
    if (storage_root(other) == storage_root(x)) other = p("aten.clone", {other});
    done = p(alike.pick({"aten.add_.Tensor", "aten.mul_.Tensor", "aten.copy_"}), {target, other});
  }
  return target == x ? done : x;
}

/// The functional form of a write.
inline Value update(Program& p, Dice& alike, Value x) {
  if (x.rank() == 0 || !is_floating(x.dtype()) || !detail::has_distinct_elements(x.meta())) return {};
  const std::int64_t d = alike.below(x.rank()), at = p.dice.pick({0, 1});
  const auto source = [&](Value old) {
    if (!old) return old;
    return alike.percent(50) ? p("aten.add.Tensor", {old, p.data(x.dtype(), old.sizes())})
                             : p.data(x.dtype(), old.sizes());
  };
  switch (alike.below(4)) {
    case 0: return p("aten.select_scatter", {x, source(p("aten.select.int", {x, d, at})), d, at});
    case 1: return p("aten.slice_scatter", {x, source(p("aten.slice.Tensor", {x, d, at, 2})), d, at, 2});
    case 2: return p("aten.copy", {x, source(x)});
    default: break;
  }
  if (!surely(less(1, x.size(0)))) return {};
  Sizes rows = x.sizes();
  rows[0] = 1;
  const Value index = p.input(DType::i64, {1}, InputKind::buffer), values = p.data(x.dtype(), rows);
  p.tensors.erase(std::ranges::find(p.tensors, index));
  return alike.percent(50) ? p("aten.index_put", {x, Values{index}, values, alike.percent(40)})
                           : p("aten.index_copy", {x, 0, index, values});
}

inline Value quantize(Program& p, Dice& alike, Value x) {
  const Value viewed = x.dtype() == DType::f32 ? view(p, alike, x) : Value();
  const Value small = p("quantized_decomposed.quantize_per_tensor", {viewed, 0.05, 3, -128, 127, DType::i8});
  return p("quantized_decomposed.dequantize_per_tensor", {small, 0.05, 3, -128, 127, DType::i8});
}

/// An op that weft only carries, and so cannot run.
inline Value opaque(Program& p, Dice& alike, Value x) {
  const bool is_pure = alike.percent(70) || !is_writable(x);
  const Node made = Builder(p.graph()).unknown("host.opaque", {x}, {contiguous_tensor(x.dtype(), x.sizes())},
                                               {.writes = !is_pure, .aliases = false, .ordered = !is_pure});
  return p.tensors.emplace_back(made.result());
}

/// A region without gradients, which holds two ops that could be fused.
inline Value region(Program& p, Dice& alike, Value x) {
  if (!is_floating(x.dtype())) return {};
  Graph body(p.graph().context(), p.graph().symbols());
  Builder b(body);
  const Value operand = b.input("operand", x.type());
  const Value copied = b(alike.pick({"aten.clone", "aten.alias"}), {operand});
  const Value left = b("aten.tanh", {b.mul(copied, 2)});
  const Value right = b("aten.tanh", {operand});
  b.output(alike.percent(70) ? b.add(left, right) : copied);
  return p("higher_order.wrap_with_set_grad_enabled",
           {false, Subgraph(std::make_shared<const Graph>(std::move(body))), Values{x}});
}

}  // namespace weft::fuzz
