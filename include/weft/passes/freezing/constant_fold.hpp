// Replaces nodes on constants with their results. A view becomes another layout on the same bytes, so it needs no
// evaluator and copies nothing.
#pragma once

#include <string>

#include "weft/ir/print.hpp"
#include "weft/pass/pass.hpp"
#include "weft/passes/freezing/folder.hpp"

namespace weft::inline v1 {
namespace detail {

/// "layers.0.weight.stack": the first weight that went in, and what was done to it.
inline std::string folded_name(Node node) {
  for (const Value operand : node.operands()) {
    if (!operand.input() || operand.input()->kind == InputKind::user) continue;
    const std::string& origin = operand.input()->target;
    return origin.size() > long_name ? origin : origin + "." + short_name(node.op());
  }
  return short_name(node.op());
}

/// Whether all that the node reads is a constant input by now, and all that it makes could be one.
inline bool is_ready_to_fold(Node node, const Rewrite& rw) {
  if (!node.op().is_known() || node.effects().any() || node.result_count() == 0) return false;
  for (std::size_t i = 0; i < node.operand_count(); ++i) {
    const Value operand = node.operand(i);
    if (node.access(i) == Access::metadata ? !is_static(operand.meta()) : !operand.input() || !rw.is_constant(operand))
      return false;
  }
  return has_static_results(node);
}

inline Result<std::vector<Bytes>> folded_data(Node node, const Rewrite& rw, const PassContext& pass) {
  std::vector<Bytes> operands;
  double bytes_in = 0, bytes_out = 0;
  for (std::size_t i = 0; i < node.operand_count(); ++i) {
    const Value operand = node.operand(i);
    const bool read = node.access(i) != Access::metadata;
    operands.push_back(read ? rw.data(operand) : Bytes());
    if (read && !operands.back()) return unsupported("{} has no data", describe(operand));
    if (read) bytes_in += std::min(estimated_bytes(operand), static_cast<double>(operands.back().size()));
  }
  for (const Value result : node.results()) bytes_out += estimated_bytes(result);
  const auto option = [&](std::string_view name) { return static_cast<double>(pass.option<std::int64_t>(name)); };
  if (!only_views(node) && bytes_out > std::max(option("small_bytes"), option("max_growth") * bytes_in)) {
    return unsupported("the result would take {} bytes, and its inputs take {}", bytes_out, bytes_in);
  }
  return evaluate_node(node, operands, pass.evaluator);
}

inline void fold(Node node, Rewrite& rw, const PassContext& pass) {
  if (!is_ready_to_fold(node, rw)) return;
  const Result<std::vector<Bytes>> data = folded_data(node, rw, pass);
  if (!data) return rw.decline("{}", data.error().message);
  const std::string name = folded_name(node);
  for (std::size_t i = 0; i < node.result_count(); ++i)
    rw.replace(node.result(i), add_constant(rw, name, node.result(i).meta(), (*data)[i]));
}

}  // namespace detail

namespace passes {

inline Pass constant_fold() {
  Pass made{"constant_fold", Stage::freezing, "nodes on constants are replaced with their results"};
  made.options = {{"max_growth", 4, "a result may take this many times the bytes of its inputs"},
                  {"small_bytes", 1 << 16, "a result of at most this many bytes is always folded"}};
  made.run = [](PassContext& pass) {
    const auto rule = [&](const Match& match, Rewrite& rw) { detail::fold(match.root(), rw, pass); };
    return apply_rules(pass.rewriter, {{pattern::any(), rule}});
  };
  return made;
}

}  // namespace passes
}  // namespace weft::inline v1
