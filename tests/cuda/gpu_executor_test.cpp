#include "cuda/gpu.hpp"
#include "exec/cuda/backend.hpp"
#include "exec/plan/plan.hpp"
#include "support/parallel_programs.hpp"
#include "weft/exec/cuda/executor.hpp"
#include "weft/io/model.hpp"

namespace weft::test {
namespace {

class GpuExecutor : public OnGpu {
 protected:
  /// Runs the graph twice on both executors, and compares outputs, inputs and aliasing.
  static void expect_as_on_cpu(const Graph& graph, FunctionRef<void(const Tensor&)> adjust = [](const Tensor&) {}) {
    Executor on_cpu = must(Executor::create(graph, {Kernels::reference}));
    cuda::Executor on_gpu = must(cuda::Executor::create(graph));
    for (const std::uint64_t seed : {1, 2}) {
      const auto observe = [&](auto& executor) {
        std::vector<Tensor> tensors = must(random_inputs(graph, seed));
        std::ranges::for_each(tensors, adjust);
        const Result<std::vector<Tensor>> outputs = executor.run(tensors);
        EXPECT_TRUE(outputs) << error_of(outputs);
        if (outputs) tensors.insert(tensors.end(), outputs->begin(), outputs->end());
        return tensors;
      };
      const std::vector<Tensor> wanted = observe(on_cpu), got = observe(on_gpu);
      ASSERT_EQ(got.size(), wanted.size());
      for (std::size_t i = 0; i < got.size(); ++i) {
        EXPECT_EQ(difference(wanted[i], got[i]), "") << "tensor " << i;
        EXPECT_EQ(wanted[i].meta(), got[i].meta());
        for (std::size_t j = 0; j < i; ++j) {
          EXPECT_EQ(wanted[i].storage().data() == wanted[j].storage().data(),
                    got[i].storage().data() == got[j].storage().data());
        }
      }
    }
  }

  /// Compares each call with the CPU in f32, bf16 and f16, which replace the dtype `T` in the text. `%y` is the output.
  static void expect_all(
      const std::string& head, std::initializer_list<std::string_view> calls,
      FunctionRef<void(const Tensor&)> adjust = [](const Tensor&) {}) {
    for (const std::string_view call : calls) {
      for (const std::string_view dtype : {"f32", "bf16", "f16"}) {
        std::string text = fmt::format("{} {}{} output %y", head, call.starts_with('%') ? "" : "%y = aten.", call);
        for (std::size_t at = 0; (at = text.find(": T[")) != std::string::npos;) text.replace(at + 2, 1, dtype);
        SCOPED_TRACE(text);
        expect_as_on_cpu(graph_of(text), adjust);
      }
    }
  }

  static std::string error_on_gpu(const std::string& statements) {
    const Graph graph = graph_of(statements);
    Result<cuda::Executor> executor = cuda::Executor::create(graph);
    return executor ? error_of(executor->run(must(random_inputs(graph)))) : error_of(executor);
  }
};

/// Puts NaN, both infinities and zero at the start of a floating input.
void add_extremes(const Tensor& input) {
  if (!is_floating(input.meta().dtype) || input.meta().rank() < 2) return;
  const Tensor odd = must(Tensor::from_values(contiguous_tensor(input.meta().dtype, {4}),
                                              std::array{double{NAN}, double{INFINITY}, -double{INFINITY}, 0.0}));
  std::ranges::copy(odd.storage(), input.storage().begin());
}

TEST_F(GpuExecutor, ComputesPointwiseOps) {
  const std::initializer_list<std::string_view> calls = {"add.Tensor(%x, %z, alpha=2)",
                                                         "sub.Tensor(%x, %row)",
                                                         "rsub.Scalar(%x, 1)",
                                                         "mul.Tensor(%x, %one)",
                                                         "mul.Tensor(%x, %mask)",
                                                         "div.Tensor(%x, %z)",
                                                         "div.Scalar(%x, 3)",
                                                         "addcmul(%x, %z, %row, value=2)",
                                                         "addcdiv(%x, %z, %row, value=0.5)",
                                                         "lerp.Scalar(%x, %z, 0.75)",
                                                         "neg(%x)",
                                                         "abs(%x)",
                                                         "sign(%x)",
                                                         "floor(%x)",
                                                         "ceil(%x)",
                                                         "trunc(%x)",
                                                         "round(%x)",
                                                         "square(%x)",
                                                         "sqrt(%x)",
                                                         "rsqrt(%x)",
                                                         "reciprocal(%x)",
                                                         "pow.Tensor_Scalar(%x, 3)",
                                                         "pow.Tensor_Scalar(%x, 0.5)",
                                                         "exp(%x)",
                                                         "expm1(%x)",
                                                         "log(%x)",
                                                         "log1p(%x)",
                                                         "sin(%x)",
                                                         "cos(%x)",
                                                         "erf(%x)",
                                                         "maximum(%x, %row)",
                                                         "minimum(%z, %x)",
                                                         "clamp_min(%x, 0.1)",
                                                         "clamp_max(%x, 0.1)",
                                                         "clamp(%x, max=0.5)",
                                                         "hardtanh(%x, -0.5, 0.5)",
                                                         "relu6(%x)",
                                                         "hardsigmoid(%x)",
                                                         "hardswish(%x)",
                                                         "leaky_relu(%x, 0.2)",
                                                         "elu(%x, 2, 3, 4)",
                                                         "softplus(%x, 2, 1)",
                                                         "relu(%x)",
                                                         "tanh(%x)",
                                                         "sigmoid(%x)",
                                                         "silu(%x)",
                                                         "gelu(%x)",
                                                         "gelu(%x, \"tanh\")",
                                                         "eq.Tensor(%x, %x)",
                                                         "ne.Scalar(%x, 0)",
                                                         "lt.Tensor(%x, %z)",
                                                         "le.Scalar(%x, 0.3)",
                                                         "gt.Tensor(%x, %one)",
                                                         "ge.Scalar(%x, 0)",
                                                         "logical_not(%mask)",
                                                         "logical_and(%mask, %x)",
                                                         "logical_or(%mask, %x)",
                                                         "where.self(%mask, %x, %row)",
                                                         "masked_fill.Scalar(%x, %mask, -3)",
                                                         "add_.Tensor(%x, %row)",
                                                         "full_like(%x, 2.5)",
                                                         "zeros_like(%mask)",
                                                         "%a = aten.add.Tensor(%x, %z) %y = aten.tanh(%a)",
                                                         "%a = aten.relu(%x) %y = aten.sigmoid(%a)"};
  expect_all(
      "input %x: T[3, 5, 12] input %z: T[3, 5, 12]{1, 3, 15} input %row: T[12] input %one: f32[] input %mask: bool[5, "
      "1]",
      calls, &add_extremes);
  expect_all("input %x: T[700, 1001] input %row: T[1001]", {"mul.Tensor(%x, %row)"});
  expect_all("input %x: T[0, 3]", {"exp(%x)"});
}

TEST_F(GpuExecutor, ComputesTheRarerFormulas) {
  expect_all("input %x: T[3, 5, 12] input %z: T[3, 5, 12] input %mask: bool[5, 1]",
             {"mish(%x)",
              "selu(%x)",
              "celu(%x, 2)",
              "log_sigmoid(%x)",
              "glu(%x, 2)",
              "tan(%z)",
              "asin(%x)",
              "acos(%x)",
              "atan(%x)",
              "atan2(%x, %z)",
              "sinh(%x)",
              "cosh(%x)",
              "asinh(%x)",
              "acosh(%x)",
              "atanh(%x)",
              "erfc(%x)",
              "exp2(%x)",
              "log2(%x)",
              "log10(%x)",
              "frac(%x)",
              "nan_to_num(%x)",
              "threshold(%x, 0.1, 2)",
              "hardshrink(%x)",
              "softshrink(%x)",
              "isnan(%x)",
              "isinf(%x)",
              "isfinite(%x)",
              "fmod.Scalar(%x, 0.25)",
              "remainder.Scalar(%x, -0.25)",
              "div.Scalar_mode(%x, 0.25, \"floor\")",
              "div.Scalar_mode(%x, 0.25, \"trunc\")",
              "logical_xor(%mask, %x)",
              "bitwise_not(%mask)",
              "pow.Tensor_Tensor(%x, %z)"},
             &add_extremes);
}

/// Fills each integer input with numbers below `limit`, which are distinct if there are at most that many.
auto with_integers_below(std::int64_t limit) {
  return [limit](const Tensor& input) {
    if (input.meta().dtype != DType::i64 && input.meta().dtype != DType::i32) return;
    std::vector<double> values;
    for (std::int64_t i = 0; i < input.meta().numel().constant(); ++i)
      values.push_back(static_cast<double>((7919 * i + 2) % limit));
    std::ranges::copy(must(Tensor::from_values(input.meta(), values)).storage(), input.storage().begin());
  };
}

TEST_F(GpuExecutor, ComputesWithIntegers) {
  expect_all(
      "input %x: T[4, 9] input %i: i64[4, 9] input %j: i32[9] %big = aten.mul.Scalar(%i, -16777217) %k = "
      "aten.add.Scalar(%j, 1)",
      {"add.Tensor(%big, %j, alpha=3)", "clamp(%big, max=-16777218)", "eq.Tensor(%i, %j)", "floor_divide(%big, %k)",
       "remainder.Tensor(%big, %k)", "pow.Tensor_Tensor(%i, %k)", "bitwise_xor.Tensor(%big, %i)", "abs(%big)",
       "floor(%big)", "_to_copy(%big, dtype=i8)", "_to_copy(%big, dtype=f64)", "full_like(%i, 16777217)",
       "full_like(%x, 0.1, dtype=f64)", "mul.Tensor(%x, %i)",
       "%m = aten.gt.Scalar(%x, 0) %y = aten.masked_fill.Scalar(%big, %m, 16777217)"},
      with_integers_below(5));
}

TEST_F(GpuExecutor, LooksUpAndScatters) {
  expect_all(
      "input %x: T[5, 6, 16] input %i: i64[4] input %j: i32[3, 4] input %g: i64[5, 1, 2] input %v: T[4, 6, 16] %t = "
      "aten.select.int(%x, 1, 2)",
      {"embedding(%t, %j)", "index_select(%x, 1, %i)", "index_select(%x, 2, %i)", "index.Tensor(%x, [none, %i, %j])",
       "index.Tensor(%x, [%j, none, %i])", "%n = aten.neg(%i) %y = aten.index.Tensor(%x, [%n])", "gather(%x, 2, %g)",
       "index_copy(%x, 0, %i, %v)", "index_add(%x, 0, %i, %v, alpha=2)", "index_put_(%x, [%i], %v)",
       "scatter.value(%x, 2, %g, 3)", "scatter_add(%x, 2, %g, %x)", "constant_pad_nd(%x, [1, 2, 0, 3], 4)",
       "repeat(%t, [2, 1, 3])", "roll(%x, [2], [1])", "repeat_interleave.self_int(%x, 3, 1)",
       "repeat_interleave.self_int(%t, 2)"},
      with_integers_below(5));
}

TEST_F(GpuExecutor, Sorts) {
  expect_all("input %x: T[3, 70, 130]",
             {"%v, %y = aten.topk(%x, 8, 2) output %v", "%v, %y = aten.topk(%x, 2, 1, false) output %v",
              "%v, %y = aten.sort.stable(%x, true, 2) output %v", "argsort(%x, 0, true)"},
             &add_extremes);
}

TEST_F(GpuExecutor, RoutesRowsToGroups) {
  const auto set_ends = [](const Tensor& input) {
    if (input.meta().dtype == DType::i32)
      std::ranges::copy(must(Tensor::from_values(input.meta(), std::array{9.0, 9.0, 80.0})).storage(),
                        input.storage().begin());
  };
  expect_all(
      "input %a: T[80, 24] input %b: T[3, 24, 40] input %w: T[3, 40, 24] input %c: T[40, 80] input %ends: i32[3]",
      {"_grouped_mm(%a, %b, %ends)", "%t = aten.transpose.int(%w, 1, 2) %y = aten._grouped_mm(%a, %t, %ends)",
       "_grouped_mm(%b, %c, %ends)", "_grouped_mm(%b, %w)"},
      set_ends);
  expect_all(
      "input %x: T[33, 64] input %ids: i64[33, 2] input %p: f32[33, 2] input %gate_up: T[4, 48, 64] input %down: T[4, "
      "64, 24] "
      "%e = weft.expert_layer(%x, %ids, %p, %gate_up, %down, \"silu\")",
      {"add.Tensor(%e, %x)", "cat([%e, %x], 1)"}, with_integers_below(5));
}

TEST_F(GpuExecutor, RunsChainsOfLayers) {
  for (const auto& [m, k, n] : {std::array{1, 8, 8}, {37, 13, 50}, {256, 383, 64}, {1000, 128, 128}, {70, 520, 17}}) {
    expect_all(fmt::format("input %x: T[{0}, {1}] input %w: T[{2}, {1}] input %v: T[{2}, {2}] input %bias: T[{2}] "
                           "%a = aten.linear(%x, %w, %bias)",
                           m, k, n),
               {fmt::format("%b = aten.layer_norm(%a, [{}], %bias) %c = aten.mish(%b) %y = aten.mm(%c, %v)", n),
                "%b = aten.softmax.int(%a, 1) %c = aten.cat([%b, %a], 1) %y = aten.mean.dim(%c, [1]) output %b",
                "%b = aten.linear(%x, %w) %c = aten.tanh(%b) %y = aten.mul.Tensor(%c, %a)",
                "%b = aten.sum.dim_IntList(%a, [0]) %c = aten.mul_.Scalar(%a, 2) %y = aten.add.Tensor(%c, %b)"});
  }
}

TEST_F(GpuExecutor, AddsResidualsToProducts) {
  for (const auto& [m, k, n] : {std::array{1, 64, 64}, {37, 24, 72}, {200, 520, 328}}) {
    expect_all(fmt::format("input %x: T[2, {0}, {1}] input %w: T[{2}, {1}] input %z: T[2, {0}, {2}]", m, k, n),
               {"%a = aten.linear(%x, %w) %y = aten.add.Tensor(%a, %z)",
                "%a = aten.linear(%x, %w) %b = aten.add.Tensor(%z, %a) %y = aten.tanh(%b)",
                "%a = aten.linear(%x, %w) %y = aten.add.Tensor(%z, %a) output %a",
                "%a = aten.linear(%x, %w) %y = aten.add.Tensor(%z, %a) %b = aten.zero_(%z)",
                "%b = aten.sin(%z) %a = aten.linear(%x, %w) %y = aten.add.Tensor(%b, %a)",
                "%a = aten.linear(%x, %w) %b = aten.add.Tensor(%z, %a) %y = aten.cat([%b, %z])"});
  }
}

TEST_F(GpuExecutor, ReadsEarlyOnlyTheWeightsThatNothingWrites) {
  expect_all("input %x: T[64, 1024] input %w: T[512, 1024] %a = aten.softmax.int(%x, 0)",
             {"%y = aten.linear(%a, %w)", "%v = aten.softmax.int(%w, 0) %y = aten.linear(%a, %v)",
              "%v = aten.neg_(%w) %y = aten.linear(%a, %v)"});
}

TEST_F(GpuExecutor, MovesElements) {
  expect_all(
      "input %x: T[4, 6, 16] input %z: T[4, 6, 16]{1, 4, 24} input %i: i64[4, 6, 16] input %part: T[4, 16]",
      {"clone(%x)", "contiguous(%z)", "reshape(%z, [24, 16])", "cat([%x, %z, %x], 1)", "stack([%x, %z], 3)",
       "cat([%i, %i], 2)", "cat([%x, %i], 0)", "_to_copy(%x, dtype=f32)", "_to_copy(%z, dtype=bf16)",
       "_to_copy(%x, dtype=i32)", "_to_copy(%i, dtype=bool)", "copy_(%z, %x)", "select_scatter(%x, %part, 1, 2)",
       "ones_like(%i)", "%a, %b, %c, %d = aten.unbind.int(%z) %y = aten.cat([%a, %b, %c, %c, %c, %d, %a, %part], 0)",
       "%a = aten.slice.Tensor(%x, 2, 1, 16) %b = aten.slice.Tensor(%x, 2, 0, 15) %y = aten.copy_(%a, %b)",
       "%y = aten.neg(%z) mutate %x = %y", "%a = aten.exp(%x) %y = aten.select.int(%a, 0, 1) output %a"});
}

TEST_F(GpuExecutor, ComputesAlongLines) {
  for (const char* sizes : {"[3, 5, 7]", "[2, 40, 128]", "[1, 2, 3001]", "[70, 3, 1]", "[2, 3, 4]{1, 8, 2}"}) {
    expect_all(
        fmt::format("input %x: T{}", sizes),
        {"sum(%x)", "sum.dim_IntList(%x, [0, 2])", "mean.dim(%x, [1], true)", "amax(%x, [2])", "amin(%x, [0])",
         "max(%x)", "linalg_vector_norm(%x, 2, [2])", "var.correction(%x, [1])",
         "std.correction(%x, [0, 1], correction=0)", "logsumexp(%x, [2])", "softmax.int(%x, 2)", "softmax.int(%x, 0)",
         "log_softmax.int(%x, 1)", "_safe_softmax(%x, 2)", "sum.dim_IntList(%x, [2], dtype=f32)"});
  }
  expect_all("input %x: T[6, 1, 3]",
             {"amax(%x, [2])", "softmax.int(%x, 1)", "_safe_softmax(%x, 1)", "logsumexp(%x, [1])"}, &add_extremes);
  expect_all("input %x: T[3, 0, 2]", {"sum.dim_IntList(%x, [1])", "mean.dim(%x, [1, 2])", "softmax.int(%x, 2)"});
  expect_all("input %x: T[]", {"sum(%x)"});
  expect_all("input %x: T[9, 6, 20] input %z: T[9, 6, 20]{1, 9, 54} input %w: T[20] input %v: T[6, 20]",
             {"layer_norm(%x, [20], %w, %w)", "layer_norm(%z, [6, 20], %v)", "rms_norm(%x, [20], %w, 0.01)",
              "%a, %b, %y = aten.native_layer_norm(%x, [20], none, %w, 0.1) output %a output %b",
              "%y = weft.grouped_layer_norm([%x, %z], [%w, none], [%w, %w], [20], 0.01, [\"relu\", none], 2)"});
}

TEST_F(GpuExecutor, HoldsShortLinesInRegisters) {
  for (const int length : {8, 24, 128, 1000, 4096, 4104}) {
    expect_all(
        fmt::format("input %x: T[5, 7, {0}] input %z: T[5, 7, {0}]{{{0}, {1}, 1}} input %w: T[{0}]", length,
                    5 * length),
        {"softmax.int(%x, 2)", "log_softmax.int(%z, 2)", fmt::format("rms_norm(%x, [{}], %w, 0.01)", length),
         fmt::format("%a, %b, %y = aten.native_layer_norm(%z, [{}], none, %w, 0.1) output %a output %b", length),
         fmt::format("%y = weft.grouped_layer_norm([%x, %z], [%w, none], [%w, %w], [{}], 0.01, [\"relu\", none], 2)",
                     length)});
  }
  expect_all("input %x: T[3, 8]", {"softmax.int(%x, 1)", "layer_norm(%x, [8])"}, &add_extremes);
}

TEST_F(GpuExecutor, Multiplies) {
  expect_all(
      "input %x: T[3, 70, 24] input %b: T[3, 24, 9] input %w: T[40, 24] input %bias: T[40] input %v: T[24] input %c: "
      "T[3, 1, 9]",
      {"bmm(%x, %b)", "baddbmm(%c, %x, %b, beta=0.5, alpha=2)", "linear(%x, %w, %bias)", "matmul(%x, %v)",
       "matmul(%w, %b)", "%a = aten.linear(%x, %w) %y = aten.gelu(%a)",
       "%y = weft.grouped_linear.fused([%x, %x], [%w, %w], [%bias, none], [\"tanh\", none], 2)",
       "%a = aten.linear(%w, %w) %d = aten.relu(%w) %y = aten.cat([%d, %a], 1)"});
}

TEST_F(GpuExecutor, MultipliesByVectors) {
  for (const auto& [rows, k] : {std::array{1, 8}, {3, 8200}, {300, 264}, {129, 15}, {5000, 6}}) {
    expect_all(
        fmt::format("input %x: T[{0}, {1}] input %w: T[1, {1}] input %bias: T[1] input %b: T[{0}, {1}, 24] "
                    "%a = aten.softmax.int(%x, 1) %row = aten.unsqueeze(%a, 1)",
                    rows, k),
        {"linear(%x, %w, %bias)", "%c = aten.linear(%a, %w) %y = aten.sigmoid(%c)", "linear(%w, %a)", "bmm(%row, %b)",
         "%c = aten.baddbmm(%bias, %row, %b, beta=0, alpha=3) %y = aten.tanh(%c)", "baddbmm(%bias, %row, %b)"});
  }
}

TEST_F(GpuExecutor, RunsAModelBeforeAndAfterFusion) {
  Graph graph = must(load_model(context(), source_path("examples/towers.pt2")));
  expect_as_on_cpu(graph);
  must(optimize(graph, {.contract = {.mode = Mode::frozen}, .target = must(standard_target("cuda"))}));
  EXPECT_THAT(text_of(graph), HasSubstr("weft.grouped_linear"));
  expect_as_on_cpu(graph);
}

TEST_F(GpuExecutor, KeepsStateAcrossSizesAndPlans) {
  const Graph graph = graph_of(
      "symbol n in [1, 9] input %x: f32[n] buffer %total: f32[] %s = aten.sum(%x) %t = aten.add_.Tensor(%total, %s) "
      "%y = aten.neg(%x) output %y");
  cuda::Executor executor = must(cuda::Executor::create(graph));
  const auto total = [&] { return must(must(executor.weight("total")).values())[0]; };
  const double start = total();
  const auto ones = [](std::int64_t n) {
    return std::vector{must(Tensor::from_values({DType::f32, {n}}, std::vector(n, 1.0)))};
  };
  for (const std::int64_t n : {1, 2, 3, 4, 5, 1, 5})
    EXPECT_EQ(must(must(executor.run(ones(n)))[0].values()), std::vector(n, -1.0));
  EXPECT_NEAR(total(), start + 21, 1e-4);
  EXPECT_THAT(error_of(executor.run(ones(10))), HasSubstr("outside its range"));

  const cuda::Plan plan = must(executor.prepare(std::array{TensorMeta{DType::f32, {7}}}));
  EXPECT_THAT(error_of(plan.upload(ones(6), stream())), HasSubstr("but the plan is for f32[7]"));
  must(plan.upload(ones(7), stream()));
  must(plan.launch(stream()));
  replay([&] { must(plan.launch(stream())); });
  EXPECT_NEAR(total(), start + 35, 1e-4);
}

TEST_F(GpuExecutor, NamesWhatItCannotRun) {
  EXPECT_THAT(error_on_gpu("input %x: f64[2] %y = aten.add.Tensor(%x, %x) output %y"), HasSubstr("not in f64"));
  EXPECT_THAT(error_on_gpu("input %x: f64[2, 2] %y = aten.mm(%x, %x) output %y"), HasSubstr("not in f64"));
  EXPECT_THAT(error_on_gpu("input %x: f64[2] %y = aten._to_copy(%x, dtype=i32) output %y"),
              HasSubstr("cannot convert f64 to i32"));
  EXPECT_THAT(error_on_gpu("input %x: f32[9000] %y = aten.argsort(%x) output %y"), HasSubstr("sorts up to 8192"));
}

TEST_F(GpuExecutor, ReportsDataThatPyTorchRefuses) {
  const std::string head = "input %x: f32[3, 4] %i = aten.new_full(%x, [2], ";
  for (const char* call : {"index_select(%x, 0, %i)", "index.Tensor(%x, [%i])", "embedding(%x, %i)"}) {
    EXPECT_THAT(error_on_gpu(fmt::format("{}3, dtype=i64) %y = aten.{} output %y", head, call)),
                HasSubstr("out of range"));
    EXPECT_THAT(error_on_gpu(fmt::format("{}-4, dtype=i64) %y = aten.{} output %y", head, call)),
                HasSubstr("out of range"));
  }
  EXPECT_THAT(error_on_gpu(head + "0, dtype=i64) %y = aten.remainder.Tensor(%i, %i) output %y"),
              HasSubstr("division by zero"));
  EXPECT_THAT(error_on_gpu(
                  head + "5, dtype=i32) %b = aten.new_ones(%x, [2, 4, 4]) %y = aten._grouped_mm(%x, %b, %i) output %y"),
              HasSubstr("offsets"));

  const Graph graph = graph_of("input %x: f32[3] input %i: i64[1] %y = aten.index_select(%x, 0, %i) output %y");
  const cuda::Executor executor = must(cuda::Executor::create(graph));
  const cuda::Plan plan = must(executor.prepare(std::array{TensorMeta{DType::f32, {3}}, TensorMeta{DType::i64, {1}}}));
  const auto launch_with = [&](double index) {
    must(plan.upload(
        std::array{must(random_inputs(graph))[0], must(Tensor::from_values({DType::i64, {1}}, std::array{index}))},
        stream()));
    return plan.launch(stream());
  };
  must(launch_with(7));
  EXPECT_THAT(error_of(plan.check(stream())), HasSubstr("out of range"));
  must(launch_with(7));
  EXPECT_THAT(error_of(launch_with(2)), HasSubstr("out of range"));
  must(launch_with(2));
  must(plan.check(stream()));
}

TEST_F(GpuExecutor, SurvivesRunningOutOfMemory) {
  EXPECT_THAT(
      error_on_gpu(
          "input %x: f32[1] %y = aten.new_ones(%x, [4000000000]) %z = aten.stack([%y, %y, %y, %y, %y, %y, %y, %y, "
          "%y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y, %y]) output %z"),
      HasSubstr("out of memory"));
  expect_all("input %x: T[3]", {"neg(%x)"});
}

/// Returns the number of levels in the graph's plan for an H100, which need not be there.
Result<std::size_t> level_count(const Graph& graph) {
  WEFT_TRY(detail::check_runnable(graph, detail::gpu::has_kernel, "the GPU"));
  std::map<ValueId, Tensor> weights;
  for (const Value input : graph.inputs()) {
    if (input.input()->kind != InputKind::user)
      weights.emplace(input, must(Tensor::copy_of(input.meta(), input.input()->data)));
  }
  auto backend =
      std::make_unique<detail::gpu::GpuBackend>(detail::gpu::Gpu{0, 132, true, 227 << 10}, cuda::ExecutorOptions());
  const auto& levels = backend->levels();
  WEFT_ASSIGN(const auto plan, detail::Plan::prepare(graph, weights, must(random_inputs(graph)), std::move(backend)));
  return levels.size();
}

Graph for_gpu(Graph graph, std::uint64_t seed) {
  must(optimize(graph, {.contract = {.mode = seed % 2 == 0 ? Mode::frozen : Mode::inference},
                        .target = must(standard_target("cuda"))}));
  return graph;
}

TEST_F(GpuExecutor, AgreesWithTheCpuOnRandomPrograms) {
  for (std::uint64_t seed = 0; seed < 600; ++seed) {
    const Graph graph = draw_parallel_program(seed);
    // An f64 that was converted from an f32 would be held to the tolerance of f64.
    if (!level_count(graph) || text_of(graph).find("f64") != std::string::npos) continue;
    SCOPED_TRACE(fmt::format("seed {}", seed));
    expect_as_on_cpu(graph);
    expect_as_on_cpu(for_gpu(graph, seed));
  }
}

TEST(GpuOps, ThePassesMakeOnlyWhatTheGpuRuns) {
  int runnable = 0;
  for (std::uint64_t seed = 0; seed < 600; ++seed) {
    const Graph graph = draw_parallel_program(seed);
    if (!level_count(graph)) continue;
    ++runnable;
    const Result<std::size_t> after = level_count(for_gpu(graph, seed));
    EXPECT_TRUE(after) << "seed " << seed << ": " << error_of(after);
  }
  EXPECT_GT(runnable, 100);
}

TEST(GpuOps, JoinOnlyWhereTilesStayApart) {
  const auto levels = [](const std::string& rest) {
    return must(level_count(graph_of(
        "input %x: bf16[256, 64] input %w: bf16[64, 64] input %z: bf16[4096, 512] %a = aten.linear(%x, %w) " + rest)));
  };
  EXPECT_EQ(levels("%b = aten.layer_norm(%a, [64]) %c = aten.mish(%b) %y = aten.linear(%c, %w) output %y"), 1);
  EXPECT_EQ(levels("%b = aten.softmax.int(%x, 0) output %a output %b"), 1);
  EXPECT_EQ(levels("%b = aten.softmax.int(%z, 1) %y = aten.softmax.int(%b, 0) output %y output %a"), 2);
}

TEST(GpuOps, AResidualBecomesABiasOnlyIfItIsReadyAndTheProductHasNoOtherReader) {
  const auto levels = [](const std::string& rest) {
    return must(level_count(graph_of("input %x: bf16[512, 2048] input %w: bf16[2048, 2048] " + rest + " output %y")));
  };
  EXPECT_EQ(levels("%a = aten.linear(%x, %w) %y = aten.add.Tensor(%x, %a)"), 1);
  EXPECT_EQ(levels("%a = aten.linear(%x, %w) %y = aten.add.Tensor(%x, %a) output %a"), 2);
  EXPECT_EQ(levels("%a = aten.linear(%x, %w) %y = aten.add.Tensor(%x, %a, alpha=2)"), 2);
  EXPECT_EQ(levels("%z = aten.sin(%x) %a = aten.linear(%x, %w) %y = aten.add.Tensor(%z, %a)"), 2);
}

TEST(GpuOps, AreCheckedWithoutAGpu) {
  EXPECT_EQ(error_of(cuda::Executor::create(
                graph_of("input %x: f32[2, 2] %a = aten.cumsum(%x, 0) %b = aten.tril(%a) output %b"))),
            "the GPU has no kernel for aten.cumsum, aten.tril");
}

}  // namespace
}  // namespace weft::test
