#include <cmath>

#include "exec/running.hpp"
#include "weft/exec/gemm.hpp"

namespace weft::test {
namespace {

using ::testing::Pointwise;

/// Whether a later run allocates nothing, given a graph without outputs.
bool runs_without_allocating(const Graph& graph, const std::vector<Tensor>& inputs, const ExecutorOptions& options) {
  Executor executor = must(Executor::create(graph, options));
  EXPECT_GT(allocations_in([&] { must(executor.run(inputs)); }), 0U);
  return allocations_in([&] { must(executor.run(inputs)); }) == 0;
}

/// Expects the tuned kernels to agree with the reference kernels on `%y`, with every instruction set.
void expect_agreement(const std::string& statements) {
  static ThreadPool pool(2);
  const Graph graph = graph_of(statements + " output %y");
  const auto result = [&](const ExecutorOptions& options) {
    return must(must(Executor::create(graph, options)).run(must(random_inputs(graph))))[0];
  };
  const Tensor wanted = result({Kernels::reference});
  const std::string call = statements.substr(statements.find(" = "));
  for (const std::string_view set : cpu::instruction_sets())
    EXPECT_EQ(difference(wanted, result({Kernels::tuned, &pool, set})), "") << set << call;
  EXPECT_TRUE(runs_without_allocating(graph_of(statements), must(random_inputs(graph)), {Kernels::tuned, &pool}))
      << call;
}

TEST(Kernels, GiveTheValuesWorkedOutByHand) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN(), inf = std::numeric_limits<double>::infinity();
  const std::pair<std::string, Numbers> cases[] = {
      {"relu(%x)", {1, 0, 3, 4}},
      {"relu(%odd)", {nan, 0, inf, 0}},
      {"tanh(%odd)", {nan, -1, 1, 0}},
      {"sub.Tensor(%x, %row, alpha=2)", {-1, -8, 1, -2}},
      {"rsub.Scalar(%x, 1)", {0, 3, -2, -3}},
      {"clamp(%x, max=2)", {1, -2, 2, 2}},
      {"maximum(%x, %odd)", {nan, -2, inf, 4}},
      {"div.Scalar_mode(%i, 3, \"floor\")", {0, -1, 1, 1}},
      {"div.Scalar_mode(%i, 3, \"trunc\")", {0, 0, 1, 1}},
      {"mul.Tensor(%i, 100)", {100, 56, 44, -112}},
      {"div.Tensor(%i, 2)", {0.5, -1, 1.5, 2}},
      {"lt.Scalar(%i, 258)", {1, 1, 0, 0}},
      {"gt.Scalar(%i, 2.5)", {0, 0, 1, 1}},
      {"sigmoid(%row)", {0.7310586, 0.9525741}},
      {"gelu(%row)", {0.8413447, 2.9959503}},
      {"sum.dim_IntList(%x, [0])", {4, 2}},
      {"mean(%x)", {1.5}},
      {"amax(%odd, [1])", {nan, inf}},
      {"cumsum(%i, 1)", {1, -1, 3, 7}},
      {"softmax.int(%x, 0)", {0.1192029, 0.0024726, 0.8807971, 0.9975274}},
      {"layer_norm(%x, [2], %row, %row, 0.0)", {2, 0, 0, 6}},
      {"mm(%x, %x)", {-5, -10, 15, 10}},
      {"linear(%x, %x, %row)", {6, -2, -4, 28}},
      {"matmul(%row, %x)", {10, 10}},
      {"addmm(%odd, %x, %x, beta=0, alpha=2)", {-10, -20, 30, 20}},
      {"mm(%i, %i)", {-5, -10, 15, 10}},
      {"cat([%x, %i], 1)", {1, -2, 1, -2, 3, 4, 3, 4}},
      {"stack([%row, %row], 1)", {1, 1, 3, 3}},
      {"reshape(%t, [4])", {1, 3, -2, 4}},
      {"copy_(%x, %t)", {1, 3, -2, 4}},
      {"to.dtype(%i, u8)", {1, 254, 3, 4}},
      {"arange.start_step(5, 0, -2)", {5, 3, 1}},
      {"full([1], 257.0, bf16)", {256}},
      {"remainder.Scalar(%i, 3)", {1, 1, 0, 1}},
      {"fmod.Scalar(%x, 3)", {1, -2, 0, 1}},
      {"isnan(%odd)", {1, 0, 0, 0}},
      {"threshold(%x, 1, 9)", {9, 9, 3, 4}},
      {"softshrink(%x, 1.5)", {0, -0.5, 1.5, 2.5}},
      {"prelu(%x, %row)", {1, -6, 3, 4}},
      {"glu(%x)", {0.1192029, 2.9460413}},
      {"var.correction(%x, [1], correction=0)", {2.25, 0.25}},
      {"std(%row)", {1.4142136}},
      {"prod(%i)", {-24}},
      {"sum(%half, bool)", {1}},
      {"pow.Tensor_Tensor(%i, %i)", {1, 0, 27, 0}},
      {"max_pool1d(%x, 4611686018427387904, 4611686018427387904, 2305843009213693952)", {1, 4}},
      {"argmin(%x, 1)", {1, 0}},
      {"argmax(%odd)", {0}},
      {"max(%i)", {4}},
      {"cumprod(%x, 0)", {1, -2, 3, -8}},
      {"logsumexp(%row, [0])", {3.126928}},
      {"linalg_vector_norm(%x, 2, [1])", {2.236068, 5}},
      {"diff(%x, 2, 1, %x)", {6, -6, -2, 2}},
      {"rms_norm(%row, [2], none, 0.0)", {0.4472136, 1.3416408}},
      {"group_norm(%x, 1, %row, none, 0.0)", {1, -3, -1, 3}},
      {"batch_norm(%x, none, %row, none, none, true, 0.1, 0.0, false)", {0, 2, 2, 4}},
      {"batch_norm(%x, none, none, %row, %row, false, 0.1, 1.0, false)", {0, -2.5, 1.4142136, 0.5}},
      {"max_pool1d(%x, 2, 1, 1)", {1, 1, -2, 3, 4, 4}},
      {"avg_pool1d(%x, 2, 2, 1)", {0.5, -1, 1.5, 2}},
      {"adaptive_avg_pool1d(%x, 3)", {1, -0.5, -2, 3, 3.5, 4}},
      {"pad(%row, [2, -1], value=7.0)", {7, 7, 1}},
      {"pad(%x, [1, 0], \"reflect\")", {-2, 1, -2, 4, 3, 4}},
      {"pad(%x, [0, 1], \"circular\")", {1, -2, 1, 3, 4, 3}},
      {"flip(%x, [0])", {3, 4, 1, -2}},
      {"roll(%x, -3, 1)", {-2, 1, 4, 3}},
      {"repeat(%row, [2, 1])", {1, 3, 1, 3}},
      {"tril(%x)", {1, 0, 3, 4}},
      {"index.Tensor(%x, [none, %back])", {-2, 1, 4, 3}},
      {"index_select(%x, 0, %back)", {3, 4, 1, -2}},
      {"embedding(%x, %back)", {3, 4, 1, -2}},
      {"index_put(%row, [%back], %row, true)", {4, 4}},
      {"index_copy(%x, 0, %back, %x)", {3, 4, 1, -2}},
      {"scatter.value(%row, 0, %back, 5)", {5, 5}},
      {"masked_fill.Scalar(%x, %mask, 0)", {0, -2, 0, 0}},
      {"select_scatter(%x, %row, 1, 1)", {1, 1, 3, 3}},
      {"scaled_dot_product_attention(%x, %x, %x, is_causal=true, scale=0.0)", {1, -2, 2, 1}},
      {"scaled_dot_product_attention(%x, %x, %t, %mask, scale=0.1)", {1, 3, -1.8577224, 3.9525741}}};
  const std::string head =
      "input %x: f32[2, 2] input %odd: f32[2, 2] input %row: f32[2] %i = aten.to.dtype(%x, i8) %t = aten.t(%x) "
      "%half = aten.div.Tensor(%row, 4) %back = aten.arange.start_step(1, -1, -1) %mask = aten.gt.Scalar(%x, 0) %y = "
      "aten.";
  for (const auto& [call, wanted] : cases) {
    for (const Kernels kernels : {Kernels::tuned, Kernels::reference}) {
      const std::vector inputs{tensor({2, 2}, {1, -2, 3, 4}), tensor({2, 2}, {nan, -inf, inf, 0}), tensor({2}, {1, 3})};
      const Numbers got = must(must(run(head + call + " output %y", inputs, kernels))[0].values());
      EXPECT_THAT(got, Pointwise(::testing::NanSensitiveDoubleNear(1e-6), wanted)) << call;
      EXPECT_TRUE(runs_without_allocating(graph_of(head + call), inputs, {kernels})) << call;
    }
  }
}

TEST(Kernels, RoundTheOperandsOfHalfArithmeticWhereATenDoes) {
  constexpr double inf = std::numeric_limits<double>::infinity();
  const auto result = [](const std::string& call, const std::string& device) {
    const std::string text = fmt::format(
        R"(%h = aten.full([1], -0.5, f16, device=device("{}")) %large = aten.full([], 65536.0, f32) %low = aten.mul.Tensor(%h, 32768)
           %y = aten.{} output %y)",
        device, call);
    return must(must(run(text, {}))[0].values())[0];
  };
  for (const auto& [call, on_cpu, on_gpu] : {std::tuple("mul.Tensor(%h, %large)", -32768.0, -32768.0),
                                             {"div.Tensor(%low, %large)", -0.25, -0.25},
                                             {"mul.Tensor(%large, %h)", -inf, -32768},
                                             {"add.Tensor(%low, 65536)", inf, 49152}}) {
    EXPECT_EQ(result(call, "cpu"), on_cpu) << call;
    EXPECT_EQ(result(call, "cuda"), on_gpu) << call;
  }
}

TEST(Kernels, TunedOnesAgreeWithTheReferenceOnAnyStrides) {
  const std::string operands = R"(
    input %a: f32[3, 17, 9] input %gaps: f32[3, 17, 9]{400, 20, 2; 3} input %flipped: f32[3, 17, 9]{1, 3, 51}
    input %one_row: f32[5, 1, 9]{40, 9, 1} input %b: f32[3, 9, 21] parameter %w: f32[21, 9] with ("prepack"="true") input %bias: f32[21] input %column: f32[17, 1]
    input %v: f32[9] input %deep: f32[2, 1, 17, 9] input %empty: f32[3, 17, 0] input %none: f32[3, 0, 21] )";
  for (const char* call :
       {"aten.bmm(%a, %b)",
        "aten.bmm(%flipped, %b)",
        "aten.baddbmm(%column, %gaps, %b, beta=0.5, alpha=-2)",
        "aten.baddbmm(%bias, %empty, %none)",
        "aten.linear(%a, %w, %bias)",
        "aten.linear(%gaps, %w, %column)",
        "aten.linear(%a, %w, %column)",
        "aten.linear(%one_row, %w, %bias)",
        "aten.linear(%v, %w)",
        "aten.matmul(%deep, %b)",
        "aten.matmul(%v, %b)",
        "aten.matmul(%flipped, %v)",
        "weft.grouped_linear([%gaps], [%w], [%bias])",
        R"(weft.grouped_linear.fused([%gaps, %a], [%w, %w], [%bias, none], ["relu", "tanh"], 2))",
        R"(weft.grouped_pointwise("aten.mul.Tensor", [[%a, %v], [%flipped, 2]], ["relu", none], 1))",
        "aten.add.Tensor(%a, %v)",
        "aten.mul_.Tensor(%a, %gaps)",
        "aten.tanh(%flipped)",
        "aten.relu(%one_row)",
        "aten.rsub.Scalar(%gaps, 2)",
        "aten.div.Tensor(%a, %column)",
        "aten.sub.Tensor(%deep, %flipped)",
        R"(aten.gelu(%a, "tanh"))",
        "aten.softmax.int(%gaps, 1)",
        "aten.softmax.int(%flipped, 2)",
        "aten.layer_norm(%gaps, [9], %v, %v)",
        "aten.layer_norm(%flipped, [17, 9])",
        "aten.layer_norm(%empty, [0])",
        R"(weft.grouped_pointwise("aten.tanh", [[%a], [%gaps]], ["relu", none], 0))",
        R"(weft.grouped_layer_norm([%a, %flipped], [%v, none], [none, %v], [9], 0.1, ["silu", "relu"], 2))"}) {
    expect_agreement(operands + "%y = " + call);
    expect_agreement(operands + "%z = " + call + " %y = aten.sigmoid_(%z)");
  }
}

TEST(Kernels, TunedProductsTakeHalves) {
  for (const char* dtype : {"bf16", "f16"}) {
    const std::string operands = fmt::format(
        R"(input %a: {0}[3, 17, 9]{{400, 20, 2; 3}} input %b: {0}[3, 9, 21] input %bias: {0}[21]
           parameter %w: {0}[2, 32, 9] with ("prepack"="true") %second = aten.select.int(%w, 0, 1) )",
        dtype);
    expect_agreement(operands + "%y = aten.baddbmm(%bias, %a, %b, beta=0.5, alpha=-2)");
    const std::string linear = operands + "%z = aten.linear(%a, %second) %y = aten.relu(%z)";
    expect_agreement(linear);
    const Graph graph = graph_of(linear + " output %y");
    Executor executor = must(Executor::create(graph));
    must(executor.run(must(random_inputs(graph))));
    EXPECT_EQ(executor.packed_bytes(), 32U * 9 * 2);
  }
}

TEST(Kernels, TunedConvolutionsAgreeWithTheReference) {
  const std::string operands = R"(
    input %x: f32[2, 4, 7, 9] input %last: f32[2, 4, 7, 9]{252, 1, 36, 4} input %gaps: f32[2, 4, 7, 9]{700, 150, 20, 2; 3}
    input %small: f32[1, 4, 2, 3] input %tall: f32[1, 4, 70, 60] input %line: f32[4, 19] input %cube: f32[1, 4, 3, 4, 5]
    parameter %w: f32[20, 4, 3, 2] with ("prepack"="true") parameter %w_last: f32[20, 4, 3, 2]{24, 1, 8, 4}
    parameter %point: f32[20, 4, 1, 1] with ("prepack"="true") parameter %halves: f32[20, 2, 2, 2] with ("prepack"="true")
    parameter %w1: f32[20, 4, 4] parameter %w3: f32[20, 4, 2, 2, 2] parameter %wide: f32[2, 4, 3, 3] parameter %up: f32[4, 10, 3, 2]
    parameter %each: f32[4, 1, 3, 3] parameter %b: f32[20] )";
  for (const char* call :
       {"conv2d(%x, %w, %b)", "conv2d(%x, %w, none, [2, 3], [2, 1], [1, 2])", "conv2d(%last, %w_last, %b, 1, 1)",
        "conv2d(%gaps, %w, %b, 1, 4)", "conv2d(%small, %w, %b, 1, 1)", "conv2d(%x, %point, %b)",
        "conv2d(%last, %point)", "conv2d(%gaps, %point)", "conv2d(%small, %point, %b)", "conv2d(%x, %point, %b, 2)",
        "conv2d(%small, %halves, %b, groups=2)", "conv2d(%x, %each, padding=1, groups=4)",
        "conv2d(%tall, %wide, padding=1)", R"(conv1d.padding(%line, %w1, %b, padding="same", dilation=2))",
        "conv3d(%cube, %w3, %b, 1, 1)", "conv_transpose2d.input(%x, %up, %b, 2, 1, 1, 2)",
        "conv_transpose2d.input(%gaps, %up, dilation=2)"}) {
    for (const char* last : {" %y = aten.gelu(%c) ", " %y = aten.neg(%c) "})
      expect_agreement(operands + "%c = aten." + call + last);
  }
}

}  // namespace
}  // namespace weft::test
