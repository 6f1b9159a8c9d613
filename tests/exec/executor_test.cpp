#include <cmath>

#include "support/support.hpp"

namespace weft::test {
namespace {

using ::testing::Pointwise;
using Numbers = std::vector<double>;

Tensor tensor(const Sizes& sizes, const Numbers& values, DType dtype = DType::f32) {
  return must(Tensor::from_values(contiguous_tensor(dtype, sizes), values));
}

Result<std::vector<Tensor>> run(const std::string& statements, const std::vector<Tensor>& inputs,
                                Kernels kernels = Kernels::tuned) {
  WEFT_ASSIGN(Executor executor, Executor::create(graph_of(statements), {kernels}));
  return executor.run(inputs);
}

TEST(Kernels, GiveTheValuesWorkedOutByHand) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN(), inf = std::numeric_limits<double>::infinity();
  const std::pair<std::string, Numbers> cases[] = {{"relu(%x)", {1, 0, 3, 4}},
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
                                                   {"full([1], 257.0, bf16)", {256}}};
  const std::string head =
      "input %x: f32[2, 2] input %odd: f32[2, 2] input %row: f32[2] %i = aten.to.dtype(%x, i8) %t = aten.t(%x) %y = "
      "aten.";
  for (const auto& [call, wanted] : cases) {
    for (const Kernels kernels : {Kernels::tuned, Kernels::reference}) {
      const std::vector inputs{tensor({2, 2}, {1, -2, 3, 4}), tensor({2, 2}, {nan, -inf, inf, 0}), tensor({2}, {1, 3})};
      const Numbers got = must(must(run(head + call + " output %y", inputs, kernels))[0].values());
      EXPECT_THAT(got, Pointwise(::testing::NanSensitiveDoubleNear(1e-6), wanted)) << call;
    }
  }
}

TEST(Kernels, TunedOnesAgreeWithTheReferenceOnAnyStrides) {
  const std::string operands = R"(
    input %a: f32[3, 17, 9] input %gaps: f32[3, 17, 9]{400, 20, 2; 3} input %flipped: f32[3, 17, 9]{1, 3, 51}
    input %one_row: f32[5, 1, 9]{40, 9, 1} input %b: f32[3, 9, 21] input %w: f32[21, 9] input %bias: f32[21] input %column: f32[17, 1]
    input %v: f32[9] input %deep: f32[2, 1, 17, 9] input %empty: f32[3, 17, 0] input %none: f32[3, 0, 21] )";
  ThreadPool pool(2);
  for (const char* call :
       {"aten.bmm(%a, %b)", "aten.bmm(%flipped, %b)", "aten.baddbmm(%column, %gaps, %b, beta=0.5, alpha=-2)",
        "aten.baddbmm(%bias, %empty, %none)", "aten.linear(%a, %w, %bias)", "aten.linear(%gaps, %w, %column)",
        "aten.linear(%a, %w, %column)", "aten.linear(%one_row, %w, %bias)", "aten.linear(%v, %w)",
        "aten.matmul(%deep, %b)", "aten.matmul(%v, %b)", "aten.matmul(%flipped, %v)",
        "weft.grouped_linear([%gaps], [%w], [%bias])",
        R"(weft.grouped_linear.fused([%gaps, %a], [%w, %w], [%bias, none], ["relu", "tanh"], 2))",
        R"(weft.grouped_pointwise("aten.mul.Tensor", [[%a, %v], [%flipped, 2]], ["relu", none], 1))",
        "aten.add.Tensor(%a, %v)", "aten.mul_.Tensor(%a, %gaps)", "aten.tanh(%flipped)", "aten.relu(%one_row)"}) {
    const Graph graph = graph_of(operands + "%y = " + call + " output %y");
    const auto result = [&](Kernels kernels) {
      return must(must(Executor::create(graph, {kernels, &pool})).run(must(random_inputs(graph))))[0];
    };
    EXPECT_EQ(difference(result(Kernels::reference), result(Kernels::tuned)), "") << call;
  }
}

TEST(Executor, ListsEveryMissingKernelBeforeItRuns) {
  EXPECT_EQ(error_of(run("input %x: f32[1, 1, 2, 2] %a = aten.max_pool2d(%x, 2) unknown host.op(%a)", {})),
            "the executor has no kernel for aten.max_pool2d, host.op");
}

TEST(Executor, ChecksInputsAgainstSymbols) {
  Executor executor = must(Executor::create(
      graph_of("symbol n in [3, 5] input %x: f32[n] input %y: f32[2*n] %z = aten.cat([%x, %y]) output %z")));
  const auto with = [&](std::int64_t x, std::int64_t y, DType dtype = DType::f32) {
    return executor.run(std::vector{tensor({x}, Numbers(x), dtype), tensor({y}, Numbers(y))});
  };
  EXPECT_EQ(must(with(3, 6))[0].meta().numel(), 9);
  EXPECT_EQ(must(with(5, 10))[0].meta().numel(), 15);
  EXPECT_EQ(error_of(with(3, 8)), "input \"y\": expected f32[2*n], got f32[8]: 2*n is 6 elsewhere");
  EXPECT_THAT(error_of(with(6, 12)), HasSubstr("n would be 6, which is outside its range"));
  EXPECT_THAT(error_of(with(3, 6, DType::i8)), HasSubstr("got i8[3]"));
  EXPECT_THAT(error_of(executor.run({})), HasSubstr("takes 2 tensors, not 0"));
}

TEST(Executor, KeepsStateAndLeavesTheGraphsBytesAlone) {
  const Graph graph = graph_of(
      "buffer %count: i64[] buffer %tied: i64[] in \"count\" %next = aten.add.Tensor(%tied, 10) mutate %count = %next "
      "output %next");
  const double start = must(must(must(Executor::create(graph)).weight("count")).values())[0];
  for (int instance = 0; instance < 2; ++instance) {
    Executor executor = must(Executor::create(graph));
    for (const double added : {10, 20})
      EXPECT_THAT(must(must(executor.run({}))[0].values()), ElementsAre(start + added));
  }
}

TEST(Executor, WriteBacksHappenTogether) {
  const std::vector inputs{tensor({1}, {1}), tensor({1}, {2})};
  must(run("input %a: f32[1] input %b: f32[1] mutate %a = %b mutate %b = %a", inputs));
  EXPECT_THAT(must(inputs[0].values()), ElementsAre(2));
  EXPECT_THAT(must(inputs[1].values()), ElementsAre(1));
}

TEST(Executor, AViewKeepsItsBufferFromBeingReused) {
  const std::string program =
      "input %x: f32[2] %a = aten.neg(%x) %v = aten.alias(%a) %b = aten.abs(%x) %c = aten.mul.Tensor(%b, 5) "
      "%d = aten.mul.Tensor(%c, 2) %y = aten.add.Tensor(%v, %d) output %y";
  EXPECT_THAT(must(must(run(program, {tensor({2}, {1, 2})}))[0].values()), ElementsAre(9, 18));
}

TEST(Executor, FaultsAtRunTimeAreErrorsThatNameTheNode) {
  const std::vector x{tensor({2}, {0, 7}, DType::i64)};
  EXPECT_EQ(error_of(run("input %x: i64[2] %y = aten.div.Tensor_mode(%x, %x, \"trunc\") @\"m.py\":3", x)),
            "%y = aten.div.Tensor_mode (m.py:3): integer division by zero");
  EXPECT_THAT(error_of(run("input %x: i64[2] parameter %w: f32[3, 2] %y = aten.embedding(%w, %x)", x)),
              HasSubstr("index 7 is out of range"));
  EXPECT_THAT(error_of(run("input %x: i64[2] %y = aten.as_strided(%x, [3], [1])", x)),
              HasSubstr("outside its storage"));
  EXPECT_THAT(error_of(run("symbol n input %x: i64[n] %n = aten.sym_numel(%x) %ok = python._operator.ge(%n, 3) "
                           "aten._assert_scalar(%ok, \"too short\")",
                           x)),
              HasSubstr("the assertion fails: too short"));
  EXPECT_THAT(error_of(run("symbol m symbol n input %a: i64[m] input %b: i64[n] mutate %a = %b",
                           {x[0], tensor({1}, {0}, DType::i64)})),
              HasSubstr("cannot be written back"));
  EXPECT_THAT(error_of(run("parameter %w: f32[2] nodata", {})), HasSubstr("\"w\" has no data"));
}

TEST(Tensor, BorrowingChecksTheStorage) {
  std::array<float, 4> data{1, 2, 3, 4};
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(data));
  EXPECT_THAT(must(must(Tensor::borrow({DType::f32, {2}, Layout{{2}, 1}}, bytes)).values()), ElementsAre(2, 4));
  EXPECT_THAT(error_of(Tensor::borrow({DType::f32, {5}}, bytes)), HasSubstr("needs 20 bytes"));
  EXPECT_THAT(error_of(Tensor::borrow({DType::f32, {2}}, bytes.subspan(1))), HasSubstr("misaligned"));
}

TEST(Executor, ComputesTheResultsOfSeveralGroupsInTheirJoin) {
  const std::string head =
      "symbol n in [2, 64] hint 8 input %x: f32[n, 16] parameter %w: f32[16, 16] parameter %v: f32[32, 16] "
      "%a, %b = weft.grouped_linear([%x, %x], [%w, %v], [none, none]) "
      "%c = weft.grouped_linear.fused([%x, %x], [%v, %w], [none, none], [\"relu\", none], 1) "
      "%d = aten.linear(%x, %w) %e = aten.unsqueeze(%d, 1) %f = aten.squeeze.dim(%e, 1) ";
  for (const std::string join : {"%y = aten.cat([%b, %c, %x, %f, %a], 1) ", "%y = aten.stack([%a, %f], 1) "}) {
    // A second reader keeps each part in memory of its own.
    const std::string keep = "keep %a keep %b keep %c keep %d";
    Executor direct = must(Executor::create(graph_of(head + join + "output %y")));
    Executor copying = must(Executor::create(graph_of(head + join + "output %y " + keep)));
    const std::vector<Tensor> inputs{must(Tensor::random(contiguous_tensor(DType::f32, {5, 16}), 1))};
    const Tensor joined = must(direct.run(inputs))[0];
    EXPECT_EQ(difference(must(copying.run(inputs))[0], joined), "");
    EXPECT_LT(direct.allocated_bytes(), copying.allocated_bytes());
    if (join.find("cat") == std::string::npos) continue;
    EXPECT_EQ(direct.allocated_bytes(), joined.storage().size());
  }
}

}  // namespace
}  // namespace weft::test
