#include "io/onnx/weights.hpp"

#include <unordered_set>

#include "io/file.hpp"
#include "io/onnx/external_data.hpp"
#include "io/onnx/scope.hpp"
#include "weft/detail/analysis/replaceable.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

/// Whether an input's type admits only tensors like `tensor`.
bool declares_exactly(const proto::TypeProto& type, const proto::TensorProto& tensor) {
  const auto is_size = [](const auto& dim, std::int64_t size) {
    return dim.has_dim_value() && dim.dim_value() == size;
  };
  return type.tensor_type().elem_type() == tensor.data_type() && type.tensor_type().has_shape() &&
         std::ranges::equal(type.tensor_type().shape().dim(), tensor.dims(), is_size);
}

/// Returns the tensor of a Constant node that gives numbers as an attribute, or none if it gives many or something
/// else.
std::optional<proto::TensorProto> listed_tensor(const proto::AttributeProto& value) {
  const bool has_floats = value.name() == "value_float" || value.name() == "value_floats";
  if (!has_floats && value.name() != "value_int" && value.name() != "value_ints") return std::nullopt;
  proto::TensorProto tensor;
  tensor.set_data_type(has_floats ? proto::TensorProto::FLOAT : proto::TensorProto::INT64);
  if (value.name().ends_with('s')) {
    tensor.add_dims(has_floats ? value.floats_size() : value.ints_size());
    if (std::cmp_greater(tensor.dims(0), small_data_bytes / sizeof(std::int64_t))) return std::nullopt;
    *tensor.mutable_float_data() = value.floats();
    *tensor.mutable_int64_data() = value.ints();
  } else {
    tensor.add_float_data(value.f());
    tensor.add_int64_data(value.i());
  }
  return tensor;
}

class WeightTaker {
 public:
  explicit WeightTaker(const std::filesystem::path& path) : external_(path) {}

  /// Returns the weight called `name`. A small constant keeps its data in the skeleton too, since the graph may use it
  /// only as a literal.
  Result<Weight> take(proto::TensorProto& tensor, const std::string& name, InputKind kind) {
    WEFT_ASSIGN(TensorMeta meta, meta_of(tensor));
    if (tensor.has_segment()) return unsupported("it is stored in segments");
    const bool stays = kind == InputKind::constant && !is_custom(meta.dtype) && storage_bytes(meta) <= small_data_bytes;
    WEFT_ASSIGN(const Bytes data, is_external(tensor) ? external_.data_of(tensor) : inline_data(tensor, !stays));
    if (!is_custom(meta.dtype) && data.size() != storage_bytes(meta))
      return invalid("{} takes {} bytes, but the file has {}", to_string(meta), storage_bytes(meta), data.size());
    if (stays && is_external(tensor)) embed(tensor, data);
    if (!stays && data) refer_to(tensor, weight_key(name));
    taken_.insert(&tensor);
    const auto alignment = static_cast<std::size_t>(std::max<std::int64_t>(item_size(meta.dtype), 1));
    return Weight{std::move(meta), {kind, name, data ? aligned(data, alignment) : data}};
  }

  /// Detaches the tensors that `take` has not seen.
  Status take_others(proto::ModelProto& model, Weights& weights) {
    Status status;
    for_each_tensor(model, [&](proto::TensorProto& tensor) {
      if (!status || taken_.contains(&tensor) || (!is_external(tensor) && tensor.raw_data().size() <= small_data_bytes))
        return;
      const Result<Bytes> data = is_external(tensor) ? external_.data_of(tensor) : inline_data(tensor, true);
      if (!data) return void(status = data.error().at("the tensor " + quote(tensor.name())));
      if (data->size() <= small_data_bytes) return embed(tensor, *data);
      const std::string key = fmt::format("onnx.data.{}", weights.attachments.size());
      weights.attachments[key] = *data;
      refer_to(tensor, key);
    });
    for (const auto& [name, content] : external_.files()) weights.files.push_back(name);
    return status;
  }

 private:
  ExternalFiles external_;
  std::unordered_set<const proto::TensorProto*> taken_;
};

/// Exporters write shapes, axes, indices and the numbers in a formula as initializers too. Those are part of the
/// program, and not weights that a user would replace.
bool is_part_of_program(const proto::TensorProto& tensor) {
  const Result<TensorMeta> meta = meta_of(tensor);
  return meta && (meta->rank() == 0 || meta->dtype == DType::i64 || fits_integers(*meta));
}

}  // namespace

Result<Weights> take_weights(proto::ModelProto& model, const std::filesystem::path& path, bool all_replaceable) {
  proto::GraphProto& graph = *model.mutable_graph();
  Weights weights;
  WeightTaker taker(path);
  const auto add = [&](const std::string& name, Result<Weight> weight) -> Status {
    if (!weight) return weight.error().at("the tensor " + quote(name));
    if (weights.by_name.emplace(name, *std::move(weight)).second) return {};
    return invalid("{} is defined twice", quote(name));
  };

  std::unordered_map<std::string_view, const proto::TypeProto*> inputs;
  for (const proto::ValueInfoProto& input : graph.input()) inputs[input.name()] = &input.type();
  for (proto::TensorProto& tensor : *graph.mutable_initializer()) {
    const auto input = inputs.find(tensor.name());
    // A caller may pass a tensor of another shape, so this is an input like any other, whose default is only carried.
    if (input != inputs.end() && !declares_exactly(*input->second, tensor)) continue;
    const bool is_replaceable = all_replaceable || input != inputs.end();
    const InputKind kind = !is_replaceable && is_part_of_program(tensor) ? InputKind::constant : InputKind::parameter;
    WEFT_TRY(add(tensor.name(), taker.take(tensor, tensor.name(), kind)));
    if (is_replaceable) weights.by_name.at(tensor.name()).input.metadata[replaceable_mark] = "true";
  }
  for (const proto::SparseTensorProto& tensor : graph.sparse_initializer()) {
    const std::string& name = tensor.values().name();
    if (inputs.contains(name)) continue;
    // No op is mapped for a custom dtype, so nothing will need the dense elements.
    const DType dtype = custom_dtype(static_cast<std::uint16_t>(tensor.values().data_type()), 0);
    WEFT_TRY(add(name, Weight{{dtype, {tensor.dims().begin(), tensor.dims().end()}}, {InputKind::parameter, name}}));
  }
  for (proto::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() != "Constant" || !is_standard(node.domain()) || node.attribute_size() != 1 ||
        node.output_size() != 1 || node.output(0).empty() || node.input_size() > 0 || all_replaceable)
      continue;
    proto::AttributeProto& value = *node.mutable_attribute(0);
    if (value.name() == "value" && value.has_t()) {
      WEFT_TRY(add(node.output(0), taker.take(*value.mutable_t(), node.output(0), InputKind::constant)));
    } else if (std::optional<proto::TensorProto> listed = listed_tensor(value)) {
      WEFT_TRY(add(node.output(0), WeightTaker(path).take(*listed, node.output(0), InputKind::constant)));
    }
  }
  WEFT_TRY(taker.take_others(model, weights));
  return weights;
}

}  // namespace weft::inline v1::detail::onnx
