#include "io/onnx/emitter.hpp"

#include "weft/detail/ir/strides.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

void set_attribute(proto::AttributeProto& attribute, const Arg& value) {
  if (const auto* real = value.get<double>()) {
    attribute.set_type(proto::AttributeProto::FLOAT);
    attribute.set_f(static_cast<float>(*real));
  } else if (const auto* text = value.get<std::string>()) {
    attribute.set_type(proto::AttributeProto::STRING);
    attribute.set_s(*text);
  } else if (value.get<Arg::List>()) {
    attribute.set_type(proto::AttributeProto::INTS);
    for (const Arg& item : value.items()) attribute.add_ints(item.value_or<std::int64_t>(0));
  } else {
    attribute.set_type(proto::AttributeProto::INT);
    attribute.set_i(value.value_or<std::int64_t>(value == Arg(true) ? 1 : 0));
  }
}

/// Returns the dimensions of `longer` that must be removed to give `shorter`, if those all have size 1.
std::optional<Dims> extra_unit_dims(const Sizes& longer, const Sizes& shorter) {
  Dims extra;
  auto next = shorter.begin();
  for (std::int64_t d = 0; d < std::ssize(longer); ++d) {
    if (next != shorter.end() && *next == longer[d]) {
      ++next;
    } else if (longer[d] == 1) {
      extra.push_back(d);
    } else {
      return std::nullopt;
    }
  }
  return next == shorter.end() ? std::optional(extra) : std::nullopt;
}

/// Returns `meta` with size 1 for each dimension that only repeats its elements.
TensorMeta unexpanded(TensorMeta meta) {
  for (std::int64_t d = 0; d < meta.rank() && !is_empty(meta); ++d) {
    if (meta.layout->strides[d] == 0) meta.sizes[d] = 1;
  }
  return meta;
}

std::size_t own_bytes(const TensorMeta& meta) { return unexpanded(meta).numel().constant() * item_size(meta.dtype); }

}  // namespace

Emitter::Emitter(const Graph& graph, std::int64_t opset, std::function<std::string(Value)> input_tensor)
    : opset_(opset), input_tensor_(std::move(input_tensor)) {
  for (const Value input : graph.inputs()) {
    const Input& own = *input.input();
    if (own.kind == InputKind::user) add_source(input);
    if (!own.data || (own.kind == InputKind::constant && input.data_use_count() == 0)) continue;
    Sharers& sharers = storages_[{own.data.data(), input.dtype()}];
    sharers.bytes += own_bytes(input.meta());
    if (!sharers.whole && is_contiguous(input.meta()) && own_bytes(input.meta()) == own.data.size())
      sharers.whole = input;
  }
}

std::string Emitter::fail(Error error) {
  if (status_) status_ = std::move(error);
  return {};
}

std::string Emitter::fresh_name(const std::string& hint) {
  std::string name = hint;
  while (name.empty() || !reserve(name)) name = fmt::format("{}_{}", hint, ++numbered_names_);
  return name;
}

proto::NodeProto& Emitter::copy(const proto::NodeProto& node, int rank) {
  rank_ = std::max(rank_, rank);
  draft_.ranks.push_back(rank);
  return *draft_.graph.add_node() = node;
}

Names Emitter::add(std::string_view op, const Names& inputs, const Attributes& attributes, std::size_t outputs) {
  draft_.ranks.push_back(rank_);
  proto::NodeProto& node = *draft_.graph.add_node();
  node.set_op_type(std::string(op));
  for (const std::string& input : inputs) node.add_input(input);
  while (!node.input().empty() && node.input().rbegin()->empty()) node.mutable_input()->RemoveLast();
  for (const auto& [name, value] : attributes) {
    set_attribute(*node.add_attribute(), value);
    node.mutable_attribute()->rbegin()->set_name(std::string(name));
  }
  for (std::size_t i = 0; i < outputs; ++i) node.add_output(fresh_name(fmt::format("{}/{}", hint_, op)));
  return {node.output().begin(), node.output().end()};
}

std::string Emitter::with_axes(std::string_view op, const std::string& x, const Dims& axes, std::int64_t since,
                               Attributes attributes) {
  if (opset_ >= since) return (*this)(op, {x, integers({axes.begin(), axes.end()})}, attributes);
  attributes.emplace_back("axes", axes);
  return (*this)(op, {x}, attributes);
}

void Emitter::bind(Value value, const std::string& name) {
  tensors_[value] = name;
  add_source(value);
}

std::string Emitter::tensor(Value value) {
  if (!value || !tensors_.get(value).empty()) return value ? tensors_.get(value) : "";
  const Input* input = value.input();
  if (!input) return fail(unsupported("{} has no ONNX form", describe(value)));
  std::string name = input_tensor_(value);
  if (name.empty() && !input->data) return fail(invalid("the weight {} has no data", quote(input->target)));
  if (name.empty()) name = constant(input->target, value.meta(), input->data);
  return tensors_[value] = name;
}

std::string Emitter::tensor(const Arg& arg, DType dtype) {
  const Value value = arg.value_or(Value());
  if (!value) return small_constant(dtype, {}, {arg});
  if (value.is_tensor()) return value.dtype() == dtype ? tensor(value) : cast(tensor(value), dtype);
  const std::string size = reshape(integers({value.type().scalar()->value}), {1}, {});
  return dtype == DType::i64 ? size : cast(size, dtype);
}

std::string Emitter::cast(const std::string& x, DType dtype) {
  const std::optional<int> code = code_of(dtype);
  return code ? (*this)("Cast", {x}, {{"to", *code}}) : fail(unsupported("ONNX has no {}", to_string(dtype)));
}

std::string Emitter::small_constant(DType dtype, const Sizes& sizes, const Arg::List& elements) {
  if (!is_computable(dtype)) return fail(unsupported("weft cannot write a literal of {}", to_string(dtype)));
  const Bytes data = pack(dtype, elements);
  std::string& name = small_constants_[to_string(dtype) + to_string(sizes) + std::string(data.text())];
  if (name.empty()) name = stored_constant("constant", contiguous_tensor(dtype, sizes), data);
  return name;
}

std::string Emitter::filled(const Sizes& sizes, const Arg& number, DType dtype) {
  const Size count = product(sizes);
  // A runtime fuses a norm only if it finds the scale among the initializers.
  constexpr std::int64_t max_listed = 1 << 14;
  if (number.number() && (sizes.size() <= 1 || count == 1) && surely(less_equal(count, max_listed)) &&
      count.is_constant())
    return small_constant(dtype, sizes, Arg::List(count.constant(), number));
  const std::string one = tensor(number, dtype);
  return count == 1 ? reshape(one, {}, sizes) : (*this)("Expand", {one, integers(sizes)});
}

std::string Emitter::integers(const Sizes& items) {
  Names parts;
  Arg::List run;
  const auto end_run = [&] {
    const Arg::List numbers = std::exchange(run, {});
    parts.push_back(small_constant(DType::i64, {std::ssize(numbers)}, numbers));
  };
  for (const Size item : items) {
    if (item.is_constant()) {
      run.emplace_back(item.constant());
      continue;
    }
    if (!run.empty()) end_run();
    const std::optional<std::string> built = build(item);
    if (!built) return fail(unsupported("a number that it takes cannot be computed from the sizes of tensors"));
    parts.push_back(*built);
  }
  if (!run.empty() || parts.empty()) end_run();
  return parts.size() == 1 ? parts[0] : (*this)("Concat", parts, {{"axis", 0}});
}

std::string Emitter::size_of(Value source, std::int64_t dim) {
  if (opset_ >= 15) return (*this)("Shape", {tensor(source)}, {{"start", dim}, {"end", dim + 1}});
  return (*this)("Gather", {(*this)("Shape", {tensor(source)}), integers({dim})});
}

std::string Emitter::size_op(SizeOp op, const std::string& a, const std::string& b) {
  Emitter& emit = *this;
  switch (op) {
    case SizeOp::add: return emit("Add", {a, b});
    case SizeOp::mul: return emit("Mul", {a, b});
    case SizeOp::mod: return emit("Mod", {a, b});
    // Div rounds towards zero.
    case SizeOp::floor_div: return emit("Div", {emit("Sub", {a, emit("Mod", {a, b})}), b});
    // Min and Max take integers only from opset 12 on.
    default: return emit("Where", {emit(op == SizeOp::min ? "Less" : "Greater", {a, b}), a, b});
  }
}

std::string Emitter::reshape(std::string x, Sizes from, const Sizes& to) {
  if (const auto earlier = reshaped_.find(x); earlier != reshaped_.end() && from != to)
    std::tie(x, from) = earlier->second;
  if (from == to) return x;
  std::string y;
  if (const std::optional<Dims> added = extra_unit_dims(to, from)) {
    y = with_axes("Unsqueeze", x, *added, 13);
  } else if (const std::optional<Dims> removed = extra_unit_dims(from, to)) {
    y = with_axes("Squeeze", x, *removed, 13);
  } else {
    // A constant shape needs no nodes. In it, 0 copies a size of the input, and -1 stands for what is left. The two do
    // not mix, since nothing is left where a copied size is 0.
    const auto symbolic = std::ranges::count(to, false, &Size::is_constant), zeros = std::ranges::count(to, Size(0));
    Sizes shape = to;
    for (std::size_t d = 0; d < to.size(); ++d) {
      if (!to[d].is_constant() && symbolic == 1 && zeros == 0) shape[d] = -1;
      if (d < from.size() && from[d] == to[d] && (!to[d].is_constant() || to[d] == 0)) shape[d] = 0;
    }
    const bool is_plain = std::ranges::all_of(shape, &Size::is_constant) && zeros == 0;
    if (is_plain || opset_ >= 14) {
      y = is_plain ? (*this)("Reshape", {x, integers(shape)})
                   : (*this)("Reshape", {x, integers(to)}, {{"allowzero", 1}});
    } else {
      // Without `allowzero`, an empty dimension can be asked for only as what is left.
      const std::string sizes = integers(to);
      y = (*this)("Reshape", {x, (*this)("Where", {(*this)("Equal", {sizes, integers({0})}), integers({-1}), sizes})});
    }
  }
  reshaped_[y] = {std::move(x), std::move(from)};
  return y;
}

std::string Emitter::permute(Value x, const Dims& order) {
  TensorMeta meta = x.meta();
  Dims moved;
  for (std::size_t d = 0; d < order.size(); ++d) {
    meta.sizes[d] = x.size(order[d]);
    if (meta.layout) meta.layout->strides[d] = x.meta().layout->strides[order[d]];
    if (meta.sizes[d] != 1) moved.push_back(order[d]);
  }
  if (std::ranges::is_sorted(moved)) return reshape(tensor(x), x.sizes(), meta.sizes);
  // A folded weight that nothing else reads is stored in the order in which it is needed.
  const Input* input = x.input();
  if (input && input->kind == InputKind::constant && input->data && x.use_count() == 1 && input_tensor_(x).empty())
    return constant(input->target, meta, input->data);
  return (*this)("Transpose", {tensor(x)}, {{"perm", order}});
}

std::string Emitter::stored_constant(const std::string& hint, TensorMeta meta, const Bytes& data) {
  const std::optional<int> code = code_of(meta.dtype);
  if (!code || is_custom(meta.dtype))
    return fail(unsupported("weft cannot write a new constant of {}", to_string(meta.dtype)));
  proto::TensorProto& tensor = *draft_.graph.add_initializer();
  tensor.set_name(fresh_name(hint));
  tensor.set_data_type(*code);
  for (const Size size : meta.sizes) tensor.add_dims(size.constant());
  refer_to(tensor, weight_key(tensor.name()));
  draft_.constants[tensor.name()] = {std::move(meta), data};
  return tensor.name();
}

std::pair<std::string, Sizes> Emitter::whole_storage(const std::string& hint, DType dtype, const Bytes& data) {
  Sharers& sharers = storages_[{data.data(), dtype}];
  if (sharers.written) return *sharers.written;
  const Sizes sizes = sharers.whole ? sharers.whole.sizes() : Sizes{std::ssize(data.text()) / item_size(dtype)};
  std::string name = sharers.whole ? input_tensor_(sharers.whole) : "";
  if (name.empty()) name = stored_constant(hint, contiguous_tensor(dtype, sizes), data);
  return sharers.written.emplace(name, sizes);
}

// Folding makes a view of a weight without a copy, but ONNX has no strides. So views that would store the same elements
// twice are computed by nodes, which a runtime folds as it loads the model.
std::string Emitter::constant(const std::string& hint, const TensorMeta& meta, const Bytes& data) {
  if (own_bytes(meta) == 0 || meta.numel().constant() * item_size(meta.dtype) <= std::int64_t{small_data_bytes} / 4)
    return stored_constant(hint, meta, data);
  if (const TensorMeta part = unexpanded(meta); part.sizes != meta.sizes)
    return (*this)("Expand", {constant(hint, part, data), integers(meta.sizes)});
  std::optional<Dims> order = dense_order(meta);
  if (storages_[{data.data(), meta.dtype}].bytes <= data.size() || !order) return stored_constant(hint, meta, data);

  auto [x, sizes] = whole_storage(hint, meta.dtype, data);
  if (const Size count = product(sizes), start = meta.layout->offset; count != meta.numel()) {
    x = (*this)("Slice", {reshape(x, sizes, {count}), integers({start}), integers({start + meta.numel()})});
    sizes = {meta.numel()};
  }
  std::ranges::reverse(*order);
  Sizes stored;
  Dims places(order->size());
  for (const std::int64_t d : *order) {
    places[d] = std::ssize(stored);
    stored.push_back(meta.sizes[d]);
  }
  x = reshape(x, sizes, stored);
  return std::ranges::is_sorted(places) ? x : (*this)("Transpose", {x}, {{"perm", places}});
}

}  // namespace weft::inline v1::detail::onnx
