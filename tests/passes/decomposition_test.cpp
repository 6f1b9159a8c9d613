// Each op's decomposition, against the op's own kernel. tests/pytorch/test_edges.py has PyTorch judge the ops that have
// only a decomposition.
#include <ranges>
#include <regex>

#include "support/support.hpp"

namespace weft::test {
namespace {

/// `T` stands for the dtype.
constexpr std::string_view decomposed_operands = R"(
  symbol n in [2, 9]
  input %one: T[1] input %point: T[] input %v: T[4] input %u: T[4] input %rows: T[n, 4] input %cube: T[n, 4, n]
  input %m: T[4, 4] input %k: T[4, 4]{1, 4} input %column: T[4, 1]
  input %a: T[4, 4, 4] input %b: T[4, 4, 4]{1, 16, 4} input %single: T[1, 4, 4] input %image: T[2, 4, 4, 4]
  input %mask: bool[4, 4] input %f: f32[4, 4]{1, 4}
  %positive = aten.exp(%u) %large = aten.mul.Tensor(%k, 30) %roots = aten.exp(%k)
  %no_row = aten.triu(%mask, 1)
)";

/// Each call follows its number of results. The sizes are square, so that only the values can reveal a wrong axis.
constexpr std::string_view decomposed_calls = R"(
1 add.Scalar(%k, 2, 3); 1 sub.Scalar(%k, 2, 3); 1 mul.Scalar(%k, 2); 1 div.Scalar(%k, 3);
1 rsub.Tensor(%k, %m, 2); 1 rsub.Tensor(%k, 3); 1 rsub.Scalar(%k, 3, 2); 1 clamp_min(%k, 0.25); 1 clamp_max(%k, 0.25);
1 square(%k); 1 neg(%k); 1 rsqrt(%roots); 1 addcmul(%v, %k, %m, 3); 1 addcmul(%m, %point, %f); 1 addcdiv(%m, %k, %roots, 2);
1 gelu(%large); 1 gelu(%k); 1 gelu(%k, "tanh"); 1 silu(%k); 1 mish(%large); 1 mish(%k); 1 softplus(%large);
1 softplus(%k, 2, 1); 1 elu(%k, 2, 3, 4); 1 elu(%large); 1 leaky_relu(%k, 0.25); 1 relu6(%large); 1 hardsigmoid(%large);
1 hardswish(%k); 1 glu(%a, 1); 1 glu(%rows); 1 prelu(%a, %v); 1 prelu(%point, %one);
1 addmm(%v, %m, %k); 1 addmm(%m, %m, %k, 2, 3); 1 addmm(%m, %m, %k, 0); 1 baddbmm(%column, %a, %b, 0.5, 0.25);
1 linear(%rows, %m, %v); 1 linear(%b, %m, %v); 1 linear(%v, %k); 1 linear(%m, %v); 1 mm(%m, %k); 1 bmm(%a, %b);
1 mv(%k, %v); 1 dot(%u, %v); 1 vdot(%u, %v); 1 outer(%u, %v); 1 matmul(%v, %u); 1 matmul(%v, %b); 1 matmul(%b, %v);
1 matmul(%b, %k); 1 matmul(%m, %b); 1 matmul(%single, %b); 1 matmul(%image, %b); 1 matmul(%rows, %cube);
1 einsum("bij,bkj->kbi", [%a, %b]); 1 einsum("abij,ji->ba", [%image, %k]); 1 einsum("i,j->ji", [%u, %v]);
1 einsum("...ij,...jk", [%image, %image]); 1 einsum("aib,ai->b", [%cube, %rows]); 1 tensordot(%a, %b, [0, 2], [1, 0]);
1 scaled_dot_product_attention(%a, %b, %a); 1 scaled_dot_product_attention(%a, %b, %a, %no_row);
1 scaled_dot_product_attention(%a, %b, %a, %k, scale=2.0); 1 scaled_dot_product_attention(%a, %b, %a, is_causal=true);
1 mean(%cube); 1 mean.dim(%cube, [0, 2]); 1 mean.dim(%b, [1], true); 1 mean.dim(%point, [0]); 1 softmax.int(%large, 0);
1 softmax.int(%k, 1, f64); 1 log_softmax.int(%large, 1); 1 _softmax(%k, 0, false); 1 _log_softmax(%k, 0, false);
1 _safe_softmax(%k, 0); 1 layer_norm(%b, [4, 4], %m, %k); 1 layer_norm(%rows, [4]); 3 native_layer_norm(%b, [4], %u, %v, 0.5);
1 rms_norm(%b, [4], %v); 1 rms_norm(%large, [4, 4], none, 0.5); 1 group_norm(%image, 2, %u, %v); 1 group_norm(%cube, 2);
3 native_group_norm(%a, %u, none, 4, 4, 4, 2, 0.5); 1 instance_norm(%a, none, %v, none, none, true, 0.1, 0.5, false);
1 batch_norm(%image, %u, %v, %v, %positive, false, 0.1, 0.5, false);
3 _native_batch_norm_legit_no_training(%m, none, none, %v, %positive, 0.1, 0.5);
1 view(%rows, [-1]); 1 _unsafe_view(%m, [2, 8]); 1 view_as(%column, %v); 1 reshape_as(%column, %v); 1 reshape(%m, [16]);
1 reshape(%k, [16]); 1 flatten.using_ints(%cube, 1); 1 flatten.using_ints(%b); 1 unflatten.int(%rows, 1, [2, 2]);
1 squeeze(%single); 1 squeeze.dim(%column, 1); 1 squeeze.dims(%single, [0, 1]); 1 unsqueeze(%rows, 1); 1 t(%m); 1 t(%v);
1 mT(%a); 1 transpose.int(%a, 0, 2); 1 permute(%image, [2, 3, 1, 0]); 1 permute(%a, [1, 2, 0]); 1 expand_as(%v, %rows);
2 split.Tensor(%m, 3, 1); 2 chunk(%k, 2); 3 split_with_sizes(%a, [1, 0, 3], 1);
1 narrow(%m, 1, -3, 2); 1 select.int(%b, 1, -1); 4 unbind.int(%b, 1);
1 stack([%m, %k], 1); 1 stack([%m, %k], 2); 1 stack([%rows, %rows]); 1 stack([%point, %point]); 1 to.dtype(%mask, T);
1 to.dtype(%k, T); 1 to.device(%k, device("cpu"), T, copy=true); 1 to.dtype_layout(%k, f64); 1 type_as(%f, %m);
1 contiguous(%k); 1 dropout(%m, 0.5, false);
)";

/// Returns a graph that makes the call, and returns its results. By-products stay unused.
Graph graph_of_call(std::string_view entry, std::string_view dtype) {
  const int count = entry[0] - '0';
  std::string names, outputs;
  for (int i = 0; i < count; ++i) {
    names += fmt::format("{}%r{}", i > 0 ? ", " : "", i);
    if (i == 0 || entry.find("norm") == std::string_view::npos) outputs += fmt::format(" output %r{}", i);
  }
  const std::string text = fmt::format("{} {} = aten.{} {}", decomposed_operands, names, entry.substr(2), outputs);
  Graph graph = graph_of(std::regex_replace(text, std::regex(R"(\bT\b)"), std::string(dtype)));
  must(optimize(graph, {}, {"remove_unused"}));
  for (const Value input : graph.inputs()) {
    if (input.use_count() == 0) graph.erase_input(input);
  }
  return graph;
}

TEST(Decompositions, KeepTheContractOfEveryOpThatHasOne) {
  std::set<std::string> untested;
  for (const std::string_view name : context().op_names()) {
    const OpDef& op = *context().find_op(name);
    if (op.decompose && !op.is_fused()) untested.insert(op.name);
  }
  for (const auto part : std::views::split(decomposed_calls, ';')) {
    std::string entry(part.begin(), part.end());
    if (entry.erase(0, entry.find_first_not_of(" \n")).empty()) continue;
    for (const char* dtype : {"f64", "f16"}) {
      SCOPED_TRACE(entry + " in " + dtype);
      const Graph before = graph_of_call(entry, dtype);
      const Node call = before.last_node();
      const auto is_other = [&](Node node) { return node.id() != call.id(); };
      const auto target = std::make_shared<RestrictedTarget>(must(standard_target("torch-cpu")), is_other);
      Graph after = before;
      EXPECT_EQ(error_of(optimize(after, {.target = target}, {"legalize"})), "(no error)");
      EXPECT_EQ(contract_violation(before, after), "") << text_of(after);
      untested.erase(call.op().name);
    }
  }
  EXPECT_THAT(untested, IsEmpty());
}

TEST(Decompositions, AreRefusedWhereTheyWouldChangeTheResult) {
  for (const char* entry :
       {"1 addmm(%m, %m, %k, 1, 0)", "1 einsum(\"ii,ij->j\", [%m, %k])", "1 einsum(\"ij,jk->k\", [%m, %k])",
        "1 einsum(\"ij,ij->i\", [%m, %column])", "1 select.int(%rows, 0, 2)",
        "1 batch_norm(%a, none, none, none, none, true, 0.1, 0.5, false)", "1 dropout(%m, 0.5, true)"}) {
    Graph graph = graph_of_call(entry, "f32");
    const OpDef* refused = &graph.last_node().op();
    const auto target = std::make_shared<RestrictedTarget>(must(standard_target("torch-cpu")),
                                                           [&](const OpDef& op) { return &op != refused; });
    EXPECT_THAT(error_of(optimize(graph, {.target = target}, {"legalize"})), HasSubstr(refused->name)) << entry;
  }
}

}  // namespace
}  // namespace weft::test
