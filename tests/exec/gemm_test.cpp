#include "weft/exec/gemm.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <deque>
#include <numeric>
#include <string>

#include "exec/matrices.hpp"

namespace weft::inline v1::cpu {
namespace {

struct Spec {
  Index m, n, k;
  Layout a = Layout::row_major, b = Layout::column_major, bias = Layout::row, c = Layout::row_major;
  float alpha = 1, beta = 1;
  Activation activation = Activation::none;
};

class GemmTest : public testing::TestWithParam<DType> {
 protected:
  struct Member {
    Spec spec;
    Operand a, b, bias, c;
  };

  Index draw(Index limit) { return static_cast<Index>(random_() % limit); }
  Layout draw_before(Layout limit) { return static_cast<Layout>(draw(static_cast<Index>(limit))); }

  Member& add(const Spec& s) {
    const Index guard = draw(2) * (1 + 2 * draw(10));  // Odd, to misalign.
    Member& member = members_.emplace_back(Member{
        s, {s.m, s.k, s.a, guard}, {s.k, s.n, s.b, guard}, {s.m, s.n, s.bias, guard}, {s.m, s.n, s.c, 16 + draw(4)}});
    member.a.randomize(random_);
    member.b.randomize(random_);
    if (s.beta != 0) member.bias.randomize(random_);
    return member;
  }

  /// Rounds the operands of the members that were added since the last call.
  void settle() {
    for (std::size_t i = group_.size(); i < members_.size(); ++i) {
      auto& [s, a, b, bias, c] = members_[i];
      group_.push_back({s.m, s.n, s.k, a.as(dtype_), b.as(dtype_), bias.as(dtype_), {}, s.alpha, s.beta, s.activation});
    }
  }

  /// The elements of every c, in order.
  std::vector<float> run(const GemmOptions& options, bool packs = false) {
    settle();
    std::vector<AnyGemm> group = group_;
    std::deque<std::vector<std::byte>> packed;
    for (std::size_t i = 0; i < group.size(); ++i) {
      AnyGemm& g = group[i];
      members_[i].c.clear();
      g.c = members_[i].c.as<void>(dtype_);
      if (!packs) continue;
      std::byte* copy = packed.emplace_back(packed_size(g.k, g.n) * item_size(dtype_), std::byte{0xff}).data();
      EXPECT_TRUE(pack_as(dtype_, std::exchange(g.b, {}), g.k, g.n, copy));
      g.packed_b = copy;
    }
    EXPECT_TRUE(grouped_gemm_as(dtype_, group, options));
    for (Member& member : members_) member.c.read_back(dtype_);
    std::vector<float> results;
    for (const auto& [s, a, b, bias, c] : members_) {
      Index numbers = 0;
      for (Index e = 0; e < s.m * s.n; ++e) numbers += std::isnan(results.emplace_back(c.at(e / s.n, e % s.n))) ? 0 : 1;
      EXPECT_EQ(c.written(), numbers) << "a stray write in " << describe(s);
    }
    return results;
  }

  /// Halves are slow in the older instruction sets, and differ from f32 only in code that a few tests cover.
  std::vector<std::string_view> usual_sets() const {
    return dtype_ == DType::f32 ? instruction_sets() : std::vector{instruction_sets().front()};
  }

  /// Compares some instruction sets with an f64 loop, with b both unpacked and packed. A half may be rounded only once.
  void check() { check(usual_sets()); }
  void check(const std::vector<std::string_view>& sets) {
    settle();
    std::vector<double> expected, tolerances;
    for (const Member& member : members_) {
      for (Index e = 0; e < member.spec.m * member.spec.n; ++e) {
        const double value = expected.emplace_back(exact(member, e / member.spec.n, e % member.spec.n));
        const double rounding = dtype_ == DType::f32 || !std::isfinite(value) ? 0 : Format(dtype_).spacing(value) / 2;
        tolerances.push_back(5e-7 * static_cast<double>(member.spec.k + 2) + rounding);
      }
    }
    for (std::size_t i = 0; i < 2 * sets.size(); ++i) {
      const std::string set = std::string(sets[i / 2]) + (i % 2 == 1 ? ", packed" : "");
      const std::vector<float> actual = run({.instruction_set = sets[i / 2]}, i % 2 == 1);
      std::size_t next = 0;
      for (const auto& [s, a, b, bias, c] : members_) {
        for (Index e = 0; e < s.m * s.n; ++e, ++next) {
          // The difference of equal infinities is NaN.
          if (actual[next] == expected[next] || std::abs(actual[next] - expected[next]) <= tolerances[next]) continue;
          FAIL() << set << ", element " << e << " of " << describe(s) << " is " << actual[next] << ", not "
                 << expected[next];
        }
      }
    }
  }

 private:
  static double exact(const Member& member, Index i, Index j) {
    const auto& [s, a, b, bias, c] = member;
    double sum = 0;
    for (Index p = 0; p < s.k; ++p) sum += static_cast<double>(a.at(i, p)) * b.at(p, j);
    const double term = s.bias == Layout::absent || s.beta == 0 ? 0 : static_cast<double>(s.beta) * bias.at(i, j);
    return activated(s.activation, s.alpha * sum + term);
  }

  static std::string describe(const Spec& s) {
    testing::Message text;
    text << "m=" << s.m << " n=" << s.n << " k=" << s.k << " layouts";
    for (const Layout layout : {s.a, s.b, s.bias, s.c}) text << ' ' << static_cast<int>(layout);
    return text.GetString();
  }

  std::mt19937 random_{7};
  std::deque<Member> members_;
  std::vector<AnyGemm> group_;
  DType dtype_ = GetParam();
};

INSTANTIATE_TEST_SUITE_P(, GemmTest, testing::ValuesIn(gemm_dtypes),
                         [](const auto& each) { return to_string(each.param); });

TEST_P(GemmTest, EveryTileShape) {
  for (Index m = 1; m <= 17; ++m) {
    for (Index n = 1; n <= 230; n += n < 50 ? 1 : 7 + m % 3)
      add({m, n, 1 + draw(20), Layout::row_major, draw_before(Layout::padded)});
  }
  check();
}

TEST_P(GemmTest, EveryInstructionSetReadsAndWritesEveryWay) {
  for (Index m = 1; m <= 9; ++m) {
    for (const Index n : {3, 16, 29, 135}) {
      for (const Layout layout : {Layout::row_major, Layout::column_major, Layout::scattered})
        add({m, n, 17 + m, m % 2 ? Layout::row_major : layout, layout, Layout::row,
             m % 3 ? layout : Layout::row_major});
    }
  }
  check(instruction_sets());
}

TEST_P(GemmTest, EveryDepthOfDotProducts) {
  for (Index k = 1; k <= 50; ++k) {
    for (Index few = 1; few <= 4; ++few) {
      add({few, 1 + draw(40), k});
      add({1 + draw(40), few, k});
    }
  }
  for (Index n = 1; n <= 17; ++n) add({1, n, 1600 + n});
  for (Index n = 4; n <= 13; ++n) add({3 * n, n, 127 + n % 3});
  for (Index m = 5; m <= 17; ++m) add({m, 30 + 3 * m, 130 + m});
  check();
}

TEST_P(GemmTest, EmptyMembers) {
  check();
  for (const Index m : {0, 1, 7}) {
    for (const Index n : {0, 1, 19}) {
      for (const Index k : {0, 5}) {
        add({.m = m, .n = n, .k = k, .beta = 2});
        add({.m = m, .n = n, .k = k, .bias = Layout::absent});
      }
    }
  }
  check();
}

TEST_P(GemmTest, AnyStrides) {
  for (int i = 0; i < 600; ++i) {
    add({draw(i % 2 ? 6 : 30), draw(i % 3 ? 70 : 6), draw(40), draw_before(Layout::absent), draw_before(Layout::absent),
         draw_before(Layout::absent), draw_before(Layout::row), i % 5 ? -0.75F : 1, i % 7 ? 1.5F : 1});
  }
  check();
}

TEST_P(GemmTest, EveryBiasAndZeroBetaOverNaNs) {
  for (int bias = 0; bias <= static_cast<int>(Layout::absent); ++bias) {
    for (const float beta : {0.0F, 1.0F, -0.5F}) {
      for (const Index m : {2, 7})
        add({.m = m, .n = 67, .k = 17, .bias = static_cast<Layout>(bias), .alpha = 0.5, .beta = beta});
    }
  }
  check();
}

TEST_P(GemmTest, SeveralCacheBlocks) {
  add({.m = 13, .n = 390, .k = 700, .alpha = 0.5, .beta = 2});
  add({.m = 14, .n = 135, .k = 530, .a = Layout::column_major, .b = Layout::row_major, .bias = Layout::column});
  add({.m = 7, .n = 70, .k = 1030, .b = Layout::scattered, .c = Layout::scattered, .alpha = -1});
  add({.m = 21,
       .n = 21,
       .k = 130,
       .a = Layout::column_major,
       .bias = Layout::column_major,
       .c = Layout::padded_columns});
  add({.m = 9, .n = 150, .k = 100});
  add({.m = 31, .n = 70, .k = 150});
  for (const Index m : {1, 2, 5}) add({.m = m, .n = 203, .k = 90, .b = Layout::padded, .alpha = 0.25});
  check();
}

TEST_P(GemmTest, MoreRowsOrColumnsThanTheWorkspaceHolds) {
  if (GetParam() == DType::bf16) add({.m = 530, .n = 64, .k = 513, .bias = Layout::row_major});
  add({.m = 27, .n = 1100, .k = 9, .activation = Activation::tanh});
  add({.m = 2, .n = 1100, .k = 20, .b = Layout::row_major});
  add({.m = 3, .n = 7, .k = 9000, .beta = 2});
  add({.m = 40, .n = 3, .k = 4200, .a = Layout::scattered});
  check();
}

TEST_P(GemmTest, TallMembers) {
  for (const Index m : {24, 25, 32, 33, 35, 36, 61}) {
    for (const Index n : {7, 24, 37, 100})
      add({.m = m, .n = n, .k = 19 + m % 4, .activation = m % 2 ? Activation::none : Activation::tanh});
  }
  add({13, 260, 1024});  // The rows of a share their cache sets.
  check();
}

// Such a member may reuse what was worked out for the one before it.
TEST_P(GemmTest, NeighboursThatDifferInOneWay) {
  const Spec usual{7, 21, 9};
  std::vector<Spec> others(15, usual);
  others[0].m = 6;
  others[1].n = 20;
  others[2].k = 8;
  others[3].a = Layout::padded;
  others[4].a = Layout::column_major;
  others[5].bias = Layout::row_major;
  others[6].bias = Layout::column;
  others[7].bias = Layout::absent;
  others[8].c = Layout::padded;
  others[9].alpha = 2;
  others[10].beta = 0;
  others[11].activation = Activation::relu;
  others[12].activation = Activation::tanh;
  others[13].b = Layout::padded_columns;
  others[14] = {3, 16, 9, Layout::row_major, Layout::row_major};
  for (const Spec& other : others) {
    for (const Spec& each : {usual, usual, other, other}) add(each);
  }
  for (int i = 0; i < 2; ++i) add({.m = 9, .n = 1, .k = 40, .bias = Layout::absent});
  check();
}

TEST_P(GemmTest, ReluKeepsNaN) {
  for (const Index m : {1, 7}) add({.m = m, .n = 16, .k = 16, .activation = Activation::relu}).a.at(0, 0) = poison;
  for (const std::string_view set : instruction_sets()) {
    const std::vector<float> results = run({.instruction_set = set});
    EXPECT_EQ(std::ranges::count_if(results, [](float x) { return std::isnan(x); }), 2 * 16) << set;
  }
}

TEST_P(GemmTest, EveryActivationComesOnceAndLast) {
  for (int i = 0; i < activation_count; ++i) {
    const auto activation = static_cast<Activation>(i);
    add({.m = 9, .n = 70, .k = 12, .activation = activation});
    add({.m = 7, .n = 5, .k = 600, .activation = activation});
    add({.m = 2, .n = 9, .k = 40, .activation = activation});
    add({.m = 9, .n = 2, .k = 40, .activation = activation});
    add({.m = 3, .n = 20, .k = 0, .activation = activation});
    add({.m = 7, .n = 18, .k = 9, .bias = Layout::column, .c = Layout::scattered, .activation = activation});
  }
  check();
}

TEST_P(GemmTest, UsesAsManyThreadsAsItsWorkspaceHolds) {
  add({120, 520, 48});
  std::vector<std::byte> memory(workspace_size(3) + 1);
  FakeParallel parallel(8);
  EXPECT_TRUE(run({.parallel = &parallel, .workspace = std::span(memory).subspan(1)}) == run({}));
  EXPECT_EQ(parallel.tasks, 3U);
  EXPECT_LT(std::ranges::count(memory, std::byte{0}), std::ssize(memory));
  EXPECT_TRUE(run({.workspace = std::span(memory).first(100)}) == run({}));
}

TEST_P(GemmTest, PaddingDoesNotTurnInfinityIntoNaN) {
  for (const Index m : {1, 7}) {
    for (Index p = 0; p < 19; ++p) {
      add({m, 9, 19}).a.at(0, p) = std::numeric_limits<float>::infinity();
      add({m, 9, 19}).b.at(p, 8) = std::numeric_limits<float>::infinity();
    }
  }
  check();
}

TEST_P(GemmTest, ThreadsDoNotChangeABit) {
  add({110, 300, 20});
  add({0, 9, 9});
  add({2, 700, 130});
  add({500, 3, 64});
  add({15, 300, 130});
  add({90, 90, 0});
  add({.m = 50, .n = 131, .k = 40, .b = Layout::row_major, .bias = Layout::row_major, .c = Layout::column_major});
  for (int i = 0; i < 20; ++i) add({draw(40), draw(80), draw(40)});
  check();
  ThreadPool pool(3);
  for (const std::string_view set : usual_sets()) {
    const std::vector<float> alone = run({nullptr, set});
    EXPECT_TRUE(run({&pool, set}) == alone) << set;
    for (const int threads : {2, 5, 64}) {
      FakeParallel parallel(threads);
      EXPECT_TRUE(run({&parallel, set}) == alone) << set << ", " << threads << " threads";
      EXPECT_TRUE(run({&parallel, set}, true) == run({nullptr, set}, true)) << set << ", " << threads << " threads";
      EXPECT_GT(parallel.tasks, 1U);
    }
  }
}

TEST_P(GemmTest, ThreadsShareOneLargeMember) {
  add({120, 520, 48});
  FakeParallel parallel(8);
  EXPECT_TRUE(run({&parallel}) == run({}));
  EXPECT_GE(parallel.tasks, 8U);
}

TEST_P(GemmTest, SmallGroupsStayOnTheCaller) {
  for (int i = 0; i < 8; ++i) add({8, 16, 16});
  FakeParallel parallel(8);
  run({&parallel});
  EXPECT_EQ(parallel.tasks, 0U);
}

TEST_P(GemmTest, UnknownInstructionSetSelectsTheBest) {
  ASSERT_FALSE(instruction_sets().empty());
  add({3, 9, 100});
  EXPECT_EQ(run({.instruction_set = "abacus"}), run({.instruction_set = instruction_sets().front()}));
}

/// Returns the codes of `x * alpha`, which is computed as the product of a number and a row.
std::vector<std::uint16_t> scaled_halves(DType dtype, std::string_view set, const std::vector<std::uint16_t>& x,
                                         float alpha) {
  const std::uint16_t one = Format(dtype).encode(1);
  std::vector<std::uint16_t> y(x.size());
  const AnyGemm g{.m = 1, .n = std::ssize(x), .k = 1, .a = {&one}, .b = {x.data()}, .c = {y.data()}, .alpha = alpha};
  EXPECT_TRUE(grouped_gemm_as(dtype, {&g, 1}, {.instruction_set = set}));
  return y;
}

TEST(HalfGemm, EveryHalfIsWidenedExactlyAndRoundedToNearestEven) {
  std::vector<std::uint16_t> codes(1 << 16);
  std::iota(codes.begin(), codes.end(), 0);
  // Multiplying by 1.5 gives many ties and overflows. Rounding the bits of the NaN as a number's would give zero.
  for (const float alpha : {1.0F, 1.5F, 0.75F, 1.003F, std::bit_cast<float>(0x7fffffff)}) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
      const Format format(dtype);
      std::vector<float> expected(codes.size());
      for (const std::uint16_t x : codes) expected[x] = format.decode(format.encode(format.decode(x) * alpha));
      for (const std::string_view set : instruction_sets()) {
        const std::vector<std::uint16_t> actual = scaled_halves(dtype, set, codes, alpha);
        for (const std::uint16_t x : codes) {
          const float y = format.decode(actual[x]);
          ASSERT_TRUE(std::isnan(expected[x]) ? std::isnan(y) : y == expected[x]) << set << ", " << x << " * " << alpha;
        }
      }
    }
  }
}

TEST(TypedGemm, GivesWhatTheUntypedCallDoes) {
  constexpr Index m = 9, n = 20, k = 11;
  std::mt19937 random(5);
  Operand a(m, k, Layout::padded, 0), b(k, n, Layout::column_major, 0), bias(m, n, Layout::row, 0);
  for (Operand* each : {&a, &b, &bias}) each->randomize(random);
  std::vector<float> packed(packed_size(k, n)), expected(m * n), actual(3 * m * n);
  const AnyGemm untyped{
      m, n, k, a.as(DType::f32), b.as(DType::f32), bias.as(DType::f32), {expected.data(), n}, 2, 3, Activation::relu};
  ASSERT_TRUE(grouped_gemm_as(DType::f32, {&untyped, 1}));
  pack(b.input(), k, n, packed.data());
  std::vector<Gemm> group;
  group.reserve(3);
  for (Index i = 0; i < 3; ++i) {
    group.push_back({m,
                     n,
                     k,
                     a.input(),
                     b.input(),
                     bias.input(),
                     {&actual[i * m * n], n},
                     2,
                     3,
                     Activation::relu,
                     i < 2 ? packed.data() : nullptr});
  }
  grouped_gemm(group);
  for (Index e = 0; e < 3 * m * n; ++e) ASSERT_NEAR(actual[e], expected[e % (m * n)], 1e-5) << e;
}

TEST(HalfGemm, OtherDtypesAreRefused) {
  for (const DType dtype : {DType::i64, DType::f64, DType::u16}) {
    EXPECT_FALSE(grouped_gemm_as(dtype, {}));
    EXPECT_FALSE(pack_as(dtype, {}, 0, 0, nullptr));
    EXPECT_FALSE(routed_gemm(dtype, {}));
  }
}

}  // namespace
}  // namespace weft::inline v1::cpu
