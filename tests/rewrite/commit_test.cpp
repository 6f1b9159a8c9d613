// The rules here check no preconditions, and some are algebraically wrong. Commit must still keep the contract.
#include "support/support.hpp"
#include "weft/pass/pipeline.hpp"

namespace weft::test {
namespace {

using namespace pattern;

struct Outcome {
  std::string text, declined;
};

Outcome rewrite(const std::string& statements, Rule rule, Contract contract = {}) {
  const Graph before = graph_of("input %x: f32[3, 3] " + statements);
  Graph after = before;
  Outcome outcome;
  const Report report =
      must(Pipeline{{rule_pass("test", Stage::pre_grad, "", {std::move(rule)})}}.run(after, {contract}));
  for (const Remark& remark : report.remarks) outcome.declined += remark.rewritten ? "" : remark.message;
  outcome.text = text_of(after);
  EXPECT_EQ(contract_violation(before, after, contract), "") << outcome.text;
  EXPECT_EQ(report.counters.at("test") == 0, to_string(after) == to_string(before));
  return outcome;
}

Rule on_sin(const std::function<Value(Value, Rewrite&)>& build) {
  return {op("aten.sin", {"x"}), [=](const Match& m, Rewrite& rw) { rw.replace(m.root(), build(m["x"], rw)); }};
}

/// -(-x) = x
const Rule double_negation{op("aten.neg", {op("aten.neg", {"x"})}),
                           [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m["x"]); }};

/// x + x = (2 xᵀ)ᵀ, which has other strides.
const Rule doubled_transposed{op("aten.add.Tensor", {"x", "x"}), [](const Match& m, Rewrite& rw) {
                                const Value flipped = rw.contiguous_copy(rw.transpose(m["x"], 0, 1));
                                rw.replace(m.root(), rw.transpose(rw.mul(flipped, 2), 0, 1));
                              }};

const std::string sine = "%y = aten.sin(%x) output %y";
const std::string negated_twice = "%t = aten.exp(%x) %a = aten.neg(%t) %b = aten.neg(%a) ";

TEST(Commit, RefusesAnotherDTypeOrShape) {
  EXPECT_THAT(rewrite(sine, on_sin([](Value x, Rewrite& rw) { return rw("aten.to.dtype", {x, DType::f64}); })).declined,
              HasSubstr("replacement is f64[3, 3]"));
  EXPECT_THAT(rewrite(sine, on_sin([](Value x, Rewrite& rw) { return rw.flatten(x); })).declined,
              HasSubstr("replacement is f32[9]"));
}

TEST(Commit, ABuilderErrorOrADeclineLeavesNoTrace) {
  EXPECT_THAT(
      rewrite(sine, on_sin([](Value x, Rewrite& rw) { return rw.relu(rw.transpose(rw.relu(x), 0, 5)); })).declined,
      HasSubstr("dimension 5"));
  const Rule gives_up = on_sin([](Value x, Rewrite& rw) {
    const Value made = rw.add(x, rw.constant("c", x.meta()));
    rw.decline("for {} reasons", 2);
    return made;
  });
  EXPECT_EQ(rewrite(sine, gives_up).declined, "for 2 reasons");
}

TEST(Commit, RefusesNewEffects) {
  EXPECT_THAT(rewrite(sine, on_sin([](Value x, Rewrite& rw) { return rw("aten.sin_", {x}); })).declined,
              HasSubstr("would write %x"));
  EXPECT_THAT(rewrite(sine, on_sin([](Value x, Rewrite& rw) { return rw("aten.dropout", {x, 0.5, true}); })).declined,
              HasSubstr("would have effects"));
  EXPECT_EQ(
      rewrite(sine, on_sin([](Value x, Rewrite& rw) { return rw("aten.sin_", {rw.contiguous_copy(x)}); })).declined,
      "");
}

TEST(Commit, RefusesAnOpThatTheTargetLacks) {
  const Rule grouped{op("aten.linear", {"x", "w"}), [](const Match& m, Rewrite& rw) {
                       rw.replace(m.root(), rw("weft.grouped_linear", {Values{m["x"]}, Values{m["w"]}, Values(1)}));
                     }};
  EXPECT_EQ(rewrite("%y = aten.linear(%x, %x) output %y", grouped).declined, "the target has no weft.grouped_linear");
}

TEST(Commit, RefusesAValueThatComesTooLate) {
  const Rule uses_its_user{op("aten.sin"),
                           [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m.root().next().result()); }};
  EXPECT_THAT(rewrite("%y = aten.sin(%x) %z = aten.alias(%y) output %z", uses_its_user).declined,
              HasSubstr("%z is not defined where"));
}

TEST(Commit, KeepsReadsOnTheirSideOfAWrite) {
  EXPECT_THAT(rewrite("%a = aten.neg(%x) %w = aten.exp_(%x) %b = aten.neg(%a) output %b", double_negation).declined,
              HasSubstr("a read of %x would move across %w"));
  EXPECT_THAT(
      rewrite("%a = aten.neg(%x) %row = aten.select.int(%a, 0, 0) %w = aten.zero_(%row) %b = aten.neg(%a) output %b",
              double_negation)
          .declined,
      HasSubstr("a read of %a would move across %w"));
}

TEST(Commit, ChecksWhatARuleFindsOutsideItsPattern) {
  const Rule looks_further{op("aten.neg", {"a"}), [](const Match& m, Rewrite& rw) {
                             if (m["a"].producer().is("aten.neg")) rw.replace(m.root(), m["a"].producer().operand(0));
                           }};
  EXPECT_THAT(rewrite("%a = aten.neg(%x) %w = aten.exp_(%a) %b = aten.neg(%a) output %b", looks_further).declined,
              HasSubstr("would move across %w"));
  const Rule reuses_the_first{
      op("aten.sin"), [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw.graph().first_node().result()); }};
  EXPECT_THAT(rewrite("%a = aten.sin(%x) %w = aten.exp_(%x) %b = aten.sin(%x) output %b", reuses_the_first).declined,
              HasSubstr("would move across %w"));
}

TEST(Commit, CopiesOnlyWhereSharingWouldShow) {
  const auto copies = [](const std::string& statements, Mode mode = Mode::inference) {
    const Outcome outcome = rewrite(statements, double_negation, {mode});
    EXPECT_THAT(outcome.text, Not(HasSubstr("aten.neg(")));
    return outcome.text.find("aten.clone") != std::string::npos;
  };
  EXPECT_FALSE(copies(negated_twice + "%y = aten.sin(%b) output %y output %t"));
  EXPECT_FALSE(copies(negated_twice + "output %b"));
  EXPECT_TRUE(copies(negated_twice + "output %b", Mode::training));
  EXPECT_TRUE(copies(negated_twice + "output %b output %t"));
  EXPECT_TRUE(copies(negated_twice + "%w = aten.exp_(%b) %y = aten.add.Tensor(%b, %t) output %y"));
  EXPECT_TRUE(copies(negated_twice + "%w = aten.exp_(%t) %y = aten.add.Tensor(%b, %t) output %y"));
  EXPECT_TRUE(copies("%a = aten.neg(%x) %b = aten.neg(%a) %v = aten.t(%b) output %v"));
}

TEST(Commit, AViewThatIsWrittenOrReturnedStaysAView) {
  const Rule materialise{op("aten.alias", {"x"}),
                         [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw.mul(m["x"], 1)); }};
  EXPECT_THAT(rewrite("%v = aten.alias(%x) %w = aten.exp_(%v)", materialise).declined, HasSubstr("writes it"));
  EXPECT_THAT(rewrite("%v = aten.alias(%x) output %v", materialise).declined, HasSubstr("the caller could notice"));
  const Rule drop{op("aten.alias", {"x"}), [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m["x"]); }};
  EXPECT_EQ(rewrite("%v = aten.alias(%x) %w = aten.exp_(%v)", drop).declined, "");
  EXPECT_THAT(rewrite("%v = aten.alias(%x) output %v", drop).declined, HasSubstr("must stay a separate tensor object"));
}

TEST(Commit, AReturnedViewStaysApartFromAnInputAfterAnyNumberOfWrites) {
  std::string writes = "%w0 = aten.neg_(%x)";
  for (int i = 1; i <= 50; ++i) writes += fmt::format(" %w{} = aten.neg_(%w{})", i, i - 1);
  const Rule drop{op("aten.t", {op("aten.t", {"x"})}),
                  [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m["x"]); }};
  EXPECT_THAT(rewrite(writes + " %t = aten.t(%w50) %v = aten.t(%t) output %v", drop).text,
              HasSubstr("%v: f32[3, 3] = aten.alias(%w50)"));
}

TEST(Commit, InTrainingNothingThatAutogradMaySaveIsWritten) {
  const Rule sink{op("aten.clone", {op("aten.tanh", {"x"})}), [](const Match& m, Rewrite& rw) {
                    if (m.root().arg("memory_format").is_none())
                      rw.replace(m.root(), rw("aten.tanh", {rw.contiguous_copy(m["x"])}));
                  }};
  const std::string written = "%a = aten.tanh(%x) %b = aten.clone(%a) %w = aten.neg_(%b) output %b";
  EXPECT_THAT(rewrite(written, sink).text, HasSubstr("%b: f32[3, 3] = aten.tanh"));
  EXPECT_THAT(rewrite(written, sink, {Mode::training}).text, HasSubstr("%b: f32[3, 3] = aten.clone(%tanh"));

  const Rule skip_clone{op("aten.sin", {op("aten.clone", {"x"})}),
                        [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw("aten.sin", {m["x"]})); }};
  const std::string written_back = "%a = aten.clone(%x) %y = aten.sin(%a) mutate %x = %y";
  EXPECT_EQ(rewrite(written_back, skip_clone).declined, "");
  EXPECT_THAT(rewrite(written_back, skip_clone, {Mode::training}).declined,
              HasSubstr("may need %x, which is written later"));
}

TEST(Commit, AWrittenViewDoesNotBecomeAPieceOfASplit) {
  const Rule as_piece{op("aten.select.int", {"x"}),
                      [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw.unbind(m["x"], 3)[0]); }};
  EXPECT_EQ(rewrite("%row = aten.select.int(%x, 0, 0) output %row", as_piece).declined, "");
  EXPECT_NE(rewrite("%row = aten.select.int(%x, 0, 0) %w = aten.neg_(%row)", as_piece).declined, "");
}

TEST(Commit, AddressedStorageKeepsItsWholeLayout) {
  const std::string addressed =
      "%d = aten.add.Tensor(%x, %x) %e = aten.diagonal(%d) %s = aten.as_strided(%e, [3], [1]) %y = aten.sum(%s) output "
      "%y";
  EXPECT_THAT(rewrite(addressed, doubled_transposed).text, HasSubstr("%d: f32[3, 3] = aten.clone"));
}

TEST(Commit, ASizeQueryTurnsToTheReplacement) {
  const Rule swap{op("aten.relu", {op("aten.cat", {"parts"})}), [](const Match& m, Rewrite& rw) {
                    const Value part = rw.relu(*m.arg("parts").items()[0].get<Value>());
                    rw.replace(m.root(), rw.cat({part, part}));
                  }};
  const std::string graph =
      "symbol n hint 3 input %p: f32[n] %c = aten.cat([%p, %p]) %y = aten.relu(%c) %n = aten.sym_size.int(%c, 0) %o = "
      "aten.ones([%n]) output %y output %o";
  EXPECT_THAT(rewrite(graph, swap).text,
              ::testing::AllOf(HasSubstr("aten.sym_size.int(%y, 0)"), Not(HasSubstr("%c:"))));
}

TEST(Commit, NullValuesCanBeAskedAnything) {
  const Rule curious = on_sin([](Value, Rewrite& rw) {
    const Value null;
    rw.decline("{} {}", rw.is_constant(null) || rw.data(null) || null.producer() || null.base() || null.is_defined(),
               null.use_count());
    return null;
  });
  EXPECT_EQ(rewrite(sine, curious).declined, "false 0");
}

TEST(Commit, RestoresStridesOnlyWhereTheyWouldShow) {
  const auto restores = [](const std::string& rest) {
    const Outcome outcome = rewrite("%d = aten.add.Tensor(%x, %x) " + rest, doubled_transposed);
    EXPECT_EQ(outcome.declined, "");
    return outcome.text.find("%d: f32[3, 3] = aten.clone") != std::string::npos;
  };
  EXPECT_FALSE(restores("%v = aten.unsqueeze(%d, 0) %y = aten.matmul(%v, %x) output %y"));
  EXPECT_TRUE(restores("output %d"));
  EXPECT_TRUE(restores("%y = aten.sin(%d) output %y"));
  EXPECT_TRUE(restores("%v = aten.view(%d, [9]) %y = aten.sum(%v) output %y"));
  EXPECT_TRUE(restores("%v = aten.reshape(%d, [9]) %w = aten.exp_(%v) %y = aten.sum(%d) output %y"));
}

TEST(Commit, RestoresPermutedStrides) {
  const Rule contiguous{op("aten.add.Tensor", {"x", "x"}), [](const Match& m, Rewrite& rw) {
                          rw.replace(m.root(), rw.mul(rw.contiguous_copy(m["x"]), 2));
                        }};
  EXPECT_THAT(rewrite("input %p: f32[2, 3, 4]{1, 8, 2} %d = aten.add.Tensor(%p, %p) output %d", contiguous).text,
              HasSubstr("{1, 8, 2} = aten.permute"));
}

TEST(Commit, ALongChainOfViewsGetsACopyInsteadOfAWalk) {
  std::string chain = "%v0 = aten.add.Tensor(%x, %x) ";
  for (int i = 0; i < 2000; ++i) chain += fmt::format("%v{} = aten.t(%v{}) ", i + 1, i);
  EXPECT_THAT(rewrite(chain + "%y = aten.sum(%v2000) output %y", doubled_transposed).text,
              HasSubstr("%v0: f32[3, 3] = aten.clone"));
}

TEST(Commit, MergesLocationsAndHandsOnNamesAndTags) {
  Graph graph =
      graph_of(R"(input %x: f32[2] %a = aten.neg(%x) @"m.py":1  %b tag 5 = aten.neg(%a) @"m.py":2 output %b)");
  must(Pipeline{{rule_pass("test", Stage::pre_grad, "", {double_negation})}}.run(graph));
  const Value b = value_named(graph, "b");
  EXPECT_EQ(b.tag(), 5);
  EXPECT_THAT(b.producer().location(), ElementsAre(Source{"m.py", 2}, Source{"m.py", 1}));
}

TEST(Patterns, ANearMissSaysWhy) {
  const Rule rule{op("aten.relu", {single_use(op("aten.linear", {"x", constant("w"), maybe(constant("b"))}))}),
                  [](const Match& m, Rewrite& rw) { rw.decline("matched {} a bias", m["b"] ? "with" : "without"); }};
  const auto declined = [&](const std::string& args, const std::string& more = "") {
    const std::string head = "parameter %w: f32[3, 3] %t = aten.t(%w) %l = aten.linear(";
    return rewrite(head + args + ") %y = aten.relu(%l) output %y " + more, rule, {Mode::frozen}).declined;
  };
  EXPECT_EQ(declined("%x, %t"), "matched without a bias");
  EXPECT_EQ(declined("%x, %w, %t", "aten._assert_tensor_metadata(%l, dtype=f32)"), "matched with a bias");
  EXPECT_EQ(declined("%x, %w, %x"), "%x is not constant");
  EXPECT_EQ(declined("%x, %w", "output %l"), "%l has other users");
  EXPECT_EQ(rewrite("%y = aten.relu(%x) output %y", rule).declined, "");
}

TEST(Patterns, ARepeatedNameMatchesOneThing) {
  EXPECT_THAT(rewrite("%s = aten.sin(%x) %y = aten.add.Tensor(%x, %s) output %y", doubled_transposed).text,
              HasSubstr("aten.add"));
}

TEST(Rules, RunToAFixedPoint) {
  const Rule cancel{op("aten.neg", {single_use(op("aten.neg", {"x"}))}), double_negation.rewrite};
  const Rule drop_zero{op("aten.mul.Tensor", {"x"}),
                       [](const Match& m, Rewrite& rw) { rw.replace(m.root(), rw("aten.zeros", {rw.sizes(m["x"])})); }};
  // The negations cancel only after a later node has stopped using the first negation.
  Graph graph = graph_of(
      "input %x: f32[2] %a = aten.neg(%x) %b = aten.neg(%a) %z = aten.mul.Tensor(%a, 0) %y = aten.add.Tensor(%b, %z) "
      "output %y");
  must(Pipeline{{rule_pass("test", Stage::pre_grad, "", {cancel, drop_zero})}}.run(graph));
  EXPECT_THAT(text_of(graph), Not(HasSubstr("aten.neg")));
}

TEST(Rules, MistakesAreErrors) {
  const auto error = [](Rule rule) {
    Graph graph = graph_of("input %x: f32[2] " + sine);
    return error_of(Pipeline{{rule_pass("test", Stage::pre_grad, "", {std::move(rule)})}}.run(graph));
  };
  EXPECT_THAT(error(on_sin([](Value x, Rewrite& rw) { return rw("aten.sin", {x}); })),
              HasSubstr("test: the rules keep rewriting without end"));
  EXPECT_THAT(error({op("aten.sin", {op("aten.lineer")}), double_negation.rewrite}),
              HasSubstr("did you mean \"aten.linear\"?"));
}

}  // namespace
}  // namespace weft::test
