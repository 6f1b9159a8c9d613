// The verifier is the judge of all other rewrite tests, so it must itself be able to fail.
#include "exec/running.hpp"
#include "support/support.hpp"
#include "support/wrong_passes.hpp"
#include "weft/ir/parse.hpp"
#include "weft/pass/pipeline.hpp"

namespace weft::test {
namespace {

/// Compares two graphs, and returns "verified", or else the verdict and the reason.
std::string compared(const std::string& before, const std::string& after, Contract contract = {},
                     VerifyOptions options = {}) {
  const std::string head = "symbol n in [2, 9] hint 3 input %x: f32[3, 3] buffer %state: f32[3, 3] ";
  const auto [verdict, reason, is_suspect] =
      compare(graph_of(head + before), graph_of(head + after), contract, options);
  return std::string(to_string(verdict)) + (reason.empty() ? "" : ": " + reason);
}

auto fails_with(const std::string& part) {
  return ::testing::AllOf(::testing::StartsWith("failed: "), HasSubstr(part));
}
auto doubts(const std::string& part) {
  return ::testing::AllOf(::testing::StartsWith("inconclusive: "), HasSubstr(part));
}

const std::string of_sine = "%y = aten.sin(%x) output %y ";

TEST(Compare, AcceptsAnEquivalentGraph) {
  EXPECT_EQ(compared("%y = aten.add.Tensor(%x, %x) output %y", "%y = aten.mul.Tensor(%x, 2) output %y"), "verified");
}

TEST(Compare, SeesValuesWritesSharingAndStrides) {
  EXPECT_THAT(compared(of_sine, "%y = aten.cos(%x) output %y"), fails_with("output 0 in the first call: element ["));
  EXPECT_THAT(compared(of_sine, of_sine + "output %y"), fails_with("2 outputs, not 1"));
  EXPECT_THAT(compared(of_sine + "output 1", of_sine + "output 2"), fails_with("output 1 is 2, not 1"));
  EXPECT_THAT(compared(of_sine, "%s = aten.sin(%x) %y = aten.to.dtype(%s, f64) output %y"),
              fails_with("it is f64[3, 3]"));
  EXPECT_THAT(compared(of_sine, of_sine + "%z = aten.neg_(%x)"), fails_with("input \"x\" after the first call"));
  EXPECT_THAT(compared(of_sine, of_sine + "%z = aten.add_.Tensor(%state, 1)"),
              fails_with("weight \"state\" after both calls"));
  EXPECT_THAT(compared(of_sine + "%z = aten.sin(%x) output %z", of_sine + "output %y"),
              fails_with("shares memory with output 0"));
  EXPECT_THAT(compared("%y = aten.clone(%x) output %y", "output %x"), fails_with("shares memory with input \"x\""));
  EXPECT_THAT(compared("%y = aten.clone(%state) output %y", "output %state"),
              fails_with("output 0 in the second call"));
  EXPECT_THAT(compared("%y = aten.alias(%x) output %y", "output %x"), fails_with("output 0 is input 0 itself"));
  const std::string turned = "%t = aten.t(%x) %c = aten.contiguous(%t) %s = aten.sin(%c) %y = aten.t(%s) output %y";
  EXPECT_THAT(compared(of_sine, turned), fails_with("has the strides [1, 3]"));
  EXPECT_EQ(compared(of_sine, turned, {.free_outputs = true}), "verified");
}

TEST(Compare, AMaskDoesNotExcuseErrorsBesideIt) {
  const std::string masked = " %m = aten.gt.Scalar(%state, 0) %y = aten.masked_fill.Scalar(%v, %m, -1e9) output %y";
  EXPECT_THAT(compared("%v = aten.sin(%x)" + masked, "%v = aten.tanh(%x)" + masked), fails_with("output 0"));
}

TEST(Compare, IntegersAreNegativeUnlessTheyAreIndices) {
  const std::string head = "input %i: i64[9] ";
  EXPECT_THAT(compared(head + "%y = aten.abs(%i) output %y", head + "%y = aten.clone(%i) output %y"),
              fails_with("output 0"));
  EXPECT_EQ(
      compared(head + "%y = aten.embedding(%x, %i) output %y", head + "%y = aten.index_select(%x, 0, %i) output %y"),
      "verified");
}

TEST(Compare, WeightsMustStayReplaceableUnlessFrozen) {
  const std::string live = "parameter %w: f32[3] %y = aten.mul.Tensor(%x, %w) output %y";
  const std::string baked = R"(constant %c: f32[3] in "w" %y = aten.mul.Tensor(%x, %c) output %y)";
  EXPECT_THAT(compared(live, baked), fails_with("the weight \"w\" of f32[3] is gone"));
  EXPECT_THAT(compared(live, "parameter %w: f32[3] " + baked), fails_with("output 0"));
  EXPECT_EQ(compared(live, baked, {Mode::frozen}), "verified");
}

TEST(Compare, TriesOtherSizesThanTheHints) {
  const std::string sum = "input %v: f32[n] %s = aten.sum(%v) ";
  EXPECT_THAT(compared(sum + "%y = aten.mean(%v) output %y", sum + "%y = aten.div.Tensor(%s, 3) output %y"),
              fails_with("second call"));
}

TEST(Compare, OverlapsInputsIfTheContractSaysTheyMay) {
  const std::string other = "input %z: f32[3, 3] ", write = "%w = aten.neg_(%z) ";
  EXPECT_EQ(compared(other + of_sine + write, other + write + of_sine), "verified");
  EXPECT_THAT(compared(other + of_sine + write, other + write + of_sine, {.inputs_may_overlap = true}),
              fails_with("output 0"));
}

TEST(Compare, SeesWhatAutogradWould) {
  const std::string held = "%d = aten.detach(%x) %y = aten.mul.Tensor(%x, %d) output %y";
  const std::string squared = "%y = aten.mul.Tensor(%x, %x) output %y";
  EXPECT_EQ(compared(held, squared), "verified");
  EXPECT_THAT(compared(held, squared, {Mode::training}), fails_with("in the check of gradients"));
  EXPECT_EQ(compared(held, "%d = aten.detach(%x) %y = aten.mul.Tensor(%d, %x) output %y", {Mode::training}),
            "verified");

  const std::string pieces = "parameter %w: f32[3, 3] grad %p = aten.mm(%x, %w) %a, %b, %c = aten.unbind.int(%p) ";
  const std::string plain = pieces + "%r = aten.relu(%a) %y = aten.neg(%r) output %y";
  EXPECT_THAT(compared(plain, pieces + "%r = aten.relu_(%a) %y = aten.neg(%r) output %y"),
              fails_with("writes a piece of a split"));
  EXPECT_THAT(compared(plain, plain + " %v = aten.mul_.Tensor(%w, 1)"), fails_with("a leaf that may require grad"));
  EXPECT_THAT(compared("%e = aten.exp(%x) %y = aten.neg(%e) output %y",
                       "%e = aten.exp(%x) %y = aten.neg_(%e) output %y", {Mode::training}),
              doubts("a tensor that the backward pass may need"));
}

TEST(Compare, AWriteThatTheOriginalMakesIsKnownUnderEitherOfTwoTiedNames) {
  const std::string cache = "input %x: f32[3] buffer %cache: f32[3] in \"tied\" grad %y = aten.add_.Tensor(%cache, %x)";
  EXPECT_EQ(contract_violation(graph_of("constant %tied: f32[3] " + cache), graph_of(cache), {Mode::frozen}), "");
}

TEST(Compare, AValueThatIsHeldForGradientsMayBeWrittenAfterwards) {
  for (const std::string held :
       {"%d = higher_order.wrap_with_set_grad_enabled(false, { input %a: f32[3, 3] %b = "
        "aten.sin(%a) output %b }, [%x])",
        "%s = aten.sin(%x) %d = aten.detach(%s)", "%s = aten.sin(%x) %t = aten.t(%s) %d = aten.detach(%t)"}) {
    EXPECT_EQ(
        compared(held + " %y = aten.tanh_(%d) output %y", held + " %y = aten.tanh(%d) output %y", {Mode::training}),
        "verified");
  }
  const std::string sine = "%s = aten.sin(%x) ", written = "%y = aten.tanh_(%d) output %y ";
  const std::string detached = sine + "%d = aten.detach(%s) ", attached = sine + "%d = aten.alias(%s) ";
  EXPECT_THAT(compared(detached + written, attached + written, {Mode::training}),
              fails_with("in the check of gradients"));
  const std::string shared = written + "%z = aten.neg(%s) output %z";
  EXPECT_THAT(compared(detached + shared, attached + shared, {Mode::training}), doubts("gradients are unchecked"));
}

TEST(Compare, DoubtsGradientsThatComeToShareMemory) {
  const std::string two = "input %z: f32[3, 3] ", apart = two + "%y = aten.add.Tensor(%x, %z) output %y";
  const std::string stacked = two + "%s = aten.stack([%x, %z]) %y = aten.sum.dim_IntList(%s, [0]) output %y";
  EXPECT_THAT(compared(apart, stacked, {Mode::training}), doubts("their gradients in the same memory"));
  EXPECT_EQ(compared(stacked, stacked, {Mode::training}), "verified");
  EXPECT_EQ(compared(apart, stacked), "verified");
}

TEST(Compare, AWidenedResultHasTheToleranceOfItsSource) {
  const std::string half = "%h = aten.to.dtype(%x, bf16) ", widened = " %y = aten.to.dtype(%m, f32) output %y";
  const std::string once = half + "%m = aten.mul.Tensor(%h, 0.77)" + widened;
  const std::string first = half + "%f = aten.mul.Tensor(%h, 0.7) ";
  EXPECT_EQ(compared(once, first + "%m = aten.mul.Tensor(%f, 1.1)" + widened), "verified");
  EXPECT_THAT(compared(once, first + "%m = aten.mul.Tensor(%f, 1.5)" + widened), fails_with("output 0"));
  EXPECT_NE(
      compared(half + "%y = aten.mul.Tensor(%x, 0.77) output %y", half + "%y = aten.mul.Tensor(%x, 0.78) output %y"),
      "verified");
}

TEST(Compare, NanThroughoutProvesNothing) {
  const auto summed_log = [](const std::string& of, const std::string& then) {
    return of + " %l = aten.log(%v) %s = aten.sum(%l) %y = " + then + " output %y";
  };
  const std::string plain = "%v = aten.alias(%x)", negative = "%a = aten.abs(%x) %v = aten.neg(%a)";
  EXPECT_THAT(compared(summed_log(plain, "aten.sin(%s)"), summed_log(plain, "aten.cos(%s)")), fails_with("output 0"));
  EXPECT_THAT(compared(summed_log(negative, "aten.sin(%s)"), summed_log(negative, "aten.cos(%s)")),
              doubts("NaN throughout"));
}

TEST(Compare, RoundingThatAModelAmplifiesIsNoFailure) {
  const std::string wild = " %b = aten.mul.Tensor(%a, 1e6) %y = aten.sin(%b) output %y";
  const std::string third = "%a = aten.div.Tensor(%x, 3.0)" + wild,
                    about_a_third = "%a = aten.mul.Tensor(%x, 0.3333334)" + wild;
  EXPECT_THAT(compared(third, about_a_third), doubts("rounding alone could explain"));
  EXPECT_THAT(compared(third, about_a_third, {}, {.precision = 1e-4}), fails_with("output 0"));
}

TEST(Compare, AComparisonThatRoundingTipsIsNoFailure) {
  const std::string inputs = "input %h: f16[300] input %bound: f16[] ",
                    step = " %y = aten.gt.Tensor(%a, %bound) output %y";
  const std::string twice_rounded = inputs + "%m = aten.mul.Tensor(%h, 0.7) %a = aten.mul.Tensor(%m, 1.3)" + step,
                    once_rounded = inputs + "%a = aten.mul.Tensor(%h, 0.91)" + step;
  std::map<std::string, int> verdicts;
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    const std::string found = compared(twice_rounded, once_rounded, {}, {.seed = seed});
    ++verdicts[found.substr(0, found.find(':'))];
  }
  EXPECT_EQ(verdicts["failed"], 0);
  EXPECT_GT(verdicts["inconclusive"], 10);
  EXPECT_THAT(compared(once_rounded, inputs + "%a = aten.mul.Tensor(%h, -0.91)" + step), fails_with("output 0"));
}

TEST(Compare, PrecisionAndIterationsAreOptions) {
  const std::string nearly = "%s = aten.sin(%x) %y = aten.mul.Tensor(%s, 1.001) output %y";
  EXPECT_THAT(compared(of_sine, nearly), fails_with("output 0"));
  EXPECT_EQ(compared(of_sine, nearly, {}, {.precision = 0.01}), "verified");
  // About one draw in a hundred has an element beyond the bound.
  const std::string same = "%y = aten.clone(%x) output %y", rarely_other = "%y = aten.clamp(%x, -0.999) output %y";
  EXPECT_EQ(compared(same, rarely_other, {}, {.precision = 1e-9}), "verified");
  EXPECT_THAT(compared(same, rarely_other, {}, {.iterations = 1000, .precision = 1e-9}), fails_with("output 0"));
}

TEST(Compare, AnOpWithoutAKernelIsInconclusive) {
  const std::string opaque = "%y: f32[3, 3] = unknown<> host.op(%x) output %y";
  EXPECT_THAT(compared(opaque, opaque), doubts("no kernel for host.op"));
}

/// Returns a chain with the single node `middle` at line 7, between nodes that are rewritten correctly. `middle` takes
/// %in and gives %out.
std::string model_around(const std::string& middle, const std::string& end = "output %v19") {
  std::string text = "input %v0: f32[4, 4] input %z: f32[4, 4]\n";
  for (int i = 1; i < 20; ++i) {
    text += fmt::format("%c{0} = aten.alias(%v{1}) %v{0} = aten.cos(%{2})\n", i, i - 1,
                        i == 10 ? "out" : fmt::format("c{}", i));
    if (i == 9) text += "%in = aten.mm(%v9, %z) " + middle + "\n";
  }
  return text + end;
}

Verification verified_run(Graph& graph, const Pass& wrong) {
  Pipeline pipeline = must(Pipeline::of(context(), {"remove_identity"}));
  pipeline.passes.insert(pipeline.passes.end(), {wrong, wrong_passes::negate_twice()});
  return must(run_verified(pipeline, graph));
}

struct Mistake {
  std::string name;
  Pass (*pass)();
  std::string middle;
};

void PrintTo(const Mistake& mistake, std::ostream* out) { *out << mistake.name; }  // NOLINT: GoogleTest's name

class WrongPass : public ::testing::TestWithParam<Mistake> {
 protected:
  static void expect_caught(const std::string& model) {
    Graph graph = graph_of(model);
    const std::string before = text_of(graph);
    const Verification outcome = verified_run(graph, GetParam().pass());
    ASSERT_EQ(outcome.verdict, Verdict::failed) << outcome.reason;
    EXPECT_EQ(text_of(graph), before);
    const auto& [number, remark, reproducer] = *outcome.culprit;
    EXPECT_EQ(number, outcome.report.counters.at("remove_identity") + 1);
    EXPECT_EQ(remark.pass, GetParam().name);
    EXPECT_EQ(to_string(remark.location.at(0)), "model.py:7");

    EXPECT_LE(reproducer.node_count(), 2) << text_of(reproducer);
    Graph again = must(parse(context(), to_string(reproducer)));
    EXPECT_EQ(verified_run(again, GetParam().pass()).verdict, Verdict::failed);
  }
};

TEST_P(WrongPass, IsFoundAndReproduced) { expect_caught(model_around(GetParam().middle)); }

TEST_P(WrongPass, IsFoundAmongOpsWithoutKernels) {
  expect_caught(model_around(GetParam().middle + " %seen: f32[4] = unknown<ordered> host.look(%out)",
                             "%end: i64[2] = unknown host.sample(%v19) output %end"));
}

INSTANTIATE_TEST_SUITE_P(
    , WrongPass,
    ::testing::Values(Mistake{"wrong_axis", wrong_passes::wrong_axis,
                              R"(%out = aten.softmax.int(%in, 1) @"model.py":7)"},
                      Mistake{"dropped_alpha", wrong_passes::dropped_alpha,
                              R"(%out = aten.sub.Tensor(%in, %z, alpha=2) @"model.py":7)"},
                      Mistake{"unsafe_write", wrong_passes::unsafe_write,
                              R"(%r = aten.relu(%in) @"model.py":7 %out = aten.mul.Tensor(%r, %in) output %in)"}),
    [](const auto& given) { return given.param.name; });

TEST(VerifiedRun, AcceptsTheSamePassesWhereTheyAreRight) {
  Graph graph = graph_of(model_around("%d = aten.sub.Tensor(%in, %z) %out = aten.relu(%d)"));
  const Verification outcome =
      must(run_verified({{wrong_passes::dropped_alpha(), wrong_passes::unsafe_write()}}, graph));
  EXPECT_EQ(outcome.verdict, Verdict::verified) << outcome.reason;
  EXPECT_THAT(text_of(graph), HasSubstr("aten.relu_("));
}

TEST(VerifiedRun, AReproducerLeavesOutLargeWeightsThatDoNotMatter) {
  Graph graph = graph_of("input %x: f32[65536] parameter %w: f32[65536] %y = aten.sub.Tensor(%x, %w, 2) output %y");
  const Verification outcome = must(run_verified({{wrong_passes::dropped_alpha()}}, graph, {{Mode::frozen}}));
  ASSERT_EQ(outcome.verdict, Verdict::failed);
  Graph reproducer = outcome.culprit->reproducer;
  for (const Value input : reproducer.inputs()) EXPECT_FALSE(input.input()->data);
  EXPECT_EQ(must(run_verified({{wrong_passes::dropped_alpha()}}, reproducer, {{Mode::frozen}})).verdict,
            Verdict::failed);
}

TEST(VerifiedRun, RewritesAroundOneWideNodeTakeLinearWork) {
  const auto allocations = [](std::int64_t rows) {
    Graph graph(context());
    Builder b(graph);
    const Values pieces = b.unbind(b.input("x", contiguous_tensor(DType::f32, {rows, 2})), rows);
    for (std::int64_t i = 0; i < rows; i += 2) b.output(b.relu(b.stack({pieces[i], pieces[i + 1]})));
    return allocations_in(
        [&] { EXPECT_EQ(must(optimize_verified(graph, {}, {"split_cat"})).verdict, Verdict::verified); });
  };
  EXPECT_LT(allocations(2000), 6 * allocations(500));
}

TEST(VerifiedRun, SeesAMistakeThatReachesNoOutput) {
  Graph graph = graph_of("input %x: f32[4, 4] %s = aten.softmax.int(%x, 1) %y = aten.gt.Scalar(%s, 0) output %y");
  EXPECT_THAT(must(run_verified({{wrong_passes::wrong_axis()}}, graph)).reason, HasSubstr("in its region"));
}

TEST(VerifiedRun, SeesAMistakeInABranchThatIsNotTaken) {
  Graph graph = graph_of(R"(input %x: f32[4] %y = higher_order.cond(true,
      { input %a: f32[4] %b = aten.sin(%a) output %b },
      { input %a: f32[4] %b = aten.relu(%a) %c = aten.sin(%b) %d = aten.add.Tensor(%c, %a) output %d }, [%x]) output %y)");
  const Verification outcome = must(run_verified({{wrong_passes::unsafe_write()}}, graph));
  EXPECT_EQ(outcome.verdict, Verdict::failed);
  EXPECT_THAT(outcome.reason, HasSubstr("in the false_fn of"));
}

TEST(VerifiedRun, ARuleMayRelyOnWhatComesBeforeItsRegion) {
  const auto drop_abs = [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m["x"]); };
  const Pass pass = rule_pass("drop_abs", Stage::pre_grad, "", {{pattern::op("aten.abs", {"x"}), drop_abs}});
  for (const auto& [op, verdict] : {std::pair("exp", Verdict::verified), std::pair("sin", Verdict::failed)}) {
    Graph graph =
        graph_of(fmt::format("input %x: f32[9] %e = aten.{}(%x) %a = aten.abs(%e) %y = aten.tanh(%a) output %y", op));
    EXPECT_EQ(must(run_verified({{pass}}, graph)).verdict, verdict) << op;
  }
}

TEST(VerifiedRun, OpsWithoutKernelsDoNotKeepOthersFromBeingVerified) {
  Graph graph = graph_of(R"(symbol u in [0, ?] input %x: f32[4, 4] buffer %cache: f32[2, 4]
      %rows: f32[u, 4] = unknown<> aten.masked_rows(%x) %same = aten.clone(%rows) %sum = aten.sum.dim_IntList(%same, [0])
      %next = aten.select_scatter(%cache, %sum, 0, 1) mutate %cache = %next
      %y: i64[] = unknown<ordered> aten.multinomial(%next) output %y)");
  const Verification outcome = must(optimize_verified(graph));
  EXPECT_EQ(outcome.verdict, Verdict::verified) << outcome.reason;
  EXPECT_THAT(outcome.reason, HasSubstr("apart from the ops that weft cannot run"));
  EXPECT_THAT(text_of(graph), HasSubstr("aten.copy_("));
}

TEST(VerifiedRun, AWriteToWhatAnOpaqueOpMayViewIsInconclusive) {
  Graph graph = graph_of(
      "input %x: f32[4] %v: f32[4] = unknown<aliases> host.view(%x) %r = aten.relu(%v) %y = aten.sin(%r) output %y");
  const Verification outcome = must(run_verified({{wrong_passes::unsafe_write()}}, graph));
  EXPECT_EQ(outcome.verdict, Verdict::inconclusive);
  EXPECT_THAT(outcome.reason, HasSubstr("may share memory with a result of %v = host.view"));
}

TEST(VerifiedRun, IfTheModelDoesNotRunOnlySelfContainedRewritesAreVerified) {
  const auto verdict = [](const std::string& rest, Mode mode = Mode::inference) {
    Graph graph = graph_of(
        "input %x: f32[2, 2] input %i: i64[2] %far = aten.add.Tensor(%i, 900) %rows = aten.embedding(%x, %far) "
        "%s = aten.sin(%rows) %c = aten.clone(%s) " +
        rest);
    const Verification outcome = must(optimize_verified(graph, {{mode}}));
    EXPECT_THAT(text_of(graph), Not(HasSubstr("clone")));
    return outcome.verdict;
  };
  EXPECT_EQ(verdict("%y = aten.cos(%c) output %y"), Verdict::verified);
  EXPECT_EQ(verdict("%y = aten.cos(%c) output %y", Mode::training), Verdict::inconclusive);
  EXPECT_EQ(verdict("%w = aten.cos_(%c) %y = aten.tanh(%w) output %y"), Verdict::inconclusive);
}

TEST(VerifiedRun, ARewriteOfAnOpWithoutAKernelIsInconclusive) {
  Graph graph =
      graph_of(R"(input %x: f32[4] %a: f32[4] = unknown<> host.twice(%x) @"model.py":3 %y = aten.sin(%a) output %y)");
  const Verification outcome = must(run_verified({{wrong_passes::guess_at_unknown_ops()}}, graph));
  EXPECT_EQ(outcome.verdict, Verdict::inconclusive);
  EXPECT_THAT(outcome.reason, HasSubstr("at model.py:3) is unchecked: host.twice has no kernel"));
}

}  // namespace
}  // namespace weft::test
