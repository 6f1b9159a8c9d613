// The tuned kernels against the reference kernels, with every instruction set.
#include <cmath>

#include "../fuzz/random_graph.hpp"
#include "exec/running.hpp"
#include "support/parallel_programs.hpp"
#include "weft/exec/gemm.hpp"

namespace weft::test {
namespace {

/// Returns the graph's first output, and expects that no step runs a reference kernel.
Tensor tuned_result(const Graph& graph, const std::vector<Tensor>& inputs, std::string_view instruction_set) {
  Executor executor = must(Executor::create(graph, {.instruction_set = instruction_set}));
  for (const StepTime& step : must(executor.profile(inputs))) EXPECT_FALSE(step.is_reference) << step.description;
  return must(executor.run(inputs))[0];
}

Tensor reference_result(const Graph& graph, const std::vector<Tensor>& inputs) {
  return must(must(Executor::create(graph, {Kernels::reference})).run(inputs))[0];
}

/// Ordinary numbers, and those at which a formula changes its branch, overflows or leaves its domain.
Numbers awkward_numbers() {
  constexpr double inf = std::numeric_limits<double>::infinity();
  Numbers numbers{std::numeric_limits<double>::quiet_NaN()};
  for (const double size : {0.0, 1e-30, 1e-7, 0.01, 0.3,  0.5,  0.74, 0.76,  0.999,  1.0,     1.5,  2.0,  2.5,
                            3.0, 4.1,   8.0,  19.0, 21.0, 60.0, 88.5, 100.0, 1000.0, 40000.0, 1e10, 1e30, inf})
    numbers.insert(numbers.end(), {size, -size});
  return numbers;
}

TEST(TunedPointwise, EveryOpIsAccurateOnEveryKindOfNumber) {
  const Numbers numbers = awkward_numbers();
  const auto n = static_cast<std::int64_t>(numbers.size());
  const std::vector inputs{tensor({n}, numbers), tensor({n, 1}, numbers)};
  std::size_t tested = 0;
  for (const std::string_view name : context().op_names()) {
    const OpDef* op = context().find_op(name);
    if (op->family != OpFamily::pointwise || op->params[0].written || op->name.find("bitwise") != std::string::npos)
      continue;
    std::string args, x = "%x";
    for (const Param& param : op->params) {
      const bool is_tensor = param.kind == Param::Kind::tensor || param.kind == Param::Kind::operand;
      if (param.fallback && !is_tensor) continue;
      const bool is_mask = param.name == "condition" || param.name == "mask";
      args += (args.empty() ? "" : ", ") + (is_mask                             ? "%mask"
                                            : is_tensor                         ? std::exchange(x, "%column")
                                            : param.kind == Param::Kind::string ? "\"floor\""
                                                                                : "2.5");
    }
    const Result<Graph> graph = try_graph(fmt::format(
        "input %x: f32[{0}] input %column: f32[{0}, 1] %mask = aten.gt.Scalar(%x, 1) %y = {1}({2}) output %y", n,
        op->name, args));
    if (!graph || !op->name.starts_with("aten.")) continue;
    ++tested;
    const Numbers wanted = must(reference_result(*graph, inputs).values());
    for (const std::string_view set : cpu::instruction_sets()) {
      const Numbers got = must(tuned_result(*graph, inputs, set).values());
      for (std::size_t i = 0; i < got.size(); ++i) {
        const double a = numbers[i % n], b = numbers[i / n];
        // Without a fused multiply-add, the product overflows f32 before it is added.
        if (op->name == "aten.addcmul" && b * b > 1e38) continue;
        if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
        // Where a formula subtracts nearly equal terms, its error is relative to the terms. The reference's gelu does
        // so.
        const double terms =
            op->name.starts_with("aten.addc") || op->name.starts_with("aten.lerp") ? std::abs(a) + b * b : 0;
        EXPECT_NEAR(got[i], wanted[i],
                    4e-6 * std::abs(wanted[i]) + 2e-7 * terms + (op->name == "aten.gelu" ? 1e-15 : 1e-36))
            << op->name << " of " << a << ", " << b << " in " << set;
      }
    }
  }
  EXPECT_GT(tested, 100U);
}

TEST(TunedPointwise, ResultsThatModelsRoundAreExact) {
  for (const auto& [call, x, wanted] : {std::tuple("log2(%x)", Numbers{8, 0.125, 0x1p100}, Numbers{3, -3, 100}),
                                        {"log10(%x)", {1000, 1e6, 1}, {3, 6, 0}},
                                        {"exp2(%x)", {3, -3, 100}, {8, 0.125, 0x1p100}},
                                        {"pow.Scalar(10, %x)", {3, 6, 0}, {1000, 1e6, 1}},
                                        {"pow.Tensor_Scalar(%x, 5)", {-3, 7, 0}, {-243, 16807, 0}},
                                        {"floor_divide(%x, 0.1)", {1, -1, 0.5}, {9, -10, 4}}}) {
    const Graph graph = graph_of(fmt::format("input %x: f32[3] %y = aten.{} output %y", call));
    for (const std::string_view set : cpu::instruction_sets())
      EXPECT_EQ(must(tuned_result(graph, {tensor({3}, x)}, set).values()), wanted) << call << set;
  }
}

TEST(TunedPointwise, IntegersWrapAndKeepAllTheirDigits) {
  for (const char* dtype : {"u8", "i8", "i32", "i64"}) {
    for (const char* call : {"mul.Tensor(%big, %big)", "add.Tensor(%big, %column, alpha=3)", "neg(%big)", "abs(%big)",
                             "clamp(%big, 1, 100)", "remainder.Scalar(%big, 7)", "fmod.Scalar(%big, 7)",
                             "floor_divide(%big, 7)", "bitwise_xor.Tensor(%big, %column)", "bitwise_not(%big)",
                             "lt.Tensor(%big, %column)", "maximum(%big, %column)", "pow.Tensor_Scalar(%big, 3)",
                             "to.dtype(%big, i16)", "to.dtype(%big, bool)", "logical_and(%big, %column)"}) {
      // The bytes are compared, since a double cannot hold every i64.
      const Graph graph =
          graph_of(fmt::format("input %x: i64[11] %wide = aten.mul.Tensor(%x, 2305843009213693953) %big = "
                               "aten.to.dtype(%wide, {}) %column = aten.unsqueeze(%big, 1) "
                               "%z = aten.{} %y = aten.contiguous(%z) output %y",
                               dtype, call));
      const std::vector inputs{tensor({11}, {-128, -7, -4, -3, -1, 0, 1, 2, 5, 127, 255}, DType::i64)};
      const Tensor wanted = reference_result(graph, inputs);
      for (const std::string_view set : cpu::instruction_sets())
        EXPECT_TRUE(std::ranges::equal(tuned_result(graph, inputs, set).storage(), wanted.storage()))
            << dtype << call << set;
    }
  }
}

TEST(TunedKernels, HandleTheUsualCallsInEveryFloatDtypeAndLayout) {
  const char* calls[] = {"sum(%x)",
                         "sum.dim_IntList(%x, [0, 2])",
                         "mean.dim(%x, [1], true)",
                         "mean.dim(%x, [2, 3])",
                         "amax(%x, [3])",
                         "amin(%x, [0, 3], true)",
                         "linalg_vector_norm(%x, 2, [1, 3])",
                         "linalg_vector_norm(%x, 1)",
                         "var.correction(%x, [1])",
                         "std(%x)",
                         "softmax.int(%x, 1)",
                         "log_softmax.int(%x, 3)",
                         "_safe_softmax(%x, 2)",
                         "layer_norm(%x, [7, 35])",
                         "rms_norm(%x, [35], %row)",
                         "group_norm(%x, 2, %c, %c)",
                         "instance_norm(%x, %c, none, none, none, true, 0.1, 0.01, false)",
                         "batch_norm(%x, %c, %c, %c, %positive, false, 0.1, 0.5, false)",
                         "batch_norm(%x, none, %c, none, none, true, 0.1, 0.01, false)",
                         "max_pool2d(%x, 3, 2, 1, ceil_mode=true)",
                         "max_pool3d(%x, 2, 1, 1, 2)",
                         "avg_pool2d(%x, [3, 11], 2, 1, true, false)",
                         "avg_pool2d(%x, 2, divisor_override=3)",
                         "adaptive_avg_pool2d(%x, [3, 1])",
                         "glu(%x, 1)",
                         "mish(%x)",
                         "masked_fill.Scalar(%x, %mask, -2)",
                         "where.self(%mask, %x, %row)",
                         "pad(%x, [1, 2, 0, 3], value=2.0)",
                         "repeat(%x, [2, 1, 2, 1, 3])",
                         "cat([%x, %x], 2)",
                         "to.dtype(%x, f64)",
                         "index_select(%x, 3, %ids)",
                         "index_select(%x, 1, %ids)",
                         "index.Tensor(%x, [none, %ids, %pairs])",
                         "index.Tensor(%x, [%pairs, none, %ids])",
                         "index.Tensor(%x, [none, none, %ids, %ids])",
                         "gather(%x, 2, %many)",
                         "embedding(%matrix, %pairs)",
                         "conv2d(%x, %kernel, %c, 2, 1)",
                         "conv2d(%x, %planes, %c, 1, 1, 1, 6)",
                         "conv2d(%x, %planes, none, [2, 3], [4, 0], [3, 2], 6)",
                         "conv2d(%shared, %planes, %c, 2, 1, 1, 2)",
                         "conv1d(%tall, %lines, none, 2, 3, 2, 110)",
                         "roll(%x, [-1, 40, 7], [1, 3, 2])",
                         "log_softmax.int(%x, 2)",
                         "adaptive_avg_pool2d(%x, 1)",
                         R"(einsum("bchw,ij->bi", [%x, %matrix]))",
                         "bitwise_and.Tensor(%mask, %mask)",
                         "logical_not(%mask)",
                         "zeros_like(%mask)",
                         R"(einsum("bchw,bdhw->bcd", [%x, %x]))",
                         R"(einsum("bchw,w,c->hb", [%x, %row, %c]))",
                         R"(einsum("bchw,dcij->jwbdhi", [%x, %kernel]))",
                         R"(einsum("bchw,w->whcb", [%x, %row]))",
                         R"(einsum("bchw,bcgv->bcgvhw", [%x, %x]))",
                         "tensordot(%x, %kernel, [1], [0])",
                         "index_put(%x, [none, none, %ids], %row)",
                         "index_copy(%matrix, 0, %first, %matrix)",
                         "scatter.src(%x, 2, %many, %wide)",
                         "scaled_dot_product_attention(%x, %x, %x)",
                         "scaled_dot_product_attention(%x, %shared, %shared, %square, enable_gqa=true)",
                         "scaled_dot_product_attention(%tall, %tall, %tall, is_causal=true)",
                         "scaled_dot_product_attention(%tall, %few, %few, is_causal=true)",
                         "scaled_dot_product_attention(%tall, %few, %few, %row, scale=0.3)"};
  for (const auto& [dtype, strides] : {std::pair("f32", ""),
                                       {"f32", "{1470, 1, 210, 6}"},
                                       {"f32", "{5000, 800, 100, 2; 3}"},
                                       {"bf16", ""},
                                       {"f16", "{1470, 1, 210, 6}"}}) {
    const std::string operands = fmt::format(
        "input %x: {0}[2, 6, 7, 35]{1} input %c: {0}[6] input %row: {0}[35] input %matrix: {0}[2, 19] input %kernel: "
        "{0}[6, 6, 3, 3] "
        "input %shared: {0}[2, 2, 7, 35] input %tall: {0}[2, 110, 5] input %few: {0}[1, 35, 5] input %mask: bool[7, "
        "35] input %square: bool[7, 7] "
        "input %planes: {0}[6, 1, 3, 4] input %lines: {0}[110, 1, 3] input %first: i64[2] input %wide: {0}[2, 6, 9, "
        "31] input %ids: i64[9] input %pairs: i32[3, 1] input %many: "
        "i64[2, 5, 9, 30] %positive = aten.abs(%c) ",
        dtype, strides);
    for (const char* call : calls) {
      const Graph graph = graph_of(operands + "%y = aten." + call + " output %y");
      const std::vector<Tensor> inputs = must(random_inputs(graph));
      const Tensor wanted = reference_result(graph, inputs);
      for (const std::string_view set : cpu::instruction_sets())
        EXPECT_EQ(difference(wanted, tuned_result(graph, inputs, set)), "") << call << dtype << strides << set;
    }
  }
}

TEST(TunedKernels, AddRowsAndElementsAtIndices) {
  const std::string operands =
      "input %x: f32[2, 40] input %many: f32[70, 40] input %ids: i64[70] input %each: i64[70, 40] input %factors: "
      "f32[70] "
      "%column = aten.unsqueeze(%ids, 1) %same = aten.expand(%column, [70, 40]) %offsets = aten.arange.start_step(0, "
      "71, 35) ";
  for (const char* call :
       {"%y = aten.scatter_add(%x, 0, %same, %many)", "%y = aten.scatter_add(%x, 0, %each, %many)",
        "%y = aten.index_add(%x, 0, %ids, %many, alpha=-2)", "%y = aten.index_put(%x, [%ids, %ids], %factors, true)",
        "%y, %a, %b, %c = aten.embedding_bag(%x, %ids, %offsets, false, 1)",
        "%y, %a, %b, %c = aten.embedding_bag.padding_idx(%x, %ids, %offsets, false, 0, false, %factors, true, 1)"}) {
    const Graph graph = graph_of(operands + call + " output %y");
    const std::vector<Tensor> inputs = must(random_inputs(graph));
    Executor executor = must(Executor::create(graph));
    EXPECT_FALSE(must(executor.profile(inputs)).back().is_reference) << call;
    EXPECT_EQ(difference(reference_result(graph, inputs), must(executor.run(inputs))[0]), "") << call;
  }
}

TEST(TunedKernels, CausalAttentionReadsOnlySomeChunksOfItsKeys) {
  for (const char* sizes : {"[3, 29, 130]", "[1, 200, 600]"}) {
    const Graph graph = graph_of(fmt::format(
        "input %x: f32{} %y = aten.scaled_dot_product_attention(%x, %x, %x, is_causal=true, scale=0.01) output %y",
        sizes));
    const std::vector<Tensor> inputs = must(random_inputs(graph));
    EXPECT_EQ(difference(reference_result(graph, inputs), tuned_result(graph, inputs, "")), "") << sizes;
  }
}

TEST(TunedKernels, LongSumsKeepTheirPrecision) {
  for (const char* sizes : {"[2000000, 1]", "[250000, 8]"}) {
    const Graph graph =
        graph_of(fmt::format("%x = aten.full({}, 0.1, f32) %y = aten.mean.dim(%x, [0]) output %y", sizes));
    EXPECT_NEAR(must(tuned_result(graph, {}, "").values())[0], 0.1, 1e-6) << sizes;
  }
}

TEST(TunedKernels, ADeviationIsAccurateAtAnyOffsetAndScale) {
  const Graph graph = graph_of("input %x: f32[3] %y = aten.std(%x) output %y");
  for (const auto& [x, wanted] : {std::pair(Numbers{0.1, 0.1, 0.1}, 0.0),
                                  {{0x1p30, 0x1p30 + 128, 0x1p30 + 128}, 73.900834},
                                  {{1e25, 2e25, 3e25}, 1e25},
                                  {{1e-25, 2e-25, 3e-25}, 1e-25}})
    EXPECT_NEAR(must(tuned_result(graph, {tensor({3}, x)}, "").values())[0], wanted, 1e-6 * wanted);
}

TEST(TunedKernels, UpdateOnePartOfATensorFromAnotherUnlessThePartsOverlap) {
  for (const auto& [dim, start, overlaps] :
       {std::tuple(0, 10, false), {1, 10, false}, {1, 13, false}, {0, 9, true}, {1, 9, true}}) {
    const Graph graph =
        graph_of(fmt::format("input %x: f32[20, 23] %y = aten.clone(%x) %a = aten.narrow(%y, {0}, {1}, 10) %b = "
                             "aten.narrow(%y, {0}, 0, 10) %c = aten.add_.Tensor(%a, %b) output %y",
                             dim, start));
    const std::vector<Tensor> inputs = must(random_inputs(graph));
    Executor executor = must(Executor::create(graph));
    EXPECT_EQ(must(executor.profile(inputs)).back().is_reference, overlaps) << dim << start;
    EXPECT_EQ(difference(reference_result(graph, inputs), must(executor.run(inputs))[0]), "") << dim << start;
  }
}

TEST(TunedKernels, ALongSequenceIsConvolvedInParts) {
  const Graph graph = graph_of(
      "input %x: f32[2, 200, 1000] input %w: f32[3, 200, 5] %y = aten.conv1d(%x, %w, none, 2, 3, 2) output %y");
  const std::vector<Tensor> inputs = must(random_inputs(graph));
  EXPECT_EQ(difference(reference_result(graph, inputs), tuned_result(graph, inputs, "")), "");
}

TEST(TunedKernels, LeaveCallsWithoutElementsOrDimensionsToTheReference) {
  EXPECT_THAT(must(must(run("%x = aten.full([], 2.0) %y = aten.roll(%x, 1, 0) output %y", {}))[0].values()),
              ElementsAre(2));
  EXPECT_THAT(error_of(run("%w = aten.zeros([2, 0]) %i = aten.full([1], 2) %o = aten.full([1], 0) %y, %a, %b, %c = "
                           "aten.embedding_bag(%w, %i, %o) output %y",
                           {})),
              HasSubstr("out of range"));
}

TEST(TunedKernels, ANanAnywhereInALineReachesItsExtreme) {
  const Graph graph = graph_of("input %x: f32[75] %y = aten.amax(%x, [0]) output %y");
  for (const std::size_t position : {0, 9, 63, 74}) {
    Numbers x(75, 1);
    x[position] = std::numeric_limits<double>::quiet_NaN();
    for (const std::string_view set : cpu::instruction_sets())
      EXPECT_TRUE(std::isnan(must(tuned_result(graph, {tensor({75}, x)}, set).values())[0])) << position << set;
  }
}

TEST(TunedKernels, AgreeWithTheReferenceOnRandomPrograms) {
  const char* wanted_count = std::getenv("WEFT_PROGRAMS");
  for (std::uint64_t seed = 0; seed < (wanted_count ? std::strtoul(wanted_count, nullptr, 10) : 200); ++seed) {
    const Graph graph = seed % 2 == 0 ? draw_parallel_program(seed) : fuzz::random_graph(context(), seed);
    const auto outputs = [&](Kernels kernels) -> Result<std::vector<Tensor>> {
      WEFT_ASSIGN(Executor executor, Executor::create(graph, {kernels}));
      return executor.run(must(random_inputs(graph, seed)));
    };
    const Result<std::vector<Tensor>> wanted = outputs(Kernels::reference), got = outputs(Kernels::tuned);
    ASSERT_EQ(static_cast<bool>(got), static_cast<bool>(wanted)) << seed << error_of(got) << error_of(wanted);
    for (std::size_t i = 0; wanted && i < wanted->size(); ++i) {
      // An f64 result may have been computed from f32 values, so it is held to the precision of f32.
      const auto in_f32 = [](const Tensor& given) {
        return given.meta().dtype == DType::f64 ? tensor(given.meta().sizes, must(given.values())) : given;
      };
      EXPECT_EQ(difference(in_f32((*wanted)[i]), in_f32((*got)[i])), "") << seed << " output " << i;
    }
  }
}

TEST(RoutedProducts, DivideEachSizeByTheOffsets) {
  const std::string head =
      "input %a: f32[3, 2] input %b: f32[2, 2, 1] input %offs: i32[2] %t = aten.t(%a) %rows = aten.transpose.int(%b, "
      "1, 2) %y = ";
  const auto product = [&](const char* call, const Numbers& offsets, Kernels kernels) {
    return run(
        head + call + " output %y",
        {tensor({3, 2}, {1, 2, 3, 4, 5, 6}), tensor({2, 2, 1}, {1, 1, 10, 100}), tensor({2}, offsets, DType::i32)},
        kernels);
  };
  for (const Kernels kernels : {Kernels::tuned, Kernels::reference}) {
    for (const auto& [call, offsets, wanted] :
         {std::tuple("aten._grouped_mm(%a, %b, %offs)", Numbers{1, 3}, Numbers{3, 430, 650}),
          {"aten._grouped_mm(%a, %b, %offs)", {0, 2}, {210, 430, 0}},
          {"transformers.grouped_mm_fallback(%a, %b, %offs)", {2, 2}, {3, 7, 0}},
          {"aten._grouped_mm(%rows, %t, %offs)", {1, 2}, {3, 430, 0}},
          {"aten._grouped_mm(%t, %a, %offs)", {0, 1}, {0, 0, 0, 0, 1, 2, 2, 4}},
          {"aten._grouped_mm(%rows, %b)", {0, 0}, {2, 10100}}})
      EXPECT_EQ(must(must(product(call, offsets, kernels))[0].values()), wanted) << call;
    for (const Numbers& offsets : {Numbers{2, 1}, {-1, 3}, {1, 4}})
      EXPECT_THAT(error_of(product("aten._grouped_mm(%a, %b, %offs)", offsets, kernels)),
                  HasSubstr("the offsets must rise from 0 to at most 3"));
  }
}

}  // namespace
}  // namespace weft::test
