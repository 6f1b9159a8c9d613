#include "io/onnx/scope.hpp"

#include "io/onnx/origins.hpp"
#include "weft/detail/support/scanner.hpp"
#include "weft/ir/builder.hpp"

namespace weft::inline v1::detail::onnx {

bool fits_integers(const TensorMeta& meta) {
  const bool is_index = meta.dtype == DType::i64 || meta.dtype == DType::i32 || meta.dtype == DType::boolean;
  return is_index && meta.rank() <= 1 && surely(less_equal(meta.numel(), Integers::max_count));
}

void Scope::define(const std::string& name, Value value) {
  graph_.set_name(value, name);
  add_source(value);
  Entry& entry = entries_[name] = {value};
  const Input* input = value.input();
  if (!input || input->kind != InputKind::constant || !input->data || !fits_integers(value.meta())) return;
  entry.integers = {{}, value.rank() == 0, value.dtype()};
  for (std::int64_t i = 0; i < value.meta().numel().constant(); ++i) {
    const Arg item = element(value.dtype(), input->data, i);
    entry.integers->items.emplace_back(item.value_or<std::int64_t>(item == Arg(true) ? 1 : 0));
  }
}

void Scope::define(const std::string& name, Integers integers, int node) {
  entries_[name] = {{}, std::move(integers), node};
}

Type Scope::type(const std::string& name) const {
  const auto& [value, integers, node] = entries_.at(name);
  if (!integers) return value.type();
  return TensorMeta{integers->dtype, integers->is_scalar ? Sizes() : Sizes{std::ssize(integers->items)}};
}

const Integers* Scope::integers(const std::string& name) const {
  const std::optional<Integers>& integers = entries_.at(name).integers;
  return integers ? &*integers : nullptr;
}

Value Scope::value(const std::string& name) {
  auto& [value, integers, node] = entries_.at(name);
  if (value || !integers) return value;
  Builder b(graph_);
  const DType dtype = integers->dtype;
  const auto constant = [&](const Sizes& sizes, const Sizes& items) {
    Arg::List numbers;
    for (const Size item : items) numbers.emplace_back(item.constant());
    return b.input("", contiguous_tensor(dtype, sizes), {InputKind::constant, name, pack(dtype, numbers)});
  };
  if (std::ranges::all_of(integers->items, &Size::is_constant)) {
    value = constant(type(name).tensor()->sizes, integers->items);
    graph_.set_name(value, name);
    set_origin(graph_, value);
    return value;
  }
  Values parts;
  for (const Size item : integers->items) {
    const Arg::List sizes(integers->is_scalar ? 0 : 1, 1);
    parts.push_back(item.is_constant() ? constant({1}, {item})
                                       : b("aten.full", {sizes, build(item).value_or(Arg()), dtype}));
  }
  value = parts.size() == 1 ? parts[0] : b.cat(parts);
  if (!value) return {};
  set_origin(graph_, value.producer(), node);
  graph_.set_name(value, name);
  return value;
}

Size Scope::declared_size(const proto::TensorShapeProto::Dimension& dim) {
  if (dim.has_dim_value() && dim.dim_value() >= 0) return dim.dim_value();
  const std::string& name = dim.dim_param();
  if (!is_dimension_name(name)) return Size::unknown();
  if (const auto known = symbols_.find(name); known != symbols_.end()) return known->second;
  const auto bound = findings_.bounds.find(name);
  const Size symbol = new_symbol(name, bound == findings_.bounds.end() ? Range::no_max : bound->second);
  if (symbol.symbol()) dimension_names_[symbol.symbol()] = name;
  return symbols_[name] = symbol;
}

void Scope::note_bound(Size symbol, std::int64_t most) {
  if (const auto named = dimension_names_.find(symbol.symbol()); named != dimension_names_.end())
    findings_.bounds[named->second] = most;
}

Size Scope::new_symbol(std::string hint, std::int64_t most) {
  constexpr std::size_t max_length = 64;
  hint.resize(std::min(hint.size(), max_length));
  std::ranges::replace_if(hint, [](char c) { return !is_word_char(c) || c == '.'; }, '_');
  if (hint.empty() || (hint[0] >= '0' && hint[0] <= '9')) hint.insert(0, "s");
  SymbolTable& table = *graph_.symbols();
  std::string name = hint;
  while (table.find(name)) name = fmt::format("{}_{}", hint, ++numbered_symbols_);
  return table.declare({name, {0, most}});
}

Arg Scope::size_of(Value tensor, std::int64_t dim) { return Builder(graph_).size(tensor, dim); }

Arg Scope::size_op(SizeOp op, const Arg& a, const Arg& b) {
  constexpr std::string_view names[] = {"python._operator.add", "python._operator.mul", "python._operator.floordiv",
                                        "python._operator.mod", "python.torch.sym_min", "python.torch.sym_max"};
  return Builder(graph_)(names[static_cast<std::size_t>(op)], {a, b});
}

}  // namespace weft::inline v1::detail::onnx
