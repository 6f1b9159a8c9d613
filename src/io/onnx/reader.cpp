#include <unordered_set>

#include "io/onnx/import.hpp"
#include "io/onnx/onnx.hpp"
#include "io/onnx/origins.hpp"
#include "io/onnx/weights.hpp"
#include "io/text.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/rewrite/dead_code.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

/// The type of a sequence, a map, an optional, or a tensor of unknown rank.
Type object_type() { return ScalarMeta{ScalarMeta::Kind::object}; }

/// Builds a graph from a skeleton whose nodes are in order.
class GraphReader {
 public:
  /// Unless `maps` is set, every node is carried.
  GraphReader(const Context& context, const proto::ModelProto& model, const Weights& weights, bool maps,
              Findings& findings)
      : graph_(context), scope_(graph_, findings), model_(model), weights_(weights), maps_(maps) {
    for (const proto::FunctionProto& function : model.functions()) {
      if (is_standard(function.domain())) redefined_ops_.insert(function.name());
    }
    for (const proto::ValueInfoProto& info : model.graph().value_info()) declared_[info.name()] = &info.type();
  }

  Result<Graph> read() && {
    const proto::GraphProto& source = model_.graph();
    for (const proto::ValueInfoProto& input : source.input()) WEFT_TRY(add_input(input.name(), &input.type()));
    const auto add_weight = [&](const std::string& name) { return scope_.defines(name) ? Status() : add_input(name); };
    for (const proto::TensorProto& tensor : source.initializer()) WEFT_TRY(add_weight(tensor.name()));
    for (const proto::SparseTensorProto& tensor : source.sparse_initializer())
      WEFT_TRY(add_weight(tensor.values().name()));
    // A model that was made dynamic by editing its inputs still declares the old sizes for all else.
    if (!declared_.empty() && !graph_.symbols()->symbols().empty() && !declares_a_symbol())
      scope_.findings().trusts_declared_sizes = false;

    const std::vector<bool> is_quantized = quantized_nodes(source);
    for (int i = 0; i < source.node_size(); ++i) {
      if (const Status added = add_node(i, is_quantized[i]); !added) return added.error().at(describe(source.node(i)));
    }
    for (const proto::ValueInfoProto& output : source.output()) {
      if (!scope_.defines(output.name())) return invalid("nothing computes the output {}", quote(output.name()));
      WEFT_TRY(graph_.add_output({scope_.value(output.name()), OutputKind::user, {}, {{origin_key, output.name()}}}));
    }
    remove_dead_code(graph_);
    for (const Value input : graph_.inputs()) {
      if (input.input()->kind == InputKind::constant && input.use_count() == 0 &&
          input.input()->data.size() <= small_data_bytes)
        graph_.erase_input(input);
    }
    WEFT_TRY(graph_.status());
    return std::move(graph_);
  }

 private:
  Status check_new_name(const std::string& name) const {
    if (name.find('\0') != std::string::npos) return invalid("the name {} has a zero byte", quote(name));
    return scope_.defines(name) ? invalid("{} is defined twice", quote(name)) : Status();
  }

  /// Adds the weight called `name`, or else an input of the `declared` type.
  Status add_input(const std::string& name, const proto::TypeProto* declared = nullptr) {
    if (name.empty()) return invalid("an input or an initializer has no name");
    WEFT_TRY(check_new_name(name));
    const auto weight = weights_.by_name.find(name);
    const Result<Value> value = weight != weights_.by_name.end()
                                    ? graph_.add_input(name, weight->second.meta, weight->second.input)
                                    : graph_.add_input(name, completed(std::nullopt, declared, true));
    if (!value) return value.error().at(quote(name));
    scope_.define(name, *value);
    set_origin(graph_, *value);
    return {};
  }

  bool declares_a_symbol() const {
    return std::ranges::any_of(declared_, [&](const auto& entry) {
      return std::ranges::any_of(entry.second->tensor_type().shape().dim(),
                                 [&](const auto& dim) { return scope_.knows_symbol(dim); });
    });
  }

  /// Returns `known`, completed by the `declared` type. A size that neither gives becomes a new symbol.
  Type completed(std::optional<TensorMeta> known, const proto::TypeProto* declared, bool trusts_sizes) {
    const proto::TypeProto::Tensor& own = (declared ? *declared : proto::TypeProto::default_instance()).tensor_type();
    const std::optional<DType> dtype = dtype_of(own.elem_type());
    const auto& dims = own.shape().dim();
    if (!known && dtype && own.has_shape()) known = {*dtype, Sizes(dims.size(), Size::unknown())};
    if (!known || known->sizes.size() > max_rank) return object_type();
    for (int d = 0; d < known->rank(); ++d) {
      Size& size = known->sizes[d];
      if (size.is_unknown() && trusts_sizes && dims.size() == known->rank()) size = scope_.declared_size(dims[d]);
      if (size.is_unknown()) size = scope_.new_symbol("size");
    }
    const TensorMeta meta{known->dtype, known->sizes};
    return check_meta(meta) ? Type(meta) : object_type();
  }

  const proto::TypeProto* declared_type(const std::string& name) const {
    const auto found = declared_.find(name);
    return found == declared_.end() ? nullptr : found->second;
  }

  /// Stops trusting the declared sizes if they contradict what has been inferred for `value`.
  void check_declared_sizes(Value value) {
    const proto::TypeProto* declared = declared_type(value.name());
    if (!declared || !declared->tensor_type().has_shape()) return;
    const auto agree = [](const auto& dim, Size size) {
      return !dim.has_dim_value() || !size.is_constant() || size == dim.dim_value();
    };
    if (!std::ranges::equal(declared->tensor_type().shape().dim(), value.sizes(), agree))
      scope_.findings().trusts_declared_sizes = false;
  }

  Status add_node(int index, bool is_quantized) {
    const proto::NodeProto& node = model_.graph().node(index);
    if (node.op_type().empty()) return invalid("it names no op");
    for (const std::string& name : node.input()) {
      if (!name.empty() && !scope_.defines(name)) return invalid("nothing computes its input {}", quote(name));
    }
    for (const std::string& name : node.output()) WEFT_TRY(check_new_name(name));
    if (node.output_size() == 1 && weights_.by_name.contains(node.output(0))) return add_input(node.output(0));
    if (!maps_ || !is_standard(node.domain()) || redefined_ops_.contains(node.op_type())) return carry(index, {});

    const std::int64_t opset = standard_opset(model_);
    Import following(scope_, node, opset);
    if (std::optional<Integers> integers = follow(following); integers && !node.output(0).empty()) {
      scope_.define(node.output(0), *std::move(integers), index);
      return {};
    }
    const Node last = graph_.last_node();
    Import mapping(scope_, node, opset);
    const Values results = map_to_calls(mapping);
    if (results.empty()) {
      Import typing(scope_, node, opset);
      return carry(index, carried_types(typing));
    }
    if (is_quantized) {
      std::vector<TensorMeta> types;
      for (const Value result : results) types.push_back(result.meta());
      return carry(index, types);
    }
    std::vector<Node> made;
    for (Node each = graph_.last_node(); each != last; each = each.previous()) made.push_back(each);
    graph_.set_location(made, location_of(node));
    set_origin(graph_, results[0].producer(), index);
    for (int i = 0; i < std::ssize(results); ++i) {
      if (node.output(i).empty()) continue;
      scope_.define(node.output(i), results[i]);
      check_declared_sizes(results[i]);
    }
    return {};
  }

  /// Exporters name a node after the module that it belongs to.
  static Location location_of(const proto::NodeProto& node) {
    return node.name().empty() ? Location() : Location{{.module = node.name()}};
  }

  /// Adds an unknown op, with a result for each output that the node names. `known` has the types of the first outputs.
  Status carry(int index, const std::vector<TensorMeta>& known) {
    const proto::NodeProto& node = model_.graph().node(index);
    Arg::List inputs, captures;
    for (const std::string& name : node.input()) inputs.emplace_back(name.empty() ? Value() : scope_.value(name));
    for (const std::string& name : captured_names(node)) {
      if (!scope_.defines(name)) return invalid("nothing computes {}, which a subgraph reads", quote(name));
      captures.emplace_back(scope_.value(name));
    }
    std::vector<Type> types;
    for (int i = 0; i < node.output_size(); ++i) {
      if (node.output(i).empty()) continue;
      types.push_back(completed(i < std::ssize(known) ? std::optional(known[i]) : std::nullopt,
                                declared_type(node.output(i)), scope_.findings().trusts_declared_sizes));
    }
    // No ONNX op writes its inputs. A stranger's op may still have effects, and training may read any value.
    const bool is_ordered = !is_standard(node.domain()) || !model_.training_info().empty();
    WEFT_ASSIGN(const Node made,
                graph_.create_unknown(carried_name(node), {{"inputs", inputs}, {"captures", captures}, {"node", index}},
                                      types, {false, false, is_ordered}));
    graph_.insert(made);
    graph_.set_location(made, location_of(node));
    std::size_t next = 0;
    for (const std::string& name : node.output()) {
      if (!name.empty()) scope_.define(name, made.result(next++));
    }
    return {};
  }

  Graph graph_;
  Scope scope_;
  const proto::ModelProto& model_;
  const Weights& weights_;
  bool maps_;
  std::unordered_set<std::string_view> redefined_ops_;
  std::unordered_map<std::string_view, const proto::TypeProto*> declared_;
};

Result<proto::ModelProto> parse_model(const Bytes& file) {
  WEFT_TRY(check_not_lfs_pointer(file.text()));
  if (file.size() == 0) return invalid("the file is empty");
  if (file.size() > max_message_bytes)
    return invalid("the file has over 2 GiB, which protobuf cannot read; save the model with external data");
  if (file.text().starts_with("PK")) return invalid("this is a zip archive, and not an ONNX model");
  proto::ModelProto model;
  if (!model.ParseFromArray(file.data(), static_cast<int>(file.size())))
    return invalid(
        "this is not an ONNX model, or it is damaged or cut short, or its subgraphs are nested over 30 deep");
  // The opsets come after the graph, so a file that was cut between two fields lacks them.
  if (!model.has_graph() || model.opset_import().empty())
    return invalid("the model has no {}; the file may have been cut short", model.has_graph() ? "opset" : "graph");
  WEFT_TRY(check_node_count(model.graph().node_size()));
  WEFT_TRY(sort_nodes(*model.mutable_graph()));
  return model;
}

}  // namespace

Result<Graph> read(const Context& context, const Bytes& file, const std::filesystem::path& path,
                   std::vector<std::string>* warnings) {
  WEFT_ASSIGN(proto::ModelProto model, parse_model(file));
  const std::int64_t opset = standard_opset(model);
  const bool is_served = opset >= oldest_opset && opset <= newest_opset,
             is_for_training = !model.training_info().empty();
  if (warnings && !is_served && opset != 0) {
    warnings->push_back(
        fmt::format("the model has opset {}, and weft rewrites only opsets {} to {}, so every node is kept as it is",
                    opset, oldest_opset, newest_opset));
  }
  if (warnings && is_for_training)
    warnings->emplace_back("the model describes its training, so every node is kept as it is");
  WEFT_ASSIGN(const Weights weights, take_weights(model, path, is_for_training));

  Findings findings;
  const auto read_once = [&] {
    return GraphReader(context, model, weights, is_served && !is_for_training, findings).read();
  };
  Result<Graph> graph = read_once();
  // A bound only lets more nodes be mapped, so those that are found late may be ignored. Distrust comes at most once.
  for (Findings assumed; graph && findings != assumed;) {
    const bool is_first = assumed == Findings();
    if (!is_first && findings.trusts_declared_sizes == assumed.trusts_declared_sizes) break;
    assumed = findings;
    graph = read_once();
  }
  if (!graph) return graph;

  graph->attachments() = weights.attachments;
  if (model.ByteSizeLong() > max_message_bytes) return invalid("the model takes over 2 GiB even without its weights");
  graph->attachments()[skeleton_name] = Bytes::own(model.SerializeAsString());
  for (const std::string& name : weights.files) graph->metadata()[data_files_key].append(name) += '\0';
  return graph;
}

}  // namespace weft::inline v1::detail::onnx
