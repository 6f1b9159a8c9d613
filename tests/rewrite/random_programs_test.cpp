// Seeded random programs, rich in sibling products, views and writes, must keep the contract under the standard
// passes, and under rules that know nothing of writes, aliasing or strides. WEFT_PROGRAMS sets how many are drawn.
#include <cstdlib>
#include <random>

#include "support/support.hpp"
#include "weft/passes/standard.hpp"

namespace weft::test {
namespace {

/// All tensors are 4 by 4 in f64, so that any two can be combined, a rewrite along the wrong axis still has a valid
/// shape, and rounding is negligible.
class ProgramGenerator {
 public:
  explicit ProgramGenerator(std::uint32_t seed) : random_(seed) {}

  Graph draw() {
    std::string text =
        "input %v0: f64[4, 4] input %v1: f64[4, 4]{1, 4} parameter %v2: f64[4, 4] parameter %v3: f64[4, 4] "
        "buffer %v4: f64[4, 4] buffer %v5: f64[4, 4]{1, 4} in \"v4\" parameter %bias: f64[4] buffer %sink: f64[4, 4]\n";
    for (count_ = 6; count_ < 28; ++count_) {
      const std::string step = fill_in(steps[random_() % std::size(steps)]);
      // Whether a view is valid depends on strides, so inference decides.
      text += try_graph(text + step) ? step : fill_in("$y = aten.sin($a)");
    }
    if (random_() % 3 == 0) text += fill_in("mutate %sink = $a");
    for (auto outputs = 1 + random_() % 3; outputs > 0; --outputs) text += fill_in("output $a");
    std::string sums;
    for (std::size_t i = 6; i < count_; ++i) sums += fmt::format("{}%v{}", i > 6 ? ", " : "", i);
    return graph_of(text + "%all = aten.stack([" + sums + "]) output %all");
  }

 private:
  static constexpr std::string_view steps[] = {
      "$y = aten.linear($a, %v2, %bias)",
      "$y = aten.linear($a, %v3, %bias)",
      "$y = aten.linear(%v0, $b)",
      "$y = aten.linear($a, $b)",
      "$y_t = aten.t($b) $y = aten.addmm(%bias, $a, $y_t)",
      "$y = aten.mm($a, $b)",
      "$y = aten.t($a)",
      "$y = aten.alias($a)",
      "$y = aten.clone($a)",
      "$y = aten.contiguous($a)",
      "$y = aten.neg($a)",
      "$y_n = aten.neg($a) $y = aten.neg($y_n)",
      "$y = aten.tanh($a)",
      "$y = aten.add.Tensor($a, $b)",
      "$y = aten.add.Tensor($a, $a)",
      "$y = aten.cos_($a)",
      "$y_r = aten.select.int($a, 1, 2) $y_w = aten.cos_($y_r) $y = aten.sin($b)",
      "$y_f = aten.view($a, [16]) $y = aten.view($y_f, [4, 4])",
      "$y_f = aten.reshape($a, [16]) $y = aten.reshape($y_f, [4, 4])",
      "$y_c = aten.cat([$a, $b], 1) $y = aten.slice.Tensor($y_c, 1, 2, 6)",
      "$y = aten.layer_norm($a, [4], %bias)",
      "$y_l = aten.linear($a, %v3) $y_m = aten.mul_.Tensor($y_l, %bias) $y = aten.sub.Tensor(%bias, $y_m, alpha=2)",
      "$y_l = aten.linear($a, $b, %bias) $y = aten.t($y_l)",
      "$y_c = aten.cat([$a, $b]) $y_s = aten.slice.Tensor($y_c, 0, 3, 7) $y = aten.tanh($y_s)",
      "$y_l = aten.linear($a, $b) $y = aten.relu_($y_l)",
      "$y_0, $y_1 = aten.chunk($a, 2, 1) $y = aten.cat([$y_0, $y_1], 1)",
      ("$y_0, $y_1, $y_2, $y_3 = aten.unbind.int($a) $y_s = aten.select.int($b, 1, 0) "
       "$y = aten.stack([$y_1, $y_2, $y_s, $y_0], 1)"),
      "$y_0, $y_1 = aten.chunk($a, 2) $y_2 = aten.tanh($y_0) $y_3 = aten.tanh($y_1) $y = aten.cat([$y_3, $y_2])",
      "$y_s = aten.stack([$a, $b]) $y_w = aten.cos_($b) $y = aten.select.int($y_s, 0, 1)",
      ("$y_0, $y_1 = aten.chunk($a, 2, 1) $y_u, $y_v = aten.chunk($b, 2, 1) $y_2 = aten.linear($y_0, $y_v) "
       "$y_3 = aten.linear($y_1, $y_u, %bias) $y = aten.add_.Tensor($y_2, $y_3)"),
      "$y = aten.as_strided($a, [4, 4], [1, 4], 0)",
      ("$y = higher_order.wrap_with_set_grad_enabled(false, { input %p: f64[4, 4] input %q: f64[4, 4] %r = "
       "aten.clone(%p) "
       "%w = aten.cos_(%q) %s = aten.mm(%r, %q) output %s }, [$a, $b])")};

  /// $y is the next value, and $a and $b are earlier ones.
  std::string fill_in(std::string_view pattern) {
    const std::size_t a = random_() % count_, b = random_() % count_;
    std::string text;
    for (std::size_t i = 0; i < pattern.size(); ++i) {
      const char name = pattern[i] == '$' ? pattern[++i] : '\0';
      text += name ? fmt::format("%v{}", name == 'y' ? count_ : name == 'a' ? a : b) : std::string(1, pattern[i]);
    }
    return text + "\n";
  }

  std::mt19937 random_;
  std::size_t count_ = 0;
};

Pass naive_rules() {
  using namespace pattern;
  const auto forward = [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m["x"]); };
  const auto doubled = [](const Match& m, Rewrite& rw) {
    const Value wide = rw.mul(rw.cat({rw.transpose(m["x"], 0, 1), m["x"]}, 1), 2);
    rw.replace(m.root(), rw.transpose(rw("aten.narrow", {wide, 1, 0, 4}), 0, 1));
  };
  const auto materialise = [](const Match& m, Rewrite& rw) {
    rw.replace(m.root(), rw.mul(rw.transpose(m["x"], 0, 1), 1));
  };
  const auto reuse = [](const Match& m, Rewrite& rw) {
    for (const Use& use : m["x"].uses()) {
      if (use.user.is("aten.tanh") && use.user.is_before(m.root())) return rw.replace(m.root(), use.user.result());
    }
  };
  return rule_pass("naive", Stage::pre_grad, "",
                   {{op("aten.neg", {op("aten.neg", {"x"})}), forward},
                    {op("aten.t", {op("aten.t", {"x"})}), forward},
                    {one_of({"aten.alias", "aten.contiguous", "aten.clone"}, {"x"}), forward},
                    {op("aten.add.Tensor", {"x", "x"}), doubled},
                    {op("aten.t", {"x"}), materialise},
                    {op("aten.tanh", {"x"}), reuse}});
}

/// Without `given`, the standard pipeline of each mode runs.
void check_programs(const std::optional<Pipeline>& given, const std::vector<std::string>& must_fire) {
  const char* wanted = std::getenv("WEFT_PROGRAMS");
  const auto count = static_cast<std::uint32_t>(wanted ? std::strtoul(wanted, nullptr, 10) : 90);
  std::map<std::string, std::size_t> programs_rewritten;
  for (std::uint32_t seed = 0; seed < count; ++seed) {
    const Graph before = ProgramGenerator(seed).draw();
    Graph after = before;
    Options options{{static_cast<Mode>(seed % 3)},
                    must(standard_target(seed % 4 == 0 ? "cpu" : "torch-cpu")),
                    &reference_evaluator()};
    const Pipeline pipeline = given ? *given : standard_pipeline(options.contract.mode);
    for (const Pass& pass : pipeline.passes) {
      if (pass.request) options.pass_options[pass.name] = {{"min_fuse_set_size", 2}};
    }
    for (const auto& [pass, rewrites] : must(pipeline.run(after, options)).counters)
      programs_rewritten[pass] += rewrites > 0 ? 1 : 0;
    ASSERT_EQ(contract_violation(before, after, options.contract), "") << "seed " << seed << "\n"
                                                                       << text_of(before) << "\n"
                                                                       << text_of(after);
  }
  for (const std::string& pass : must_fire) EXPECT_GT(programs_rewritten[pass], count / 20) << pass;
}

TEST(RandomPrograms, EachPassKeepsTheContract) {
  const std::vector<std::string> passes = {"remove_identity",
                                           "sink_cat_after_pointwise",
                                           "linear_permute_fusion",
                                           "binary_folding",
                                           "fuse_split_linear_add",
                                           "batch_linear_lhs",
                                           "batch_linear",
                                           "batch_layernorm",
                                           "batch_tanh",
                                           "batch_pointwise",
                                           "batch_linear_post_grad",
                                           "batch_aten_add",
                                           "remove_reshape",
                                           "split_cat",
                                           "constant_fold"};
  check_programs(must(Pipeline::of(context(), passes)), passes);
}

TEST(RandomPrograms, TheAlgebraKeepsTheContract) {
  check_programs(must(Pipeline::of(context(), {"remove_duplicates", "merge_sums", "flatten_matmul"})),
                 {"remove_duplicates", "merge_sums"});
}

TEST(RandomPrograms, TheStandardPipelineKeepsTheContract) {
  check_programs(std::nullopt, {"batch_linear", "group_linear", "split_cat"});
}

TEST(RandomPrograms, CommitMakesNaiveRulesKeepTheContract) { check_programs(Pipeline{{naive_rules()}}, {"naive"}); }

}  // namespace
}  // namespace weft::test
