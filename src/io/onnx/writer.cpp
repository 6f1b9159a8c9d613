#include "io/onnx/assembly.hpp"
#include "io/onnx/external_data.hpp"
#include "io/onnx/onnx.hpp"
#include "io/onnx/origins.hpp"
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
  // These are the versions that PyTorch's exporters write by default.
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
        source_(*model.mutable_graph()),
        emit_(graph_, standard_opset(model), input_tensor_) {
    for_each_own_name(source_, [&](const std::string& name) { emit_.reserve(name); });
    for_each_inner_name(source_,
                        [&](const std::string& name) { emit_.reserve(*emit_.draft().inner_names.insert(name).first); });
    for (int i = 0; i < source_.node_size(); ++i) {
      for (const std::string& name : source_.node(i).output()) producers_[name] = i;
    }
    for (const proto::TensorProto& tensor : source_.initializer()) initializers_[tensor.name()] = &tensor;
  }

  GraphWriter(const GraphWriter&) = delete;
  GraphWriter& operator=(const GraphWriter&) = delete;

  /// Returns the data of the model's detached tensors.
  Result<Detached> write() && {
    WEFT_TRY(write_inputs());
    if (has_new_types_) source_.clear_value_info();
    for (const Node node : graph_.nodes()) {
      write_node(node);
      if (!emit_.status()) return emit_.status().error().at(describe(node));
    }
    if (!refused_.empty()) {
      return unsupported("{} {} no ONNX form; the first is {}", join(refused_, std::identity()),
                         refused_.size() == 1 ? "has" : "have", first_refusal_);
    }
    WEFT_ASSIGN(const std::vector<NamedOutput> outputs, write_outputs());
    WEFT_TRY(emit_.status());
    WEFT_TRY(assemble(source_, emit_, outputs));
    if (model_.ir_version() < 4) WEFT_TRY(declare_initializers());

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
  using Declarations = google::protobuf::RepeatedPtrField<proto::ValueInfoProto>;

  static std::unordered_map<std::string, proto::ValueInfoProto> take_by_name(Declarations& list) {
    std::unordered_map<std::string, proto::ValueInfoProto> by_name;
    for (const proto::ValueInfoProto& info : list) by_name[info.name()] = info;
    list.Clear();
    return by_name;
  }

  Status declare(proto::ValueInfoProto& info, const std::string& name, const Type& own) const {
    const std::optional<int> code = own.tensor() ? code_of(own.tensor()->dtype) : std::nullopt;
    if (!code) return unsupported("{} is {}, which ONNX lacks", quote(name), to_string(own));
    info.set_name(name);
    proto::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
    type.set_elem_type(*code);
    proto::TensorShapeProto& shape = *type.mutable_shape();
    shape.clear_dim();
    for (const Size size : own.tensor()->sizes) {
      proto::TensorShapeProto::Dimension& dim = *shape.add_dim();
      if (size.is_constant()) dim.set_dim_value(size.constant());
      if (const auto named = dimension_names_.find(size.symbol()); named != dimension_names_.end())
        dim.set_dim_param(named->second);
    }
    return {};
  }

  /// Notes the names that a declared input gives to the symbols of `input`.
  void note_dimension_names(const proto::ValueInfoProto& info, Value input) {
    const auto& dims = info.type().tensor_type().shape().dim();
    for (int d = 0; d < dims.size(); ++d) {
      const Symbol* symbol = input.size(d).symbol();
      if (symbol && is_dimension_name(dims[d].dim_param())) dimension_names_.try_emplace(symbol, dims[d].dim_param());
    }
  }

  /// Declares the inputs, and notes the weights that still are what the skeleton says.
  Status write_inputs() {
    auto declared = take_by_name(*source_.mutable_input());
    for (const Value input : graph_.inputs()) {
      const Input& own = *input.input();
      const std::optional<std::string> origin = origin_of(input);
      const auto found = declared.find(origin ? *origin : input.name());
      if (found == declared.end() && own.kind == InputKind::user) {
        for (const Size size : input.sizes()) {
          if (size.symbol()) dimension_names_.try_emplace(size.symbol(), size.symbol()->name);
        }
        names_[input] = emit_.fresh_name(input.name().empty() ? "input" : input.name());
        WEFT_TRY(declare(*source_.add_input(), names_[input], input.type()));
        continue;
      }
      if (found != declared.end() && (origin || own.kind == InputKind::user)) {
        *source_.add_input() = found->second;
        note_dimension_names(found->second, input);
        names_[input] = tensors_[found->first] = found->first;
        if (!origin) WEFT_TRY(declare(*source_.mutable_input()->rbegin(), found->first, input.type()));
        has_new_types_ |= !origin;
        declared.erase(found);
      } else if (origin && own.kind != InputKind::constant) {
        names_[input] = tensors_[*origin] = *origin;
      }
      if (origin && own.data) {
        const std::size_t bytes = is_custom(input.dtype()) ? own.data.size() : storage_bytes(input.meta());
        emit_.draft().data[weight_key(*origin)] = own.data.slice(0, bytes);
      }
      // A weight that is not folded stays replaceable, even if nothing reads it.
      if (own.kind != InputKind::constant) emit_.draft().kept.push_back(emit_.tensor(input));
    }
    return {};
  }

  /// Before version 4 of the IR, every initializer had to be an input too.
  Status declare_initializers() {
    for (const proto::TensorProto& tensor : source_.initializer()) {
      if (initializers_.contains(tensor.name())) continue;
      WEFT_ASSIGN(const TensorMeta meta, meta_of(tensor));
      WEFT_TRY(declare(*source_.add_input(), tensor.name(), meta));
    }
    return {};
  }

  /// Returns the tensor that the skeleton has for `input`, or an empty name.
  std::string input_tensor(Value input) {
    if (!names_.get(input).empty()) return names_.get(input);
    const std::optional<std::string> origin = origin_of(input);
    return origin && define(*origin) ? tensors_.at(*origin) : "";
  }

  bool has_data(const proto::TensorProto& tensor) {
    const std::string* key = external_entry(tensor, "location");
    return !is_external(tensor) || (key && emit_.draft().data.contains(*key));
  }

  /// Whether an input of `node` is worth defining. A tensor is never computed again just for its shape or its dtype.
  bool may_define(const proto::NodeProto& node, int input) const {
    const std::string& op = node.op_type();
    const auto producer = producers_.find(node.input(input));
    const bool is_computed = producer != producers_.end() && source_.node(producer->second).op_type() != "Constant";
    return !node.input(input).empty() &&
           !(is_computed && (op == "Shape" || op == "Size" || (op == "CastLike" && input == 1)));
  }

  /// Copies the nodes of the skeleton that compute `wanted` from the names that have tensors. Those are the nodes that
  /// the reader followed, or took as part of one layer. Fails if that would need a weight or a shape that is gone.
  bool define(const std::string& wanted) {
    std::unordered_set<std::string_view> open;
    for (std::vector<const std::string*> pending{&wanted}; !pending.empty();) {
      const std::string& name = *pending.back();
      const auto producer = producers_.find(name);
      if (tensors_.contains(name) || lost_.contains(name)) {
        pending.pop_back();
      } else if (producer == producers_.end()) {
        const auto initializer = initializers_.find(name);
        if (initializer != initializers_.end() && has_data(*initializer->second)) tensors_[name] = name;
        if (!tensors_.contains(name)) lost_.insert(name);
      } else if (const proto::NodeProto& node = source_.node(producer->second); open.insert(name).second) {
        for (int i = 0; i < node.input_size(); ++i) {
          if (may_define(node, i) && !open.contains(node.input(i))) pending.push_back(&node.input(i));
        }
      } else if (!copy_node(producer->second)) {
        lost_.insert(name);
      }
    }
    return tensors_.contains(wanted);
  }

  /// Copies a node of the skeleton, if all that it reads has a tensor. Its results keep their names.
  bool copy_node(int index) {
    proto::NodeProto node = source_.node(index);
    bool can_copy = std::ranges::all_of(node.attribute(), [&](const auto& each) { return has_data(each.t()); });
    for_each_use(node, [&](std::string& name) {
      const auto found = tensors_.find(name);
      can_copy &= found != tensors_.end();
      if (can_copy) name = found->second;
    });
    if (!can_copy) return false;
    for (const std::string& name : node.output()) tensors_.try_emplace(name, name);
    if (copied_.insert(index).second) emit_.copy(node, index);
    return true;
  }

  bool write_as_read(Node node) {
    const std::optional<Origin> origin = origin_of(node);
    if (!origin || origin->node < 0 || origin->node >= source_.node_size()) return false;
    const proto::NodeProto& source = source_.node(origin->node);
    if (std::cmp_less(source.output_size(), node.result_count())) return false;
    for (const auto& [name, value] : origin->leaves) {
      std::string tensor = emit_.tensor(value);
      tensors_[name] = std::move(tensor);
    }
    for (int i = 0; i < source.input_size(); ++i) {
      if (may_define(source, i)) define(source.input(i));
    }
    if (!copy_node(origin->node)) return false;
    for (std::size_t i = 0; i < node.result_count(); ++i)
      emit_.bind(node.result(i), source.output(static_cast<int>(i)));
    return true;
  }

  bool write_carried(Node node) {
    const auto index = node.arg("node").value_or<std::int64_t>(-1);
    if (index < 0 || index >= source_.node_size()) return false;
    const proto::NodeProto& source = source_.node(static_cast<int>(index));
    const Arg inputs = node.arg("inputs"), captures = node.arg("captures");
    const Names captured = captured_names(source);
    Names results(source.output().begin(), source.output().end());
    std::erase(results, "");
    if (carried_name(source) != node.op().name || std::ssize(inputs.items()) != source.input_size() ||
        captures.items().size() != captured.size() || results.size() != node.result_count() ||
        !copied_.insert(static_cast<int>(index)).second)
      return false;

    proto::NodeProto copy = source;
    for (int i = 0; i < source.input_size(); ++i) copy.set_input(i, emit_.tensor(inputs.items()[i].value_or(Value())));
    std::unordered_map<std::string, std::string> outer;
    for (std::size_t i = 0; i < captured.size(); ++i) {
      const std::string tensor = emit_.tensor(captures.items()[i].value_or(Value()));
      const bool may_be_hidden = tensor != captured[i] && emit_.draft().inner_names.contains(tensor);
      outer[captured[i]] = may_be_hidden ? emit_("Identity", {tensor}) : tensor;
    }
    for_each_capture(copy, [&](std::string& name) { name = outer.at(name); });
    emit_.copy(copy, static_cast<int>(index));
    for (std::size_t i = 0; i < results.size(); ++i) {
      emit_.bind(node.result(i), tensors_[results[i]] = results[i]);
      if (node.effects().ordered) emit_.draft().kept.push_back(results[i]);
    }
    return true;
  }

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
        WEFT_TRY(declare(*emit_.draft().graph.add_value_info(), names[i], call.result(i).type()));
    }
    return call.results();
  }

  void write_node(Node node) {
    if (node.op().is_known() ? write_as_read(node) : write_carried(node)) return;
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

  Result<std::vector<NamedOutput>> write_outputs() {
    const auto declared = take_by_name(*source_.mutable_output());
    std::vector<NamedOutput> outputs;
    for (const Output& output : graph_.outputs()) {
      if (output.kind == OutputKind::kept) continue;
      if (output.kind == OutputKind::mutation)
        return unsupported("the model writes {}, and an ONNX model has no state", describe(output.target));
      const Value value = output.value.value_or(Value());
      const auto origin = output.metadata.find(origin_key);
      const auto found = origin == output.metadata.end() ? declared.end() : declared.find(origin->second);
      if (!value) return unsupported("output {} is a literal, and not a tensor", outputs.size());
      const std::string name =
          found != declared.end() ? found->first : emit_.fresh_name(fmt::format("output_{}", outputs.size()));
      proto::ValueInfoProto& info = *source_.add_output();
      if (found != declared.end()) info = found->second;
      if (found == declared.end() || (has_new_types_ && value.is_tensor())) WEFT_TRY(declare(info, name, value.type()));
      outputs.push_back({name, emit_.tensor(value)});
    }
    return outputs;
  }

  /// A copy, since decomposing adds unplaced nodes.
  Graph graph_;
  proto::ModelProto& model_;
  proto::GraphProto& source_;
  std::function<std::string(Value)> input_tensor_ = [this](Value input) { return input_tensor(input); };
  Emitter emit_;

  std::unordered_map<std::string, int> producers_;
  std::unordered_map<std::string, const proto::TensorProto*> initializers_;
  /// For each name of the skeleton, the tensor that now holds its value.
  std::unordered_map<std::string, std::string> tensors_;
  /// The names of the skeleton that `define` has failed on.
  std::unordered_set<std::string> lost_;
  std::unordered_set<int> copied_;
  SideTable<ValueId, std::string> names_;
  std::unordered_map<const Symbol*, std::string> dimension_names_;
  /// The results of in-place calls on tensors that nothing else sees.
  SideTable<ValueId, bool> private_results_;
  /// Whether an input's type has been edited, which outdates all that the skeleton declares.
  bool has_new_types_ = false;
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
