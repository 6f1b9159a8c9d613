#include "io/onnx/import.hpp"

namespace weft::inline v1::detail::onnx {

Import::Import(Scope& scope, const proto::NodeProto& source, std::int64_t opset)
    : Builder(scope.graph()),
      scope_(scope),
      source_(source),
      opset_(opset),
      has_read_attribute_(source.attribute_size()) {
  for (int i = 0; i < count(); ++i) has_read_input_.push_back(!has(i));
}

bool Import::require(bool holds) {
  if (!holds) fail({{}, Error::Kind::unsupported});
  return ok();
}

bool Import::is_understood() const {
  return ok() && std::ranges::count(has_read_input_, false) + std::ranges::count(has_read_attribute_, false) == 0;
}

const std::string* Import::use(int index) {
  if (!require(has(index))) return nullptr;
  has_read_input_[index] = true;
  return &source_.input(index);
}

TensorMeta Import::meta(int index) {
  const std::string* name = use(index);
  if (!name) return {};
  const Type type = scope_.type(*name);
  return require(type.tensor() != nullptr) ? *type.tensor() : TensorMeta();
}

Value Import::tensor(int index) {
  const std::string* name = use(index);
  const Value value = name ? scope_.value(*name) : Value();
  return require(value && value.is_tensor() && is_computable(value.dtype())) ? value : Value();
}

Value Import::floats(int index) {
  const Value value = tensor(index);
  return require(is_floating(value.dtype())) ? value : Value();
}

Arg Import::literal(int index) {
  if (!ok() || !has(index)) return {};
  Value value = scope_.value(*use(index));
  // An exporter writes equal constants once, and the others as an Identity of that one.
  if (value.producer().has_role(OpRole::alias)) value = value.base();
  const Input* input = value.input();
  const bool is_known = input && input->kind == InputKind::constant && input->data && is_computable(value.dtype());
  return is_known && value.rank() == 0 ? element(value.dtype(), input->data, 0) : Arg();
}

Integers Import::integers(int index) {
  const std::string* name = use(index);
  const Integers* known = name ? scope_.integers(*name) : nullptr;
  return require(known != nullptr) ? *known : Integers();
}

Dims Import::constants(int index) {
  Dims numbers;
  for (const Size item : integers(index).items) numbers.push_back(require(item.is_constant()) ? item.constant() : 0);
  return numbers;
}

const proto::AttributeProto* Import::attribute(std::string_view name, proto::AttributeProto::AttributeType type) {
  for (int i = 0; i < source_.attribute_size(); ++i) {
    if (source_.attribute(i).name() != name) continue;
    has_read_attribute_[i] = true;
    return require(source_.attribute(i).type() == type) ? &source_.attribute(i) : nullptr;
  }
  return nullptr;
}

std::int64_t Import::integer(std::string_view name, std::int64_t fallback) {
  const proto::AttributeProto* found = attribute(name, proto::AttributeProto::INT);
  return found ? found->i() : fallback;
}

double Import::real(std::string_view name, double fallback) {
  const proto::AttributeProto* found = attribute(name, proto::AttributeProto::FLOAT);
  return found ? found->f() : static_cast<float>(fallback);
}

std::string Import::text(std::string_view name, const std::string& fallback) {
  const proto::AttributeProto* found = attribute(name, proto::AttributeProto::STRING);
  return found ? found->s() : fallback;
}

Dims Import::ints(std::string_view name, const Dims& fallback) {
  const proto::AttributeProto* found = attribute(name, proto::AttributeProto::INTS);
  return found ? Dims(found->ints().begin(), found->ints().end()) : fallback;
}

std::int64_t Import::dim(std::int64_t axis, std::int64_t rank) {
  return !require(axis >= -rank && axis < rank) ? 0 : axis < 0 ? axis + rank : axis;
}

Arg Import::arg(Size size) {
  const Arg built = scope_.build(size).value_or(Arg());
  require(!built.is_none());
  return built;
}

Arg::List Import::args(const Sizes& sizes) {
  Arg::List list;
  for (const Size size : sizes) list.push_back(arg(size));
  return list;
}

}  // namespace weft::inline v1::detail::onnx
