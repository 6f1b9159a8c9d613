// Uses weft's IR directly, with the additions of npu.hpp. This needs only the header-only weft::core.
#include "npu.hpp"
#include "weft/ir/print.hpp"
#include "weft/ops/standard.hpp"
#include "weft/pass/explain.hpp"
#include "weft/pass/pipeline.hpp"
#include "weft/passes/reinplace/reinplace.hpp"

namespace own_ops {

using namespace weft;

/// Builds the functional form of state += 0.5 * (sin(x_0) + sin(x_1) + sin(x_2)).
Status build(Graph& graph) {
  Builder b(graph);
  const TensorMeta row = contiguous_tensor(DType::f32, {8});
  const Value state = b.input("state", row, {.kind = InputKind::buffer, .target = "state"});
  Value sum = b("aten.sin", {b.input("x", row)});
  for (int i = 0; i < 2; ++i) sum = b.add(sum, b("aten.sin", {b.input("x", row)}));
  const Value next = b.add(state, b.mul(sum, 0.5));
  WEFT_TRY(b.status());
  return graph.add_output({next, OutputKind::mutation, state});
}

Status run() {
  Context context;
  WEFT_TRY(register_standard_ops(context));
  WEFT_TRY(npu::add_ops(context));
  Graph graph(context);
  WEFT_TRY(build(graph));

  const Pipeline pipeline{{npu::use_axpy(), npu::batch_sin(), passes::reinplace()}, /*uses_cost_model=*/true};
  WEFT_ASSIGN(const Report report, pipeline.run(graph, {.target = std::make_shared<npu::Accelerator>()}));
  for (const std::string& line : explain(report)) fmt::print("{}\n", line);
  fmt::print("{}", to_string(graph, {.annotations = false}));

  const bool is_in_place = graph.nodes().back().is("npu.axpy_") && graph.output_count() == 0;
  return is_in_place && report.counters.at("batch_sin") == 1 ? verify(graph) : invalid("a pass did not fire");
}

}  // namespace own_ops

int main() {
  const weft::Status status = own_ops::run();
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
