// The operands and attributes of the ONNX node that is being read, and the three tables that give it a form.
#pragma once

#include "io/onnx/scope.hpp"
#include "weft/ir/builder.hpp"

namespace weft::inline v1::detail::onnx {

using pass_helpers::Dims;

/// One attempt to read a node. As with any builder, a rule need not stop at an error. The nodes that a failed attempt
/// has built stay unused, and are removed when the whole model has been read.
class Import : public Builder {
 public:
  /// The arguments must outlive the import, and all the inputs of `source` must be defined.
  Import(Scope& scope, const proto::NodeProto& source, std::int64_t opset);

  Scope& scope() { return scope_; }
  const proto::NodeProto& source() const { return source_; }
  std::int64_t opset() const { return opset_; }

  /// Makes the attempt fail unless `holds`, and returns whether there has been no error.
  bool require(bool holds);
  /// Whether there has been no error, and the rule has looked at every input and attribute. One that a newer opset has
  /// added might change the meaning.
  bool is_understood() const;

  // Inputs, by index. The attempt fails if one is absent, or does not have the form that is asked for.

  bool has(int index) const { return index < source_.input_size() && !source_.input(index).empty(); }
  int count() const { return source_.input_size(); }
  /// Returns the type of a tensor of any dtype.
  TensorMeta meta(int index);
  /// Returns a tensor whose dtype is computable.
  Value tensor(int index);
  /// Returns a tensor of floats.
  Value floats(int index);
  Value optional_floats(int index) { return has(index) ? floats(index) : Value(); }
  /// Returns the element of a constant of rank 0, or none for any other input. The attempt does not fail.
  Arg literal(int index);
  Integers integers(int index);
  Dims constants(int index);

  // Attributes, by name. The attempt fails if one has another type.

  const proto::AttributeProto* attribute(std::string_view name, proto::AttributeProto::AttributeType type);
  std::int64_t integer(std::string_view name, std::int64_t fallback);
  double real(std::string_view name, double fallback);
  std::string text(std::string_view name, const std::string& fallback);
  Dims ints(std::string_view name, const Dims& fallback = {});

  /// Returns a list that older opsets give as the attribute `name`, and newer ones as the input at `index`.
  Dims list(std::string_view name, int index) { return has(index) ? constants(index) : ints(name); }
  /// Returns `axis` counted from the front. The attempt fails if it is out of range, and the result is then 0.
  std::int64_t dim(std::int64_t axis, std::int64_t rank);

  /// Returns a size as an argument of a call.
  Arg arg(Size size);
  Arg::List args(const Sizes& sizes);

 private:
  const std::string* use(int index);

  Scope& scope_;
  const proto::NodeProto& source_;
  std::int64_t opset_;
  std::vector<bool> has_read_input_, has_read_attribute_;
};

/// Returns the elements of the node's result, if it computes sizes from sizes.
std::optional<Integers> follow(Import& in);

/// Builds the calls that compute the node's results, and returns those results. Returns none if there are no such
/// calls.
Values map_to_calls(Import& in);

/// If `value` is the end of a layer that has been spelled out, builds the layer as one call and returns its result.
/// Otherwise returns `value`.
Value recompose_layer(Builder& b, Value value);

/// Returns the types of as many of the node's results as follow from its op. Some of their sizes may be unknown.
std::vector<TensorMeta> carried_types(Import& in);

/// Returns, for each node of `graph`, whether a runtime looks for it beside the nodes that quantise or dequantise.
std::vector<bool> quantized_nodes(const proto::GraphProto& graph);

}  // namespace weft::inline v1::detail::onnx
