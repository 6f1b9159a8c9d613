#pragma once

#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/ir/call.hpp"

namespace weft::inline v1 {

WEFT_INLINE Call::Call(const OpDef& op, std::vector<Arg>& args, TypeOf type_of, detail::Recorded recorded)
    : op_(op), args_(args), type_of_(type_of), recorded_(recorded) {
  inferred_.ordered = op.ordered;
  inferred_.layout_use = op.layout_use;
  for (const Arg& arg : args) {
    arg.for_each_leaf([&](const Arg& leaf) {
      if (const TensorMeta* found = meta(leaf)) tensors_.push_back(found);
    });
  }
  for (const TensorMeta* operand : tensors_) all_have_layouts_ &= operand->layout.has_value();
}

WEFT_INLINE const Arg& Call::arg(std::string_view name) const {
  static const Arg none;
  const auto index = op_.param_index(name);
  return index ? args_[*index] : none;
}

WEFT_INLINE const TensorMeta& Call::tensor(std::string_view name) const {
  if (const TensorMeta* found = meta(arg(name))) return *found;
  if (index_of(name)) fail(invalid("inference reads {} as a tensor, but it is not one", detail::quote(name)));
  // Inference carries on after the error, and the first tensor is the likeliest to have the dimensions that it reads.
  return self();
}

WEFT_INLINE const TensorMeta& Call::self() const {
  static const TensorMeta none;
  if (tensors_.empty()) fail(invalid("inference asks for a tensor, and the call has none"));
  return tensors_.empty() ? none : *tensors_.front();
}

WEFT_INLINE Size Call::size(const Arg& arg) const {
  if (arg.get<std::int64_t>()) return *arg.get<std::int64_t>();
  if (arg.get<bool>()) return *arg.get<bool>() ? 1 : 0;
  return arg.get<Value>() && !meta(arg) ? type(*arg.get<Value>()).scalar()->value : Size::unknown();
}

WEFT_INLINE Result<Size> Call::size(std::string_view name, Size if_none) const {
  const Size found = has(name) ? size(arg(name)) : if_none;
  if (found.is_unknown()) return unsupported("the value of {} is not known", detail::quote(name));
  return found;
}

WEFT_INLINE Result<Sizes> Call::sizes(std::string_view name) const {
  Sizes found;
  for (const Arg& item : arg(name).items()) found.push_back(size(item));
  if (std::ranges::any_of(found, &Size::is_unknown)) {
    return unsupported("the value of {} is not known", detail::quote(name));
  }
  return found;
}

WEFT_INLINE Result<std::int64_t> Call::dim(std::string_view name, std::int64_t rank) {
  return detail::normalise_dim(edit(name), name, rank);
}

WEFT_INLINE Result<std::vector<std::int64_t>> Call::dims(std::string_view name, std::int64_t rank) {
  std::vector<std::int64_t> found;
  if (!has(name)) return found;
  Status status;
  edit(name).for_each_leaf([&](Arg& item) {
    const Result<std::int64_t> d = detail::normalise_dim(item, name, rank);
    if (!d) status = d.error();
    if (d && std::ranges::find(found, *d) != found.end()) status = invalid("dimension {} is named twice", *d);
    if (status) found.push_back(*d);
  });
  WEFT_TRY(status);
  return found;
}

WEFT_INLINE Arg& Call::edit(std::string_view name) {
  const std::optional<std::size_t> index = index_of(name);
  return index ? args_[*index] : ignored_;
}

WEFT_INLINE Device Call::device() const {
  for (const TensorMeta* operand : tensors_) {
    if (operand->rank() > 0 || operand->device != Device{}) return operand->device;
  }
  return {};
}

WEFT_INLINE Status Call::result(TensorMeta meta) {
  if (!all_have_layouts_) meta.layout.reset();
  return exact_result(std::move(meta));
}

WEFT_INLINE Status Call::exact_result(Type type, Aliasing aliasing, Value base) {
  if (type.tensor()) WEFT_TRY(detail::check_meta(*type.tensor()));
  inferred_.results.push_back({std::move(type), aliasing, base});
  return {};
}

WEFT_INLINE Status Call::varying_result(DType dtype, Sizes sizes) {
  WEFT_TRY(result(dtype, std::move(sizes)));
  inferred_.results.back().varies = true;
  return {};
}

WEFT_INLINE Status Call::view(TensorMeta meta, Aliasing aliasing) {
  if (args_.empty() || !args_[0].get<Value>()) return invalid("a view needs a value as the first argument");
  return exact_result(std::move(meta), aliasing, *args_[0].get<Value>());
}

WEFT_INLINE void Call::set_written(std::string_view name) {
  if (const std::optional<std::size_t> index = index_of(name)) inferred_.written.push_back(*index);
}

WEFT_INLINE void Call::fail(Error error) const {
  if (status_) status_ = std::move(error);
}

WEFT_INLINE std::optional<std::size_t> Call::index_of(std::string_view name) const {
  const std::optional<std::size_t> index = op_.param_index(name);
  if (index) return index;
  std::vector<std::string_view> names;
  names.reserve(op_.params.size());
  for (const Param& param : op_.params) names.emplace_back(param.name);
  fail(invalid("inference asks for {}, which is not a parameter{}", detail::quote(name),
               detail::suggestion(name, names)));
  return std::nullopt;
}

WEFT_INLINE Result<Inferred> infer(const OpDef& op, std::vector<Arg>& args, TypeOf type_of) {
  return detail::infer_call(op, args, type_of, {});
}

WEFT_INLINE Result<Inferred> infer(const OpDef& op, std::vector<Arg>& args) {
  return infer(op, args, [](Value value) -> const Type& { return value.type(); });
}

}  // namespace weft::inline v1
