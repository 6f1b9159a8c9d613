#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ir/op.hpp"

namespace weft::inline v1 {

/// Owns the op table and the other registries. It starts empty and is filled by explicit calls, such as
/// `register_standard_ops`, because linkers drop self-registering objects. It must outlive its graphs.
class Context {
 public:
  Context() = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// Adds an op. The schema gives its name and parameters, and `op` the rest, of which `infer` is mandatory.
  Status add_op(std::string_view schema, OpDef op) {
    WEFT_TRY(detail::parse_schema(schema, op));
    if (!op.infer) return invalid("{} has no inference", op.name);
    if (!op.clone_list.empty() && !op.param_index(op.clone_list))
      return invalid("{}: its clone_list {} is no parameter", op.name, detail::quote(op.clone_list));
    const std::string name = op.name;
    return add_name(name, std::make_shared<const OpDef>(std::move(op)));
  }

  /// The same, but the op gives way to any other of its name, whether that is added before or after. Ops that weft
  /// learns in a later release come this way, so that a host which defined them itself goes on working.
  Status add_fallback_op(std::string_view schema, OpDef op) {
    const std::string name = detail::Scanner(schema).name();
    if (find_op(name)) return {};
    WEFT_TRY(add_op(schema, std::move(op)));
    fallbacks_.emplace(name, ops_.at(name));
    return {};
  }

  /// Makes `name` another spelling of an op, so that passes see only one.
  Status add_synonym(const std::string& name, std::string_view op_name) {
    const auto found = ops_.find(op_name);
    return found == ops_.end() ? invalid("there is no op {}", op_name) : add_name(name, found->second);
  }

  /// Null if there is none.
  const OpDef* find_op(std::string_view name) const {
    const auto found = ops_.find(name);
    return found == ops_.end() ? nullptr : found->second.get();
  }

  Result<const OpDef*> op(std::string_view name) const {
    if (const OpDef* found = find_op(name)) return found;
    const std::vector<std::string_view> names = op_names();
    std::vector<std::string_view> overloads;
    std::ranges::copy_if(
        names, std::back_inserter(overloads),
        [prefix = std::string(name) + "."](std::string_view other) { return other.starts_with(prefix); });
    constexpr std::size_t most_overloads = 12;  // More than that are a whole namespace.
    if (!overloads.empty() && overloads.size() <= most_overloads)
      return invalid("there is no op {}; name an overload: {}", detail::quote(name), detail::join(overloads));
    // PyTorch prints an op as "torch.ops.aten.relu.default".
    std::string_view bare = name.substr(name.starts_with("torch.ops.") ? 10 : 0);
    if (bare.ends_with(".default")) bare.remove_suffix(8);
    return invalid("there is no op {}{}", detail::quote(name), detail::suggestion(bare, names));
  }

  /// Sorted, synonyms included.
  std::vector<std::string_view> op_names() const {
    std::vector<std::string_view> names;
    names.reserve(ops_.size());
    for (const auto& [name, op] : ops_) names.emplace_back(name);
    return names;
  }

  /// This context's one `Registry`, which is known by its static `registry_name`. Later layers keep theirs here.
  template <class Registry>
  Registry& registry() {
    std::shared_ptr<void>& slot = registries_[Registry::registry_name];
    if (!slot) slot = std::make_shared<Registry>();
    return *static_cast<Registry*>(slot.get());
  }

  template <class Registry>
  const Registry& registry() const {
    static const Registry empty;
    const auto found = registries_.find(Registry::registry_name);
    return found == registries_.end() ? empty : *static_cast<const Registry*>(found->second.get());
  }

 private:
  Status add_name(const std::string& name, std::shared_ptr<const OpDef> op) {
    const auto fallback = fallbacks_.find(name);
    if (fallback != fallbacks_.end() && fallback->second.get() == find_op(name)) ops_.erase(name);
    if (!ops_.emplace(name, std::move(op)).second) return invalid("the op {} is already registered", name);
    return {};
  }

  std::map<std::string, std::shared_ptr<const OpDef>, std::less<>> ops_;
  /// They stay alive when they give way, since a graph may have nodes of them.
  std::map<std::string, std::shared_ptr<const OpDef>> fallbacks_;
  std::map<std::string_view, std::shared_ptr<void>> registries_;
};

}  // namespace weft::inline v1
