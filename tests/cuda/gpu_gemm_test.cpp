#include <dlfcn.h>

#include "cuda/gpu_matrix.hpp"
#include "exec/cuda/gemm.hpp"
#include "exec/matrices.hpp"

namespace weft::test {
namespace {

using detail::gpu::Tiling;

class GpuGemm : public OnGpu {
 protected:
  struct Member {
    GpuMatrix a, b, bias, c;
    cuda::Gemm gemm{};
    /// The expected results before the activation.
    std::vector<double> sums{};
  };

  /// Adds a member. If `is_plain`, the member is aligned and its a and c are row-major, so every kernel supports it.
  void add(std::int64_t m, std::int64_t n, std::int64_t k, bool is_plain) {
    const auto matrix = [&](std::int64_t rows, std::int64_t columns, unsigned ways) {
      return GpuMatrix(options_.dtype, rows, columns, static_cast<Lying>(random_() % ways),
                       is_plain || random_() % 2 == 0);
    };
    Member& member = members_.emplace_back(
        Member{matrix(m, k, is_plain ? 1 : 4), matrix(k, n, is_plain ? 2 : 4),
               random_() % 2 == 0 ? GpuMatrix(options_.dtype, m, n, Lying::one_row, is_plain) : matrix(m, n, 3),
               matrix(m, n, random_() % 3 == 0 ? 3 : 1)});
    auto& [a, b, bias, c, gemm, sums] = member;
    const float alpha = random_() % 2 == 0 ? 1 : -0.5F, beta = std::array{1.0F, 0.0F, 2.0F}[random_() % 3];
    a.upload(&random_);
    b.upload(&random_);
    bias.upload(beta == 0 ? nullptr : &random_);
    gemm = {m,
            n,
            k,
            a.matrix(),
            b.matrix(),
            bias.matrix(),
            c.matrix<void>(),
            alpha,
            beta,
            static_cast<cuda::Activation>(members_.size() % 7)};
    for (std::int64_t e = 0; e < m * n; ++e) {
      double sum = 0;
      for (std::int64_t p = 0; p < k; ++p) sum += a(e / n, p) * b(p, e % n);
      sums.push_back(alpha * sum + (beta == 0 ? 0 : beta * bias(e / n, e % n)));
    }
  }

  std::vector<cuda::Gemm> poisoned_group() {
    std::vector<cuda::Gemm> group;
    for (Member& member : members_) {
      member.c.upload();
      group.push_back(member.gemm);
    }
    return group;
  }

  void expect_right_results() {
    for (auto& [a, b, bias, c, g, sums] : members_) {
      SCOPED_TRACE(fmt::format("m {}, n {}, k {}, activation {}", g.m, g.n, g.k, static_cast<int>(g.activation)));
      ASSERT_EQ(c.download(), g.m * g.n);
      for (std::int64_t e = 0; e < g.m * g.n; ++e) {
        const double wanted = cpu::activated(g.activation, sums[e]);
        ASSERT_NEAR(c(e / g.n, e % g.n), wanted, allowed_error(options_, g.k, sums[e], wanted)) << e;
      }
    }
  }

  /// With few multiprocessors, each block has many tiles. A split tiling runs twice, since the second run needs the
  /// counters that the first run leaves.
  void expect_right_with(const Tiling& tiling) {
    SCOPED_TRACE(fmt::format("{}, kind {}, {} × {} × {}, sharing {}", to_string(options_.dtype),
                             static_cast<int>(tiling.kind), tiling.shape.rows, tiling.shape.columns, tiling.depth,
                             static_cast<int>(tiling.sharing)));
    detail::gpu::Gpu gpu = must(detail::gpu::current_gpu());
    gpu.multiprocessors = 3;
    detail::gpu::Program program(gpu);
    must(detail::gpu::add_gemms(program, poisoned_group(), options_, tiling));
    const auto workspace = must(cuda::allocate(program.workspace_size()));
    must(program.load({workspace.get(), program.workspace_size()}, stream()));
    for (int run = 0; run < (tiling.depth > 0 ? 2 : 1); ++run) {
      if (run > 0) poisoned_group();
      must(program.run(stream()));
      must(detail::gpu::wait_for(stream()));
      expect_right_results();
    }
  }

  void expect_right_with_every_kernel() {
    for (Tiling tiling : detail::gpu::whole_tilings) {
      // `panel` takes only a short k, and has its own test.
      if (tiling.kind == detail::gpu::TileKind::panel ||
          !tiling.supports({}, must(detail::gpu::arithmetic_of(options_))))
        continue;
      expect_right_with(tiling);
      tiling.depth = 64;
      if (tiling.can_split()) expect_right_with(tiling);
    }
  }

  void test_all_shapes(const cuda::GemmOptions& options) {
    options_ = options;
    const std::int64_t shapes[][3] = {{0, 5, 3},    {5, 0, 3},     {7, 9, 0},      {1, 1, 1},
                                      {1, 70, 33},  {70, 1, 129},  {3, 2, 2500},   {64, 64, 64},
                                      {65, 63, 17}, {130, 72, 96}, {20, 330, 70},  {129, 136, 8},
                                      {16, 8, 16},  {33, 190, 40}, {66, 256, 330}, {1030, 9, 24}};
    for (const bool is_plain : {true, false, false}) {
      for (const auto& [m, n, k] : shapes) add(m, n, k, is_plain);
    }
    expect_right_with_every_kernel();
  }

  cuda::GemmOptions options_;
  std::vector<Member> members_;
  std::mt19937 random_{7};
};

TEST_F(GpuGemm, MatchesF64InF32) { test_all_shapes({DType::f32}); }
TEST_F(GpuGemm, MatchesF64InTf32) { test_all_shapes({DType::f32, true}); }
TEST_F(GpuGemm, MatchesF64InBf16) { test_all_shapes({DType::bf16}); }
TEST_F(GpuGemm, MatchesF64InF16) { test_all_shapes({DType::f16}); }

TEST_F(GpuGemm, MatchesF64WhenAllRowsLieInChunks) {
  for (const cuda::GemmOptions& options : all_arithmetics) {
    options_ = options;
    members_.clear();
    for (std::int64_t i = 0; i < 48; ++i) {
      const std::int64_t chunk = 16 / item_size(options.dtype), n = 1 + 53 * i % 150;
      add(1 + 37 * i % 300, i % 2 == 0 ? n : n * chunk % 328, chunk * (1 + i * i % 83), true);
      if (i % 3 != 0) members_.back().gemm.activation = static_cast<cuda::Activation>(i % 3 - 1);
      if (members_.back().gemm.b.row_stride != 1) members_.pop_back();
    }
    ASSERT_GT(members_.size(), 5);
    expect_right_with_every_kernel();
  }
}

TEST_F(GpuGemm, MatchesF64WhenKIsShort) {
  for (const cuda::GemmOptions& options : all_arithmetics) {
    options_ = options;
    const detail::gpu::Arithmetic arithmetic = must(detail::gpu::arithmetic_of(options));
    // Only the smaller tiles have room for the longer k.
    for (const std::int64_t most_k : {16, 120}) {
      members_.clear();
      // Members are drawn until there are enough whose operands have contiguous rows. Their results lie in any way.
      for (std::int64_t i = 0; i < 24; i = std::ssize(members_)) {
        const std::int64_t k = i % 6 == 0 ? most_k : 1 + 37 * i % most_k;
        add(1 + 37 * i % 290, i % 4 == 1 ? 8 + 24 * (i % 13) : 1 + 53 * i % 300, k, i % 3 == 0);
        const cuda::Gemm& g = members_.back().gemm;
        if (g.a.column_stride != 1 || g.b.row_stride != 1) members_.pop_back();
      }
      int tested = 0;
      for (const Tiling& tiling : detail::gpu::whole_tilings) {
        if (tiling.kind != detail::gpu::TileKind::panel ||
            tiling.panel_bytes(most_k, arithmetic) > detail::gpu::most_panel_bytes)
          continue;
        expect_right_with(tiling);
        ++tested;
      }
      EXPECT_GT(tested, 0);
    }
  }
}

TEST_F(GpuGemm, MatchesF64WhenMembersShareMapsAndResultsAreCopied) {
  for (const cuda::GemmOptions& options : {cuda::GemmOptions{DType::f32, true}, {DType::bf16}, {DType::f16}}) {
    options_ = options;
    // Only the groups of one shape share maps, and have their results copied.
    for (const auto& [narrow, wide] : {std::pair<std::size_t, std::size_t>{0, 4}, {32, 0}, {6, 2}}) {
      members_.clear();
      // Members are drawn until there are enough that lie alike, and whose results the copy engine can store.
      while (members_.size() < narrow + wide) {
        members_.size() < narrow ? add(37, 24, 136, true) : add(150, 296, 20, true);
        cuda::Gemm& g = members_.back().gemm;
        g.activation = static_cast<cuda::Activation>(members_.size() % 2);
        const bool w_is_transposed = options.dtype == DType::f16;
        if (g.c.column_stride != 1 || g.bias.row_stride != 0 || (g.b.row_stride != 1) != w_is_transposed)
          members_.pop_back();
      }
      expect_right_with_every_kernel();
    }
  }
}

TEST_F(GpuGemm, LeavesLargeMembersToCublas) {
  // With one multiprocessor, these members count as large. Hopper's own kernel would keep the half-precision members
  // away from cuBLAS.
  detail::gpu::Gpu gpu = must(detail::gpu::current_gpu());
  gpu.multiprocessors = 1;
  gpu.is_hopper = false;
  for (const cuda::GemmOptions& options : {cuda::GemmOptions{}, {DType::f32, true}, {DType::bf16}, {DType::f16}}) {
    options_ = options;
    members_.clear();
    for (int i = 0; i < 24; ++i) add(256, 256, 520, i % 8 != 0);
    // The two halves of a member, split by rows or by columns, form a series of evenly spaced members.
    std::vector<cuda::Gemm> group;
    for (cuda::Gemm half : poisoned_group()) {
      const bool by_rows = group.size() % 4 == 0;
      (by_rows ? half.m : half.n) = 128;
      group.push_back(half);
      const auto move = [&](auto& matrix) {
        const std::int64_t elements = 128 * (by_rows ? matrix.row_stride : matrix.column_stride);
        void* const start = const_cast<void*>(matrix.data);
        matrix.data = static_cast<char*>(start) + elements * item_size(options.dtype);
      };
      move(by_rows ? half.a : half.b);
      move(half.bias);
      move(half.c);
      group.push_back(half);
    }
    detail::gpu::Program own(gpu), program(gpu);
    must(detail::gpu::add_gemms(own, group, {options.dtype, options.allow_tf32, false}));
    must(detail::gpu::add_gemms(program, group, options));
    EXPECT_EQ(own.call_count(), 0);
    if (program.call_count() == 0 && !dlopen("libcublasLt.so", RTLD_LAZY)) GTEST_SKIP() << "there is no cuBLASLt";
    EXPECT_GT(program.call_count(), 3);
    const auto workspace = must(cuda::allocate(program.workspace_size()));
    replay([&] {
      must(program.load({workspace.get(), program.workspace_size()}, stream()));
      must(program.run(stream()));
    });
    expect_right_results();
  }
}

TEST_F(GpuGemm, AutotuningWritesNoResult) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    options_ = {.dtype = dtype, .autotune = true};
    members_.clear();
    for (std::int64_t i = 0; i < 6; ++i) add(20 * i, 72, 1000, i % 3 != 2);
    cuda::GroupedGemm gemm = must(cuda::GroupedGemm::prepare(poisoned_group(), options_));
    for (Member& member : members_) EXPECT_EQ(member.c.download(), 0);
    const auto workspace = must(cuda::allocate(gemm.workspace_size()));
    must(gemm.load({workspace.get(), gemm.workspace_size()}, stream()));
    must(gemm.run(stream()));
    must(detail::gpu::wait_for(stream()));
    expect_right_results();
  }
}

TEST_F(GpuGemm, IsCapturedWithItsTables) {
  options_.dtype = DType::bf16;
  // The tables of so many members need more than one `UploadChunk`.
  for (int i = 0; i < 300; ++i) add(1 + i % 5, 8, 9, i % 2 == 0);
  cuda::GroupedGemm gemm = must(cuda::GroupedGemm::prepare(poisoned_group(), options_));
  const std::size_t size = gemm.workspace_size();
  const auto workspace = must(cuda::allocate(size + 1));
  EXPECT_THAT(error_of(gemm.run(stream())), HasSubstr("`load` must come before"));
  EXPECT_THAT(error_of(gemm.load({workspace.get(), size - 1}, stream())), HasSubstr("but needs"));
  EXPECT_THAT(error_of(gemm.load({workspace.get() + 1, size}, stream())), HasSubstr("not aligned"));
  replay([&] {
    must(gemm.load({workspace.get(), size}, stream()));
    must(gemm.run(stream()));
  });
  expect_right_results();
}

TEST_F(GpuGemm, NamesTheMemberThatIsWrong) {
  add(2, 3, 4, true);
  const auto error_with = [&](auto change, DType dtype = DType::f32) {
    std::vector group(2, members_[0].gemm);
    change(group[1]);
    return error_of(cuda::GroupedGemm::prepare(group, {dtype}));
  };
  EXPECT_EQ(error_with([](cuda::Gemm& g) { g.a.data = nullptr; }), "member 1: a matrix is null");
  EXPECT_THAT(error_with([](cuda::Gemm& g) { g.k = -1; }), HasSubstr("member 1: the sizes 2, 3 and -1"));
  EXPECT_THAT(error_with([](cuda::Gemm& g) { g.c.data = static_cast<char*>(g.c.data) + 2; }), HasSubstr("not aligned"));
  EXPECT_THAT(error_with([](cuda::Gemm&) {}, DType::f64), HasSubstr("not f64"));
}

}  // namespace
}  // namespace weft::test
