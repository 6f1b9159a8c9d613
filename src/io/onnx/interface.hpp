// Declares the inputs and outputs of a model, and the types of new tensors. What the skeleton declares is kept for as
// long as it is true.
#pragma once

#include "io/onnx/assembly.hpp"

namespace weft::inline v1::detail::onnx {

class Interface {
 public:
  /// Takes the inputs and the outputs out of `model`, to which they are then added again. Both arguments must outlive
  /// this object.
  Interface(proto::GraphProto& model, Emitter& emit);

  /// Declares `input` if a caller may pass it, and returns its name. Returns an empty name for any other weight.
  Result<std::string> add_input(Value input);
  Result<std::vector<NamedOutput>> add_outputs(const Graph& graph);
  /// Declares as an input each initializer that is not one yet, as versions of the IR before 4 require.
  Status add_initializers();

  Status declare(proto::ValueInfoProto& info, const std::string& name, const Type& own) const;

 private:
  using Declarations = std::unordered_map<std::string, proto::ValueInfoProto>;

  proto::GraphProto& model_;
  Emitter& emit_;
  Declarations inputs_, outputs_;
  std::unordered_map<const Symbol*, std::string> dimension_names_;
  /// Whether an input's type has been edited, which outdates all the types that the skeleton declares.
  bool has_new_types_ = false;
};

}  // namespace weft::inline v1::detail::onnx
