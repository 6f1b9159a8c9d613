#include "io/onnx/external_data.hpp"
#include "io/onnx/interface.hpp"
#include "io/onnx/onnx.hpp"
#include "io/onnx/skeleton.hpp"
#include "weft/detail/ir/decomposer.hpp"
#include "weft/ir/verify.hpp"
#include "weft/version.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

/// Returns the graph's skeleton, or an empty model for a graph that did not come from ONNX.
Result<proto::ModelProto> skeleton_of(const Graph& graph) {
  proto::ModelProto model;
  if (const auto found = graph.attachments().find(skeleton_name); found != graph.attachments().end()) {
    const Bytes& stored = found->second;
    if (stored.size() <= max_message_bytes && model.ParseFromArray(stored.data(), static_cast<int>(stored.size())))
      return model;
    return invalid("the attachment {} is damaged", quote(skeleton_name));
  }
  // PyTorch's exporters write this opset by default, and it came with this version of the IR.
  model.set_ir_version(9);
  model.add_opset_import()->set_version(20);
  model.set_producer_name("weft");
  model.set_producer_version(std::string(version));
  model.mutable_graph()->set_name("main");
  return model;
}

class GraphWriter {
 public:
  /// `model` is the skeleton, and becomes the result.
  GraphWriter(const Graph& graph, proto::ModelProto& model)
      : graph_(graph),
        model_(model),
        emit_(graph_, standard_opset(model), [this](Value input) { return skeleton_.input_tensor(input); }),
        skeleton_(model.graph(), emit_),
        interface_(*model.mutable_graph(), emit_) {}

  GraphWriter(const GraphWriter&) = delete;
  GraphWriter& operator=(const GraphWriter&) = delete;

  /// Returns the data of the model's detached tensors.
  Result<Detached> write() && {
    for (const Value input : graph_.inputs()) {
      WEFT_ASSIGN(const std::string declared, interface_.add_input(input));
      skeleton_.add_input(input, declared);
    }
    for (const Value input : graph_.inputs()) {
      // A weight that is not folded stays replaceable, even if nothing reads it.
      if (input.input()->kind != InputKind::constant) emit_.draft().kept.push_back(emit_.tensor(input));
    }
    WEFT_TRY(emit_.status());
    for (const Node node : graph_.nodes()) {
      write_node(node);
      if (!emit_.status()) return emit_.status().error().at(describe(node));
    }
    if (!refused_.empty()) {
      return unsupported("{} {} no ONNX form; the first is {}", join(refused_, std::identity()),
                         refused_.size() == 1 ? "has" : "have", first_refusal_);
    }
    WEFT_ASSIGN(const std::vector<NamedOutput> outputs, interface_.add_outputs(graph_));
    WEFT_TRY(emit_.status());
    WEFT_TRY(assemble(*model_.mutable_graph(), emit_, outputs));
    if (model_.ir_version() < 4) WEFT_TRY(interface_.add_initializers());

    Detached data;
    Status status;
    for_each_tensor(model_, [&](proto::TensorProto& tensor) {
      if (!is_external(tensor)) return;
      const std::string* key = external_entry(tensor, "location");
      for (const Detached* own : {&emit_.draft().data, &graph_.attachments()}) {
        if (key && own->contains(*key)) return void(data[*key] = own->at(*key));
      }
      status = invalid("the data of the tensor {} is missing", quote(tensor.name()));
    });
    WEFT_TRY(status);
    return data;
  }

 private:
  /// Returns the call that computes what `node` writes, if nothing else can see the write. Otherwise returns null.
  Node without_write(Node node) {
    const Value written = node.operand(0);
    const OpDef* twin = graph_.context().find_op(node.op().functional_twin);
    const bool is_private = written.producer() && written.data_use_count() == 1 &&
                            (written.aliasing() == Aliasing::fresh || private_results_.get(written));
    if (!twin || !is_private || node.result_count() != 1) return {};
    const std::vector<Arg> args = node.args();
    const Result<Node> call = graph_.create(*twin, {args.begin(), args.end()});
    if (!call || call->result().dtype() != written.dtype()) return {};
    private_results_[node.result()] = true;
    return *call;
  }

  /// Writes a call in its own form, and returns its results.
  Result<Values> write_form(Node call) {
    // Sizes are computed from their expressions, wherever they are needed.
    if (call.op().family == OpFamily::scalar) return call.results();
    const int known_nodes = emit_.draft().graph.node_size();
    const Names names = call.effects().any() ? Names() : emit_form(emit_, call);
    if (names.empty()) return unsupported("{}", call.op().name);
    const auto& nodes = emit_.draft().graph.node();
    for (std::size_t i = 0; i < names.size(); ++i) {
      emit_.bind(call.result(i), names[i]);
      // A runtime fuses some nodes only if it knows their shapes.
      if (nodes.size() > known_nodes && nodes.rbegin()->output(0) == names[i])
        WEFT_TRY(interface_.declare(*emit_.draft().graph.add_value_info(), names[i], call.result(i).type()));
    }
    return call.results();
  }

  void write_node(Node node) {
    if (skeleton_.copy(node)) return;
    emit_.name_after(node.result().name().empty() ? "weft" : node.result().name());
    const Node call = node.effects().writes ? without_write(node) : node;
    const auto take = [&](Node each) { return write_form(each); };
    Result<Values> results = call ? write_form(call) : unsupported("it writes a tensor in place");
    if (!results && call && call.op().decompose) results = Decomposer(graph_, take).decompose(call);
    if (!results && refused_.empty()) first_refusal_ = describe(node);
    if (!results) refused_.insert(node.op().name);
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      // After a refusal, any name lets the search for more go on.
      const Value result = results ? (*results)[i] : Value();
      if (!results) emit_.bind(node.result(i), "?");
      if (result && result != node.result(i) && result.is_tensor() && node.result(i).use_count() > 0)
        emit_.bind(node.result(i), emit_.tensor(result));
    }
  }

  /// A copy, since decomposing adds unplaced nodes.
  Graph graph_;
  proto::ModelProto& model_;
  Emitter emit_;
  Skeleton skeleton_;
  Interface interface_;
  /// The results of in-place calls on tensors that nothing else sees.
  SideTable<ValueId, bool> private_results_;

  std::set<std::string> refused_;
  std::string first_refusal_;
};

struct Written {
  proto::ModelProto model;
  Detached data;

  /// Puts the data into the model, unless the model would then be too large. Returns whether it has.
  bool embed_data() {
    // Embedding also lengthens the sizes of the enclosing messages.
    constexpr std::size_t slack = 1 << 20;
    std::size_t bytes = model.ByteSizeLong() + slack;
    std::vector<std::pair<proto::TensorProto*, Bytes>> tensors;
    for_each_tensor(model, [&](proto::TensorProto& tensor) {
      if (is_external(tensor))
        bytes += tensors.emplace_back(&tensor, data.at(*external_entry(tensor, "location"))).second.size();
    });
    if (bytes > max_message_bytes) return false;
    for (const auto& [tensor, own] : tensors) embed(*tensor, own);
    return true;
  }
};

Result<Written> written(const Graph& graph) {
  WEFT_ASSIGN(proto::ModelProto model, skeleton_of(graph));
  WEFT_ASSIGN(Detached data, GraphWriter(graph, model).write());
  return Written{std::move(model), std::move(data)};
}

}  // namespace

Result<std::string> write(const Graph& graph) {
  WEFT_ASSIGN(Written made, written(graph));
  if (!made.embed_data())
    return unsupported("the model takes over 2 GiB, so it must be saved to a file, with external data");
  return made.model.SerializeAsString();
}

Status save(const Graph& graph, const std::filesystem::path& path) {
  Result<Written> made = written(graph);
  if (!made) return made.error().at(path.string());
  if (!graph.metadata().contains(data_files_key) && made->embed_data()) return save_message(made->model, path);
  return save_with_external_data(made->model, made->data, path);
}

}  // namespace weft::inline v1::detail::onnx
