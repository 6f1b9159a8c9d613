// A `Context` holds the definitions that graphs and pipelines look up by name, such as ops and passes.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ir/op.hpp"

namespace weft::inline v1 {

/// Owns the op table and the other registries. A context must outlive its graphs.
///
/// A context starts empty and is filled by explicit calls, such as `register_standard_ops`, because linkers drop
/// self-registering objects.
class Context {
 public:
  /// Makes a context without any ops.
  Context() = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// Adds an op. `schema` gives the op's name and parameters, in the syntax that weft/ir/op.hpp describes, and `op`
  /// gives the rest of the definition.
  ///
  /// Fails if the schema is malformed, if `OpDef::infer` is null, or if the name is taken by anything but a fallback
  /// op. Also fails if the op lacks a parameter that its role or its `OpDef::clone_list` names, or has a reserved role.
  Status add_op(std::string_view schema, OpDef op);

  /// Adds an op as `add_op` does, but as a fallback: any other op of the same name takes precedence, whether that op is
  /// added earlier or later. Ops that are new in a release of weft are added as fallbacks, so that a host which already
  /// defines them goes on working.
  Status add_fallback_op(std::string_view schema, OpDef op);

  /// Makes `name` a second name for the op `op_name`. Nodes that are made under either name have the same `OpDef`, so
  /// passes see only one op. Fails if there is no op `op_name`, or if `name` is taken by anything but a fallback op.
  Status add_synonym(const std::string& name, std::string_view op_name);

  /// Returns the op with this name, or null if there is none.
  const OpDef* find_op(std::string_view name) const;

  /// Returns the op with this name, or an error that suggests similar names.
  Result<const OpDef*> op(std::string_view name) const;

  /// Returns the names of all ops, synonyms included, in sorted order.
  std::vector<std::string_view> op_names() const;

  /// Returns this context's instance of `Registry`, which is default-constructed on first use. Later layers keep their
  /// registries here, as in `context.registry<PassRegistry>()`.
  ///
  /// `Registry` must have a static member `registry_name`, whose text no other registry type uses.
  template <class Registry>
  Registry& registry() {
    std::shared_ptr<void>& slot = registries_[Registry::registry_name];
    if (!slot) slot = std::make_shared<Registry>();
    return *static_cast<Registry*>(slot.get());
  }

  /// Returns this context's instance of `Registry`, or an empty registry if the context has no instance yet.
  template <class Registry>
  const Registry& registry() const {
    static const Registry empty;
    const auto found = registries_.find(Registry::registry_name);
    return found == registries_.end() ? empty : *static_cast<const Registry*>(found->second.get());
  }

 private:
  Status add_name(const std::string& name, std::shared_ptr<const OpDef> op);

  std::map<std::string, std::shared_ptr<const OpDef>, std::less<>> ops_;
  /// Keeps each fallback op alive after another op has taken its name, since a graph may have nodes that call it.
  std::map<std::string, std::shared_ptr<const OpDef>> fallbacks_;
  std::map<std::string_view, std::shared_ptr<void>> registries_;
};

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/context_impl.hpp"
#endif
