#pragma once

#include "weft/detail/passes/reinplace/custom_calls.hpp"
#include "weft/detail/passes/reinplace/scatter_writes.hpp"
#include "weft/detail/passes/reinplace/twins.hpp"
#include "weft/passes/reinplace/reinplace.hpp"

namespace weft::inline v1::passes {
namespace detail {

class Reinplacer {
 public:
  Reinplacer(PassContext& pass, WrittenArguments declared)
      : pass_(pass),
        rewriter_(pass.rewriter),
        storage_(rewriter_.storage()),
        rewrites_(rewriter_),
        declared_(std::move(declared)),
        skips_constants_(pass.option<bool>("skip_constants")),
        first_new_node_(rewriter_.graph().checkpoint().nodes) {}

  void run() {
    for (const Node node : rewriter_.graph().nodes()) {
      if (node.is_placed()) visit(node);
    }
    // The outermost of a nest comes last, and takes the others along.
    for (auto each = stayed_.rbegin(); each != stayed_.rend(); ++each) {
      if (each->node.is_placed()) simplify(*each);
    }
    for (const auto& [node, reason, is_simplified] : stayed_) {
      if (node.is_placed() || is_simplified) rewriter_.policy().declined({&node, 1}, reason);
    }
    explain_write_backs();
    rewriter_.remove_idle_write_backs();
  }

 private:
  struct Stayed {
    Node node;
    std::string reason;
    /// It has been replaced, but by something that still copies.
    bool is_simplified = false;
  };

  void visit(Node node) {
    if (is_copy_in_place(node)) return visit_copy(node);
    if (node.result_count() == 0 || !node.result(node.result_count() - 1).is_tensor()) return;
    // It is about to be folded, which a write would prevent.
    if (skips_constants_ && rewriter_.constness().is_constant(node)) return;
    if (const std::optional<Scatter> scatter = merged_scatter_of(node, storage_)) return visit_scatter(node, *scatter);
    if (node.op().family == OpFamily::pointwise) return visit_pointwise(node);
    if (std::optional<CustomCall> call = CustomCall::of(node)) {
      const Result<InPlaceForm> form = std::move(*call).form(declared_);
      return form ? update(node, *form) : stay(node, form.error().message);
    }
    for (const auto form_of : {twin_form, clone_form, clone_list_form}) {
      if (const std::optional<InPlaceForm> form = form_of(node)) return update(node, *form);
    }
  }

  void stay(Node node, std::string reason) { stayed_.push_back({node, std::move(reason)}); }

  bool attempt(Node node, const std::vector<InPlaceUpdate>& permitted, FunctionRef<void(Rewrite&)> rule) {
    const Status status = rewrites_.attempt(node, permitted, rule);
    if (!status) stay(node, status.error().message);
    return static_cast<bool>(status);
  }

  /// A write-back of what already lies there.
  void visit_copy(Node node) {
    const Value destination = node.operand(0);
    if (!storage_.coincide(destination, node.operand(1))) return;
    attempt(node, {}, [&](Rewrite& rw) { rw.replace(node, destination); });
  }

  /// It makes no copy, so it is worth writing in place only for the scatter or the write-back that this makes idle.
  void visit_pointwise(Node node) {
    if (!rewrites_.feeds_write_back(node.result())) return;
    const std::optional<InPlaceForm> form = twin_form(node);
    const Node user = sole_user(node.result());
    // Several passes over a tensor with gaps cost more than one copy into it.
    if (!form || (!is_dense(node.operand(0).meta()) && user && user.op().family == OpFamily::pointwise)) return;
    const Result<InPlaceConditions> permit = rewrites_.check(node, form->updates[0]);
    if (permit && permit->is_overwritten && permit->overlapping.empty()) return apply(node, *form, {true}, {});
    if (!permit) pointwise_reasons_[node.result()] = permit.error().message;
  }

  void visit_scatter(Node node, const Scatter& scatter) {
    if (is_empty(scatter.base.meta())) return;
    InPlaceUpdate update{
        scatter.base_operand, node.result(), {is_empty(scatter.region) ? scatter.base.meta() : scatter.region}};
    const bool is_idle = update.is_idle = is_already_there(scatter, storage_);
    if (!stays_within_base(scatter)) update.objection = "it may write outside " + describe(scatter.base);
    if (!is_idle && !always_writes(scatter) && !pass_.target->in_place_pays(node))
      update.objection = "the target does better with a scatter";
    if (const Result<InPlaceConditions> permit = rewrites_.check(node, update); !permit)
      return stay(node, permit.error().message);

    const bool shares_origin = storage_.origin_of(scatter.source) == storage_.origin_of(scatter.base);
    const bool overlaps = !is_idle && (shares_origin ? !are_disjoint(scatter.source.meta(), scatter.region)
                                                     : possibly(storage_.overlap(scatter.source, scatter.base)));
    if (overlaps && estimated_bytes(scatter.source) >= estimated_bytes(scatter.base))
      return stay(node, overlap_of(scatter.source, scatter.base));
    const bool made = attempt(node, {update}, [&](Rewrite& rw) {
      const Value base = rewrites_.writable_view(rw, scatter.base);
      if (!is_idle) write_through_views(rw, scatter, base, overlaps ? rw.clone(scatter.source) : scatter.source);
      rw.replace(node, base);
    });
    if (made && overlaps)
      stayed_.push_back({node, "a copy of the source, since " + overlap_of(scatter.source, scatter.base), true});
  }

  static std::string overlap_of(Value operand, Value target) {
    if (operand == target) return describe_with_producer(target) + " is another operand too";
    return fmt::format("{} may overlap what is written of {}", describe_with_producer(operand), describe(target));
  }

  /// A copy of the overlapping operands must be smaller than the one that it spares, and look the same to the op.
  static Status check_operand_copies(Node node, const InPlaceForm& form, Value target,
                                     const InPlaceConditions& permit) {
    double bytes = 0;
    for (const std::size_t index : permit.overlapping) {
      const Value operand = node.operand(index);
      bytes += estimated_bytes(operand);
      const bool can_copy = form.may_copy_operands && node.access(index) == Access::read &&
                            std::ranges::count(form.updates, index, &InPlaceUpdate::operand) == 0 &&
                            (node.layout_use() < LayoutUse::opaque || is_dense(operand.meta()));
      if (!can_copy || bytes >= estimated_bytes(target)) return unsupported("{}", overlap_of(operand, target));
    }
    return {};
  }

  /// Each target is judged on its own.
  void update(Node node, const InPlaceForm& form) {
    std::vector<bool> in_place;
    std::set<std::size_t> copied;
    std::map<ValueId, bool> is_returned;  // By origin, for the updates that have their permits.
    const std::size_t first_reason = stayed_.size();
    for (const InPlaceUpdate& each : form.updates) {
      const Value target = node.operand(each.operand);
      const bool returned = rewrites_.is_output(each.result);
      const auto sibling = is_returned.find(storage_.origin_of(target));
      const auto judge = [&]() -> Status {
        WEFT_ASSIGN(const InPlaceConditions permit, rewrites_.check(node, each));
        WEFT_TRY(check_operand_copies(node, form, target, permit));
        if (sibling != is_returned.end() && (returned || sibling->second))
          return unsupported("{} shares its storage with another target, and a result is an output", describe(target));
        copied.insert(permit.overlapping.begin(), permit.overlapping.end());
        for (const std::size_t index : permit.overlapping)
          stay(node, "a copy of an operand, since " + overlap_of(node.operand(index), target));
        return {};
      };
      const Status status = is_empty(target.meta()) ? unsupported("") : judge();
      in_place.push_back(static_cast<bool>(status));
      if (status) is_returned[storage_.origin_of(target)] |= returned;
      if (!status && !status.error().message.empty()) stay(node, status.error().message);
    }
    if (std::ranges::count(in_place, true) > 0) apply(node, form, in_place, copied);
    for (std::size_t i = first_reason; i < stayed_.size(); ++i) stayed_[i].is_simplified = true;
  }

  void apply(Node node, const InPlaceForm& form, const std::vector<bool>& in_place,
             const std::set<std::size_t>& copied) {
    std::vector<InPlaceUpdate> permitted;
    std::set<ValueId> written;
    for (std::size_t i = 0; i < in_place.size(); ++i) {
      if (!in_place[i]) continue;
      permitted.push_back(form.updates[i]);
      written.insert(storage_.origin_of(node.operand(form.updates[i].operand)));
    }
    attempt(node, permitted, [&](Rewrite& rw) {
      InPlaceCall call{in_place, node.operands()};
      for (std::size_t i = 0; i < call.operands.size(); ++i) {
        Value& operand = call.operands[i];
        if (copied.contains(i)) {
          operand = rw.clone(operand);
        } else if (written.contains(storage_.origin_of(operand))) {
          operand = rewrites_.writable_view(rw, operand);
        }
      }
      if (rw.ok()) form.build(rw, call);
    });
  }

  void simplify(Stayed& stayed) {
    const Node node = stayed.node;
    const std::optional<Scatter> scatter = merged_scatter_of(node, storage_);
    if (!scatter) return;
    const Value origin = rewriter_.graph()[storage_.origin_of(scatter->base)];
    if (rewrites_.is_addressed(node.result()) && !same_elements(origin.meta(), scatter->base.meta())) return;
    const auto rule = [&](Rewrite& rw) { simplify_scatter(node, *scatter, pass_.target->in_place_pays(node), rw); };
    stayed.is_simplified = static_cast<bool>(rewrites_.attempt_on_copies(node, rule));
  }

  void explain_write_backs() {
    const auto explain = [&](Value source, Value destination, Node copy = {}) {
      if (storage_.coincide(destination, source)) return;
      const Value origin = rewriter_.graph()[storage_.origin_of(source)];
      std::string reason = fmt::format("the write-back to {} copies, since {} lies elsewhere", describe(destination),
                                       describe_with_producer(origin));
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
  InPlaceRewriter rewrites_;
  WrittenArguments declared_;
  bool skips_constants_;
  std::size_t first_new_node_;
  std::vector<Stayed> stayed_;
  /// Why a pointwise result is not computed in place. It is worth a remark only if a write-back stays for it.
  std::map<ValueId, std::string> pointwise_reasons_;
};

/// Most graphs have no copy that could go, and are spared the analyses.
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
    if (detail::has_copies(pass.rewriter.graph())) detail::Reinplacer(pass, *std::move(declared)).run();
    return {};
  };
  return {.name = "reinplace",
          .stage = Stage::post_grad,
          .description = "updates write their target instead of a copy, and write-backs go",
          .run = run,
          .options = {{"written_arguments", "",
                       "for auto_functionalized, what each op writes: \"lib.op(out), lib.swap(a, b)\""},
                      {"keep_dialect", false, "a program from a functional archive gets no in-place ops"},
                      {"skip_constants", false,
                       "nodes on constants stay as they are, so that a later constant_fold can fold them"}},
          .autograd_safe = false};
}

}  // namespace weft::inline v1::passes
