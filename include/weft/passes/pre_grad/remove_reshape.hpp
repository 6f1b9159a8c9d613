// reshape(reshape(x, a), b) = reshape(x, b), and reshape(x, sizes of x) = x, for any op that only changes the shape.
#pragma once

#include "weft/detail/passes/helpers/reshaping.hpp"
#include "weft/pass/pass.hpp"

namespace weft::inline v1 {
namespace detail {

inline void collapse_reshapes(const Match& match, Rewrite& rw) {
  const Node last = match.root();
  // The last of a chain collapses it, so that no node is made only to be replaced again.
  if (!is_reshape(last) || is_reshape(sole_user(last.result()))) return;
  const auto continues = [](Value value) { return is_reshape(value.producer()) && value.data_use_count() == 1; };
  const Sizes& sizes = last.result().sizes();
  Value source = last.operand(0);
  bool copies = last.result().aliasing() == Aliasing::fresh;
  for (std::size_t i = 0; i < max_view_steps && continues(source); ++i) {
    copies |= source.aliasing() == Aliasing::fresh;
    source = source.producer().operand(0);
  }
  if (source.sizes() == sizes && !continues(source)) return rw.replace(last, source);

  const bool needs_copy = source.meta().layout && !view_layout(source.meta(), sizes);
  if (source == last.operand(0) || (needs_copy && !copies)) return;
  for (const char* given : {"size", "shape"}) {
    if (last.op().reshapes && !last.arg(given).is_none())
      return rw.replace(last, rw.reshape(ready_for_reshape(rw, source, sizes), last.arg(given).items()));
  }
  if (can_spell(sizes, {})) rw.replace(last, spelled_reshape(rw, source, sizes));
}

}  // namespace detail

namespace passes {

inline Pass remove_reshape() {
  const auto run = [](PassContext& pass) {
    const Context& context = pass.rewriter.graph().context();
    std::vector<std::string> ops;
    for (const std::string_view name : context.op_names()) {
      if (const OpDef* op = context.find_op(name); op->reshapes || name == "aten.expand") ops.push_back(op->name);
    }
    return ops.empty() ? Status() : apply_rules(pass.rewriter, {{pattern::one_of(ops), detail::collapse_reshapes}});
  };
  return {"remove_reshape", Stage::pre_grad, "drops reshapes that change nothing, and collapses chains of them", run};
}

}  // namespace passes
}  // namespace weft::inline v1
