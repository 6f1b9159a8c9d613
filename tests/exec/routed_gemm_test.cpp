#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "exec/matrices.hpp"
#include "exec/running.hpp"
#include "weft/exec/gemm.hpp"

namespace weft::inline v1::cpu {
namespace {

struct Routing {
  std::vector<std::int32_t> offsets;
  Index n, k;
  bool gathers = true, scatters = true, weighs = true, has_f32_result = false;
  /// The layout of a and of c.
  Layout layout = Layout::padded;
};

/// A routed product on random data. Its last two rows belong to no expert, and have indices that are out of range.
class Experts {
 public:
  Experts(DType dtype, const Routing& r)
      : dtype_(dtype),
        c_dtype_(r.has_f32_result ? DType::f32 : dtype),
        offsets_(r.offsets),
        m_(r.offsets.back() + 2),
        c_rows_(r.scatters ? tokens : m_),
        a_(r.gathers ? tokens : m_, r.k, r.layout, 0),
        b_(r.k, std::ssize(offsets_) * r.n, Layout::column_major, 0),
        bias_(std::ssize(offsets_), r.n, Layout::padded, 0),
        c_(c_rows_, r.n, r.layout, 16) {
    std::mt19937 random(3);
    for (Operand* each : {&a_, &b_, &bias_}) each->randomize(random);
    for (Index i = 0; i < m_; ++i) {
      for (auto* rows : {&gather, &scatter})
        rows->push_back(i < m_ - 2 ? static_cast<std::int32_t>(random() % tokens) : -1);
      weights_.push_back(static_cast<float>(random()) * 0x1p-32F);
    }
    routed = {.product = {m_, r.n, r.k, a_.as(dtype), b_.as(dtype), bias_.as(dtype), {}, 0.5F, 2, Activation::silu},
              .offsets = offsets_,
              .b_stride = r.n * r.k,
              .bias_stride = bias_.input().row_stride,
              .gather = {r.gathers ? gather.data() : nullptr, tokens},
              .scatter = {r.scatters ? scatter.data() : nullptr, tokens},
              .row_weights = r.weighs ? weights_.data() : nullptr,
              .has_f32_result = r.has_f32_result};
  }

  void pack_weights() {
    AnyGemm& g = routed.product;
    routed.b_stride = packed_size(g.k, g.n);
    const Index size = item_size(dtype_);
    packed_.resize(offsets_.size() * routed.b_stride * size);
    for (Index e = 0; e < std::ssize(offsets_); ++e) {
      const Matrix<const void> b{static_cast<const std::byte*>(g.b.data) + e * g.n * g.k * size, 1, g.k};
      EXPECT_TRUE(pack_as(dtype_, b, g.k, g.n, packed_.data() + e * routed.b_stride * size));
    }
    g.b = {};
    g.packed_b = packed_.data();
  }

  /// Fills c with `before`, runs the product, and returns the elements of c. Expects the error `message`, or none.
  std::vector<float> run(const GemmOptions& options, const std::string& message = "") {
    const Index n = routed.product.n;
    for (Index e = 0; e < c_rows_ * n; ++e) c_.at(e / n, e % n) = before;
    routed.product.c = c_.as<void>(c_dtype_);
    const Status status = routed_gemm(dtype_, routed, options);
    EXPECT_EQ(status ? "" : status.error().message, message);
    c_.read_back(c_dtype_);
    EXPECT_EQ(c_.written(), c_rows_ * n);
    std::vector<float> results(c_rows_ * n);
    for (Index e = 0; e < c_rows_ * n; ++e) results[e] = c_.at(e / n, e % n);
    return results;
  }

  /// Compares every instruction set with an f64 loop, with the weights unpacked and then packed.
  void check() {
    const Index n = routed.product.n, k = routed.product.k;
    std::vector<double> expected(c_rows_ * n, before), tolerance(expected.size());
    for (Index i = 0, e = 0; i < offsets_.back(); ++i) {
      while (offsets_[e] <= i) ++e;
      for (Index j = 0; j < n; ++j) {
        double sum = 0;
        for (Index p = 0; p < k; ++p) sum += double{a_.at(routed.gather.data ? gather[i] : i, p)} * b_.at(p, e * n + j);
        const double y =
            activated(Activation::silu, 0.5 * sum + 2 * bias_.at(e, j)) * (routed.row_weights ? weights_[i] : 1);
        const Index at = (routed.scatter.data ? scatter[i] : i) * n + j;
        expected[at] = y + (routed.scatter.data ? expected[at] : 0);
        tolerance[at] += 5e-7 * static_cast<double>(k + 2);
        tolerance[at] += Format(c_dtype_).spacing(std::abs(expected[at]) + tolerance[at]) / 2;
      }
    }
    for (const bool packs : {false, true}) {
      if (packs) pack_weights();
      for (const std::string_view set : instruction_sets()) {
        const std::vector<float> actual = run({.instruction_set = set});
        for (std::size_t e = 0; e < actual.size(); ++e)
          ASSERT_NEAR(actual[e], expected[e], tolerance[e]) << set << ", n=" << n << " k=" << k << " packs=" << packs;
      }
    }
  }

  static constexpr Index tokens = 23;
  static constexpr float before = 0.25F;
  RoutedGemm routed;
  std::vector<std::int32_t> gather, scatter;

 private:
  DType dtype_, c_dtype_;
  std::vector<std::int32_t> offsets_;
  Index m_, c_rows_;
  Operand a_, b_, bias_, c_;
  std::vector<float> weights_;
  std::vector<std::byte> packed_;
};

using RoutedGemmTest = testing::TestWithParam<DType>;
INSTANTIATE_TEST_SUITE_P(, RoutedGemmTest, testing::ValuesIn(gemm_dtypes),
                         [](const auto& each) { return to_string(each.param); });

TEST_P(RoutedGemmTest, EveryCombinationOfOptions) {
  for (int bits = 0; bits < 32; ++bits) {
    const auto has = [&](int bit) { return (bits >> bit & 1) != 0; };
    for (const auto& [n, k] : {std::pair<Index, Index>{21, 11}, {2, 35}}) {
      Experts(GetParam(), {{0, 1, 1, 6, 37, 37},
                           n,
                           k,
                           has(0),
                           has(1),
                           has(2),
                           has(3),
                           has(4) ? Layout::column_major : Layout::row_major})
          .check();
    }
  }
}

TEST_P(RoutedGemmTest, SeveralCacheBlocks) {
  Experts(GetParam(), {{2, 20}, 150, 530}).check();
  Experts(GetParam(), {{3, 30}, 1030, 5}).check();
  Experts(GetParam(), {{0}, 9, 9}).check();
}

TEST_P(RoutedGemmTest, ThreadsDoNotChangeABit) {
  ThreadPool pool(3);
  for (const bool scatters : {false, true}) {
    Experts experts(GetParam(),
                    {.offsets = {1, 40, 40, 45, 120}, .n = 150, .k = 70, .scatters = scatters, .has_f32_result = true});
    for (const bool packs : {false, true}) {
      if (packs) experts.pack_weights();
      const std::vector<float> alone = experts.run({});
      EXPECT_TRUE(experts.run({&pool}) == alone);
      for (const int threads : {2, 64}) {
        FakeParallel parallel(threads);
        EXPECT_TRUE(experts.run({&parallel}) == alone) << threads << " threads";
        EXPECT_GT(parallel.tasks, 1U);
      }
    }
  }
}

TEST_P(RoutedGemmTest, AllocatesNothingGivenAWorkspace) {
  Experts experts(GetParam(), {{1, 40, 120}, 150, 70});
  experts.run({});
  std::vector<std::byte> memory(workspace_size(2));
  FakeParallel parallel(2);
  // A new thread has no workspace of its own yet.
  std::thread([&] {
    EXPECT_EQ(
        test::allocations_in([&] { EXPECT_TRUE(routed_gemm(GetParam(), experts.routed, {&parallel, {}, memory})); }),
        0U);
  }).join();
}

TEST_P(RoutedGemmTest, BadRoutesFailBeforeAnythingIsWritten) {
  Experts experts(GetParam(), {{4, 9, 12}, 5, 3});
  const auto expect_error = [&](const std::string& message) {
    EXPECT_EQ(std::ranges::count(experts.run({}, message), Experts::before), Experts::tokens * 5) << message;
  };
  experts.scatter[11] = 23;
  expect_error("scatter index 11 is 23, but the matrix has 23 rows");
  experts.gather[10] = -1;
  expect_error("gather index 10 is -1, but the matrix has 23 rows");
  for (const auto& [offsets, message] : {std::pair(std::array{-1, 9, 9}, "offset 0 is -1, but must be from 0 to 14"),
                                         {{4, 9, 8}, "offset 2 is 8, but must be from 9 to 14"},
                                         {{4, 9, 15}, "offset 2 is 15, but must be from 9 to 14"}}) {
    experts.routed.offsets = offsets;
    expect_error(message);
  }
}

}  // namespace
}  // namespace weft::inline v1::cpu
