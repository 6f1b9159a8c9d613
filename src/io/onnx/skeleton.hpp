// Copies from the skeleton the nodes and the weights that no rewrite has touched.
#pragma once

#include "io/onnx/emitter.hpp"

namespace weft::inline v1::detail::onnx {

class Skeleton {
 public:
  /// Both arguments must outlive this object. The names that `source` defines are reserved in `emit`.
  Skeleton(const proto::GraphProto& source, Emitter& emit);

  /// Notes an input of the graph. `declared` is its name among the model's inputs, or is empty for any other weight.
  void add_input(Value input, const std::string& declared);
  /// Returns the tensor that the skeleton has for `input`, or an empty name.
  std::string input_tensor(Value input);

  /// Copies the ONNX node that `node` stands for, and binds the results. Returns false if there is no such node.
  bool copy(Node node) { return node.op().is_known() ? write_as_read(node) : write_carried(node); }

 private:
  bool has_data(const proto::TensorProto& tensor);
  /// Whether an input of `node` is worth defining. A tensor is never computed again just for its shape or its dtype.
  bool may_define(const proto::NodeProto& node, int input) const;
  /// Copies the nodes that compute `wanted` from the names that have tensors. Those are the nodes that the reader
  /// followed, or took as part of one layer. Fails if that would need a weight or a shape that is gone.
  bool define(const std::string& wanted);
  /// Copies the node with this index, if all that it reads has a tensor. Its results keep their names.
  bool copy_node(int index);
  bool write_as_read(Node node);
  bool write_carried(Node node);

  const proto::GraphProto& source_;
  Emitter& emit_;
  std::unordered_map<std::string, int> producers_;
  std::unordered_map<std::string, const proto::TensorProto*> initializers_;
  /// For each name of the skeleton, the tensor that now holds its value.
  std::unordered_map<std::string, std::string> tensors_;
  /// The names that `define` has failed on.
  std::unordered_set<std::string> lost_;
  std::unordered_set<int> copied_;
  /// The names of the inputs and of the replaceable weights.
  SideTable<ValueId, std::string> names_;
};

}  // namespace weft::inline v1::detail::onnx
