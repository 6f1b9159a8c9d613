// exec/, interop/ and the main job.
#include "common.hpp"
#include "weft/exec/executor.hpp"
#include "weft/exec/gemm.hpp"
#include "weft/exec/rows.hpp"
#include "weft/exec/tensor.hpp"
#include "weft/exec/thread_pool.hpp"
#include "weft/exec/verification.hpp"
#include "weft/interop/dlpack.hpp"
#include "weft/interop/eigen.hpp"
#include "weft/io/config.hpp"
#include "weft/pass/pipeline.hpp"
#include "weft/weft.hpp"

namespace release {
namespace {

using ::testing::FloatNear;

TEST(Release01, Tensors) {
  const TensorMeta meta = contiguous_tensor(DType::f32, {2, 2});
  const Tensor tensor = must(Tensor::from_values(meta, std::vector{1.0, 2.0, 3.0, 4.0}));
  const Tensor turned = must(tensor.clone(Layout{{1, 2}}));
  EXPECT_EQ(turned.bytes().text(), floats({1, 3, 2, 4}).text());
  EXPECT_THAT(must(must(Tensor::borrow(meta, turned.storage(), turned.owner())).values()), ElementsAre(1, 3, 2, 4));
  EXPECT_EQ(must(must(Tensor::copy_of(meta, tensor.bytes())).values()), must(turned.values()));
  EXPECT_TRUE(must(Tensor::allocate(meta)).meta() == meta);
  EXPECT_EQ(must(must(Tensor::random(meta, 3)).values()), must(must(Tensor::random(meta, 3)).values()));
}

TEST(Release01, TheExecutor) {
  struct Serial : Parallel {
    int concurrency() const override { return 1; }
    void parallel_for(std::size_t count, FunctionRef<void(std::size_t)> task) override {
      for (std::size_t i = 0; i < count; ++i) task(i);
    }
  } serial;
  ThreadPool pool(2);
  std::vector<int> done(pool.concurrency());
  pool.parallel_for(done.size(), [&](std::size_t i) { done[i] = 1; });
  EXPECT_THAT(done, ElementsAre(1, 1));

  Graph graph(context());
  Builder b(graph);
  const TensorMeta pair = contiguous_tensor(DType::f32, {2});
  const Value x = b.input("x", pair);
  const Value negated = b("aten.neg", {b.parameter("w", pair, floats({1, 2}))});
  b.output(b.mul(x, negated));
  EXPECT_EQ(tensor_inputs(graph), Values{x});
  const std::vector<Tensor> inputs = must(random_inputs(graph, 1));
  const std::vector<double> given = must(inputs[0].values());
  for (const Kernels kernels : {Kernels::tuned, Kernels::reference}) {
    Executor executor =
        must(Executor::create(graph, ExecutorOptions{.kernels = kernels, .parallel = &serial, .instruction_set = ""}));
    EXPECT_THAT(must(must(executor.run(inputs))[0].values()), ElementsAre(-given[0], -2 * given[1]));
    EXPECT_THAT(must(must(executor.weight("w")).values()), ElementsAre(1, 2));
    EXPECT_TRUE(executor.allocated_bytes() >= 8 && executor.packed_bytes() == 0);
  }
  const std::vector operands{floats({1, 2})};
  EXPECT_EQ(must(reference_evaluator().evaluate(negated.producer(), operands))[0].text(), floats({-1, -2}).text());
  EXPECT_EQ(must(threaded_evaluator(pool)->evaluate(negated.producer(), operands))[0].text(), floats({-1, -2}).text());
  EXPECT_EQ(must(optimize(graph, {.contract = {Mode::frozen}}, {"constant_fold"})).counters.at("constant_fold"), 1U);
}

TEST(Release01, CpuKernels) {
  using namespace cpu;
  const std::vector<float> x{1, -2}, w{3, 4}, bias{1};
  std::vector<float> y(2), packed(packed_size(2, 1));
  const Matrix<const float> row{.data = x.data(), .row_stride = 2, .column_stride = 1}, column{w.data(), 1, 1};
  pack(column, 2, 1, packed.data());
  std::vector<std::byte> workspace(workspace_size(1));
  const std::pair<Activation, float> activations[] = {{Activation::none, -0.5F},        {Activation::relu, 0},
                                                      {Activation::tanh, -0.4621F},     {Activation::sigmoid, 0.3775F},
                                                      {Activation::silu, -0.1888F},     {Activation::gelu, -0.1543F},
                                                      {Activation::gelu_tanh, -0.1543F}};
  for (const auto& [activation, wanted] : activations) {
    const Gemm gemm{.m = 1,
                    .n = 1,
                    .k = 2,
                    .a = row,
                    .b = column,
                    .bias = {bias.data()},
                    .c = {y.data(), 1},
                    .alpha = 0.5F,
                    .beta = 2,
                    .activation = activation,
                    .packed_b = packed.data()};
    grouped_gemm({&gemm, 1},
                 GemmOptions{.parallel = nullptr, .instruction_set = instruction_sets()[0], .workspace = workspace});
    EXPECT_NEAR(y[0], wanted, 1e-4);
  }
  const LayerNorm norm{.m = 1,
                       .n = 2,
                       .x = row,
                       .weight = {w.data()},
                       .bias = {},
                       .y = {y.data()},
                       .eps = 0,
                       .activation = Activation::none};
  grouped_layer_norm({&norm, 1}, RowOptions{.parallel = nullptr, .instruction_set = ""});
  EXPECT_THAT(y, ElementsAre(FloatNear(3, 1e-5F), FloatNear(-4, 1e-5F)));
  const Softmax softmax{.m = 1, .n = 2, .x = row, .y = {y.data()}};
  grouped_softmax({&softmax, 1});
  EXPECT_NEAR(y[0], 0.9526, 1e-4);
  using Op = Pointwise::Op;
  for (const auto& [op, wanted] :
       {std::pair{Op::none, -2.0}, {Op::add, 2}, {Op::sub, -6}, {Op::mul, -8}, {Op::div, -0.5}}) {
    const Pointwise pointwise{
        .m = 1, .n = 2, .x = row, .other = {w.data()}, .y = {y.data()}, .op = op, .activation = Activation::none};
    grouped_pointwise({&pointwise, 1});
    EXPECT_EQ(y[1], wanted);
  }
}

TEST(Release01, Verification) {
  Graph graph = graph_of("input %x: f32[4]\n%a = aten.alias(%x)\n%b = aten.neg(%a)\n%c = aten.exp(%b)\noutput %c");
  const Graph original = graph;
  const Verification good = must(optimize_verified(graph));
  EXPECT_TRUE(good.verdict == Verdict::verified && !good.culprit && good.report.counters.at("remove_identity") == 1);
  const auto [verdict, reason, is_suspect] =
      Comparison(compare(original, graph, Contract{}, {.iterations = 2, .precision = 1e-6, .seed = 4}));
  EXPECT_TRUE(to_string(verdict) == "verified" && reason.empty() && !is_suspect);
  EXPECT_EQ(to_string(Verdict::inconclusive), "inconclusive");

  const Rule drop{pattern::op("aten.neg", {"x"}), [](const Match& m, Rewrite& rw) { rw.replace(m.root(), m["x"]); }};
  const Verification bad = must(run_verified(Pipeline{{rule_pass("wrong", Stage::pre_grad, "", {drop})}}, graph));
  ASSERT_TRUE(bad.verdict == Verdict::failed && bad.culprit);
  const BadRewrite& culprit = *bad.culprit;
  EXPECT_TRUE(culprit.number == 1 && culprit.remark.pass == "wrong" && culprit.reproducer.node_count() > 0);
  EXPECT_THAT(verification_json(bad), HasSubstr("\"verdict\": \"failed\""));
  EXPECT_THAT(to_json(bad.report), HasSubstr("\"wrong\": 1"));
  EXPECT_THAT(bad.reason, HasSubstr("element"));
}

TEST(Release01, DlpackAndEigen) {
  Eigen::Matrix2f matrix{{1, 2}, {3, 4}};
  static_assert(eigen::InMemory<Eigen::Matrix2f> && eigen::dtype_of<float>() == DType::f32);
  EXPECT_EQ(to_string(must(eigen::meta_of(matrix))), "f32[2, 2]{1, 2}");
  EXPECT_EQ(must(eigen::bytes_of(matrix)).text(), floats({1, 3, 2, 4}).text());
  DLManagedTensor* managed = must(dlpack::share(must(eigen::borrow(matrix))));
  EXPECT_EQ(to_string(must(dlpack::meta_of(managed->dl_tensor))), "f32[2, 2]{1, 2}");
  EXPECT_EQ(must(dlpack::bytes_of(managed->dl_tensor)).size(), 16U);
  EXPECT_THAT(must(must(dlpack::borrow(managed->dl_tensor)).values()), ElementsAre(1, 2, 3, 4));
  const Tensor adopted = must(dlpack::adopt(managed));
  eigen::Map<float> mapped = must(eigen::map<float>(adopted));
  mapped(0, 1) = 9;
  EXPECT_EQ(matrix(0, 1), 9);
}

}  // namespace
}  // namespace release
