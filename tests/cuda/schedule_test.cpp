#include "exec/cuda/schedule.hpp"

#include "exec/cuda/series.hpp"
#include "support/support.hpp"

namespace weft::test {
namespace {

namespace gpu = detail::gpu;

/// Returns a half-precision product on dummy addresses, which nothing reads.
gpu::Tile product_of_halves(int m, int n, int k, int shift = 0) {
  alignas(16) static std::uint16_t start[64];
  return {.m = m, .n = n, .k = k, .a = {start + shift, k, 1}, .w = {start, k, 1}, .c = {nullptr, n, 1}};
}

std::vector<gpu::TileKind> kinds_for(const std::vector<gpu::Tile>& members, bool can_use_hopper = true) {
  std::vector<gpu::TileKind> kinds;
  std::size_t count = 0;
  for (const gpu::Batch& batch : gpu::choose_kernels(members, gpu::Arithmetic::bf16, 132, can_use_hopper)) {
    kinds.push_back(batch.kind);
    count += batch.members.size();
  }
  EXPECT_EQ(count, members.size());
  return kinds;
}

TEST(GpuSchedule, BlocksComputeEveryResultOnce) {
  constexpr int m = 1100, n = 300, k = 3, blocks = 7;
  std::vector<float> a(std::size_t{m} * k), w(std::size_t{n} * k), c(std::size_t{2} * m * n);
  std::iota(a.begin(), a.end(), 0);
  std::iota(w.begin(), w.end(), 0);
  // The second member is column-major and smaller. The first element of a row of a or w identifies the row.
  const std::vector<gpu::Tile> members{
      {.m = m, .n = n, .k = 1, .a = {a.data(), k, 1}, .w = {w.data(), k, 1}, .c = {c.data(), n, 1}},
      {.m = 65, .n = 1, .k = k, .a = {a.data(), k, 1}, .w = {w.data(), k, 1}, .c = {&c[c.size() / 2], 1, m}}};
  for (const gpu::TileKind kind :
       {gpu::TileKind::dot, gpu::TileKind::small, gpu::TileKind::large, gpu::TileKind::hopper}) {
    std::ranges::fill(c, 0);
    const std::vector<gpu::Tile> tiles = gpu::schedule(members, kind, gpu::Arithmetic::f32, blocks);
    for (int block = 0; block < blocks; ++block) {
      for (int index = block; index >= 0; index = tiles[index].next) {
        const gpu::Tile& t = tiles[index];
        ASSERT_TRUE(t.m <= shape_of(kind).rows && t.n <= shape_of(kind).columns && t.k == members[t.member].k);
        ASSERT_EQ(*static_cast<const float*>(t.a.data), t.row * k);
        ASSERT_EQ(*static_cast<const float*>(t.w.data), t.column * k);
        for (std::int64_t e = 0; e < std::int64_t{t.m} * t.n; ++e)
          ++static_cast<float*>(t.c.data)[e / t.n * t.c.row_stride + e % t.n * t.c.column_stride];
      }
    }
    EXPECT_EQ(std::count(c.begin(), c.begin() + (m * n + 65), 1), m * n + 65);
    EXPECT_EQ(std::ranges::count(c, 0), m * n - 65);
  }
}

TEST(GpuSchedule, BlocksGetEqualWork) {
  std::vector<gpu::Tile> members;
  members.reserve(64);
  for (int i = 0; i < 64; ++i) members.push_back(product_of_halves(512, 128, 64 + 64 * (7 * i % 16)));
  constexpr int blocks = 20;
  const std::vector<gpu::Tile> tiles = gpu::schedule(members, gpu::TileKind::large, gpu::Arithmetic::bf16, blocks);
  std::vector<double> depths(blocks);
  for (int block = 0; block < blocks; ++block) {
    for (int index = block; index >= 0; index = tiles[index].next) depths[block] += tiles[index].k;
  }
  EXPECT_LT(std::ranges::max(depths) / std::ranges::min(depths), 1.05);
}

TEST(GpuSchedule, FindsSeriesOfEvenlySpacedMembers) {
  std::vector<gpu::Tile> members;
  for (const int shift : {0, 8, 16, 32, 24, 33}) members.push_back(product_of_halves(64, 64, 64, shift));
  const auto length_from = [&](int first) { return gpu::leading_series(std::span(members).subspan(first), 2).size(); };
  EXPECT_EQ(length_from(0), 3);
  EXPECT_EQ(length_from(3), 1);  // The next member is at a lower address.
  EXPECT_EQ(length_from(4), 1);  // The next member is not aligned.
  EXPECT_EQ(length_from(5), 0);  // A misaligned member cannot begin a series either.
  members[2].alpha = 2;
  EXPECT_EQ(length_from(0), 2);
  members[0].bias = members[0].a;
  members[0].beta = 1;
  EXPECT_EQ(length_from(0), 0);  // The first member's bias differs from row to row.
}

TEST(GpuSchedule, CallsCublasOnlyForMuchWork) {
  using enum gpu::Arithmetic;
  const std::vector big(1, product_of_halves(1024, 4096, 4096)), towers(64, product_of_halves(256, 128, 128));
  EXPECT_TRUE(gpu::is_cublas_faster(big, tf32, 132, false));
  EXPECT_TRUE(gpu::is_cublas_faster(big, bf16, 132, false));
  EXPECT_FALSE(gpu::is_cublas_faster(big, bf16, 132, true));
  EXPECT_FALSE(gpu::is_cublas_faster(towers, f32, 132, false));
  EXPECT_FALSE(gpu::is_cublas_faster(std::span(towers).first(1), tf32, 132, false));
}

TEST(GpuSchedule, ChoosesKernelsByShapeAndAlignment) {
  using enum gpu::TileKind;
  std::vector big(8, product_of_halves(1024, 4096, 4096));
  EXPECT_THAT(kinds_for({}), IsEmpty());
  EXPECT_THAT(kinds_for({product_of_halves(256, 1, 8192)}), ElementsAre(dot));
  EXPECT_THAT(kinds_for(std::vector(300, product_of_halves(64, 64, 64))), ElementsAre(small));
  EXPECT_THAT(kinds_for(std::vector(64, product_of_halves(256, 128, 128))), ElementsAre(hopper));
  EXPECT_THAT(kinds_for(big), ElementsAre(hopper));
  EXPECT_THAT(kinds_for(big, false), ElementsAre(large));
  EXPECT_THAT(kinds_for(std::vector(8, product_of_halves(1024, 4096, 4096, 1))), ElementsAre(large));
  big.push_back(product_of_halves(200, 100, 17));
  EXPECT_THAT(kinds_for(big), ElementsAre(hopper, small));
}

}  // namespace
}  // namespace weft::test
