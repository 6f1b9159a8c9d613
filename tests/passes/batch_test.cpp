// Batching must happen wherever an op has a rule and the target rewards it, and must never change what a caller sees.
// WEFT_PROGRAMS sets how many random programs are drawn, and WEFT_FIRST_SEED sets the first seed. WEFT_DRAWS sets how
// many of the 15 pairs of a source and a mode each step is tried with.
#include <cstdlib>
#include <set>

#include "support/parallel_programs.hpp"
#include "support/support.hpp"
#include "weft/ops/batch_rule.hpp"
#include "weft/passes/standard.hpp"

namespace weft::test {
namespace batching {
namespace {

constexpr Mode modes[] = {Mode::inference, Mode::frozen, Mode::training};
constexpr const char* mode_names[] = {"inference", "frozen", "training"};

std::uint64_t from_environment(const char* name, std::uint64_t fallback) {
  const char* text = std::getenv(name);
  return text ? std::strtoull(text, nullptr, 10) : fallback;
}

/// Returns a target on which only the number of kernels counts, so that whatever saves a kernel is batched.
std::shared_ptr<const Target> forcing_target(bool has_fused_ops = false) {
  return std::make_shared<const ModelledTarget>(CostModel{.kernel_ns = 1e9, .bytes_per_ns = 1e9, .flops_per_ns = 1e9},
                                                has_fused_ops);
}

Report run_standard(Graph& graph, Mode mode, std::shared_ptr<const Target> target) {
  return must(standard_pipeline(mode).run(graph, {{mode}, std::move(target), &reference_evaluator()}));
}

std::ptrdiff_t calls_of(const Graph& graph, std::string_view op) {
  return std::ranges::count_if(graph.nodes(), [&](Node node) { return node.is(op); });
}

/// Counts the rewrites of the passes whose names start with `prefix`.
std::size_t rewrites_in(const Report& report, std::string_view prefix = "") {
  std::size_t total = 0;
  for (const auto& [pass, count] : report.counters) total += pass.starts_with(prefix) ? count : 0;
  return total;
}

std::string account_of(const Graph& before, const Graph& after, const Report& report) {
  std::string text = text_of(before) + "\nbecame\n\n" + text_of(after);
  for (const Remark& remark : report.remarks)
    text += fmt::format("\n{}: {}: {}", remark.pass, remark.subject, remark.message);
  return text;
}

// Each step, with each source of operands

/// Whether weft is right to leave a call apart from its like.
bool may_stay_apart(const SingleStage& stage, Node call, Mode mode) {
  const std::string& family = stage.step.family;
  const Value x = call.operand(0);
  const Values operands = call.operands();
  if (call.op().family == OpFamily::pointwise) {
    // The members' results may have to be copied to keep the layout of a channels-last stack.
    if (surely(pass_helpers::looks_channels_last(call.result().meta()))) return true;
    // A stack of tensors of rank 0 would outrank another dtype in type promotion.
    const auto is_number = [](Value value) { return value.is_tensor() && value.dtype() != DType::boolean; };
    return std::ranges::any_of(operands, [&](Value own) {
      return is_number(own) && own.rank() == 0 && std::ranges::any_of(operands, [&](Value other) {
               return is_number(other) && other.dtype() != own.dtype();
             });
    });
  }
  // A split goes only if all its results are bundled, and a stack of one of those results is already one kernel.
  const auto is_stacked = [](Value value) {
    const Node reader = pass_helpers::sole_user(value);
    return reader && reader.is("aten.stack");
  };
  if (family == "pieces" && call.result_count() > 1 && std::ranges::any_of(call.results(), is_stacked)) return true;
  // A view is no kernel, so batching it must save one elsewhere. A stack of views of separate tensors is already one
  // kernel, and stacking those tensors to take a part of each would copy too much.
  if ((call.op().family == OpFamily::view || call.is("aten.contiguous")) && stage.first != OperandSource::stacked &&
      stage.step.variant != "to channels-last") {
    return family == "pieces" || call.is("aten.diagonal") || is_stacked(call.result());
  }
  // Each member reads its batch size from its own input here, whereas an export reads a size only once.
  if (call.is("aten.native_group_norm") && !x.size(0).is_constant()) return true;
  // The rule for planes would undo a channels-last layout, and a norm of the last dimensions does so itself.
  if (family == "pooling" || family == "upsampling" || family == "padding" || call.is("aten.tril") ||
      call.is("aten.triu") || call.op().param_index("normalized_shape")) {
    if (surely(pass_helpers::looks_channels_last(x.meta()))) return true;
  }
  // These become `amax` and `amin`, whose gradient differs where the input is NaN.
  if (mode == Mode::training && (call.is("aten.max") || call.is("aten.min"))) return true;
  // There is no dimension to renumber, or none is named and the op works on the flattened tensor.
  if (family == "reductions" || family == "along dimensions")
    return x.rank() == 0 || call.arg("dims") == Arg(Arg::List()) ||
           (call.op().name.starts_with("aten.argm") && call.arg("dim").is_none());
  if (call.is("aten.prelu")) return x.rank() < 2;
  if (call.is("aten.masked_fill.Tensor")) return call.operand("value").use_count() < stage.members;
  // One lookup has only one padding row, which gets no gradient.
  if (call.is("aten.embedding")) return mode == Mode::training && call.arg("padding_idx") != -1;
  // With an alpha of 0, ATen's kernels disagree on whether a NaN in the product counts.
  return call.arg("alpha").number() == 0.0 || stage.step.variant == "of near input widths" ||
         stage.step.variant == "to channels-last";
}

/// Checks programs of one stage, and prints the graphs of only the first few that fail.
class StageChecker {
 public:
  /// `op` is the op of which fewer calls must remain.
  void check(const SingleStage& stage, const Graph& before, std::string_view op, std::size_t mode, std::uint64_t seed) {
    Graph after = before;
    const Report report = run_standard(after, modes[mode], forcing_target());
    std::string fault = contract_violation(before, after, {modes[mode]});
    std::vector<Node> calls = before.nodes();
    std::erase_if(calls, [&](Node node) { return !node.is(op); });
    const bool must_batch = (!stage.step.needs_freezing || modes[mode] == Mode::frozen) &&
                            (op != stage.step.op || !may_stay_apart(stage, calls.back(), modes[mode]));
    if (fault.empty() && must_batch && (calls_of(after, op) >= calls_of(before, op) || rewrites_in(report) == 0))
      fault = fmt::format("not batched: {} calls of {} became {}", calls_of(before, op), op, calls_of(after, op));
    if (fault.empty()) return;
    ADD_FAILURE() << fmt::format("{} {} ({}, seed {}): {}\n", stage.step.op, stage.step.variant, mode_names[mode], seed,
                                 fault)
                  << (failures_++ < 3 ? account_of(before, after, report) : "");
  }

 private:
  std::size_t failures_ = 0;
};

/// Stacking an operand is a kernel too, so an op with many operands needs many members before batching saves any.
std::size_t members_for(const ParallelStep& step) {
  // The checks of a bag's indices and offsets take a dozen kernels.
  return step.family == "pointwise" ? 8 : step.op.find("embedding_bag") != std::string::npos ? 24 : 16;
}

class BatchRules : public ::testing::TestWithParam<OperandSource> {};

TEST_P(BatchRules, EachStepIsBatchedAndVerified) {
  const OperandSource source = GetParam(), loose = OperandSource::loose;
  const std::uint64_t first_seed = from_environment("WEFT_FIRST_SEED", 0);
  StageChecker checker;
  for (const ParallelStep& step : parallel_steps()) {
    // A step's seeds depend on its name alone, so that a new step does not change what the others draw.
    std::uint64_t name = first_seed;
    for (const char c : step.op + step.variant) name = (name * 31 + static_cast<unsigned char>(c)) % 1000003;
    // The many pointwise ops share one rule, so each needs fewer draws.
    const std::uint64_t draws = from_environment("WEFT_DRAWS", step.family == "pointwise" ? 1 : 2);
    for (std::uint64_t pair = name; pair < name + draws; ++pair) {
      if (pair % 5 != static_cast<std::uint64_t>(source)) continue;
      const std::uint64_t mode = pair % 3, seed = name * 15 + pair - name + name / 3;
      // The source is that of all operands, of the first alone, or of all but the first.
      SingleStage stage{step, members_for(step), seed % 3 == 2 ? loose : source, seed % 3 == 1 ? loose : source};
      Result<SingleStageProgram> program = draw_single_stage(stage, seed);
      if (program && program->bundles == 1 && stage.first != source) {
        stage.first = source;
        program = draw_single_stage(stage, seed);
      }
      EXPECT_TRUE(program) << step.op << " " << step.variant << ": " << error_of(program);
      if (program) checker.check(stage, program->graph, step.op, mode, seed);
    }
  }
}

std::string source_name(const ::testing::TestParamInfo<OperandSource>& info) {
  constexpr const char* names[] = {"Shared", "Loose", "Stacked", "Picked", "Mixed"};
  return names[static_cast<std::size_t>(info.param)];
}

INSTANTIATE_TEST_SUITE_P(Sources, BatchRules,
                         ::testing::Values(OperandSource::shared, OperandSource::loose, OperandSource::stacked,
                                           OperandSource::picked, OperandSource::mixed),
                         source_name);

TEST(BatchSteps, EveryOpWithARuleIsDrawn) {
  std::set<std::string, std::less<>> covered = {// A dropout is either random, or removed before anything is batched.
                                                "aten.alpha_dropout",   "aten.dropout",
                                                "aten.dropout_",        "aten.feature_alpha_dropout",
                                                "aten.feature_dropout", "aten.feature_dropout_"};
  // The executor has no kernel for these ops, so tests/pytorch/test_batching.py draws them.
  covered.insert(
      {"aten.upsample_bicubic2d.vec", "aten._upsample_bicubic2d_aa.vec", "aten._upsample_bilinear2d_aa.vec"});
  for (const std::string_view name : context().op_names()) {
    if (name.find("upsample") != std::string_view::npos && !name.ends_with(".vec"))
      covered.emplace(context().find_op(name)->name);
  }
  // Random programs sometimes call the in-place twin of a step's op.
  for (const ParallelStep& step : parallel_steps()) {
    if (const OpDef* op = context().find_op(step.op)) covered.insert({op->name, op->in_place_twin});
  }
  std::set<std::string> missing;
  for (const std::string_view name : context().op_names()) {
    const OpDef& op = *context().find_op(name);
    if (batch_rule(op) && !covered.contains(op.name)) missing.insert(op.name);
  }
  EXPECT_THAT(missing, IsEmpty()) << "add steps to tests/support/steps/";
}

TEST(BatchAlgebra, ASumOverMembersLosesItsAdds) {
  StageChecker checker;
  std::uint64_t seed = from_environment("WEFT_FIRST_SEED", 0);
  for (const ParallelStep& step : parallel_steps()) {
    if (step.family != "linear" && step.family != "arithmetic") continue;
    for (const OperandSource source : {OperandSource::shared, OperandSource::loose, OperandSource::stacked}) {
      const SingleStage stage{step, 8, source, OperandSource::loose, ProgramEnding::sum};
      for (std::size_t mode = 0; mode < std::size(modes); ++mode, ++seed) {
        const SingleStageProgram program = must(draw_single_stage(stage, seed));
        // A sum of one value several times is not a sum over members.
        if (source == OperandSource::shared && program.bundles == 1) continue;
        checker.check(stage, program.graph, "aten.add.Tensor", mode, seed);
      }
    }
  }
}

TEST(BatchNorms, KeepTheSignOfAZero) {
  for (const std::string op : {"aten.layer_norm", "aten.rms_norm"}) {
    std::string inputs, body, results;
    for (int i = 0; i < 8; ++i) {
      inputs += fmt::format("input %x{0}: f32[2, 3] parameter %w{0}: f32[3]\n", i);
      body += fmt::format("%z{0} = aten.mul.Tensor(%x{0}, 0) %n{0} = {1}(%z{0}, [3], %w{0})\n", i, op);
      results += fmt::format("{}%n{}", i > 0 ? ", " : "", i);
    }
    const Graph before = graph_of(
        fmt::format("{}{}%all = aten.stack([{}]) %y = aten.reciprocal(%all) output %y", inputs, body, results));
    Graph after = before;
    const Report report = run_standard(after, Mode::inference, forcing_target());
    EXPECT_EQ(calls_of(after, op), 1);
    EXPECT_EQ(contract_violation(before, after, {}), "") << account_of(before, after, report);
  }
}

// Random programs

/// Runs `batch_ops` and some of the other fusions, in any order and without the cost model.
Report run_named(Graph& graph, Mode mode, fuzz::Dice& dice) {
  std::vector<std::string> names = {"batch_ops"};
  const int chance = dice.pick({30, 100});
  for (const char* name : {"batch_linear", "batch_linear_post_grad", "batch_linear_lhs", "batch_layernorm",
                           "batch_pointwise", "batch_tanh", "batch_sigmoid", "batch_relu", "batch_aten_add",
                           "batch_aten_sub", "batch_aten_mul", "batch_aten_div", "group_linear"}) {
    if (dice.percent(chance)) names.insert(names.begin() + dice.below(names.size() + 1), name);
  }
  Options options{{mode}, must(standard_target(dice.percent(25) ? "cpu" : "torch-cpu")), &reference_evaluator()};
  for (const std::string& name : names) options.pass_options[name] = {{"min_fuse_set_size", 2}};
  if (dice.percent(50)) names.emplace_back("split_cat");
  return must(must(Pipeline::of(context(), names)).run(graph, options));
}

/// Whether storage that a detached view shares is written, but only by ops with no second tensor, so that no write
/// leads a gradient anywhere.
bool writes_detached_views_harmlessly(const Graph& graph) {
  const StorageAnalysis storage(graph);
  std::vector<Node> writers;
  for (const Node node : graph.nodes()) {
    if (node.is("aten.detach")) std::ranges::copy(storage.writers(node.result()), std::back_inserter(writers));
  }
  return !writers.empty() && std::ranges::all_of(writers, [](Node writer) { return writer.operand_count() == 1; });
}

/// Whether `program`, and not the rewrite, is the reason that a comparison has no verdict.
bool is_ill_conditioned(const Comparison& found, const Graph& program) {
  if (found.verdict != Verdict::inconclusive) return false;
  if (found.reason.ends_with("held fixed in only one of the graphs")) return writes_detached_views_harmlessly(program);
  return found.reason.ends_with("is NaN throughout") ||
         found.reason.ends_with("rounding alone could explain the difference");
}

/// Each seed goes through one kind of pipeline, in one mode.
TEST(RandomParallelPrograms, KeepTheContract) {
  struct Way {
    const char* name;
    std::shared_ptr<const Target> target;  ///< Null for the named passes.
    std::size_t least_percent;             ///< The share of programs in which something must be batched.
    std::size_t programs = 0, batched = 0;
  };
  Way ways[] = {{"forced", forcing_target(), 50},
                {"named passes", nullptr, 70},
                {"forced, with fused ops", forcing_target(true), 50},
                {"torch-cpu", must(standard_target("torch-cpu")), 15},
                {"forced", forcing_target(), 50},
                {"named passes", nullptr, 70},
                {"cpu", must(standard_target("cpu")), 15}};
  const std::uint64_t first = from_environment("WEFT_FIRST_SEED", 0), count = from_environment("WEFT_PROGRAMS", 210);
  std::uint64_t unjudged = 0, failures = 0;
  for (std::uint64_t seed = first; seed < first + count && failures < 5; ++seed) {
    Way& way = ways[seed % std::size(ways)];
    const Mode mode = modes[seed % 3];
    SCOPED_TRACE(fmt::format("seed {}, {}, {}", seed, way.name, mode_names[seed % 3]));
    std::optional<Graph> before;
    ASSERT_NO_THROW(before = draw_parallel_program(seed));
    Graph after = *before;
    fuzz::Dice dice(~seed);
    Report report;
    ASSERT_NO_THROW(report = way.target ? run_standard(after, mode, way.target) : run_named(after, mode, dice))
        << text_of(*before);
    ++way.programs;
    way.batched += rewrites_in(report, "batch_") + rewrites_in(report, "group_") > 0 ? 1 : 0;
    const Comparison found = compare(*before, after, {mode});
    if (is_ill_conditioned(found, *before)) {
      ++unjudged;
    } else if (found.verdict != Verdict::verified) {
      ++failures;
      ADD_FAILURE() << to_string(found.verdict) << ": " << found.reason << "\n" << account_of(*before, after, report);
    }
  }
  // The shares mean little for a few programs, as when one seed is run again.
  if (count < 200 || failures > 0) return;
  EXPECT_LT(unjudged, count / 25);
  for (const Way& way : ways) EXPECT_GE(100 * way.batched, way.least_percent * way.programs) << way.name;
}

// Ids out of range

struct Lookups {
  std::string op;
  bool is_ragged;
  /// Whether the ids are the columns of one input, and not an input for each member.
  bool has_columns;

  static constexpr std::int64_t members = 24, ids_each = 4;

  std::int64_t rows(std::int64_t member) const { return is_ragged ? 3 + member * 5 % 16 : 5; }

  Graph graph() const {
    std::string text = has_columns ? fmt::format("input %ids: i64[{}, {}]\n", ids_each, members) : "", results;
    std::string body = op.starts_with("aten.embedding_bag") ? "%starts = aten.arange.start_step(0, 4, 2)\n" : "";
    for (std::int64_t i = 0; i < members; ++i) {
      text += fmt::format("parameter %table{}: f32[{}{}]\n", i, rows(i), op == "aten.gather" ? "" : ", 2");
      if (has_columns) body += fmt::format("%ids{0} = aten.select.int(%ids, 1, {0})\n", i);
      if (!has_columns) text += fmt::format("input %ids{}: i64[{}]\n", i, ids_each);
      if (op == "aten.embedding_bag") {
        body += fmt::format("%y{0}, %a{0}, %b{0}, %c{0} = {1}(%table{0}, %ids{0}, %starts)\n", i, op);
      } else {
        body += fmt::format("%y{0} = {1}(%table{0}, {2}%ids{0})\n", i, op, op == "aten.embedding" ? "" : "0, ");
      }
      results += fmt::format("{}%y{}", i > 0 ? ", " : "", i);
    }
    return graph_of(text + body + "%all = aten.stack([" + results + "], 1) output %all");
  }

  /// Returns valid ids that reach both ends of each table, except that one id of `member` is `id`.
  std::vector<Tensor> inputs(std::int64_t member, std::int64_t id) const {
    std::vector<Tensor> tensors;
    std::vector<double> columns(ids_each * members);
    for (std::int64_t i = 0; i < members; ++i) {
      const std::vector<double> own{0, static_cast<double>(rows(i) - 1), static_cast<double>(i == member ? id : 1), 2};
      for (std::int64_t j = 0; j < ids_each; ++j) columns[j * members + i] = own[j];
      tensors.push_back(must(Tensor::from_values({DType::i64, {ids_each}}, own)));
    }
    if (has_columns) return {must(Tensor::from_values({DType::i64, {ids_each, members}}, columns))};
    return tensors;
  }
};

void check_ids(const Lookups& lookups, Mode mode, bool has_fused_ops) {
  const Graph before = lookups.graph();
  Graph after = before;
  const Report report = run_standard(after, mode, forcing_target(has_fused_ops));
  SCOPED_TRACE(account_of(before, after, report));
  // Only the tables of an embedding are sure to be joined when their lengths differ.
  if (!lookups.is_ragged || lookups.op.starts_with("aten.embedding")) {
    ASSERT_LT(calls_of(after, lookups.op), Lookups::members / 2);
  }
  Executor original = must(Executor::create(before)), batched = must(Executor::create(after));
  const std::vector<Tensor> valid = lookups.inputs(0, 1);
  ASSERT_EQ(difference(must(original.run(valid))[0], must(batched.run(valid))[0]), "");
  for (const std::int64_t member : {std::int64_t{0}, Lookups::members / 2, Lookups::members - 1}) {
    const std::int64_t rows = lookups.rows(member);
    for (const std::int64_t id :
         {std::int64_t{-1}, -rows, -rows - 1, rows, rows + 1, std::int64_t{1} << 32, INT64_MIN}) {
      const std::vector<Tensor> inputs = lookups.inputs(member, id);
      ASSERT_FALSE(original.run(inputs));
      ASSERT_FALSE(batched.run(inputs)) << "member " << member << " accepts the id " << id;
    }
  }
}

class BatchedLookups : public ::testing::TestWithParam<const char*> {};

TEST_P(BatchedLookups, AnIdOutsideItsOwnTableStillFails) {
  for (const bool is_ragged : {false, true}) {
    for (const bool has_columns : {false, true}) {
      for (const Mode mode : modes) {
        for (const bool has_fused_ops : {false, true}) {
          const Lookups lookups{fmt::format("aten.{}", GetParam()), is_ragged, has_columns};
          ASSERT_NO_FATAL_FAILURE(check_ids(lookups, mode, has_fused_ops));
        }
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, BatchedLookups, ::testing::Values("embedding", "embedding_bag", "index_select", "gather"),
                         [](const auto& op) { return std::string(op.param); });

}  // namespace
}  // namespace batching
}  // namespace weft::test
