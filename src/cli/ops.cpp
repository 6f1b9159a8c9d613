// The command `ops`, which lists the op table.
#include "cli/commands.hpp"
#include "exec/cuda/tables.hpp"
#include "exec/dispatch/dispatch.hpp"
#include "io/json.hpp"
#include "weft/detail/ir/printer.hpp"
#include "weft/detail/ir/schema.hpp"
#include "weft/ops/batch_rule.hpp"

namespace weft::cli {
namespace {

using Words = std::vector<std::string>;

std::string kind_name(const Param& param) {
  return std::string(detail::param_kind_names[static_cast<std::size_t>(param.kind)]);
}

/// Returns a default as a schema spells it, which differs from the text form in its keywords and its quotes.
std::string default_text(const Arg& value) {
  if (value.is_none()) return "None";
  if (value.get<bool>()) return *value.get<bool>() ? "True" : "False";
  if (value.get<Arg::List>()) return "[" + detail::join(value.items(), default_text) + "]";
  if (value.get<MemoryFormat>()) return "contiguous";
  return value.get<std::string>() ? "'" + *value.get<std::string>() + "'" : detail::literal_text(value);
}

/// Returns a schema from which `Context::add_op` would make the same parameters.
std::string schema_of(std::string_view name, const OpDef& op) {
  const auto text_of = [](const Param& param) {
    const std::string length = param.broadcast_length > 0 ? std::to_string(param.broadcast_length) : "";
    return fmt::format("{}{}{}{} {}{}", kind_name(param), param.written ? "!" : "",
                       param.list ? "[" + length + "]" : "", param.optional ? "?" : "", param.name,
                       param.fallback ? "=" + default_text(*param.fallback) : "");
  };
  return fmt::format("{}({})", name, detail::join(op.params, text_of));
}

Words traits_of(std::string_view name, const OpDef& op) {
  constexpr std::array families{"",          "pointwise", "view",    "copy",   "gemm",
                                "reduction", "window",    "factory", "scalar", "region"};
  static_assert(families.size() == static_cast<std::size_t>(OpFamily::region) + 1);
  const std::pair<const char*, bool> traits[] = {
      {families[static_cast<std::size_t>(op.family)], op.family != OpFamily::other},
      {"synonym", name != op.name},
      {"fused", op.is_fused()},
      {"decomposition", op.decompose != nullptr},
      {"writes", std::ranges::any_of(op.params, &Param::written)},
      {"ordered", op.ordered},
      {"barrier", op.barrier},
      {"reshapes", op.reshapes},
      {"commutative", op.is_commutative != nullptr},
      {"cheap", op.is_cheap},
      {"no_gradient", !op.differentiable}};
  Words words;
  for (const auto& [word, holds] : traits) {
    if (holds) words.emplace_back(word);
  }
  return words;
}

Words kernels_of(const Context& context, const OpDef& op) {
  Words words;
  if (detail::has_kernel(context, op)) words.emplace_back("reference");
  if (detail::has_tuned_kernel(context, op)) words.emplace_back("cpu");
  if (detail::gpu::has_kernel(context, op)) words.emplace_back("cuda");
  return words;
}

detail::Json params_as_json(const OpDef& op) {
  detail::Json params = detail::Json::array();
  for (const Param& param : op.params) {
    params.push_back({{"name", param.name},
                      {"kind", kind_name(param)},
                      {"optional", param.optional},
                      {"list", param.list},
                      {"written", param.written},
                      {"has_default", param.fallback.has_value()}});
  }
  return params;
}

}  // namespace

Status list_ops(const Context& context, bool as_json) {
  Words lines;
  for (const std::string_view name : context.op_names()) {
    const OpDef& op = *context.find_op(name);
    const std::string schema = schema_of(name, op);
    const Words traits = traits_of(name, op), kernels = kernels_of(context, op);
    const bool has_batch_rule = batch_rule(op) != nullptr;
    if (as_json) {
      lines.push_back(detail::Json{{"name", name},
                                   {"schema", schema},
                                   {"traits", traits},
                                   {"batch_rule", has_batch_rule},
                                   {"kernels", kernels},
                                   {"params", params_as_json(op)}}
                          .dump());
    } else {
      const auto listed = [](const Words& words) { return words.empty() ? "none" : detail::join(words); };
      lines.push_back(fmt::format("{}\n    traits: {}; batch rule: {}; kernels: {}", schema, listed(traits),
                                  has_batch_rule ? "yes" : "no", listed(kernels)));
    }
  }
  const std::string text = detail::join(lines, std::identity(), as_json ? ",\n" : "\n");
  fmt::print("{}\n", as_json ? "[\n" + text + "\n]" : text);
  return {};
}

}  // namespace weft::cli
