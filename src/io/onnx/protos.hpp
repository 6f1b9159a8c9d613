// Walks over ONNX's messages. Protobuf keeps the fields that its schema lacks, so a message that is copied keeps all
// that a newer ONNX has put there.
#pragma once

#include <onnx/onnx_pb.h>

#include <span>
#include <string>
#include <vector>

#include "weft/support/function_ref.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::detail::onnx {

namespace proto = ::ONNX_NAMESPACE;

using Names = std::vector<std::string>;

/// The opsets of the standard domain whose ops weft maps. In any other, an op may have another meaning.
inline constexpr std::int64_t oldest_opset = 11, newest_opset = 29;

/// Protobuf counts the bytes of a message in an `int`.
inline constexpr std::size_t max_message_bytes = INT32_MAX;

inline bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

/// Whether a `dim_param` is a name, and not one of other tools' ways to say that a size is unknown. Dimensions with one
/// name are equal.
inline bool is_dimension_name(const std::string& text) {
  return !text.empty() && text != "?" && text != "*" && text != "-1" && text != "None";
}

/// Returns the version of the standard domain that the model imports, or 0 if it imports none.
std::int64_t standard_opset(const proto::ModelProto& model);

/// Returns the name of the unknown op that stands for `node`, such as "onnx.Loop" or "com.microsoft.Attention".
std::string carried_name(const proto::NodeProto& node);

/// Returns the node's own name, or else its op and first result, for a message.
std::string describe(const proto::NodeProto& node);

/// Returns the distinct names that the node's subgraphs take from outside, in order of first use.
Names captured_names(const proto::NodeProto& node);

/// Visits each use of a name that the node's subgraphs take from outside.
void for_each_capture(proto::NodeProto& node, FunctionRef<void(std::string&)> visit);

/// Visits the node's inputs that are present, and then its captures.
void for_each_use(proto::NodeProto& node, FunctionRef<void(std::string&)> visit);

/// Visits the names that the graph itself defines.
void for_each_own_name(const proto::GraphProto& graph, FunctionRef<void(const std::string&)> visit);

/// Visits the names that the graph's subgraphs define, at any depth.
void for_each_inner_name(const proto::GraphProto& graph, FunctionRef<void(const std::string&)> visit);

/// Visits every tensor of the model, those of attributes, subgraphs and functions included.
void for_each_tensor(proto::ModelProto& model, FunctionRef<void(proto::TensorProto&)> visit);

/// Puts the nodes in an order in which they can run. Among the nodes that are ready, the one with the lowest of `ranks`
/// comes first, and then the one that came first before. Fails if a name is defined twice, or there is a cycle.
Status sort_nodes(proto::GraphProto& graph, std::span<const int> ranks = {});

}  // namespace weft::inline v1::detail::onnx
