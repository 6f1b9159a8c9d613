#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Appends nodes to a graph. It keeps its first error and from then on returns null values, so that calls can be
/// chained and checked once, with `status`.
///
///     Builder b(graph);
///     Value x = b.input("x", contiguous_tensor(DType::f32, {3, 8}));
///     b.output(b("aten.softmax.int", {b.relu(x), {"dim", -1}}));
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}
  Builder(const Builder&) = delete;
  virtual ~Builder() = default;

  const Graph& graph() const { return graph_; }
  bool ok() const { return !error_; }
  Status status() const { return error_ ? Status(*error_) : Status(); }

  /// Calls any op, with arguments by position or as `{"name", value}`. Null after an error.
  Node node(std::string_view op_name, CallArgs args) {
    if (error_) return {};
    const OpDef* op = keep(graph_.context().op(op_name));
    const Node made = op ? keep(graph_.create(*op, std::move(args))) : Node();
    if (made) place(made);
    return made;
  }

  /// The same for an op with one result.
  Value operator()(std::string_view op_name, CallArgs args) { return call(op_name, std::move(args), 1)[0]; }

  /// The same for an op with `count` results. There are that many, null ones, after an error too.
  Values call(std::string_view op_name, CallArgs args, std::size_t count) {
    const Node made = node(op_name, std::move(args));
    if (made && made.result_count() == count) return made.results();
    if (made) fail(invalid("{} has {} results, not {}", op_name, made.result_count(), count));
    return Values(count);
  }

  /// Calls an op that weft only carries, as `Graph::create_unknown` does. Null after an error.
  Node unknown(const std::string& name, CallArgs args, const std::vector<Type>& results,
               const UnknownEffects& effects = {}) {
    if (error_) return {};
    const Node made = keep(graph_.create_unknown(name, std::move(args), results, effects));
    if (made) place(made);
    return made;
  }

  Value input(const std::string& name, Type type, Input input = {}) {
    if (error_) return {};
    Result<Value> made = graph_.add_input(name, std::move(type), std::move(input));
    return keep(made ? made : made.error().at("input " + detail::quote(name)));
  }
  Value parameter(const std::string& name, TensorMeta meta, Bytes data = {}) {
    return input(name, std::move(meta), {InputKind::parameter, name, std::move(data), true});
  }
  Value constant(const std::string& name, TensorMeta meta, Bytes data = {}) {
    return input(name, std::move(meta), {InputKind::constant, name, std::move(data)});
  }

  void output(Arg value) {
    if (error_) return;
    if (const Status added = graph_.add_output({std::move(value)}); !added) fail(added.error());
  }

  /// The size of one dimension as an argument: a literal where it is constant, else a node that asks for it.
  Arg size(Value x, std::int64_t dim) {
    const bool literal = x.is_tensor() && x.size(dim).is_constant();
    return literal ? Arg(x.size(dim).constant()) : Arg((*this)("aten.sym_size.int", {x, dim}));
  }

  /// All sizes of `x`, likewise.
  Arg::List sizes(Value x) {
    Arg::List all;
    for (std::int64_t d = 0; x.is_tensor() && d < x.rank(); ++d) all.push_back(size(x, d));
    return all;
  }

  Value add(Value x, Arg y) { return (*this)("aten.add.Tensor", {x, std::move(y)}); }
  Value sub(Value x, Arg y) { return (*this)("aten.sub.Tensor", {x, std::move(y)}); }
  Value mul(Value x, Arg y) { return (*this)("aten.mul.Tensor", {x, std::move(y)}); }
  Value div(Value x, Arg y) { return (*this)("aten.div.Tensor", {x, std::move(y)}); }
  Value relu(Value x) { return (*this)("aten.relu", {x}); }
  Value linear(Value x, Value weight, Value bias = {}) { return (*this)("aten.linear", {x, weight, bias}); }

  Value cat(const Values& parts, std::int64_t dim = 0) { return (*this)("aten.cat", {parts, dim}); }
  Value stack(const Values& parts, std::int64_t dim = 0) { return (*this)("aten.stack", {parts, dim}); }
  Value transpose(Value x, std::int64_t a, std::int64_t b) { return (*this)("aten.transpose.int", {x, a, b}); }
  Value permute(Value x, const std::vector<std::int64_t>& dims) { return (*this)("aten.permute", {x, dims}); }
  Value unsqueeze(Value x, std::int64_t dim) { return (*this)("aten.unsqueeze", {x, dim}); }
  Value reshape(Value x, Arg::List sizes) { return (*this)("aten.reshape", {x, std::move(sizes)}); }
  Value expand(Value x, Arg::List sizes) { return (*this)("aten.expand", {x, std::move(sizes)}); }
  Value flatten(Value x, std::int64_t first = 0, std::int64_t last = -1) {
    return (*this)("aten.flatten.using_ints", {x, first, last});
  }
  Value contiguous_copy(Value x) { return (*this)("aten.clone", {x, MemoryFormat::contiguous}); }

  /// `count` is the size of that dimension.
  Values unbind(Value x, std::size_t count, std::int64_t dim = 0) { return call("aten.unbind.int", {x, dim}, count); }
  Values split(Value x, const Arg::List& sizes, std::int64_t dim = 0) {
    return call("aten.split_with_sizes", {x, sizes, dim}, sizes.size());
  }

 protected:
  /// Receives each new node.
  virtual void place(Node made) { graph_.insert(made); }

  void fail(Error error) {
    if (!error_) error_ = std::move(error);
  }

  Graph& mutable_graph() { return graph_; }

 private:
  template <class T>
  T keep(const Result<T>& result) {
    if (!result) fail(result.error());
    return result ? *result : T{};
  }

  Graph& graph_;
  std::optional<Error> error_;
};

}  // namespace weft::inline v1
