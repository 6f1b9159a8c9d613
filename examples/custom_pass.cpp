// A rule and a fusion of one's own, on a graph built in code, with the header-only weft::core.
#include "weft/ops/standard.hpp"
#include "weft/passes/standard.hpp"

namespace {

using namespace weft;

// relu(relu(x)) = relu(x)
Pass drop_second_relu() {
  using namespace pattern;
  const Rule rule{op("aten.relu", {op("aten.relu").as("inner")}),
                  [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m["inner"]); }};
  return rule_pass("drop_second_relu", Stage::pre_grad, "relu is idempotent", {rule});
}

// sin(x_i) = sin(stack(x))[i]
Pass batch_sin() {
  const auto key = [](Node node) {
    return node.is("aten.sin") ? std::optional(Key(node.operand(0).sizes(), node.operand(0).dtype())) : std::nullopt;
  };
  const auto fuse = [](std::span<const Node> members, Rewrite& rw) {
    rw.replace(members, rw.unbind(rw("aten.sin", {rw.stack(operands_of(members, "self"))}), members.size()));
  };
  return fusion_pass("batch_sin", Stage::pre_grad, "one sin on the stack", {key, fuse});
}

Status example() {
  Context context;
  WEFT_TRY(register_standard_ops(context));
  Graph graph(context);
  Builder b(graph);
  Values parts;
  for (int i = 0; i < 5; ++i) parts.push_back(b("aten.sin", {b.input("x", contiguous_tensor(DType::f32, {3, 8}))}));
  b.output(b.relu(b.relu(b.cat(parts))));
  WEFT_TRY(b.status());

  WEFT_ASSIGN(const Report report, Pipeline{{drop_second_relu(), batch_sin()}}.run(graph));
  fmt::print("{}", to_string(graph));
  const bool both_fired = report.counters.at("drop_second_relu") == 1 && report.counters.at("batch_sin") == 1;
  return both_fired ? verify(graph) : invalid("a pass did not fire");
}

}  // namespace

int main() {
  const Status status = example();
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
