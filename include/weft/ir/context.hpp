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
  Status add_op(std::string_view schema, OpDef op);

  /// The same, but the op gives way to any other of its name, whether that is added before or after. Ops that weft
  /// learns in a later release come this way, so that a host which defined them itself goes on working.
  Status add_fallback_op(std::string_view schema, OpDef op);

  /// Makes `name` another spelling of an op, so that passes see only one.
  Status add_synonym(const std::string& name, std::string_view op_name);

  /// Null if there is none.
  const OpDef* find_op(std::string_view name) const;

  Result<const OpDef*> op(std::string_view name) const;

  /// Sorted, synonyms included.
  std::vector<std::string_view> op_names() const;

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
  Status add_name(const std::string& name, std::shared_ptr<const OpDef> op);

  std::map<std::string, std::shared_ptr<const OpDef>, std::less<>> ops_;
  /// They stay alive when they give way, since a graph may have nodes of them.
  std::map<std::string, std::shared_ptr<const OpDef>> fallbacks_;
  std::map<std::string_view, std::shared_ptr<void>> registries_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/context_impl.hpp"
#endif
