#pragma once

#include "weft/detail/ir/schema.hpp"
#include "weft/ir/context.hpp"

namespace weft::inline v1 {

WEFT_INLINE Status Context::add_op(std::string_view schema, OpDef op) {
  WEFT_TRY(detail::parse_schema(schema, op));
  if (!op.infer) return invalid("{} has no inference", op.name);
  WEFT_TRY(detail::check_role(op));
  op.ordered |= op.barrier;
  if (!op.decompose) op.decompose = op.lower;
  if (!op.clone_list.empty() && !op.param_index(op.clone_list))
    return invalid("{}: its clone_list {} is not a parameter", op.name, detail::quote(op.clone_list));
  const std::string name = op.name;
  return add_name(name, std::make_shared<const OpDef>(std::move(op)));
}

WEFT_INLINE Status Context::add_fallback_op(std::string_view schema, OpDef op) {
  const std::string name = detail::Scanner(schema).name();
  if (find_op(name)) return {};
  WEFT_TRY(add_op(schema, std::move(op)));
  fallbacks_.emplace(name, ops_.at(name));
  return {};
}

WEFT_INLINE Status Context::add_synonym(const std::string& name, std::string_view op_name) {
  const auto found = ops_.find(op_name);
  return found == ops_.end() ? invalid("there is no op {}", op_name) : add_name(name, found->second);
}

WEFT_INLINE const OpDef* Context::find_op(std::string_view name) const {
  const auto found = ops_.find(name);
  return found == ops_.end() ? nullptr : found->second.get();
}

WEFT_INLINE Result<const OpDef*> Context::op(std::string_view name) const {
  if (const OpDef* found = find_op(name)) return found;
  const std::vector<std::string_view> names = op_names();
  std::vector<std::string_view> overloads = names;
  const std::string prefix = std::string(name) + ".";
  std::erase_if(overloads, [&](std::string_view other) { return !other.starts_with(prefix); });
  constexpr std::size_t max_overloads = 12;  // With more matches than this, `name` is a whole namespace.
  if (!overloads.empty() && overloads.size() <= max_overloads)
    return invalid("there is no op {}; name an overload: {}", detail::quote(name), detail::join(overloads));
  // PyTorch prints an op as "torch.ops.aten.relu.default".
  std::string_view bare = name.substr(name.starts_with("torch.ops.") ? 10 : 0);
  if (bare.ends_with(".default")) bare.remove_suffix(8);
  return invalid("there is no op {}{}", detail::quote(name), detail::suggestion(bare, names));
}

WEFT_INLINE std::vector<std::string_view> Context::op_names() const {
  std::vector<std::string_view> names;
  names.reserve(ops_.size());
  for (const auto& [name, op] : ops_) names.emplace_back(name);
  return names;
}

WEFT_INLINE Status Context::add_name(const std::string& name, std::shared_ptr<const OpDef> op) {
  const auto fallback = fallbacks_.find(name);
  if (fallback != fallbacks_.end() && fallback->second.get() == find_op(name)) ops_.erase(name);
  if (!ops_.emplace(name, std::move(op)).second) return invalid("the op {} is already registered", name);
  return {};
}

}  // namespace weft::inline v1
