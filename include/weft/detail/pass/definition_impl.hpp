#pragma once

#include "weft/detail/support/text.hpp"
#include "weft/pass/definition.hpp"

namespace weft::inline v1 {
namespace detail {

/// Returns the kind of an option's value, worded for an error message.
inline std::string_view option_kind(const Arg& value) {
  if (value.get<bool>()) return "true or false";
  if (value.number()) return value.get<double>() ? "a number" : "a whole number";
  return value.get<std::string>() ? "a string" : "something else";
}

}  // namespace detail

WEFT_INLINE Status PassRegistry::add(Pass pass) {
  if (!pass.run) return invalid("the pass {} has no run function", detail::quote(pass.name));
  if (std::erase(fallbacks_, pass.name) > 0) passes_.erase(std::ranges::find(passes_, pass.name, &Pass::name));
  if (std::ranges::count(passes_, pass.name, &Pass::name) > 0) {
    return invalid("the pass {} is already registered", detail::quote(pass.name));
  }
  passes_.push_back(std::move(pass));
  return {};
}

WEFT_INLINE Status PassRegistry::add_fallback(Pass pass) {
  if (std::ranges::count(passes_, pass.name, &Pass::name) > 0) return {};
  WEFT_TRY(add(std::move(pass)));
  fallbacks_.push_back(passes_.back().name);
  return {};
}

WEFT_INLINE Result<Pass> PassRegistry::find(std::string_view name) const {
  std::vector<std::string_view> names;
  for (const Pass& pass : passes_) {
    if (pass.name == name) return pass;
    names.emplace_back(pass.name);
  }
  return invalid("there is no pass {}{}", detail::quote(name), detail::suggestion(name, names));
}

WEFT_INLINE Result<OptionValues> resolve_options(const Pass& pass, const OptionValues& given) {
  OptionValues values;
  std::vector<std::string_view> names;
  for (const OptionDef& option : pass.options) {
    const auto found = given.find(option.name);
    Arg& value = values[option.name] = found == given.end() ? option.fallback : found->second;
    if (option.fallback.get<double>() && value.get<std::int64_t>()) value = *value.number();
    if (detail::option_kind(value) != detail::option_kind(option.fallback)) {
      return invalid("{}: {} must be {}", pass.name, option.name, detail::option_kind(option.fallback));
    }
    if (value.number().value_or(option.min) < option.min)
      return invalid("{}: {} must be at least {}", pass.name, option.name, option.min);
    names.emplace_back(option.name);
  }
  for (const auto& [name, value] : given) {
    if (values.contains(name) || pass.may_share_name) continue;
    return invalid("{} has no option {}{}", pass.name, detail::quote(name), detail::suggestion(name, names));
  }
  return values;
}

}  // namespace weft::inline v1
