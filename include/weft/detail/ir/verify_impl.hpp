#pragma once

#include "weft/detail/ir/inference.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1 {
namespace detail {

/// Checks that inference still agrees with the result types and the aliasing that the node stores.
inline Status verify_results(Node node) {
  if (!node.op().is_known()) return {};
  WEFT_ASSIGN(const Inferred inferred, infer_again(node));
  if (inferred.results.size() != node.result_count()) return invalid("the node has the wrong number of results");
  for (std::size_t i = 0; i < node.result_count(); ++i) {
    const auto& [type, aliasing, base, varies] = inferred.results[i];
    if (varies) continue;
    const Value result = node.result(i);
    if (types_conflict(type, result.type()) ||
        (node.layout_use() < LayoutUse::opaque && strides_conflict(type, result.type()))) {
      return invalid("result {} is recorded as {}, but is {} by inference", i, to_string(result.type()),
                     to_string(type));
    }
    if (aliasing == Aliasing::view && result.aliasing() == Aliasing::fresh) {
      return invalid("result {} is recorded as a new tensor, but is a view by inference", i);
    }
  }
  return {};
}

/// Checks that the twins which `op` names exist. `Context::add_op` cannot check this, because a twin may be registered
/// after the op that names it.
inline Status verify_twins(const Context& context, const OpDef& op) {
  const std::pair<const char*, const std::string&> twins[] = {{"in_place_twin", op.in_place_twin},
                                                              {"functional_twin", op.functional_twin},
                                                              {"scatter_twin", op.scatter_twin},
                                                              {"view_twin", op.view_twin}};
  for (const auto& [trait, name] : twins) {
    if (!name.empty() && !context.find_op(name)) return context.op(name).error().at(trait);
  }
  return {};
}

inline Status verify_subgraphs(const Graph& graph, Node node) {
  if (node.op().is_known() && node.op().family != OpFamily::region) return {};
  for (const Arg& arg : node.args()) {
    if (!arg.get<Subgraph>()) continue;
    const Graph& body = **arg.get<Subgraph>();
    if (body.symbols() != graph.symbols()) return invalid("its subgraph does not share the graph's symbol table");
    WEFT_TRY(verify(body));
  }
  return {};
}

}  // namespace detail

WEFT_INLINE std::string describe(Value value) {
  if (value.name().empty()) return fmt::format("%{}", value.id().index);
  return "%" + (detail::is_identifier(value.name()) ? value.name() : detail::quote(value.name()));
}

WEFT_INLINE std::string to_string(const Source& source) {
  const std::string line = source.file.empty() ? "" : fmt::format("{}:{}", source.file, source.line);
  return line + (line.empty() || source.module.empty() ? "" : ", ") + source.module;
}

WEFT_INLINE std::string describe(Node node) {
  std::string text = (node.result_count() > 0 ? describe(node.result()) + " = " : "") + node.op().name;
  return node.location().empty() ? text : text + " (" + to_string(node.location().front()) + ")";
}

WEFT_INLINE Status verify(const Graph& graph) {
  WEFT_TRY(graph.status());
  std::unordered_set<const OpDef*> ops;
  SideTable<ValueId, bool> defined;
  SideTable<ValueId, std::size_t> uses;
  Values all = graph.inputs();
  for (const Value input : all) defined[input] = true;
  const auto use = [&](Value value) -> Status {
    ++uses[value];
    return defined.get(value) ? Status() : invalid("{} is used before it is defined", describe(value));
  };
  const auto check_node = [&](Node node) -> Status {
    if (node.next() && !node.is_before(node.next()))
      return invalid("the order labels do not match the order of the nodes");
    for (const Value operand : node.operands()) WEFT_TRY(use(operand));
    if (ops.insert(&node.op()).second) WEFT_TRY(detail::verify_twins(graph.context(), node.op()));
    WEFT_TRY(detail::verify_results(node));
    return detail::verify_subgraphs(graph, node);
  };

  for (Node node = graph.first_node(); node; node = node.next()) {
    if (const Status status = check_node(node); !status) return status.error().at(describe(node));
    for (const Value result : node.results()) defined[all.emplace_back(result)] = true;
  }
  for (const Output& output : graph.outputs()) {
    for (const Value value : {output.value.value_or(Value()), output.target}) {
      if (const Status status = value ? use(value) : Status(); !status) return status.error().at("output");
    }
  }
  for (const Value value : all) {
    if (value.use_count() != uses.get(value))
      return invalid("the use list of {} does not match its uses", describe(value));
  }
  return {};
}

namespace pass_helpers {

WEFT_INLINE std::string describe_with_producer(Value value) {
  const bool is_first = value.producer() && value.producer().result() == value;
  return is_first           ? describe(value.producer())
         : value.producer() ? describe(value) + " of " + describe(value.producer())
                            : describe(value);
}

}  // namespace pass_helpers

}  // namespace weft::inline v1
