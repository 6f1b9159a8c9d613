// Finds the cheapest way to hold one operand of all members in one tensor, and applies batch rules to such bundles.
//
// Batching works one group at a time, and each group ends in an unbind. What makes a chain of groups fast is that the
// next group looks through that unbind, so that nothing is left to read it. The ways are tried in this order:
//
//     shared    All members have the same value.
//     pieces    The values are pieces of one tensor. Their bundle is a slice of it, or else one `index_select`.
//     views     The values are alike views of other values. Those are bundled, and the view's own rule is applied.
//     runs      The values come from a few tensors, whose slices are joined.
//     loose     The values are stacked.
//
// A view is thus never a member of a group. It is batched only if a group or a join needs its bundle.
#pragma once

#include "weft/detail/passes/helpers/runs.hpp"
#include "weft/ops/batch_rule.hpp"
#include "weft/ops/fused.hpp"

namespace weft::inline v1::passes::detail {

class Bundler final : public Batch {
 public:
  /// `rw` and `members` must outlive the bundler.
  Bundler(Rewrite& rw, std::span<const Node> members, bool fuses_pointwise = false)
      : Batch(rw, members), rw_(rw), fuses_pointwise_(fuses_pointwise) {}

  Holding holding(const Values& values) const override {
    Values level = values;
    for (std::size_t depth = depth_; depth < max_view_steps; ++depth) {
      if (all_same(level)) return Holding::shared;
      if (!are_stable(level)) break;
      if (const std::optional<Picks> picks = picks_of(level))
        return picks->step() == 0 ? Holding::shared : Holding::stacked;
      level = sources_of(level);
      if (level.empty()) break;
    }
    return Holding::loose;
  }

  bool is_constant(Value value) const override { return rw_.is_constant(value); }
  bool may_round_twice() const override {
    return bit_width(first().result().dtype()) > 16 || std::ranges::all_of(members(), [&](Node member) {
             return static_cast<bool>(rw_.may_reassociate(member.result()));
           });
  }
  bool keeps_gradients() const override { return rw_.contract().mode == Mode::training; }
  bool fuses_pointwise() const override { return fuses_pointwise_; }
  void decline(Error reason) override { rw_.decline(std::move(reason)); }
  Value merge(Value x, std::int64_t from, std::int64_t to) override { return merge_dims(rw_, x, from, to); }

  Bundle bundle(const Values& values, std::int64_t axis) override {
    const Holding held = holding(values);
    if (held == Holding::shared) return {size_sources_.emplace_back(values[0])};
    const Bundle made = pack(values, axis, held);
    // After an error the rule runs on, so it gets a value that has the sizes which it expects.
    if (!rw_.ok()) return {values[0]};
    size_sources_.push_back(made.value);
    return {promoting_like_members(made.value, values[0]), made.axis};
  }

  Bundle reshape(Bundle x, const Sizes& sizes) override {
    if (!rw_.ok() || x.sizes() == sizes) return x;
    if (!x.axis) return {reshape_with(rw_, x.value, sizes, size_sources_)};
    const Size members = x.value.size(*x.axis);
    return bundle_of_block(rw_, x.value, {x.value, *x.axis, 0, members}, members.constant(), sizes, *x.axis,
                           size_sources_);
  }

  /// Builds the larger call by the rule of the members' op, and returns each member's results, as many as the rule
  /// states. Each inner list belongs to one result.
  std::vector<Values> apply_rule() {
    const BatchRule* rule = batch_rule(first().op());
    rule->build(*this);
    std::vector<Values> unbound;
    for (const Bundle& each : results()) {
      // Without known strides, commit would have to copy the result of each member by itself.
      const Value all = rw_.with_gradients_apart(each.value);
      const bool loses_layout = !all.meta().layout && first().result().meta().layout;
      unbound.push_back(rw_.unbind(loses_layout ? contiguous(all) : all, members().size(), each.axis.value_or(0)));
    }
    return unbound;
  }

 private:
  /// Pieces of one length of one tensor. Piece i starts at `first.start + indices[i] * first.length`.
  struct Picks {
    Piece first;
    std::vector<std::int64_t> indices{};

    /// Returns the distance between neighbouring indices if that is always the same, and not negative.
    std::optional<std::int64_t> step() const {
      const std::int64_t distance = indices[1] - indices[0];
      const auto differs = [&](std::int64_t a, std::int64_t b) { return b - a != distance; };
      return distance >= 0 && std::ranges::adjacent_find(indices, differs) == indices.end() ? std::optional(distance)
                                                                                            : std::nullopt;
    }
  };

  bool are_stable(const Values& values) const {
    return std::ranges::all_of(values, [&](Value value) { return is_stable(rw_, value); });
  }

  /// Describes `values` as pieces of one tensor, if they are, and if the target can put those pieces together.
  std::optional<Picks> picks_of(const Values& values) const {
    const std::optional<Piece> first = rw_.pieces().of(before_copies(rw_, values[0]));
    if (!first || is_empty(values[0].meta()) || !is_stable(rw_, first->source)) return std::nullopt;
    Picks picks{*first};
    for (const Value value : values) {
      const Value inner = before_copies(rw_, value);
      const std::optional<Piece> piece = rw_.pieces().of(inner);
      if (!piece || piece->source != first->source || piece->dim != first->dim || piece->length != first->length)
        return std::nullopt;
      const std::optional<Size> index = exact_div(piece->start - first->start, first->length);
      if (!index || !index->is_constant()) return std::nullopt;
      picks.indices.push_back(index->constant());
    }
    const auto [least, most] = std::ranges::minmax(picks.indices);
    for (std::int64_t& index : picks.indices) index -= least;
    picks.first.start = first->start + least * first->length;
    const Piece block{first->source, first->dim, picks.first.start, first->length * (most - least + 1)};
    const bool can_cut = block.is_whole() || (block.start.is_constant() && block.length.is_constant());
    // A target with grouped ops reads lists of operands in place, so it gains nothing from a gather.
    const bool can_pick = picks.step() || (rw_.can_add_constants() && rw_.can_emit("aten.index_select") &&
                                           !rw_.can_emit(fused::grouped_linear));
    const bool can_shape = can_express_sizes(values[0].sizes(), first->source.sizes());
    return can_cut && can_pick && can_shape ? std::optional(std::move(picks)) : std::nullopt;
  }

  /// If all of `values` are alike views or copies of values of one shape, returns those values. Otherwise returns none.
  Values sources_of(const Values& values) const {
    Values sources;
    for (const Value value : values) sources.push_back(before_copies(rw_, value));
    if (sources == values) {
      const Node model = values[0].producer();
      if (model.op().family != OpFamily::view || is_quantized(model) ||
          !(model.op().returns_list ? is_cut(values[0]) : has_rule(model)))
        return {};
      for (Value& source : sources) {
        const Node view = source.producer();
        const bool is_alike = model.op().returns_list
                                  ? view.op().returns_list && is_cut_alike(source, values[0])
                                  : (swaps_last_axes(view) && swaps_last_axes(model)) || is_same_view(view, model);
        if (!is_alike) return {};
        source = view.operand(0);
      }
    }
    const auto is_alike = [&](Value source) { return source.sizes() == sources[0].sizes(); };
    return std::ranges::all_of(sources, is_alike) && are_stable(sources) && !is_empty(values[0].meta()) ? sources
                                                                                                        : Values();
  }

  static bool has_rule(Node view) {
    const BatchRule* rule = batch_rule(view.op());
    return rule && view.result_count() == 1 && (!rule->accepts || rule->accepts(view));
  }

  /// Whether two views whose results have one shape make the same call. An operand that only lends its shape may
  /// differ.
  static bool is_same_view(Node view, Node model) {
    if (&view.op() != &model.op()) return false;
    const std::vector<Arg> own = view.args(), wanted = model.args();
    for (std::size_t p = 1; p < own.size(); ++p) {
      if (model.op().params[p].kind != Param::Kind::like && own[p] != wanted[p]) return false;
    }
    return true;
  }

  /// Whether `value` is a piece with constant bounds.
  bool is_cut(Value value) const {
    const std::optional<Piece> piece = rw_.pieces().of(value);
    return piece && piece->start.is_constant() && piece->length.is_constant();
  }

  bool is_cut_alike(Value value, Value model) const {
    const std::optional<Piece> a = rw_.pieces().of(value), b = rw_.pieces().of(model);
    return a && b && a->dim == b->dim && a->start == b->start && a->length == b->length;
  }

  /// Bundles values that are not shared.
  Bundle pack(const Values& values, std::int64_t axis, Holding held) {
    if (!rw_.ok() || depth_ >= max_view_steps || !are_stable(values)) return {rw_.stack(values, axis), axis};
    if (const std::optional<Picks> picks = picks_of(values)) return pick(*picks, values[0].sizes(), axis);
    // Stacking loose tensors only to take a part of each would copy more than the members read.
    const Values sources = sources_of(values);
    if (!sources.empty() &&
        (held == Holding::stacked || surely(less_equal(sources[0].meta().numel(), values[0].meta().numel()))))
      return through_views(values, sources, axis);
    const std::vector<Run> runs = find_runs(rw_, values, std::nullopt);
    std::size_t tensors = values.size();
    for (const Run& run : runs) tensors -= is_stable(rw_, run.block.source) ? run.count - 1 : 0;
    if (2 * tensors > values.size()) return {rw_.stack(values, axis), axis};
    return {join_segments(rw_, values, segments_of(rw_, values, runs, axis, false), axis, false), axis};
  }

  Bundle pick(const Picks& picks, const Sizes& part, std::int64_t wanted) {
    const auto& [source, dim, start, length] = picks.first;
    const std::int64_t count = std::ssize(picks.indices), extent = std::ranges::max(picks.indices) + 1;
    const std::optional<std::int64_t> step = picks.step();
    Value x = source;
    std::int64_t offset = 0;
    if (length == 1 && step != 1 && start.is_constant()) {
      offset = start.constant();
    } else {
      x = slice_of(rw_, {source, dim, start, length * extent});
      if (step != 1) x = reshape_to(rw_, x, with_dim(picks.first.sizes(), dim, extent));
    }
    if (!step) {
      std::vector<std::int64_t> indices = picks.indices;
      for (std::int64_t& index : indices) index += offset;
      x = contiguous(rw_("aten.index_select", {x, dim, integers(indices, x)}));
    } else if (*step > 1) {
      x = rw_("aten.slice.Tensor", {x, dim, offset, offset + extent, *step});
    }
    return bundle_of_block(rw_, x, {source, dim, 0, length * count}, count, part, wanted);
  }

  /// f(x_i) = f(stack(x))[i], for the view f that makes `values` from `sources`
  Bundle through_views(const Values& values, const Values& sources, std::int64_t axis) {
    std::vector<Node> views;
    for (const Value value : values) views.push_back(value.producer());
    Bundler inner(rw_, views, fuses_pointwise_);
    inner.depth_ = depth_ + 1;
    const bool reshapes =
        !std::ranges::equal(values, values, {}, {}, [&](Value value) { return before_copies(rw_, value); });
    if (reshapes) {
      const bool keeps_shape = sources[0].sizes() == values[0].sizes();
      const Bundle x = inner.bundle(sources, keeps_shape ? axis : 0);
      // The sizes that the members' own reshapes were given may be known from nowhere else.
      for (Value value = values[0]; value != sources[0]; value = value.producer().operand(0)) {
        for (const Value size : value.producer().operands()) {
          if (!size.is_tensor()) inner.size_sources_.push_back(size);
        }
      }
      inner.size_sources_.push_back(values[0]);
      return inner.reshape(x, values[0].sizes());
    }
    if (!views[0].op().returns_list) {
      batch_rule(views[0].op())->build(inner);
      return inner.results().empty() ? Bundle() : inner.results()[0];
    }
    // Only this piece is cut, since repeating a split for each of its pieces would take quadratic time.
    const Bundle x = inner.bundle(sources, 0);
    const Piece piece = rw_.pieces().of(values[0]).value_or(Piece());
    const std::int64_t at = x.axis.value_or(0), dim = piece.dim + (piece.dim >= at ? 1 : 0);
    if (values[0].rank() == sources[0].rank()) return {slice_of(rw_, {x.value, dim, piece.start, piece.length}), at};
    return {rw_("aten.select.int", {x.value, dim, piece.start.constant()}), at - (dim < at ? 1 : 0)};
  }

  /// Returns `stack` with the dtype that makes it promote as each member's own `part` did.
  ///
  /// In type promotion, a stack has higher priority than the tensors of rank 0 that it is made of. That matters if
  /// those tensors keep their dtype when the module is converted to a narrower one, as plain tensor attributes do. The
  /// stack is then cast to the dtype of another operand that does follow the module.
  Value promoting_like_members(Value stack, Value part) {
    if (part.rank() > 0 || members().empty() || first().op().family != OpFamily::pointwise ||
        rw_.follows_module_dtype(part))
      return stack;
    for (const Value other : first().operands()) {
      if (other.rank() > 0 && other.dtype() == stack.dtype() && rw_.follows_module_dtype(other))
        return rw_("aten.type_as", {stack, other});
    }
    return stack;
  }

  Rewrite& rw_;
  bool fuses_pointwise_;
  /// The number of views that lie between the members of the group and the members of this bundler.
  std::size_t depth_ = 0;
  /// The tensors and integers from which a reshape can read its symbolic sizes.
  Values size_sources_;
};

}  // namespace weft::inline v1::passes::detail
