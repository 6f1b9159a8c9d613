#include "io/onnx/interface.hpp"

#include "io/onnx/origins.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail::onnx {

Interface::Interface(proto::GraphProto& model, Emitter& emit) : model_(model), emit_(emit) {
  for (const proto::ValueInfoProto& info : model.input()) inputs_[info.name()] = info;
  for (const proto::ValueInfoProto& info : model.output()) outputs_[info.name()] = info;
  model.clear_input();
  model.clear_output();
}

Status Interface::declare(proto::ValueInfoProto& info, const std::string& name, const Type& own) const {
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

Result<std::string> Interface::add_input(Value input) {
  const bool is_users = input.input()->kind == InputKind::user;
  const std::optional<std::string> origin = origin_of(input);
  const auto known = origin || is_users ? inputs_.extract(origin ? *origin : input.name()) : Declarations::node_type();
  if (!known && !is_users) return std::string();

  proto::ValueInfoProto& info = *model_.add_input();
  if (known) info = known.mapped();
  const auto& dims = info.type().tensor_type().shape().dim();
  for (int d = 0; d < input.rank(); ++d) {
    const Symbol* symbol = input.size(d).symbol();
    if (symbol && d < dims.size() && is_dimension_name(dims[d].dim_param()))
      dimension_names_.try_emplace(symbol, dims[d].dim_param());
    if (symbol && !known) dimension_names_.try_emplace(symbol, symbol->name);
  }
  if (known && origin) return known.key();
  std::string name = known ? known.key() : emit_.fresh_name(input.name().empty() ? "input" : input.name());
  WEFT_TRY(declare(info, name, input.type()));
  if (known) {
    has_new_types_ = true;
    model_.clear_value_info();
  }
  return name;
}

Result<std::vector<NamedOutput>> Interface::add_outputs(const Graph& graph) {
  std::vector<NamedOutput> outputs;
  for (const Output& output : graph.outputs()) {
    if (output.kind == OutputKind::kept) continue;
    if (output.kind == OutputKind::mutation)
      return unsupported("the model writes {}, and an ONNX model has no state", describe(output.target));
    const Value value = output.value.value_or(Value());
    const auto origin = output.metadata.find(origin_key);
    const auto found = origin == output.metadata.end() ? outputs_.end() : outputs_.find(origin->second);
    if (!value) return unsupported("output {} is a literal, and not a tensor", outputs.size());
    const std::string name =
        found != outputs_.end() ? found->first : emit_.fresh_name(fmt::format("output_{}", outputs.size()));
    proto::ValueInfoProto& info = *model_.add_output();
    if (found != outputs_.end()) info = found->second;
    if (found == outputs_.end() || (has_new_types_ && value.is_tensor())) WEFT_TRY(declare(info, name, value.type()));
    outputs.push_back({name, emit_.tensor(value)});
  }
  return outputs;
}

Status Interface::add_initializers() {
  std::unordered_set<std::string> declared;
  for (const proto::ValueInfoProto& input : model_.input()) declared.insert(input.name());
  for (const proto::TensorProto& tensor : model_.initializer()) {
    if (declared.contains(tensor.name())) continue;
    WEFT_ASSIGN(const TensorMeta meta, meta_of(tensor));
    WEFT_TRY(declare(*model_.add_input(), tensor.name(), meta));
  }
  return {};
}

}  // namespace weft::inline v1::detail::onnx
