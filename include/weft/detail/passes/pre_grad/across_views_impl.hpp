#pragma once

#include "weft/detail/passes/fusion/products.hpp"
#include "weft/passes/pre_grad/across_views.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// The views through which a value comes from its source, none of which anything else reads.
class ViewChain {
 public:
  explicit ViewChain(Value end) : source_(end) {
    for (; views_.size() < max_view_steps && is_plain_view(source_); source_ = views_.back().operand(0))
      views_.push_back(source_.producer());
  }

  Value source() const { return source_; }
  bool empty() const { return views_.empty(); }

  /// The same views of another source.
  Value replay(Rewrite& rw, Value x) const {
    for (auto view = views_.rbegin(); view != views_.rend(); ++view) x = rw(view->op().name, args_with_input(*view, x));
    return x;
  }

 private:
  /// Not a bit cast, a detach or one that addresses the storage.
  static bool is_plain_view(Value value) {
    const Node node = value.producer();
    return node && node.op().family == OpFamily::view && node.op().differentiable && !node.op().returns_list &&
           node.layout_use() < LayoutUse::opaque && value.data_use_count() == 1;
  }

  Value source_;
  std::vector<Node> views_;
};

/// Whether a fused op could take the activation in, were it to follow `part` directly.
inline bool has_epilogue(const Rewrite& rw, Value part) {
  const Node node = before_reshapes(part).producer();
  const bool can_group = node.is("aten.linear") || is_core_product(node) || node.has_role(OpRole::layer_norm);
  return can_group && part.data_use_count() == 1 && rw.can_emit(fused::grouped_linear_with_epilogue);
}

/// It leaves a cat from `first_new` on alone, or in a nest each activation would sink through all the cats before it.
inline void sink_activation(Node activation, Rewrite& rw, bool only_into_epilogues, std::size_t first_new) {
  const ViewChain views(activation.operand(0));
  const Node cat = views.source().producer();
  if (!cat.has_role(OpRole::cat) || cat.result().id().index >= first_new) return;
  const auto is_welcome = [&](Value part) { return !only_into_epilogues || has_epilogue(rw, part); };
  if (!is_welcome(cat.operand(0))) return;  // Only a cat's sole user can afford to look at all its parts.
  if (cat.result().data_use_count() > 1) return rw.decline("{} has other users", describe(cat.result()));
  Values parts = cat.operands();
  if (!std::ranges::all_of(parts, is_welcome)) return;
  for (Value& part : parts) {
    if (part.dtype() != cat.result().dtype()) return rw.decline("the cat promotes {}", describe(part));
    part = rw(activation.op().name, {part});
  }
  rw.replace(activation, views.replay(rw, rw.cat(parts, dim_of(cat))));
}

inline void lift_quantize(const Match& match, Rewrite& rw) {
  const Node quantize = match.root();
  const ViewChain views(match["x"]);
  if (views.empty()) return;
  if (!surely(less_equal(views.source().meta().numel(), match["x"].meta().numel())))
    return rw.decline("the views leave out elements, which would then be quantised too");
  rw.replace(quantize, views.replay(rw, rw(quantize.op().name, args_with_input(quantize, views.source()))));
}

}  // namespace detail

WEFT_INLINE Pass sink_cat_after_pointwise() {
  const auto run = [](PassContext& pass) {
    const bool only_into_epilogues = pass.option<bool>("only_into_epilogues");
    return detail::repeat_sweep(pass.rewriter.graph(), [&](std::size_t first_new) {
      const auto rule = [&](const Match& m, Rewrite& rw) {
        detail::sink_activation(m.root(), rw, only_into_epilogues, first_new);
      };
      return apply_rules(pass.rewriter, {{pattern::one_of({"aten.relu", "aten.tanh"}), rule}});
    });
  };
  return {.name = "sink_cat_after_pointwise",
          .description = "a relu or tanh of a cat moves onto its parts",
          .run = run,
          .options = {{"only_into_epilogues", false,
                       "an activation moves only if a fused op could then apply it to every part"}},
          .may_not_pay = true,
          .hides_private_writes = true};
}

WEFT_INLINE Pass quant_lift_up() {
  const std::string op = "quantized_decomposed.quantize_per_tensor";
  return rule_pass("quant_lift_up", Stage::pre_grad, "quantize_per_tensor moves above views, next to its producer",
                   {{pattern::one_of({op, op + ".tensor", op + ".tensor2"}, {"x"}), detail::lift_quantize}});
}

}  // namespace weft::inline v1::passes
