#include "weft/calibrate.hpp"

#include <random>

#include "support/support.hpp"
#include "weft/detail/pass/cost_fields.hpp"
#include "weft/io/config.hpp"

namespace weft::test {
namespace {

using ::testing::Contains;
using ::testing::IsSupersetOf;

/// A back end whose fitted constants all differ from those of the standard targets.
constexpr CostModel true_costs{.kernel_ns = 400,
                               .view_ns = 250,
                               .tensor_ns = 60,
                               .bytes_per_ns = 40,
                               .flops_per_ns = 30,
                               .product_ns = 700,
                               .member_ns = 300,
                               .piece_ns = 150,
                               .row_ns = 6,
                               .cache_bytes = 1 << 18,
                               .spilled_bytes_per_ns = 5,
                               .slow_row_ns = 50,
                               .threads = 2,
                               .parallel_ns = 9000,
                               .f64_speed = 0.25,
                               .half_speed = 2,
                               .integer_speed = 0.1,
                               .norm_passes = 5,
                               .norm_row_ns = 60,
                               .convolution_ns = 4000,
                               .group_ns = 1500,
                               .bias_ns = 900,
                               .mapped_bytes = 1 << 24,
                               .faulted_bytes_per_ns = 0.5};
/// Says what the back end is like, and nothing about its speed.
constexpr CostModel unknown_costs{.cache_bytes = 1 << 18, .threads = 2, .mapped_bytes = 1 << 24};
constexpr double true_call_ns = 3000;

double modelled_ns(const CostModel& model, const Graph& graph) {
  double total = true_call_ns;
  for (const Node node : graph.nodes()) total += ModelledTarget(model, false).cost(node);
  return total;
}

CostModel standard_costs(std::string_view name, const CostConstants& constants = {}) {
  return dynamic_cast<const ModelledTarget&>(*must(standard_target(name, constants))).cost_model();
}

void expect_costs_near(const CostModel& got, const CostModel& wanted, double tolerance) {
  for (const detail::CostField& field : detail::cost_fields) {
    if (field.truth) {
      EXPECT_EQ(got.*field.truth, wanted.*field.truth) << field.name;
    } else if (got.*field.number != wanted.*field.number) {
      EXPECT_NEAR(got.*field.number, wanted.*field.number, tolerance * wanted.*field.number) << field.name;
    }
  }
}

TEST(Calibrate, RecoversABackEndFromNoKnowledgeOfItsSpeed) {
  const Calibration fitted =
      must(calibrate(context(), unknown_costs, [](const Graph& probe) { return modelled_ns(true_costs, probe); }));
  expect_costs_near(fitted.model, true_costs, 1e-3);
  EXPECT_NEAR(fitted.call_ns, true_call_ns, 3);
  EXPECT_LT(fitted.worst_error, 1e-3);
  EXPECT_THAT(fitted.undetermined, IsEmpty());

  const Options options = must(parse_config(context(), config_json(fitted)));
  expect_costs_near(standard_costs("inductor-cuda", options.cost_model), fitted.model, 1e-3);
}

TEST(Calibrate, SeesThroughNoiseAndOutliers) {
  std::mt19937 bits(1);
  int count = 0;
  const auto time = [&](const Graph& probe) {
    // Some runs are interrupted, and the back end finds a shortcut in some others.
    const double outlier = ++count % 11 == 0 ? 4 : count % 31 == 0 ? 0.1 : 1;
    return modelled_ns(true_costs, probe) * outlier * (0.97 + 0.06 * static_cast<double>(bits()) / 0x1p32);
  };
  const CostModel start = standard_costs("torch-cuda", {{"cache_bytes", 1 << 18},
                                                        {"threads", 2},
                                                        {"mapped_bytes", 1 << 24},
                                                        {"uncertainty", 0},
                                                        {"copies_strided_inputs", 0},
                                                        {"repeats_grouped_heads", 0}});
  const Calibration fitted = must(calibrate(context(), start, time));
  expect_costs_near(fitted.model, true_costs, 0.2);
  EXPECT_LT(fitted.typical_error, 0.03);
  EXPECT_NEAR(fitted.worst_error, 9, 1);
  EXPECT_NEAR(fitted.probes[10].measured_ns / fitted.probes[10].estimated_ns, 4, 0.4);
}

TEST(Calibrate, KeepsWhatTheProbesCannotDetermine) {
  CostModel start = unknown_costs;
  start.half_speed = 7;
  start.group_ns = 123;
  start.piece_ns = true_costs.piece_ns;
  start.parallel_ns = 55;
  start.threads = 1;
  CostModel truth = true_costs;
  truth.threads = 1;
  const auto time = [&](const Graph& probe) -> Result<double> {
    if (probe.inputs()[0].dtype() == DType::bf16) return unsupported("no halves");
    if (probe.last_node().arg("groups").value_or<std::int64_t>(1) > 1) return unsupported("no groups");
    return modelled_ns(truth, probe);
  };
  const Calibration fitted = must(calibrate(context(), start, time));
  EXPECT_THAT(fitted.undetermined, ElementsAre("parallel_ns", "half_speed", "group_ns"));
  CostModel wanted = truth;
  wanted.half_speed = 7;
  wanted.group_ns = 123;
  wanted.parallel_ns = 55;
  expect_costs_near(fitted.model, wanted, 1e-3);
  EXPECT_EQ(fitted.refused.size(), 6);
  EXPECT_THAT(to_string(fitted), HasSubstr("refused: 2 x mm on bf16[64, 64]: no halves\n"));
  EXPECT_THAT(to_string(fitted), HasSubstr("unchanged: parallel_ns, half_speed, group_ns\nThe typical error is 0%"));
}

TEST(Calibrate, KeepsAConstantThatAlwaysAppearsWithAnother) {
  // Each relu has one operand and one result, so its dispatch cannot be told from its tensors.
  const auto time = [&](const Graph& probe) -> Result<double> {
    if (!std::ranges::all_of(probe.nodes(), [](Node node) { return node.op().name == "aten.relu"; }))
      return unsupported("only relu");
    return modelled_ns(true_costs, probe);
  };
  CostModel start = unknown_costs;
  start.tensor_ns = 100;
  const Calibration fitted = must(calibrate(context(), start, time));
  EXPECT_THAT(fitted.undetermined, IsSupersetOf({"tensor_ns", "flops_per_ns"}));
  EXPECT_EQ(fitted.model.tensor_ns, 100);
  EXPECT_NEAR(fitted.model.kernel_ns, true_costs.kernel_ns + 2 * (true_costs.tensor_ns - 100), 1);
}

TEST(Calibrate, FitsABackEndThatFusesAndHasNoCostForSomeThings) {
  const CostModel truth = standard_costs("inductor-cpu", {{"kernel_ns", 2000}, {"bias_ns", 0}, {"cache_bytes", 1e5}});
  const CostModel start = standard_costs("inductor-cpu", {{"slow_row_ns", 40}, {"cache_bytes", 1e5}});
  const Calibration fitted =
      must(calibrate(context(), start, [&](const Graph& probe) { return modelled_ns(truth, probe); }));
  EXPECT_LT(fitted.worst_error, 0.01);
  EXPECT_NEAR(fitted.model.kernel_ns, 2000, 20);
  EXPECT_LT(fitted.model.bias_ns, 10);
  EXPECT_THAT(fitted.undetermined, Contains("view_ns"));
}

TEST(Calibrate, ReportsAPoorFit) {
  // This back end's time grows with the cube of a graph's length, whatever the sizes are.
  const auto time = [](const Graph& probe) { return 100 * std::pow(static_cast<double>(probe.node_count()), 3); };
  const Calibration fitted = must(calibrate(context(), unknown_costs, time));
  EXPECT_GT(fitted.typical_error, 0.25);
  EXPECT_GT(fitted.worst_error, 3);
  must(parse_config(context(), config_json(fitted)));
}

TEST(Calibrate, ReportsFailures) {
  const auto failure = [](const Result<double>& time, const CostModel& start = unknown_costs) {
    return error_of(calibrate(context(), start, [&](const Graph& /*probe*/) { return time; }));
  };
  EXPECT_EQ(failure(invalid("the device is lost")), "1 x relu on f32[2, 8]: the device is lost");
  EXPECT_THAT(failure(unsupported("no")), HasSubstr("refused every probe"));
  EXPECT_THAT(failure(0.0), HasSubstr("expected a time greater than 0"));
  EXPECT_THAT(failure(std::nan("")), HasSubstr("expected a time greater than 0"));
  EXPECT_EQ(failure(1.0, {.bytes_per_ns = 0}), "bytes_per_ns: expected a number greater than 0");
}

}  // namespace
}  // namespace weft::test
