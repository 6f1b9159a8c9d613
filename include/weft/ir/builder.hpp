#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  Status status() const;

  /// Calls any op, with arguments by position or as `{"name", value}`. Null after an error.
  Node node(std::string_view op_name, CallArgs args);

  /// The same for an op with one result.
  Value operator()(std::string_view op_name, CallArgs args);

  /// The same for an op with `count` results. There are that many, null ones, after an error too.
  Values call(std::string_view op_name, CallArgs args, std::size_t count);

  /// Calls an op that weft only carries, as `Graph::create_unknown` does. Null after an error.
  Node unknown(const std::string& name, CallArgs args, const std::vector<Type>& results,
               const UnknownEffects& effects = {});

  Value input(const std::string& name, Type type, Input input = {});
  Value parameter(const std::string& name, TensorMeta meta, Bytes data = {});
  Value constant(const std::string& name, TensorMeta meta, Bytes data = {});

  void output(Arg value);

  /// The size of one dimension as an argument: a literal where it is constant, else a node that asks for it.
  Arg size(Value x, std::int64_t dim);

  /// All sizes of `x`, likewise.
  Arg::List sizes(Value x);

  Value add(Value x, Arg y);
  Value sub(Value x, Arg y);
  Value mul(Value x, Arg y);
  Value div(Value x, Arg y);
  Value relu(Value x);
  Value linear(Value x, Value weight, Value bias = {});

  Value cat(const Values& parts, std::int64_t dim = 0);
  Value stack(const Values& parts, std::int64_t dim = 0);
  Value transpose(Value x, std::int64_t a, std::int64_t b);
  Value permute(Value x, const std::vector<std::int64_t>& dims);
  Value unsqueeze(Value x, std::int64_t dim);
  Value reshape(Value x, Arg::List sizes);
  Value expand(Value x, Arg::List sizes);
  Value flatten(Value x, std::int64_t first = 0, std::int64_t last = -1);
  Value alias(Value x);
  Value clone(Value x);
  Value contiguous_copy(Value x);

  /// `count` is the size of that dimension.
  Values unbind(Value x, std::size_t count, std::int64_t dim = 0);
  Values split(Value x, const Arg::List& sizes, std::int64_t dim = 0);

 protected:
  /// Receives each new node.
  virtual void place(Node made);

  void fail(Error error);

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

#ifndef WEFT_COMPILED
#include "weft/detail/ir/builder_impl.hpp"
#endif
