#include "support/parallel_programs.hpp"

#include <numeric>

#include "support/support.hpp"

namespace weft::test {
namespace {

class ParallelGenerator : public Builder {
 public:
  /// With `single`, the generator draws no empty tensors and no half precision.
  ParallelGenerator(Graph& graph, std::uint64_t seed, const SingleStage* single = nullptr)
      : Builder(graph), dice_(seed), single_(single), members_(single ? single->members : 2 + dice_.below(5)) {
    real_ = dice_.pick({DType::f32, DType::f64});
    if (!single && dice_.percent(5)) real_ = dice_.pick({DType::f16, DType::bf16});
    if (dice_.percent(30)) {
      rows_ = graph.symbols()->declare({"rows", {dice_.pick({1, 2, 2}), 64}, 3});
      // The executor learns a symbol from an input that has it as a whole size.
      input("sized", contiguous_tensor(real_, {*rows_}));
    }
  }

  void draw_program() {
    for (std::int64_t stages = 2 + dice_.below(5); stages > 0; --stages) {
      const ParallelStep& step = some_step();
      const Result<std::vector<Values>> results = add_stage(step);
      if (!results) continue;
      for (std::size_t i = 0; i < results->size(); ++i) {
        const Value first = (*results)[i][0];
        const bool is_by_product = i > 0 && step.has_by_products;
        if (!is_by_product || (is_floating(first.dtype()) && dice_.percent(10))) stages_.push_back((*results)[i]);
      }
      current_ = step.has_by_products ? results->front() : dice_.pick(*results);
      disturb();
    }
    finish_current();
    const auto is_unused = [](Value value) { return value.use_count() == 0; };
    for (const Values& stage : stages_) {
      if (std::ranges::all_of(stage, is_unused) || dice_.percent(4)) finish(stage, some_ending());
    }
    if (graph().output_count() == 0) finish(bundle({Use::data, real_, {2}}, Source::stacked), Ending::stack);
    if (!graph().has_writers() && dice_.percent(50)) order_by_member();
  }

  /// Returns the number of bundles that the step drew.
  Result<std::size_t> draw_single_stage() {
    WEFT_ASSIGN(std::vector<Values> results, add_stage(single_->step));
    if (single_->step.has_by_products) results.resize(1);
    for (const Values& result : results) {
      if (pass_helpers::is_empty(result[0].meta())) return invalid("the results are empty");
      // Only the first result of a split goes on, since one op on all its results would make them members of one group.
      const bool is_view = result[0].producer().op().family == OpFamily::view && &result == results.data();
      finish(is_view && dice_.percent(50) ? through_some_op(result, Use::data) : result, single_->ending);
    }
    if (dice_.percent(50)) order_by_member();
    WEFT_TRY(status());
    return bundles_drawn_;
  }

 protected:
  void place(Node made) override {
    Builder::place(made);
    // A node comes no earlier than the last member that it depends on.
    std::size_t turn = member_;
    for (const Value operand : made.operands()) {
      if (operand.producer()) turn = std::max(turn, turns_.get(operand.producer()));
    }
    turns_[made] = turn;
  }

 private:
  using Ending = ProgramEnding;
  using Form = OperandForm;
  using Source = OperandSource;
  using Use = OperandNeed::Use;

  // Stages

  const ParallelStep& some_step() {
    static const std::vector<std::vector<const ParallelStep*>> families = [] {
      std::vector<std::vector<const ParallelStep*>> found;
      for (const ParallelStep& step : parallel_steps()) {
        if (found.empty() || found.back()[0]->family != step.family) found.emplace_back();
        found.back().push_back(&step);
      }
      return found;
    }();
    // The first family, that of the pointwise ops, is by far the largest.
    return *dice_.pick(std::span(families[dice_.percent(10) ? 0 : dice_.below(families.size())]));
  }

  /// Returns a bundle for each result of the step's op. If inference rejects a call, its operands stay as dead code.
  Result<std::vector<Values>> add_stage(const ParallelStep& step) {
    WEFT_ASSIGN(const OpDef* op, context().op(step.op));
    if (step.form.shape == Form::Shape::absent) finish_current();
    const Values xs = step.form.shape == Form::Shape::absent ? Values(members_) : main_operand(step.form);
    const Size rows = rows_.value_or(dice_.pick({1, 3, 4}));
    const bool in_place = !single_ && !op->in_place_twin.empty() && dice_.percent(15) && are_writable(xs);
    const fuzz::Dice alike = dice_.fork();
    std::vector<Values> operands, results;
    for (std::size_t i = 0; i < members_; ++i) {
      std::size_t next = 0;
      const auto operand = [&](const OperandNeed& need) {
        if (next == operands.size()) operands.push_back(bundle(need, need.is_shared ? Source::shared : some_source()));
        return operands[next++][i];
      };
      const auto own = [&](const OperandNeed& need) { return leaf(need); };
      member_ = i;
      StageMember member{*this, *op, alike, static_cast<std::int64_t>(i), xs[i], real_, rows, operand, own};
      CallArgs args = step.arguments(member);
      must(status());
      const bool writes_x = in_place && args[0].value == Arg(xs[i]) && !aliases_first(args);
      const Result<Node> made = mutable_graph().create(writes_x ? *must(context().op(op->in_place_twin)) : *op, args);
      if (made) place(*made);
      member_ = 0;
      WEFT_TRY(made);
      results.resize(made->result_count());
      for (std::size_t r = 0; r < results.size(); ++r) results[r].push_back(made->result(r));
    }
    return results;
  }

  /// Does to one member, outside the stages, what may keep the member from joining a group.
  void disturb() {
    Value& value = current_[dice_.below(current_.size())];
    if (dice_.percent(8)) output(value);
    if (dice_.percent(8)) output((*this)("aten.sum", {value}));
    if (!is_floating(value.dtype())) return;
    if (dice_.percent(4)) value = (*this)("aten.cos", {value});
    const Value earlier = dice_.pick(dice_.pick(stages_));
    if (dice_.percent(10) && is_floating(earlier.dtype()) && are_writable({earlier})) (*this)("aten.cos_", {earlier});
  }

  static Value root_of(Value value) {
    while (value.base()) value = value.base();
    return value;
  }

  static bool are_writable(const Values& values) {
    return std::ranges::all_of(values, [](Value value) {
      if (!value || !is_dense(value.meta())) return false;
      return root_of(value).producer() || root_of(value).input()->kind == InputKind::user;
    });
  }

  /// An op may not write a tensor that overlaps another of its operands.
  static bool aliases_first(const CallArgs& args) {
    const Value root = root_of(args[0].value.value_or(Value()));
    return std::any_of(args.begin() + 1, args.end(), [&](const CallArg& arg) {
      return arg.value.get<Value>() && root_of(*arg.value.get<Value>()) == root;
    });
  }

  Ending some_ending() { return dice_.pick({Ending::stack, Ending::cat, Ending::sum, Ending::separate}); }

  void finish_current() {
    if (!current_.empty()) finish(std::exchange(current_, {}), some_ending());
  }

  void finish(const Values& values, Ending ending) {
    const Value first = values[0];
    if (ending == Ending::separate || (first.rank() == 0 && !are_alike(values))) {
      for (const Value value : values) output(value);
    } else if (!are_alike(values)) {
      output(cat(values, -1));
    } else if (ending == Ending::sum) {
      // Python's `sum` starts from 0.
      Value total = dice_.percent(30) ? add(first, 0) : first;
      for (std::size_t i = 1; i < values.size(); ++i) total = add(total, values[i]);
      output(total);
    } else if (ending == Ending::cat && first.rank() > 0) {
      output(cat(values, dice_.below(first.rank())));
    } else {
      output(stack(values, dice_.below(first.rank() + 1)));
    }
  }

  /// Most models run one member after the other, and not stage by stage.
  void order_by_member() {
    std::vector<Node> order = graph().nodes();
    std::ranges::stable_sort(order, {}, [&](Node node) { return turns_.get(node); });
    mutable_graph().reorder(order);
  }

  // The main operand

  static bool are_alike(const Values& values) {
    return std::ranges::all_of(values,
                               [&](Value value) { return has_type(value, values[0].dtype(), values[0].sizes()); });
  }

  static bool has_type(Value value, DType dtype, const Sizes& sizes) {
    return value.dtype() == dtype && value.sizes() == sizes;
  }

  static bool has_shape(const Sizes& sizes, const Form& form) {
    for (std::size_t d = 0; d < sizes.size(); ++d) {
      const bool may_vary = form.shape == Form::Shape::regular && d == 0 && sizes.size() > 1;
      if (form.shape != Form::Shape::any && (possibly(equal(sizes[d], 0)) || (!sizes[d].is_constant() && !may_vary)))
        return false;
    }
    return product(sizes).hint().value_or(INT64_MAX) <= 256;
  }

  /// Continues from the last stage if views and a cast can give its results the form, and otherwise starts anew.
  Values main_operand(const Form& form) {
    Values xs = are_alike(current_) && dice_.percent(92) ? current_ : Values();
    for (member_ = 0; member_ < xs.size(); ++member_) xs[member_] = adapted(xs[member_], form);
    member_ = 0;
    if (xs.empty() || !has_shape(xs[0].sizes(), form)) {
      finish_current();
      const DType dtype = some_dtype(form);
      return bundle({Use::data, dtype, some_shape(form)}, some_source());
    }
    members_ = xs.size();
    if (dice_.percent(75)) return xs;
    if (dice_.percent(50)) members_ = 2 + dice_.below(5);
    if (dice_.percent(20)) return Values(members_, dice_.pick(xs));
    const Values picked = pick_from(xs);
    return dice_.percent(60) ? picked : mix(picked, earlier_stage({Use::data, xs[0].dtype(), xs[0].sizes()}));
  }

  Value adapted(Value x, const Form& form) {
    while (x.rank() < form.min_rank) x = unsqueeze(x, x.rank() == 0 ? 0 : 1);
    if (x.rank() > form.max_rank) x = flatten(x, form.max_rank - 1);
    if (form.elements == Form::Elements::floats && !is_floating(x.dtype())) return (*this)("aten.to.dtype", {x, real_});
    if (form.elements == Form::Elements::integers && is_floating(x.dtype())) return (*this)("aten.gt.Scalar", {x, 0});
    return x;
  }

  DType some_dtype(const Form& form) {
    const bool is_float =
        form.elements == Form::Elements::any ? dice_.percent(80) : form.elements == Form::Elements::floats;
    return is_float ? real_ : dice_.pick({DType::i64, DType::i32, DType::boolean});
  }

  Sizes some_shape(const Form& form) {
    Sizes sizes(std::clamp<std::int64_t>(dice_.pick({0, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5}), form.min_rank, form.max_rank));
    do {
      for (Size& size : sizes) size = !single_ && dice_.percent(2) ? 0 : dice_.pick({1, 2, 2, 3, 3, 4, 4});
      if (rows_ && !sizes.empty() && dice_.percent(85))
        sizes[dice_.percent(85) ? 0 : dice_.below(sizes.size())] = *rows_;
    } while (!has_shape(sizes, form) || product(sizes).hint() > 100);
    return sizes;
  }

  // Bundles

  Source some_source() {
    if (single_) return bundles_drawn_++ == 0 ? single_->first : single_->others;
    using enum OperandSource;
    return dice_.pick({shared, shared, loose, loose, loose, loose, stacked, stacked, picked, mixed});
  }

  Values bundle(const OperandNeed& need, Source source) {
    switch (source) {
      case Source::shared: return Values(members_, leaf(need));
      case Source::loose: return leaves(need, members_);
      case Source::stacked: return pieces(need, members_);
      case Source::picked: return pick_from(dice_.percent(35) ? pieces(need, some_count()) : earlier_stage(need));
      case Source::mixed: break;
    }
    const Values first = earlier_stage(need);
    return mix(first, new_stage(need));
  }

  std::size_t some_count() { return dice_.pick({members_, members_, members_ + 1, 2 * members_}); }

  Value leaf(const OperandNeed& need) {
    const std::string name = fmt::format("v{}", leaf_count_++);
    TensorMeta meta = contiguous_tensor(need.dtype, need.sizes);
    // The choice is made for each type and not for each leaf, so that the members of a bundle usually agree.
    fuzz::Dice choice(salt_ + need.sizes.size() + (single_ || dice_.percent(95) ? 0 : leaf_count_));
    const bool is_given = need.use == Use::data || (need.use == Use::ids && choice.percent(single_ ? 100 : 50)) ||
                          (need.use == Use::weight && !single_ && choice.percent(10));
    if (is_given || !is_static(meta)) {
      if (choice.percent(12) && meta.rank() > 1) meta.layout = permuted_layout(need.sizes, choice.percent(50));
      return input(name, meta);
    }
    std::vector<double> values(meta.numel().constant());
    for (double& value : values) {
      const auto fraction = static_cast<double>(dice_.below(1 << 20)) / (1 << 20);
      value = need.use == Use::ids         ? std::floor(fraction * static_cast<double>(need.limit))
              : need.use == Use::statistic ? 0.5 + fraction
                                           : 2 * fraction - 1;
    }
    const Bytes data = must(Tensor::from_values(meta, values)).bytes();
    if (need.use == Use::weight) return parameter(name, meta, data);
    return input(name, meta, {.kind = InputKind::buffer, .target = name, .data = data});
  }

  /// Returns the channels-last layout or, if `reversed`, the column-major layout.
  static Layout permuted_layout(const Sizes& sizes, bool reversed) {
    std::vector<std::size_t> inner_first(sizes.size());
    std::iota(inner_first.begin(), inner_first.end(), 0);
    if (!reversed) {
      std::rotate(inner_first.begin(), inner_first.begin() + 1, inner_first.end());
      std::reverse(inner_first.begin() + 1, inner_first.end() - 1);
    }
    Layout layout{Sizes(sizes.size())};
    Size stride = 1;
    for (const std::size_t d : inner_first) layout.strides[d] = std::exchange(stride, stride * max(sizes[d], 1));
    return layout;
  }

  Values leaves(const OperandNeed& need, std::size_t count) {
    Values values;
    while (values.size() < count) values.push_back(leaf(need));
    return values;
  }

  Values pieces(OperandNeed need, std::size_t wanted) {
    const auto count = static_cast<std::int64_t>(wanted), rank = std::ssize(need.sizes);
    const bool is_split = dice_.percent(50);
    // Selects and slices need not cover their tensor.
    const std::int64_t skipped = is_split ? 0 : dice_.below(2);
    std::int64_t dim = dice_.below(rank);
    Values values;
    if (rank > 0 && need.sizes[dim].is_constant() && need.sizes[dim] != 0 && dice_.percent(50)) {
      const std::int64_t width = need.sizes[dim].constant();
      need.sizes[dim] = width * (count + skipped);
      const Value whole = leaf(need);
      if (is_split) return call("aten.split.Tensor", {whole, width, dim}, wanted);
      for (std::int64_t i = skipped; i < count + skipped; ++i)
        values.push_back((*this)("aten.slice.Tensor", {whole, dim, i * width, (i + 1) * width}));
      return values;
    }
    dim = dice_.below(rank + 1);
    need.sizes.insert(need.sizes.begin() + dim, count + skipped);
    const Value whole = leaf(need);
    if (is_split) return unbind(whole, wanted, dim);
    for (std::int64_t i = skipped; i < count + skipped; ++i)
      values.push_back((*this)("aten.select.int", {whole, dim, i}));
    return values;
  }

  /// Applies a pointwise op that keeps the dtype, and that keeps ids and statistics valid.
  Values through_some_op(Values values, Use use) {
    const DType dtype = values[0].dtype();
    const char* op = dtype == DType::boolean                        ? "aten.logical_not"
                     : use == Use::statistic || !is_floating(dtype) ? "aten.abs"
                                                                    : dice_.pick({"aten.sin", "aten.tanh"});
    for (Value& value : values) value = (*this)(op, {value});
    return values;
  }

  Values new_stage(const OperandNeed& need) {
    const std::size_t count = some_count();
    return through_some_op(dice_.percent(50) ? leaves(need, count) : pieces(need, count), need.use);
  }

  /// Returns the results of a stage that has the wanted type, and adds such a stage if there is none.
  Values earlier_stage(const OperandNeed& need) {
    std::vector<Values> found;
    for (const Values& stage : stages_) {
      if (are_alike(stage) && has_type(stage[0], need.dtype, need.sizes)) found.push_back(stage);
    }
    const bool is_restricted = need.use == Use::ids || need.use == Use::statistic;
    return found.empty() || is_restricted ? new_stage(need) : dice_.pick(found);
  }

  Values pick_from(Values source) {
    const std::int64_t way = dice_.below(4);
    if (way == 0) {
      for (std::size_t i = source.size(); i > 1; --i) std::swap(source[i - 1], source[dice_.below(i)]);
    }
    const std::size_t stride = way == 1 && source.size() >= 2 * members_ ? 2 : 1;
    const std::size_t start = way == 1 && source.size() > members_ ? dice_.below(2) : 0;
    Values values;
    for (std::size_t i = 0; i < members_; ++i)
      values.push_back(way == 2 ? dice_.pick(source) : source[(way == 3 ? i / 2 : start + i * stride) % source.size()]);
    return values;
  }

  Values mix(const Values& first, const Values& second) {
    const bool alternates = dice_.percent(50);
    const std::size_t half = (members_ + 1) / 2;
    Values values;
    for (std::size_t i = 0; i < members_; ++i) {
      const Values& source = (alternates ? i % 2 == 0 : i < half) ? first : second;
      values.push_back(source[(alternates ? i / 2 : i % half) % source.size()]);
    }
    return values;
  }

  fuzz::Dice dice_;
  const SingleStage* single_;
  std::size_t members_;
  std::uint64_t salt_ = dice_.below(1 << 20);
  DType real_ = DType::f32;
  std::optional<Size> rows_;
  /// The results of the stages so far, and those from which the next stage continues.
  std::vector<Values> stages_;
  Values current_;
  /// The member whose nodes are being added.
  std::size_t member_ = 0;
  SideTable<NodeId, std::size_t> turns_;
  std::size_t leaf_count_ = 0;
  std::size_t bundles_drawn_ = 0;
};

}  // namespace

Graph draw_parallel_program(std::uint64_t seed) {
  Graph graph(context());
  ParallelGenerator generator(graph, seed);
  generator.draw_program();
  must(generator.status());
  return graph;
}

Result<SingleStageProgram> draw_single_stage(const SingleStage& stage, std::uint64_t seed) {
  constexpr std::uint64_t attempts = 32;
  for (std::uint64_t attempt = 1;; ++attempt) {
    Graph graph(context());
    const Result<std::size_t> bundles = ParallelGenerator(graph, seed * attempts + attempt, &stage).draw_single_stage();
    if (bundles) return SingleStageProgram{std::move(graph), *bundles};
    if (attempt == attempts) return bundles.error();
  }
}

}  // namespace weft::test
