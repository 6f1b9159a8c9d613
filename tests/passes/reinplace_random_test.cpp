// Seeded random programs of views, scatters, writes and reads must keep the contract under `reinplace`.
// WEFT_PROGRAMS sets how many are drawn.
#include <cstdlib>
#include <random>
#include <set>

#include "support/support.hpp"
#include "weft/detail/ir/strides.hpp"

namespace weft::test {
namespace {

/// Generates programs that mostly look like functionalised writes to a few variables. Stale versions of the variables,
/// and views of those versions, remain available to be read, written and returned.
class UpdateGenerator {
 public:
  explicit UpdateGenerator(std::uint32_t seed)
      : random_(seed),
        graph_(graph_of(
            "input %x: f64[4, 4] input %y: f64[4, 4]{1, 4} buffer %s: f64[4, 4] buffer %u: f64[4, 4]{4, 1; 16} "
            "in \"pair\" buffer %v: f64[4, 4]{1, 4; 8} in \"pair\" input %noise: f64[64] ")) {}

  Graph draw() && {
    Values targets = graph_.inputs();
    noise_ = targets[5];

    targets.resize(below(4) == 0 ? 5 : 3);
    variables_ = seen_ = targets;
    variables_.push_back(Builder(graph_)("aten.sin", {targets[0]}));
    variables_.push_back(Builder(graph_)("aten.cos", {targets[1]}));
    for (std::int64_t steps = 2 + below(9); steps > 0; --steps) {
      Builder b(graph_);  // Whether a view is valid depends on strides, so a step may be left unfinished.
      step(b, targets);
    }
    for (std::size_t i = 0; i < variables_.size(); ++i) {
      Builder b(graph_);
      if (i < targets.size() && variables_[i] != targets[i] && below(5) > 0) {
        const Value value = below(12) == 0 ? variables_.back() : variables_[i];
        must(graph_.add_output({value, OutputKind::mutation, targets[i]}));
      }
      if (below(4) > 0) b.output(below(4) == 0 ? variables_[i] : b("aten.sin", {variables_[i]}));
    }
    for (std::int64_t outputs = below(3) - 1; outputs >= 0 && below(2) == 0; --outputs)
      Builder(graph_).output(any_seen());
    return std::move(graph_);
  }

 private:
  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random_() % limit); }
  Value any_seen() {
    return seen_[seen_.size() - 1 - below(std::min<std::int64_t>(std::ssize(seen_), below(2) == 0 ? 6 : 99))];
  }

  Value see(Value value) {
    if (value) seen_.push_back(value);
    return value;
  }

  void step(Builder& b, const Values& targets) {
    const std::size_t v = below(std::ssize(variables_));
    const auto assign = [&](Value value) {
      variables_[v] = value && value.sizes() == Sizes{4, 4} ? value : variables_[v];
    };
    switch (below(12)) {
      case 0: see(view_of(b, any_seen()).view); break;
      case 1: b.output(b("aten.sin", {any_seen()})); break;
      case 2: b.output(b("aten.cos", {update_through_views(b, any_seen(), 1)})); break;
      case 3:
        if (const Value target = any_seen(); detail::has_distinct_elements(target.meta()))
          see(b("aten.cos_", {target}));
        break;
      case 4:
        if (v < targets.size() && variables_[v] != targets[v]) {
          const Value written = b("aten.copy_", {targets[v], b("aten.alias", {variables_[v]})});
          if (below(2) == 0) assign(below(2) == 0 ? written : targets[v]);
        }
        break;
      case 5: {
        const Values pair{variables_[v], below(2) == 0 ? any_seen() : variables_.back()};
        const Values others{source_like(b, pair[0]), source_like(b, pair[1])};
        const Values sums = b.call("aten._foreach_add.List", {pair, others}, 2);
        assign(see(sums[0]));
        b.output(b("aten.sin", {see(sums[1])}));
        break;
      }
      default: assign(update_through_views(b, variables_[v], below(4)));
    }
  }

  struct Viewed {
    Value view;
    /// Returns the base with the view's elements replaced. Null for a view that has no inverse.
    std::function<Value(Value)> put_back{};
  };

  Viewed with_scatter(Builder& b, Value base, const std::string& op, const CallArgs& args) {
    const auto call = [&b, args](const std::string& name, CallArgs first) {
      first.insert(first.end(), args.begin(), args.end());
      return b(name, first);
    };
    return {call(op, {base}), [=](Value part) { return call(context().find_op(op)->scatter_twin, {base, part}); }};
  }

  /// `select_scatter` as core ATen decomposes it.
  static Value masked_select_scatter(Builder& b, Value base, Value part, std::int64_t dim, std::int64_t index) {
    Arg::List shape(base.sizes().size(), 1);
    shape[dim] = -1;
    const Value mask =
        b("aten.eq.Scalar", {b("aten.view", {b("aten.arange", {base.size(dim).constant()}), shape}), index});
    return b("aten.where.self", {mask, b.expand(b.unsqueeze(part, dim), b.sizes(base)), base});
  }

  Viewed view_of(Builder& b, Value x) {
    if (!x || x.rank() == 0) return {x, std::identity()};
    const std::int64_t dim = below(x.rank()), size = x.size(dim).constant(), start = below(size);
    const std::int64_t end = start + 1 + below(size - start), step = 1 + below(4) / 3;
    switch (below(12)) {
      case 0:
      case 1: return with_scatter(b, x, "aten.select.int", {dim, start});
      case 2:
        return {b("aten.select.int", {x, dim, start}),
                [=, &b](Value part) { return masked_select_scatter(b, x, part, dim, start); }};
      case 3:
        return {b.unbind(x, size, dim)[start],
                [=, &b](Value part) { return b("aten.select_scatter", {x, part, dim, start}); }};
      case 4:
        return x.rank() == 2 ? with_scatter(b, x, "aten.diagonal", {x.size(1) == 4 ? below(2) : 0})
                             : Viewed{x, std::identity()};
      case 5: return {b.transpose(x, 0, -1), [&b](Value part) { return b.transpose(part, 0, -1); }};
      case 6: return {b.reshape(x, {-1}), [=, &b](Value part) { return b.reshape(part, b.sizes(x)); }};
      case 7:
        if (!x.meta().layout || !is_dense(x.meta()) || x.meta().numel() != 16 || x.meta().layout->offset != 0) break;
        return with_scatter(b, x, "aten.as_strided", {Arg::list({2, 2}), Arg::list({5, 2}), below(9)});
      case 8:
        if (x.rank() == 1 && below(2) == 0) return {b.expand(x, {4, -1})};
        break;
      default: break;
    }
    return with_scatter(b, x, "aten.slice.Tensor", {dim, start, end, step});
  }

  /// Returns a tensor with the sizes of `like`: either an earlier value, which may overlap `like`, or unrelated
  /// numbers.
  Value source_like(Builder& b, Value like) {
    for (std::int64_t tries = below(3) * 4; like && tries > 0; --tries) {
      if (const Value seen = any_seen(); seen.sizes() == like.sizes())
        return below(4) == 0 ? see(b("aten.clone", {seen})) : seen;
    }
    const std::int64_t start = below(32);
    return b.reshape(b("aten.narrow", {noise_, 0, start, like.meta().numel().constant()}), b.sizes(like));
  }

  Value update(Builder& b, Value x) {
    switch (x.rank() == 0 ? below(5) : below(8)) {
      case 0: return source_like(b, x);
      case 1: return b("aten.copy", {x, source_like(b, x)});
      case 2: return b.add(x, source_like(b, x));
      case 3: return b("aten.fill.Scalar", {x, 0.5});
      case 4: return b("aten.clone", {x});
      case 5: return b("aten.index_copy", {x, 0, any_row(b, x), source_like(b, see(b("aten.narrow", {x, 0, 0, 1})))});
      default:
        return b("aten.index_put",
                 {x, Values{any_row(b, x)}, source_like(b, see(b("aten.select.int", {x, 0, -1}))), below(2) == 0});
    }
  }

  Value any_row(Builder& b, Value x) { return b("aten.full", {Arg::list({1}), below(x.size(0).constant())}); }

  Value update_through_views(Builder& b, Value x, std::int64_t depth) {
    if (depth == 0) return see(update(b, x));
    const auto [view, put_back] = view_of(b, x);
    if (below(3) == 0) see(view_of(b, x).view);
    const Value updated = update_through_views(b, see(view), depth - 1);
    if (below(16) == 0) b.output(b("aten.sin", {any_seen()}));
    return put_back ? see(put_back(updated)) : Value();
  }

  std::mt19937 random_;
  Graph graph_;
  Value noise_;
  Values variables_, seen_;
};

/// Returns the storage and offset of each element of a value, computed without the analyses under test.
std::vector<std::pair<std::uintptr_t, std::int64_t>> elements_of(Value value) {
  Value root = value;
  while (root.base()) root = root.base();
  const bool is_weight = root.input() && root.input()->data;
  const std::uintptr_t storage =
      is_weight ? reinterpret_cast<std::uintptr_t>(root.input()->data.data()) : root.id().index;
  if (!value.meta().layout) return {};
  std::vector<std::pair<std::uintptr_t, std::int64_t>> all{{storage, value.meta().layout->offset.constant()}};
  for (std::int64_t d = 0; d < value.rank(); ++d) {
    for (const auto& [same, offset] : std::exchange(all, {})) {
      for (std::int64_t i = 0; i < value.size(d).constant(); ++i)
        all.emplace_back(same, offset + i * value.meta().layout->strides[d].constant());
    }
  }
  return all;
}

/// Counts the writes whose operands overlap. PyTorch would give wrong results for such a write, but the reference
/// kernels hide the fault because they read everything before they write.
std::size_t overlapping_writes(const Graph& graph) {
  std::size_t count = 0;
  for (const Node node : graph.nodes()) {
    std::multiset<std::pair<std::uintptr_t, std::int64_t>> touched;
    for (const Value operand : node.effects().writes ? node.operands() : Values()) {
      for (const auto& element : elements_of(operand)) touched.insert(element);
    }
    const auto is_touched_again = [&](const auto& element) { return touched.count(element) > 1; };
    for (std::size_t i = 0; i < node.operand_count(); ++i)
      count += node.access(i) == Access::write && std::ranges::any_of(elements_of(node.operand(i)), is_touched_again)
                   ? 1
                   : 0;
  }
  return count;
}

std::size_t copies_in(const Graph& graph) {
  const auto copies = [](Node node) {
    return node.is("aten.where.self") || !node.op().view_twin.empty() ||
           (!node.op().in_place_twin.empty() && node.op().family != OpFamily::pointwise);
  };
  return std::ranges::count_if(graph.nodes(), copies) +
         std::ranges::count(graph.outputs(), OutputKind::mutation, &Output::kind);
}

TEST(RandomPrograms, ReinplaceKeepsTheContract) {
  const char* wanted = std::getenv("WEFT_PROGRAMS");
  const auto count = static_cast<std::uint32_t>(wanted ? std::strtoul(wanted, nullptr, 10) : 400);
  std::size_t rewritten = 0, kept_a_copy = 0, copies_before = 0, copies_after = 0;
  for (std::uint32_t seed = 0; seed < count; ++seed) {
    const Graph before = UpdateGenerator(seed).draw();
    Graph after = before;
    const Options options{{seed % 8 == 1 ? Mode::frozen : Mode::inference}};
    const Report report = must(
        optimize(after, options, seed % 4 == 1 ? std::vector<std::string>() : std::vector<std::string>{"reinplace"}));
    const auto both = [&] { return fmt::format("seed {}\n{}\n{}", seed, text_of(before), text_of(after)); };
    ASSERT_EQ(contract_violation(before, after, options.contract), "") << both();
    ASSERT_LE(overlapping_writes(after), overlapping_writes(before)) << both();
    rewritten += report.counters.at("reinplace") > 0 ? 1 : 0;
    kept_a_copy += copies_in(after) > 0 ? 1 : 0;
    copies_before += copies_in(before);
    copies_after += copies_in(after);
  }
  EXPECT_GT(rewritten, count * 3 / 4);
  EXPECT_GT(kept_a_copy, count / 4) << "the programs hold too few hazards";
  EXPECT_LT(copies_after, copies_before / 2);
}

}  // namespace
}  // namespace weft::test
