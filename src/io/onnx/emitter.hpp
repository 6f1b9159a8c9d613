// Adds the nodes and constants of a new ONNX graph. A tensor is known by its ONNX name. Whatever nothing reads in the
// end is dropped, so a form may emit more than it needs.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "io/onnx/sizes.hpp"
#include "io/onnx/tensors.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1::detail::onnx {

using pass_helpers::Dims;

/// Attributes by name. Each is an integer, a boolean, a float, a string or a list of integers.
using Attributes = std::vector<std::pair<std::string_view, Arg>>;

/// A graph that is being written, with all its dead nodes.
struct Draft {
  proto::GraphProto graph;
  /// For each node, the index in the skeleton of the node that it should stay close to.
  std::vector<int> ranks;
  /// The results of the nodes that must stay even if nothing reads them.
  Names kept;
  /// The names that subgraphs define. Inside its subgraph, such a name hides a tensor of the same name.
  std::unordered_set<std::string> inner_names;
  Detached data;
  /// The constants whose data is laid out only if something reads them, each with its type and storage.
  std::unordered_map<std::string, std::pair<TensorMeta, Bytes>> constants;
};

class Emitter final : public SizeBuilder<std::string> {
 public:
  /// `input_tensor` gives the name of a graph input, or an empty name for one that is to be written as a new constant.
  Emitter(const Graph& graph, std::int64_t opset, std::function<std::string(Value)> input_tensor);

  std::int64_t opset() const { return opset_; }
  Draft& draft() { return draft_; }
  /// Returns the first error. After one, the emitter goes on, but its names may be empty.
  Status status() const { return status_; }

  /// Keeps `name` from being given to a new tensor, and returns whether it was still free.
  bool reserve(const std::string& name) { return taken_.insert(name).second; }
  std::string fresh_name(const std::string& hint);
  /// Sets what the names of new tensors start with.
  void name_after(std::string hint) { hint_ = std::move(hint); }

  /// Adds a copy of a node of the skeleton, which has the index `rank` there.
  proto::NodeProto& copy(const proto::NodeProto& node, int rank);
  Names add(std::string_view op, const Names& inputs, const Attributes& attributes, std::size_t outputs);
  std::string operator()(std::string_view op, const Names& inputs, const Attributes& attributes = {}) {
    return add(op, inputs, attributes, 1)[0];
  }
  /// Adds a node whose `axes` are an attribute before the opset `since`, and an input from then on.
  std::string with_axes(std::string_view op, const std::string& x, const Dims& axes, std::int64_t since,
                        Attributes attributes = {});

  void bind(Value value, const std::string& name);
  /// Returns the tensor that holds `value`, or an empty name for a null value.
  std::string tensor(Value value);
  /// Returns a tensor of this dtype for an operand, a literal or a size.
  std::string tensor(const Arg& arg, DType dtype);
  std::string cast(const std::string& x, DType dtype);
  /// Returns a tensor of these sizes in which every element is `number`.
  std::string filled(const Sizes& sizes, const Arg& number, DType dtype);
  /// Returns a vector of i64.
  std::string integers(const Sizes& items);

  /// Reshapes `x`, whose sizes are `from`. Consecutive reshapes become one.
  std::string reshape(std::string x, Sizes from, const Sizes& to);
  std::string permute(Value x, const Dims& order);

 private:
  std::string size_constant(std::int64_t number) override { return integers({number}); }
  std::string size_of(Value source, std::int64_t dim) override;
  std::string size_op(SizeOp op, const std::string& a, const std::string& b) override;

  std::string fail(Error error);
  std::string small_constant(DType dtype, const Sizes& sizes, const Arg::List& elements);
  std::string stored_constant(const std::string& hint, TensorMeta meta, const Bytes& data);
  /// Returns a constant that is a view of the storage `data`.
  std::string constant(const std::string& hint, const TensorMeta& meta, const Bytes& data);
  /// Returns a tensor that holds all of a storage, and its sizes.
  std::pair<std::string, Sizes> whole_storage(const std::string& hint, DType dtype, const Bytes& data);

  /// The weights that are views of one storage.
  struct Sharers {
    std::size_t bytes = 0;
    /// A weight that is the whole storage in order, if there is one.
    Value whole{};
    std::optional<std::pair<std::string, Sizes>> written{};
  };

  std::int64_t opset_;
  std::function<std::string(Value)> input_tensor_;
  Draft draft_;
  Status status_;
  std::unordered_set<std::string> taken_;
  std::string hint_ = "weft";
  std::size_t numbered_names_ = 0;
  int rank_ = 0;
  SideTable<ValueId, std::string> tensors_;
  std::unordered_map<std::string, std::string> small_constants_;
  std::map<std::pair<const std::byte*, DType>, Sharers> storages_;
  /// For the result of each reshape, the tensor that was reshaped and its sizes.
  std::unordered_map<std::string, std::pair<std::string, Sizes>> reshaped_;
};

/// Adds the ONNX nodes that compute `node`, and returns the names of its first results. Returns none if the node has no
/// form of its own, and must be decomposed.
Names emit_form(Emitter& emit, Node node);

}  // namespace weft::inline v1::detail::onnx
