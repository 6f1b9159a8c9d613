// Tells weft about the accelerator: its own op, its limits and its costs. Then runs the passes.
#include "optimizer.hpp"

#include "bridge.hpp"
#include "weft/calibrate.hpp"
#include "weft/exec/host_kernels.hpp"
#include "weft/ir/batch.hpp"
#include "weft/optimize.hpp"
#include "weft/pass/explain.hpp"

namespace toy {
namespace {

/// Defines `ripple` with a batch rule, so that it can be fused, and with a kernel, so that it can be folded and
/// verified.
weft::Status add_ripple(weft::Context& context) {
  const auto infer = [](weft::Call& call) -> weft::Status {
    if (call.self().dtype != weft::DType::f32 || call.self().rank() < 2)
      return weft::invalid("x must hold f32 matrices");
    return call.result(call.self().dtype, call.self().sizes);
  };
  // ripple(x_i) = ripple(stack(x))[i]
  const auto batch_rule = [](weft::Batch& batch) {
    batch.result({batch.builder()("toy.ripple", {batch.stacked(batch.operands("x"))}), 0});
  };
  WEFT_TRY(context.add_op("toy.ripple(Tensor x)",
                          {.infer = infer, .layout_use = weft::LayoutUse::none, .batch = {batch_rule}}));
  return weft::add_kernel(context, "toy.ripple", [](const weft::HostCall& call) {
    const std::span<float> x = weft::elements<float>(call.operands[0]);
    const Array y = ripple({shape_of(call.operands[0].meta().sizes), {x.begin(), x.end()}});
    std::ranges::copy(y.data, weft::elements<float>(call.results[0]).begin());
    return weft::Status();
  });
}

weft::Options options_for(const weft::CostModel& costs) {
  const auto modelled = std::make_shared<weft::ModelledTarget>(costs, /*has_fused_ops=*/false);
  return {.contract = {.mode = weft::Mode::frozen, .free_outputs = true},
          .target = std::make_shared<weft::RestrictedTarget>(modelled, can_lower)};
}

/// Times weft's probes on the accelerator. `legalize` lowers a probe's `linear`, and refuses a probe in f64.
weft::Result<weft::Calibration> measure_costs(const weft::Context& context) {
  const weft::CostModel start{.cache_bytes = 1 << 20, .uncertainty = 0.1};
  return weft::calibrate(context, start, [&](weft::Graph probe) -> weft::Result<double> {
    WEFT_TRY(weft::optimize(probe, options_for(start), {"legalize"}));
    Program program;
    WEFT_TRY(Bridge(program, context).patch(probe));
    return nanoseconds_of(program);
  });
}

}  // namespace

weft::Result<std::vector<std::string>> compile_with_weft(Program& program, bool optimizes) {
  const std::unique_ptr<weft::Context> context = weft::standard_context();
  WEFT_TRY(add_ripple(*context));
  Bridge bridge(program, *context);
  WEFT_ASSIGN(weft::Graph graph, bridge.convert());

  std::vector<std::string> lines;
  const auto run = [&](const weft::CostModel& costs, const std::vector<std::string>& passes) -> weft::Status {
    WEFT_ASSIGN(const weft::Verification outcome, weft::optimize_verified(graph, options_for(costs), passes));
    std::ranges::copy(weft::explain(outcome.report), std::back_inserter(lines));
    return outcome.verdict == weft::Verdict::verified ? weft::Status() : weft::invalid("{}", outcome.reason);
  };
  if (optimizes) {
    // A real host would calibrate once, and keep `weft::config_json` of the result.
    WEFT_ASSIGN(const weft::Calibration calibration, measure_costs(*context));
    lines.push_back(fmt::format("The costs fit {} probes with a typical error of {:.0f}%", calibration.probes.size(),
                                100 * calibration.typical_error));
    WEFT_TRY(run(calibration.model, {}));
  }
  WEFT_TRY(run({}, {"legalize"}));
  WEFT_TRY(bridge.patch(graph));
  return lines;
}

}  // namespace toy
