// `Builder` is the convenient way to add inputs, nodes and outputs to a graph.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Appends nodes to a graph.
///
/// A builder keeps its first error. After an error it adds nothing more and returns null handles, so calls can be
/// chained and then checked once, with `status`.
///
///     Builder b(graph);
///     Value x = b.input("x", contiguous_tensor(DType::f32, {3, 8}));
///     b.output(b("aten.softmax.int", {b.relu(x), {"dim", -1}}));
class Builder {
 public:
  /// Makes a builder for `graph`, which must outlive the builder.
  explicit Builder(Graph& graph) : graph_(graph) {}
  Builder(const Builder&) = delete;
  virtual ~Builder() = default;

  /// Returns the graph that is being built.
  const Graph& graph() const { return graph_; }
  /// Whether there has been no error.
  bool ok() const { return static_cast<bool>(status_); }
  /// Returns the first error, or success if there has been none.
  Status status() const { return status_; }

  // Calling any op

  /// Calls an op of the graph's context, and returns the new node, or null after an error. Arguments are given by
  /// position or as `{"name", value}`. Fails if there is no such op, or if `Graph::create` fails.
  Node node(std::string_view op_name, CallArgs args);

  /// Calls an op that has one result, and returns that result, or null after an error. Fails as `node` does, and also
  /// if the call has another number of results.
  Value operator()(std::string_view op_name, CallArgs args) { return call(op_name, std::move(args), 1)[0]; }

  /// Calls an op that has `count` results, and returns those results, or `count` null values after an error. Fails as
  /// `node` does, and also if the call has another number of results.
  Values call(std::string_view op_name, CallArgs args, std::size_t count);

  /// Calls an op for which weft has no definition, and returns the new node, or null after an error.
  /// `Graph::create_unknown` describes the parameters.
  Node unknown(const std::string& name, CallArgs args, const std::vector<Type>& results,
               const UnknownEffects& effects = {});

  // Inputs and outputs

  /// Adds a graph input, which by default is a user input. Fails if `Graph::add_input` does.
  Value input(const std::string& name, Type type, Input input = {});
  /// Adds a parameter that requires gradients. `name` is also the parameter's qualified name, `Input::target`.
  Value parameter(const std::string& name, TensorMeta meta, Bytes data = {});
  /// Adds a constant. `name` is also the constant's qualified name, `Input::target`.
  Value constant(const std::string& name, TensorMeta meta, Bytes data = {});

  /// Adds an output that is returned to the caller. Fails if `Graph::add_output` does.
  void output(Arg value);

  // Sizes as arguments

  /// Returns the size of one dimension of `x` as an argument. A constant size becomes a literal, and any other size
  /// becomes the result of a new `aten.sym_size.int` node.
  Arg size(Value x, std::int64_t dim);

  /// Returns what `size` gives for each dimension of `x`. The list is empty if `x` is not a tensor.
  Arg::List sizes(Value x);

  // Shorthands for common ATen ops

  ///@{
  /// Calls the `Tensor` overload of the ATen op of the same name. `y` is a tensor or a number.
  Value add(Value x, Arg y) { return (*this)("aten.add.Tensor", {x, std::move(y)}); }
  Value sub(Value x, Arg y) { return (*this)("aten.sub.Tensor", {x, std::move(y)}); }
  Value mul(Value x, Arg y) { return (*this)("aten.mul.Tensor", {x, std::move(y)}); }
  Value div(Value x, Arg y) { return (*this)("aten.div.Tensor", {x, std::move(y)}); }
  ///@}

  /// Calls `aten.relu`.
  Value relu(Value x) { return (*this)("aten.relu", {x}); }
  /// Calls `aten.linear`. `bias` may be null.
  Value linear(Value x, Value weight, Value bias = {}) { return (*this)("aten.linear", {x, weight, bias}); }

  /// Calls `aten.cat`, which joins `parts` along the existing dimension `dim`.
  Value cat(const Values& parts, std::int64_t dim = 0) { return (*this)("aten.cat", {parts, dim}); }
  /// Calls `aten.stack`, which joins `parts` along the new dimension `dim`.
  Value stack(const Values& parts, std::int64_t dim = 0) { return (*this)("aten.stack", {parts, dim}); }

  /// Calls `aten.transpose.int`, which swaps the dimensions `a` and `b`.
  Value transpose(Value x, std::int64_t a, std::int64_t b) { return (*this)("aten.transpose.int", {x, a, b}); }
  /// Calls `aten.permute`. Dimension `i` of the result is dimension `dims[i]` of `x`.
  Value permute(Value x, const std::vector<std::int64_t>& dims) { return (*this)("aten.permute", {x, dims}); }
  /// Calls `aten.unsqueeze`, which inserts a dimension of size 1 at `dim`.
  Value unsqueeze(Value x, std::int64_t dim) { return (*this)("aten.unsqueeze", {x, dim}); }
  /// Calls `aten.reshape`, which gives a view if the strides allow it, and otherwise a copy.
  Value reshape(Value x, Arg::List sizes) { return (*this)("aten.reshape", {x, std::move(sizes)}); }
  /// Calls `aten.expand`, which broadcasts `x` to `sizes` without copying.
  Value expand(Value x, Arg::List sizes) { return (*this)("aten.expand", {x, std::move(sizes)}); }
  /// Calls `aten.flatten.using_ints`, which merges the dimensions from `first` to `last`, both included.
  Value flatten(Value x, std::int64_t first = 0, std::int64_t last = -1);

  /// Calls `aten.alias`, which gives a new tensor object on the elements of `x`.
  Value alias(Value x) { return (*this)("aten.alias", {x}); }
  /// Calls `aten.clone`. The copy keeps the order of the strides of `x`.
  Value clone(Value x) { return (*this)("aten.clone", {x}); }
  /// Calls `aten.clone` with `MemoryFormat::contiguous`. This makes a copy even if `x` is already contiguous.
  Value contiguous_copy(Value x) { return (*this)("aten.clone", {x, MemoryFormat::contiguous}); }

  /// Calls `aten.unbind.int`, and returns `count` values. `count` must be the size of the dimension `dim`.
  Values unbind(Value x, std::size_t count, std::int64_t dim = 0) { return call("aten.unbind.int", {x, dim}, count); }
  /// Calls `aten.split_with_sizes`, and returns one value for each item of `sizes`.
  Values split(Value x, const Arg::List& sizes, std::int64_t dim = 0);

 protected:
  /// Receives each new node, which is not yet placed. The default implementation appends the node to the graph.
  virtual void place(Node made);

  /// Records `error`, unless the builder already has an error.
  void fail(Error error);

  /// Returns the graph, for a derived class to edit.
  Graph& mutable_graph() { return graph_; }

 private:
  template <class T>
  T value_or_fail(const Result<T>& result) {
    if (!result) fail(result.error());
    return result ? *result : T{};
  }

  Graph& graph_;
  Status status_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/builder_impl.hpp"
#endif
