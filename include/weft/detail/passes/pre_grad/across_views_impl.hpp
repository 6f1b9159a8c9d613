#pragma once

#include "weft/detail/passes/fusion/products.hpp"
#include "weft/passes/pre_grad/across_views.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// The chain of views that leads from a source to the value `end`. The result of each view has only one reader.
class ViewChain {
 public:
  explicit ViewChain(Value end) : source_(end) {
    for (; views_.size() < max_view_steps && is_plain_view(source_); source_ = views_.back().operand(0))
      views_.push_back(source_.producer());
  }

  Value source() const { return source_; }
  bool empty() const { return views_.empty(); }

  /// Applies the chain's views to `x` in place of the source, and returns the last result.
  Value replay(Rewrite& rw, Value x) const {
    for (auto view = views_.rbegin(); view != views_.rend(); ++view) x = rw(view->op().name, args_with_input(*view, x));
    return x;
  }

 private:
  /// Returns whether `value` has one reader and is the result of a view that an elementwise op can cross. That excludes
  /// bit casts, `detach`, views that return a list, and views that address the storage.
  static bool is_plain_view(Value value) {
    const Node node = value.producer();
    return node && node.op().family == OpFamily::view && node.op().differentiable && !node.op().returns_list &&
           node.layout_use() < LayoutUse::opaque && value.data_use_count() == 1;
  }

  Value source_;
  std::vector<Node> views_;
};

/// Returns whether the producer of `part` could become a fused op that also applies an activation to `part`.
inline bool can_take_epilogue(const Rewrite& rw, Value part) {
  const Node node = before_reshapes(part).producer();
  const bool can_group = node.is("aten.linear") || is_core_product(node) || node.has_role(OpRole::layer_norm);
  return can_group && part.data_use_count() == 1 && rw.can_emit(fused::grouped_linear_with_epilogue);
}

/// f(view(cat(x_i))) = view(cat(f(x_i))), where f is an activation
///
/// The rule skips a cat that the current sweep has built, whose result has an index of `first_new` or more. Otherwise,
/// in a nest of cats and activations, each activation would sink through all the cats before it.
inline void sink_activation(const Match& match, Rewrite& rw, bool only_into_epilogues, std::size_t first_new) {
  const Node activation = match.root();
  const ViewChain views(match["x"]);
  const Node cat = views.source().producer();
  if (!cat.has_role(OpRole::cat) || cat.result().id().index >= first_new) return;
  const auto accepts = [&](Value part) { return !only_into_epilogues || can_take_epilogue(rw, part); };
  // Only the first part is checked until the cat is known to have a single user. If each of many users checked all
  // parts, the time would be quadratic.
  if (!accepts(cat.operand(0))) return;
  if (cat.result().data_use_count() > 1) return rw.decline("{} has other users", describe(cat.result()));
  if (is_quantized(cat)) return rw.decline("{} is quantised", describe(cat));
  Values parts = cat.operands();
  if (!std::ranges::all_of(parts, accepts)) return;
  for (Value& part : parts) {
    if (part.dtype() != cat.result().dtype()) return rw.decline("the cat changes the dtype of {}", describe(part));
    part = rw(activation.op().name, {part});
  }
  rw.replace(activation, views.replay(rw, rw.cat(parts, dim_of(cat))));
}

/// quantize(view(x)) = view(quantize(x))
inline void lift_quantize(const Match& match, Rewrite& rw) {
  const Node quantize = match.root();
  const ViewChain views(match["x"]);
  if (views.empty()) return;
  // In core ATen a linear is a product between two reshapes, and a back end looks for all three nodes.
  if (const Node source = views.source().producer(); is_core_product(source) && is_quantized(source)) return;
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
        detail::sink_activation(m, rw, only_into_epilogues, first_new);
      };
      return apply_rules(pass.rewriter, {{pattern::one_of({"aten.relu", "aten.tanh"}, {"x"}), rule}});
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
  return rule_pass("quant_lift_up", Stage::pre_grad,
                   "quantize_per_tensor moves above views, next to the op that computes its input",
                   {{pattern::one_of({op, op + ".tensor", op + ".tensor2"}, {"x"}), detail::lift_quantize}});
}

}  // namespace weft::inline v1::passes
