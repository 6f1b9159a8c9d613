// The reinplace pass, which makes a functional update write its target instead of a copy of the target.
//
// The pass first computes how long each value's memory is live, and then visits the nodes once, in graph order. It
// describes each functional node as a list of updates, each of which would put one result in the memory of one operand,
// the target. An update is legal if no later node and no caller needs the target's old contents, no other node writes
// the target while the result is live, and neither the caller nor autograd could notice the shared storage. A node with
// legal updates is replaced with an in-place call, and from then on each such result and its target count as one
// storage. A write through views therefore needs no rule of its own: once the innermost update is in place, each
// scatter around it finds its source already in position and disappears. After the sweep, the pass simplifies the
// scatters that must still copy, reports why each copy remains, and removes the write-backs (copies into graph inputs)
// whose source is already in position.
//
// These files build the in-place calls, using only the public API:
//
//     reinplace_impl.hpp     the sweep, which decides for each node what is worth doing in place
//     scatter_writes.hpp     scatters, as writes through views
//     forms.hpp              the updates of any other node, and how to find them for `clone` and from an `OpDef`
//     custom_calls.hpp       mutating custom ops, wrapped in `auto_functionalized`
//
// These files implement the public helpers that the pass is written with:
//
//     scatters_impl.hpp      recognises scatters, and merges nests of them
//     in_place_impl.hpp      `InPlaceRewriter`, which decides whether an update is legal, and commits it
//     writable.hpp           the checks that do not depend on later accesses
//     liveness.hpp           program points, and the last use of each value
//     accesses.hpp           the reads and writes of each storage that are still to come, by point and by range
#pragma once

#include "weft/detail/passes/reinplace/custom_calls.hpp"
#include "weft/detail/passes/reinplace/forms.hpp"
#include "weft/detail/passes/reinplace/scatter_writes.hpp"
#include "weft/passes/reinplace/reinplace.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// Whether the node is a batched pointwise op whose result is large enough that allocating it would cost eager PyTorch
/// much. The members' own results were small, so batching has brought that cost about.
inline bool allocates_large_batch(Node node, const PassContext& pass) {
  constexpr double large_bytes = 1 << 17;
  if (node.op().family != OpFamily::pointwise || !is_batched(node) || node.op().in_place_twin.empty()) return false;
  const bool is_eager = pass.option<bool>("batched_pointwise") && !pass.rewriter.can_emit(fused::grouped_pointwise) &&
                        !is_from_functional_archive(pass.rewriter.graph()) && !pass.target->fuses_pointwise();
  return is_eager && (!is_static(node.result().meta()) || estimated_bytes(node.result()) >= large_bytes);
}

/// One run of the pass on one graph.
class Reinplacer {
 public:
  Reinplacer(PassContext& pass, WrittenArguments declared)
      : pass_(pass),
        rewriter_(pass.rewriter),
        storage_(rewriter_.storage()),
        in_place_(rewriter_),
        declared_(std::move(declared)),
        skips_constants_(pass.option<bool>("skip_constants")),
        first_new_node_(rewriter_.graph().checkpoint().nodes) {}

  void run() {
    for (const Node node : rewriter_.graph().nodes()) {
      if (node.is_placed()) visit(node);
    }
    // In reverse order, because the outermost scatter of a nest comes last, and simplifying it absorbs the others.
    for (auto each = remaining_copies_.rbegin(); each != remaining_copies_.rend(); ++each) {
      if (each->node.is_placed()) simplify(*each);
    }
    for (const auto& [node, reason, is_simplified] : remaining_copies_) {
      if (node.is_placed() || is_simplified) rewriter_.policy().declined({&node, 1}, reason);
    }
    explain_write_backs();
    rewriter_.remove_idle_write_backs();
  }

 private:
  /// A copy that the pass could not remove, and the reason to report.
  struct RemainingCopy {
    Node node;
    std::string reason;
    /// Whether to report the copy even if the node is gone, because whatever replaced the node still copies.
    bool is_simplified = false;
  };

  void visit(Node node) {
    if (is_copy_in_place(node)) return visit_copy(node);
    if (node.result_count() == 0 || !node.result(node.result_count() - 1).is_tensor()) return;
    // A later pass will fold this node, which a write would prevent.
    if (skips_constants_ && rewriter_.constness().is_constant(node)) return;
    if (const std::optional<Scatter> scatter = merged_scatter_of(node, storage_)) return visit_scatter(node, *scatter);
    if (node.op().family == OpFamily::pointwise) return visit_pointwise(node);
    if (std::optional<CustomCall> call = CustomCall::of(node)) {
      const Result<InPlaceForm> form = std::move(*call).form(declared_);
      return form ? update_targets(node, *form) : decline(node, form.error().message);
    }
    for (const auto form_of : {twin_form, clone_form, clone_list_form}) {
      if (const std::optional<InPlaceForm> form = form_of(node)) return update_targets(node, *form);
    }
  }

  void decline(Node node, std::string reason) { remaining_copies_.push_back({node, std::move(reason)}); }

  bool attempt(Node node, const std::vector<InPlaceUpdate>& accepted, FunctionRef<void(Rewrite&)> rule) {
    const Status status = in_place_.attempt(node, accepted, rule);
    if (!status) decline(node, status.error().message);
    return static_cast<bool>(status);
  }

  /// Removes a `copy_` whose source already lies in its destination.
  void visit_copy(Node node) {
    const Value destination = node.operand(0);
    if (!storage_.coincide(destination, node.operand(1))) return;
    attempt(node, {}, [&](Rewrite& rw) { rw.replace(node, destination); });
  }

  /// A pointwise op makes no copy, so it runs in place only if that may leave a later scatter or write-back with
  /// nothing to do, or if it would allocate a large batch.
  void visit_pointwise(Node node) {
    if (!in_place_.feeds_write_back(node.result())) return reuse_operand(node);
    const std::optional<InPlaceForm> form = twin_form(node);
    const Node user = sole_user(node.result());
    // A chain of pointwise ops on a tensor with gaps costs more than one final copy into that tensor.
    if (!form || (!is_dense(node.operand(0).meta()) && user && user.op().family == OpFamily::pointwise)) return;
    const Result<InPlaceConditions> conditions = in_place_.check(node, form->updates[0]);
    if (conditions && conditions->is_overwritten && conditions->overlapping.empty())
      return apply(node, *form, {true}, {});
    if (!conditions) pointwise_reasons_[node.result()] = conditions.error().message;
  }

  /// Lets a large batched op write the temporary that it reads. Unless the weights are frozen, that temporary must come
  /// from a product, since autograd does not save the result of a product.
  void reuse_operand(Node node) {
    if (!allocates_large_batch(node, pass_) || in_place_.is_output(node.result())) return;
    std::optional<InPlaceForm> form = commuted_form(node);
    if (!form) form = twin_form(node);
    const Value target = form ? node.operand(form->updates[0].operand) : Value();
    if (!target || !is_dense(target.meta())) return;
    const Value source = walk_back(target, [](Value value) { return static_cast<bool>(value.base()); });
    if (!source.producer() ||
        (rewriter_.contract().mode != Mode::frozen && source.producer().op().family != OpFamily::gemm))
      return;
    // An op in place keeps the dtype of its target, even if `.to()` leaves another operand with a wider one.
    if (!rewriter_.follows_module_dtype(target) || !rewriter_.follows_module_dtype(node.result())) return;
    const Result<InPlaceConditions> conditions = in_place_.check(node, form->updates[0]);
    if (conditions && conditions->overlapping.empty()) apply(node, *form, {true}, {});
  }

  /// Replaces a scatter with a write through views of its base, or with the base alone if the source is already in
  /// position. A source that overlaps the written region is cloned first, provided that it is smaller than the base.
  void visit_scatter(Node node, const Scatter& scatter) {
    if (is_empty(scatter.base.meta())) return;
    InPlaceUpdate update{
        scatter.base_operand, node.result(), {is_empty(scatter.region) ? scatter.base.meta() : scatter.region}};
    const bool is_no_op = update.is_no_op = is_source_in_position(scatter, storage_);
    if (!stays_within_base(scatter)) update.decline_reason = "it may write outside " + describe(scatter.base);
    if (!is_no_op && !always_writes(scatter) && !pass_.target->in_place_pays(node))
      update.decline_reason = "a scatter is faster than a write on this target";
    if (const Result<InPlaceConditions> conditions = in_place_.check(node, update); !conditions)
      return decline(node, conditions.error().message);

    const bool shares_origin = storage_.origin_of(scatter.source) == storage_.origin_of(scatter.base);
    const bool overlaps = !is_no_op && (shares_origin ? !are_disjoint(scatter.source.meta(), scatter.region)
                                                      : possibly(storage_.overlap(scatter.source, scatter.base)));
    if (overlaps && estimated_bytes(scatter.source) >= estimated_bytes(scatter.base))
      return decline(node, describe_overlap(scatter.source, scatter.base));
    const bool is_committed = attempt(node, {update}, [&](Rewrite& rw) {
      const Value base = in_place_.writable_view(rw, scatter.base);
      if (!is_no_op) write_through_views(rw, scatter, base, overlaps ? rw.clone(scatter.source) : scatter.source);
      rw.replace(node, base);
    });
    if (is_committed && overlaps)
      remaining_copies_.push_back(
          {node, "the source is copied, because " + describe_overlap(scatter.source, scatter.base), true});
  }

  static std::string describe_overlap(Value operand, Value target) {
    if (operand == target) return describe_with_producer(target) + " is both written and passed as another operand";
    return fmt::format("{} may overlap the written part of {}", describe_with_producer(operand), describe(target));
  }

  /// Checks that the operands that overlap the target may be cloned. The clones must together be smaller than the copy
  /// of the target that they avoid, and the op must not be able to tell a clone from its original.
  static Status check_operand_copies(Node node, const InPlaceForm& form, Value target,
                                     const InPlaceConditions& conditions) {
    double bytes = 0;
    for (const std::size_t index : conditions.overlapping) {
      const Value operand = node.operand(index);
      bytes += estimated_bytes(operand);
      const bool can_copy = form.may_copy_operands && node.access(index) == Access::read &&
                            std::ranges::count(form.updates, index, &InPlaceUpdate::operand) == 0 &&
                            (node.layout_use() < LayoutUse::opaque || is_dense(operand.meta()));
      if (!can_copy || bytes >= estimated_bytes(target)) return unsupported("{}", describe_overlap(operand, target));
    }
    return {};
  }

  /// Checks each update of the form separately, and makes the legal updates in place.
  void update_targets(Node node, const InPlaceForm& form) {
    std::vector<bool> in_place;
    std::set<std::size_t> copied;
    // For the origin of each accepted target, whether a result that will lie there is an output.
    std::map<ValueId, bool> is_returned;
    const std::size_t first_reason = remaining_copies_.size();
    for (const InPlaceUpdate& each : form.updates) {
      const Value target = node.operand(each.operand);
      const bool returned = in_place_.is_output(each.result);
      const auto sibling = is_returned.find(storage_.origin_of(target));
      const auto check_update = [&]() -> Status {
        WEFT_ASSIGN(const InPlaceConditions conditions, in_place_.check(node, each));
        WEFT_TRY(check_operand_copies(node, form, target, conditions));
        if (sibling != is_returned.end() && (returned || sibling->second))
          return unsupported("{} shares its storage with another target, and a result is an output", describe(target));
        copied.insert(conditions.overlapping.begin(), conditions.overlapping.end());
        for (const std::size_t index : conditions.overlapping)
          decline(node, "an operand is copied, because " + describe_overlap(node.operand(index), target));
        return {};
      };
      const Status status = is_empty(target.meta()) ? unsupported("") : check_update();
      in_place.push_back(static_cast<bool>(status));
      if (status) is_returned[storage_.origin_of(target)] |= returned;
      if (!status && !status.error().message.empty()) decline(node, status.error().message);
    }
    if (std::ranges::count(in_place, true) > 0) apply(node, form, in_place, copied);
    for (std::size_t i = first_reason; i < remaining_copies_.size(); ++i) remaining_copies_[i].is_simplified = true;
  }

  /// Commits the updates that `in_place` selects, after cloning the operands whose indices are in `copied`.
  void apply(Node node, const InPlaceForm& form, const std::vector<bool>& in_place,
             const std::set<std::size_t>& copied) {
    std::vector<InPlaceUpdate> accepted;
    std::set<ValueId> written;
    for (std::size_t i = 0; i < in_place.size(); ++i) {
      if (!in_place[i]) continue;
      accepted.push_back(form.updates[i]);
      written.insert(storage_.origin_of(node.operand(form.updates[i].operand)));
    }
    attempt(node, accepted, [&](Rewrite& rw) {
      InPlaceCall call{in_place, node.operands()};
      for (std::size_t i = 0; i < call.operands.size(); ++i) {
        Value& operand = call.operands[i];
        if (copied.contains(i)) {
          operand = rw.clone(operand);
        } else if (written.contains(storage_.origin_of(operand))) {
          operand = in_place_.writable_view(rw, operand);
        }
      }
      if (rw.ok()) form.build(rw, call);
    });
  }

  /// Simplifies a scatter that must still copy its base. Any other node is left alone.
  void simplify(RemainingCopy& copy) {
    const Node node = copy.node;
    const std::optional<Scatter> scatter = merged_scatter_of(node, storage_);
    if (!scatter) return;
    const Value origin = rewriter_.graph()[storage_.origin_of(scatter->base)];
    if (in_place_.is_addressed(node.result()) && !same_elements(origin.meta(), scatter->base.meta())) return;
    const auto rule = [&](Rewrite& rw) { simplify_scatter(node, *scatter, pass_.target->in_place_pays(node), rw); };
    copy.is_simplified = static_cast<bool>(in_place_.attempt_on_copies(node, rule));
  }

  /// Reports why each of the original write-backs that remain still has to copy.
  void explain_write_backs() {
    const auto explain = [&](Value source, Value destination, Node copy = {}) {
      if (storage_.coincide(destination, source)) return;
      const Value origin = rewriter_.graph()[storage_.origin_of(source)];
      std::string reason = fmt::format("the write-back to {} needs a copy, because {} is in different memory",
                                       describe(destination), describe_with_producer(origin));
      if (const auto found = pointwise_reasons_.find(origin); found != pointwise_reasons_.end())
        reason += ": " + found->second;
      const Node subject = copy ? copy : origin.producer();
      rewriter_.policy().declined({&subject, subject ? 1U : 0U}, reason);
    };
    for (Node node = rewriter_.graph().first_node(); node; node = node.next()) {
      if (is_copy_in_place(node) && node.operand(0).input() && node.id().index < first_new_node_)
        explain(node.operand(1), node.operand(0), node);
    }
    for (const Output& output : rewriter_.graph().outputs()) {
      if (output.target) explain(*output.value.get<Value>(), output.target);
    }
  }

  PassContext& pass_;
  Rewriter& rewriter_;
  const StorageAnalysis& storage_;
  InPlaceRewriter in_place_;
  WrittenArguments declared_;
  bool skips_constants_;
  std::size_t first_new_node_;
  std::vector<RemainingCopy> remaining_copies_;
  /// For each pointwise result that could not be computed in place, the reason. A reason is reported only if a
  /// write-back remains because of it.
  std::map<ValueId, std::string> pointwise_reasons_;
};

/// Whether the graph has a copy that the pass might remove. Most graphs have none, and then skip the analyses.
inline bool has_copies(const Graph& graph) {
  for (std::size_t i = 0; i < graph.output_count(); ++i) {
    if (graph.output(i).target) return true;
  }
  for (Node node = graph.first_node(); node; node = node.next()) {
    const OpDef& op = node.op();
    if (op.family == OpFamily::view || op.family == OpFamily::gemm) continue;
    if (op.family == OpFamily::pointwise
            ? node.is("aten.where.self")
            : !op.in_place_twin.empty() || !op.view_twin.empty() || !op.clone_list.empty() || node.is("aten.clone") ||
                  is_copy_in_place(node) || op.name.starts_with("higher_order.auto_functionalized")) {
      return true;
    }
  }
  return false;
}

}  // namespace detail

WEFT_INLINE Pass reinplace() {
  const auto run = [](PassContext& pass) -> Status {
    Result<detail::WrittenArguments> declared =
        detail::parse_written_arguments(pass.option<std::string>("written_arguments"));
    if (!declared) return declared.error().at("written_arguments");
    if (pass.option<bool>("keep_dialect") && pass_helpers::is_from_functional_archive(pass.rewriter.graph())) return {};
    const auto is_large = [&](Node node) { return detail::allocates_large_batch(node, pass); };
    if (detail::has_copies(pass.rewriter.graph()) || std::ranges::any_of(pass.rewriter.graph().nodes(), is_large))
      detail::Reinplacer(pass, *std::move(declared)).run();
    return {};
  };
  return {
      .name = "reinplace",
      .stage = Stage::post_grad,
      .description = "functional updates write their target instead of a copy, and needless write-backs are removed",
      .run = run,
      .options =
          {{"written_arguments", "",
            "the arguments that each op in an auto_functionalized call writes, as in \"lib.op(out), lib.swap(a, b)\""},
           {"keep_dialect", false, "add no in-place ops to a program from a functional archive"},
           {"skip_constants", false,
            "skip nodes that depend only on constants, so that a later constant_fold can fold them"},
           {"batched_pointwise", false,
            "for eager PyTorch, a large batched pointwise op writes the temporary that it reads"}},
      .autograd_safe = false};
}

}  // namespace weft::inline v1::passes
