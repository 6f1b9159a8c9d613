// A host's op is folded, verified and run, whether it has a kernel or only a decomposition.
#include "weft/exec/host_kernels.hpp"

#include "exec/running.hpp"
#include "weft/ir/parse.hpp"

namespace weft::test {
namespace {

/// shift(x, by)[i] = x[i] + i * by, in row-major order
Status shift_kernel(const HostCall& call) {
  if (call.operands[0].meta().dtype != DType::f32) return unsupported("the kernel computes only in f32");
  const std::span<float> x = elements<float>(call.operands[0]);
  const std::span<float> y = call.results.empty() ? x : elements<float>(call.results[0]);
  for (std::size_t i = 0; i < x.size(); ++i)
    y[i] = x[i] + static_cast<float>(i) * static_cast<float>(*call.arg("by").number());
  return {};
}

class HostKernels : public testing::Test {
 protected:
  HostKernels() {
    const auto like = [](Call& call) {
      return call.op().params[0].written ? call.view(call.self()) : call.result(call.self());
    };
    for (const std::string name : {"npu.shift", "npu.shift_"}) {
      must(host_->add_op(name + (name.ends_with('_') ? "(Tensor! x, Scalar by)" : "(Tensor x, Scalar by)"),
                         {.infer = like}));
      must(add_kernel(*host_, name, shift_kernel));
    }
    const auto add = [&](const char* name, Values (*decompose)(Builder&, Node), OpFamily family = OpFamily::other) {
      must(host_->add_op(fmt::format("{}(Tensor self)", name),
                         {.infer = like, .family = family, .decompose = decompose}));
    };
    add("npu.twice", [](Builder& b, Node node) { return Values{b.mul(node.operand(0), 2)}; }, OpFamily::pointwise);
    add("npu.same", [](Builder&, Node node) { return Values{node.operand(0)}; });
    add("npu.ping", [](Builder& b, Node node) { return Values{b("npu.pong", {node.operand(0)})}; });
    add("npu.pong", [](Builder& b, Node node) { return Values{b("npu.ping", {node.operand(0)})}; });
    add("npu.nested", [](Builder& b, Node node) {
      const Value ten = b.constant("ten", contiguous_tensor(DType::f32, {}), tensor({}, {10}).bytes());
      return Values{b.add(b("npu.twice", {b("npu.shift", {node.operand(0), 1})}), ten)};
    });
  }

  Graph graph(const std::string& statements) const { return must(parse(*host_, "weft 1 " + statements + " end")); }

  /// Runs the statements on %x = [[1, 2], [3, 4]].
  Result<Numbers> result_of(const std::string& statements) const {
    WEFT_ASSIGN(Executor executor, Executor::create(graph("symbol n in [2, 9] input %x: f32[n, 2] " + statements)));
    WEFT_ASSIGN(const std::vector<Tensor> outputs, executor.run(std::array{tensor({2, 2}, {1, 2, 3, 4})}));
    return outputs[0].values();
  }

  std::unique_ptr<Context> host_ = standard_context();
};

TEST_F(HostKernels, SeeRowMajorTensorsAndLiterals) {
  EXPECT_THAT(must(result_of("%y = npu.shift(%x, 10) output %y")), ElementsAre(1, 12, 23, 34));
  EXPECT_THAT(must(result_of("%t = aten.t(%x) %n = aten.sym_size.int(%x, 0) %y = npu.shift(%t, %n) output %y")),
              ElementsAre(1, 5, 6, 10));
  EXPECT_THAT(must(result_of("%t = aten.t(%x) %y = npu.shift_(%t, 10) output %x")), ElementsAre(1, 22, 13, 34));
  EXPECT_THAT(error_of(result_of("%d = aten.to.dtype(%x, f64) %y = npu.shift(%d, 1) output %y")),
              HasSubstr("the kernel computes only in f32"));
}

TEST_F(HostKernels, AreAddedOnceAndOnlyForKnownOps) {
  EXPECT_THAT(error_of(add_kernel(*host_, "npu.shift", shift_kernel)), HasSubstr("already has a kernel"));
  EXPECT_THAT(error_of(add_kernel(*host_, "npu.shirt", shift_kernel)), HasSubstr("there is no op"));
  EXPECT_THAT(error_of(add_kernel(*host_, "npu.same", nullptr)), HasSubstr("is null"));
}

TEST_F(HostKernels, AnOpWithADecompositionNeedsNone) {
  EXPECT_THAT(must(result_of("%t = aten.t(%x) %y = npu.nested(%t) output %y")), ElementsAre(12, 18, 18, 24));
  EXPECT_THAT(must(result_of("%y = npu.same(%x) %z = aten.neg_(%y) output %x")), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(must(result_of("%y = weft.grouped_pointwise(\"npu.twice\", [[%x]]) output %y")), ElementsAre(2, 4, 6, 8));
  EXPECT_EQ(error_of(result_of("%y = npu.ping(%x) output %y")), "the executor has no kernel for npu.ping");
}

TEST_F(HostKernels, FoldAndVerify) {
  Graph folded(*host_);
  Builder b(folded);
  const Value c = b.constant("c", contiguous_tensor(DType::f32, {2}), tensor({2}, {1, 2}).bytes());
  const Value x = b("npu.nested", {b.input("x", contiguous_tensor(DType::f32, {2}))});
  b.output(b.add(x, b("npu.shift", {b("npu.nested", {c}), 100})));
  EXPECT_EQ(must(optimize_verified(folded)).verdict, Verdict::verified);
  EXPECT_EQ(must(optimize_verified(folded, {}, {"constant_fold"})).verdict, Verdict::verified);
  const Value constant = folded.last_node().operand(1);
  ASSERT_TRUE(constant.input());
  EXPECT_THAT(must(must(Tensor::copy_of(constant.meta(), constant.input()->data)).values()), ElementsAre(12, 116));

  const auto shifted = [&](int by) {
    return graph(fmt::format("input %x: f32[4] %y = npu.shift(%x, {}) output %y", by));
  };
  EXPECT_EQ(compare(shifted(1), shifted(2), {}).verdict, Verdict::failed);
}

}  // namespace
}  // namespace weft::test
