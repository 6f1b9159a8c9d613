#include "io/onnx/assembly.hpp"

#include "weft/exec/tensor.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

using NameSet = std::unordered_set<std::string>;

/// Keeps the messages for which `keeps` returns true. It is called in order.
template <class Message>
void keep_if(google::protobuf::RepeatedPtrField<Message>& messages, const auto& keeps) {
  int count = 0;
  for (int i = 0; i < messages.size(); ++i) {
    if (keeps(messages[i])) messages.SwapElements(count++, i);
  }
  messages.DeleteSubrange(count, messages.size() - count);
}

/// Removes the nodes that `needed` does not need, and adds all that the others read. A node without results stays.
void drop_dead_nodes(Draft& draft, NameSet& needed) {
  std::vector<bool> is_live(draft.ranks.size());
  for (int i = draft.graph.node_size() - 1; i >= 0; --i) {
    proto::NodeProto& node = *draft.graph.mutable_node(i);
    is_live[i] = node.output().empty() ||
                 std::ranges::any_of(node.output(), [&](const std::string& name) { return needed.contains(name); });
    if (is_live[i]) for_each_use(node, [&](const std::string& name) { needed.insert(name); });
  }
  std::vector<int> ranks;
  std::size_t next = 0;
  keep_if(*draft.graph.mutable_node(), [&](const proto::NodeProto&) {
    if (is_live[next]) ranks.push_back(draft.ranks[next]);
    return is_live[next++];
  });
  draft.ranks = std::move(ranks);
}

/// Renames the tensor of each output, or copies it with an Identity if it needs its own name too. Returns the new
/// names.
std::unordered_map<std::string, std::string> name_outputs(Emitter& emit, const NameSet& computed,
                                                          const std::vector<NamedOutput>& outputs) {
  std::unordered_map<std::string, std::string> renamed;
  NameSet settled, written;
  for (const auto& [name, tensor] : outputs) {
    if (name == tensor) settled.insert(tensor);
    // The node that used to compute the output may be needed for another of its results.
    if (name != tensor && computed.contains(name)) renamed[name] = emit.fresh_name(name);
  }
  std::vector<NamedOutput> copies;
  for (const NamedOutput& output : outputs) {
    if (output.name == output.tensor || !written.insert(output.name).second) continue;
    if (computed.contains(output.tensor) && !emit.draft().inner_names.contains(output.name) &&
        settled.insert(output.tensor).second) {
      renamed[output.tensor] = output.name;
    } else {
      copies.push_back(output);
    }
  }
  const auto rename = [&](std::string& name) {
    if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
  };
  proto::GraphProto& graph = emit.draft().graph;
  for (proto::NodeProto& node : *graph.mutable_node()) {
    for_each_use(node, rename);
    std::ranges::for_each(*node.mutable_output(), rename);
  }
  for (auto& [name, tensor] : copies) {
    rename(tensor);
    emit("Identity", {tensor});
    graph.mutable_node()->rbegin()->set_output(0, name);
  }
  return renamed;
}

/// Returns the elements of a constant in row-major order.
Result<Bytes> laid_out(const TensorMeta& meta, const Bytes& storage) {
  const auto width = static_cast<std::size_t>(item_size(meta.dtype));
  if (is_empty(meta)) return Bytes::own({});
  if (is_contiguous(meta))
    return storage.slice(meta.layout->offset.constant() * width, meta.numel().constant() * width);
  // The tensor is only read.
  WEFT_ASSIGN(const Tensor view, Tensor::borrow(meta, {const_cast<std::byte*>(storage.data()), storage.size()}));
  WEFT_ASSIGN(const Tensor copy, view.clone());
  return copy.bytes().slice(0, meta.numel().constant() * width);
}

}  // namespace

Status assemble(proto::GraphProto& model, Emitter& emit, const std::vector<NamedOutput>& outputs) {
  Draft& draft = emit.draft();
  NameSet needed(draft.kept.begin(), draft.kept.end()), computed;
  for (const NamedOutput& output : outputs) needed.insert(output.tensor);
  drop_dead_nodes(draft, needed);
  for (const proto::NodeProto& node : draft.graph.node()) computed.insert(node.output().begin(), node.output().end());
  const auto renamed = name_outputs(emit, computed, outputs);
  WEFT_TRY(sort_nodes(draft.graph, draft.ranks));
  model.mutable_node()->Swap(draft.graph.mutable_node());

  keep_if(*model.mutable_initializer(),
          [&](const proto::TensorProto& tensor) { return needed.contains(tensor.name()); });
  keep_if(*model.mutable_sparse_initializer(),
          [&](const auto& tensor) { return needed.contains(tensor.values().name()); });
  for (proto::TensorProto& tensor : *draft.graph.mutable_initializer()) {
    if (!needed.contains(tensor.name())) continue;
    const auto& [meta, storage] = draft.constants.at(tensor.name());
    WEFT_ASSIGN(draft.data[weight_key(tensor.name())], laid_out(meta, storage));
    *model.add_initializer() = std::move(tensor);
  }

  const auto is_defined = [&](const std::string& name) {
    return (computed.contains(name) || needed.contains(name)) && !renamed.contains(name);
  };
  keep_if(*model.mutable_quantization_annotation(), [&](const auto& note) { return is_defined(note.tensor_name()); });
  keep_if(*model.mutable_value_info(), [&](const proto::ValueInfoProto& info) { return is_defined(info.name()); });
  for (proto::ValueInfoProto& info : *draft.graph.mutable_value_info()) {
    if (is_defined(info.name())) *model.add_value_info() = std::move(info);
  }
  return {};
}

}  // namespace weft::inline v1::detail::onnx
