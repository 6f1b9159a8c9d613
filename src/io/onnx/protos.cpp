#include "io/onnx/protos.hpp"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "weft/detail/support/text.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

// The functions here recurse into subgraphs, whose depth protobuf's parser has limited.

void for_each_subgraph(const proto::NodeProto& node, FunctionRef<void(const proto::GraphProto&)> visit) {
  for (const proto::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) visit(attribute.g());
    for (const proto::GraphProto& graph : attribute.graphs()) visit(graph);
  }
}

void for_each_subgraph(proto::NodeProto& node, FunctionRef<void(proto::GraphProto&)> visit) {
  for_each_subgraph(std::as_const(node),
                    [&](const proto::GraphProto& graph) { visit(const_cast<proto::GraphProto&>(graph)); });
}

void visit_tensors(proto::SparseTensorProto& tensor, FunctionRef<void(proto::TensorProto&)> visit) {
  if (tensor.has_values()) visit(*tensor.mutable_values());
  if (tensor.has_indices()) visit(*tensor.mutable_indices());
}

void visit_tensors(proto::GraphProto& graph, FunctionRef<void(proto::TensorProto&)> visit);

void visit_tensors(proto::NodeProto& node, FunctionRef<void(proto::TensorProto&)> visit) {
  for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_t()) visit(*attribute.mutable_t());
    std::ranges::for_each(*attribute.mutable_tensors(), visit);
    if (attribute.has_sparse_tensor()) visit_tensors(*attribute.mutable_sparse_tensor(), visit);
    for (proto::SparseTensorProto& tensor : *attribute.mutable_sparse_tensors()) visit_tensors(tensor, visit);
  }
  for_each_subgraph(node, [&](proto::GraphProto& graph) { visit_tensors(graph, visit); });
}

void visit_tensors(proto::GraphProto& graph, FunctionRef<void(proto::TensorProto&)> visit) {
  std::ranges::for_each(*graph.mutable_initializer(), visit);
  for (proto::SparseTensorProto& tensor : *graph.mutable_sparse_initializer()) visit_tensors(tensor, visit);
  for (proto::NodeProto& node : *graph.mutable_node()) visit_tensors(node, visit);
}

}  // namespace

std::int64_t standard_opset(const proto::ModelProto& model) {
  std::int64_t version = 0;
  for (const proto::OperatorSetIdProto& opset : model.opset_import()) {
    if (is_standard(opset.domain())) version = opset.version();
  }
  return version;
}

std::string carried_name(const proto::NodeProto& node) {
  return fmt::format("{}.{}", is_standard(node.domain()) ? "onnx" : node.domain(), node.op_type());
}

std::string describe(const proto::NodeProto& node) {
  if (!node.name().empty()) return "the node " + quote(node.name());
  return fmt::format("the {} that computes {}", quote(node.op_type()),
                     quote(node.output().empty() ? "" : node.output(0)));
}

void for_each_capture(proto::NodeProto& node, FunctionRef<void(std::string&)> visit) {
  for_each_subgraph(node, [&](proto::GraphProto& graph) {
    std::unordered_set<std::string_view> own;
    for_each_own_name(graph, [&](const std::string& name) { own.insert(name); });
    const auto use = [&](std::string& name) {
      if (!own.contains(name)) visit(name);
    };
    for (proto::NodeProto& inner : *graph.mutable_node()) for_each_use(inner, use);
    for (proto::ValueInfoProto& output : *graph.mutable_output()) {
      if (!output.name().empty()) use(*output.mutable_name());
    }
  });
}

void for_each_use(proto::NodeProto& node, FunctionRef<void(std::string&)> visit) {
  for (std::string& name : *node.mutable_input()) {
    if (!name.empty()) visit(name);
  }
  for_each_capture(node, visit);
}

Names captured_names(const proto::NodeProto& node) {
  Names names;
  std::unordered_set<std::string_view> seen;
  for_each_capture(const_cast<proto::NodeProto&>(node), [&](const std::string& name) {
    if (seen.insert(name).second) names.push_back(name);
  });
  return names;
}

void for_each_own_name(const proto::GraphProto& graph, FunctionRef<void(const std::string&)> visit) {
  for (const proto::ValueInfoProto& input : graph.input()) visit(input.name());
  for (const proto::TensorProto& tensor : graph.initializer()) visit(tensor.name());
  for (const proto::SparseTensorProto& tensor : graph.sparse_initializer()) visit(tensor.values().name());
  for (const proto::NodeProto& node : graph.node()) std::ranges::for_each(node.output(), visit);
}

void for_each_inner_name(const proto::GraphProto& graph, FunctionRef<void(const std::string&)> visit) {
  for (const proto::NodeProto& node : graph.node()) {
    for_each_subgraph(node, [&](const proto::GraphProto& inner) {
      for_each_own_name(inner, visit);
      for_each_inner_name(inner, visit);
    });
  }
}

void for_each_tensor(proto::ModelProto& model, FunctionRef<void(proto::TensorProto&)> visit) {
  visit_tensors(*model.mutable_graph(), visit);
  for (proto::FunctionProto& function : *model.mutable_functions()) {
    for (proto::NodeProto& node : *function.mutable_node()) visit_tensors(node, visit);
  }
  for (proto::TrainingInfoProto& training : *model.mutable_training_info()) {
    if (training.has_initialization()) visit_tensors(*training.mutable_initialization(), visit);
    if (training.has_algorithm()) visit_tensors(*training.mutable_algorithm(), visit);
  }
}

Status sort_nodes(proto::GraphProto& graph, std::span<const int> ranks) {
  const int count = graph.node_size();
  std::unordered_map<std::string_view, int> producers;
  for (int i = 0; i < count; ++i) {
    for (const std::string& name : graph.node(i).output()) {
      if (!name.empty() && !producers.emplace(name, i).second) return invalid("{} is defined twice", quote(name));
    }
  }
  std::vector<std::vector<int>> users(count);
  std::vector<int> waiting(count);
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> ready;
  const auto release = [&](int i) { ready.emplace(ranks.empty() ? 0 : ranks[i], i); };
  for (int i = 0; i < count; ++i) {
    for_each_use(*graph.mutable_node(i), [&](const std::string& name) {
      const auto found = producers.find(name);
      if (found == producers.end()) return;
      users[found->second].push_back(i);
      ++waiting[i];
    });
    if (waiting[i] == 0) release(i);
  }
  std::vector<proto::NodeProto*> order;
  while (!ready.empty()) {
    const int i = ready.top().second;
    ready.pop();
    order.push_back(graph.mutable_node(i));
    for (const int user : users[i]) {
      if (--waiting[user] == 0) release(user);
    }
  }
  if (const auto stuck = std::ranges::find_if(waiting, [](int n) { return n > 0; }); stuck != waiting.end())
    return invalid("{} depends on a cycle of nodes", describe(graph.node(static_cast<int>(stuck - waiting.begin()))));
  std::ranges::copy(order, graph.mutable_node()->pointer_begin());
  return {};
}

}  // namespace weft::inline v1::detail::onnx
