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

std::vector<gpu::Tiling> tilings_for(const std::vector<gpu::Tile>& members, bool has_hopper = true,
                                     gpu::Arithmetic arithmetic = gpu::Arithmetic::bf16) {
  std::vector<gpu::Tiling> tilings;
  std::size_t count = 0;
  for (const gpu::Batch& batch : gpu::choose_kernels(members, arithmetic, 132, has_hopper)) {
    tilings.push_back(batch.tiling);
    count += batch.members.size();
  }
  EXPECT_EQ(count, members.size());
  return tilings;
}

auto of_kind(gpu::TileKind kind) { return ::testing::Field(&gpu::Tiling::kind, kind); }

TEST(GpuSchedule, BlocksComputeEveryProductOnce) {
  constexpr int m = 1100, n = 300, k = 150, blocks = 6;
  std::vector<float> a(std::size_t{m} * k), w(std::size_t{n} * k), c(std::size_t{2} * m * n);
  std::iota(a.begin(), a.end(), 0);
  std::iota(w.begin(), w.end(), 0);
  // The second member is column-major and smaller. An element of a or w identifies its row and column.
  const std::vector<gpu::Tile> members{
      {.m = m, .n = n, .k = 1, .a = {a.data(), k, 1}, .w = {w.data(), k, 1}, .c = {c.data(), n, 1}},
      {.m = 65, .n = 1, .k = k, .a = {a.data(), k, 1}, .w = {w.data(), k, 1}, .c = {&c[c.size() / 2], 1, m}}};
  using enum gpu::TileKind;
  for (const gpu::Tiling& tiling : {gpu::Tiling{dot, {8, 32}},
                                    {small, {64, 64}, 64},
                                    {large, {128, 128}},
                                    {hopper_large, {128, 192}, 0, gpu::Sharing::a},
                                    {hopper_large, {128, 256}, 0, gpu::Sharing::w}}) {
    std::ranges::fill(c, 0);
    const auto [tiles, slots] = gpu::schedule(members, tiling, gpu::Arithmetic::f32, blocks);
    EXPECT_EQ(gpu::work_of(gpu::forms_of(members, gpu::Arithmetic::f32), tiling, gpu::Arithmetic::f32).all.tiles,
              tiles.size());
    std::vector<int> uses(slots);
    for (int block = 0; block < blocks; ++block) {
      for (int index = block; index >= 0; index = tiles[index].next) {
        const gpu::Tile& t = tiles[index];
        ASSERT_TRUE(t.m <= tiling.shape.rows && t.n <= tiling.shape.columns);
        if (tiling.cluster_size() == 2) {
          const gpu::Tile& partner = tiles[index ^ 1];
          ASSERT_TRUE(index % 2 == block % 2 && partner.next == (t.next < 0 ? t.next : t.next ^ 1));
          ASSERT_TRUE(tiling.sharing == gpu::Sharing::a ? partner.row == t.row : partner.column == t.column);
        }
        if (t.m == 0 || t.n == 0) continue;
        if (t.parts > 1) ++uses.at(t.first_slot + t.part);
        ASSERT_EQ(*static_cast<const float*>(t.a.data), t.row * k + t.part * tiling.depth);
        ASSERT_EQ(*static_cast<const float*>(t.w.data), t.column * k + t.part * tiling.depth);
        for (std::int64_t e = 0; e < std::int64_t{t.m} * t.n; ++e)
          static_cast<float*>(t.c.data)[e / t.n * t.c.row_stride + e % t.n * t.c.column_stride] +=
              static_cast<float>(t.k);
      }
    }
    EXPECT_EQ(std::count(c.begin(), c.begin() + std::ssize(c) / 2, 1), m * n);
    EXPECT_EQ(std::count(c.begin() + std::ssize(c) / 2, c.end(), k), 65);
    EXPECT_EQ(std::ranges::count(c, 0), m * n - 65);
    EXPECT_EQ(slots > 0, tiling.can_split());
    EXPECT_EQ(std::ranges::count(uses, 1), slots);
  }
}

TEST(GpuSchedule, ThePartsOfATileShareACluster) {
  constexpr int cluster_size = gpu::most_cluster_parts;
  std::vector<gpu::Tile> members;
  for (const int k : {64, 130, 4000, 300, 70, 400}) members.push_back(product_of_halves(70, 130, k));
  const std::vector<gpu::Tile> tiles =
      gpu::tiles_in_clusters(members, {gpu::TileKind::hopper_small, {64, 64}, 64}, gpu::Arithmetic::bf16, cluster_size);
  EXPECT_EQ(tiles.size() % cluster_size, 0);
  std::int64_t products = 0;
  for (int i = 0; i < std::ssize(tiles); ++i) {
    const gpu::Tile &t = tiles[i], &first = tiles.at(i - t.part);
    products += std::int64_t{t.m} * t.n * t.k;
    EXPECT_TRUE(first.part == 0 && first.parts == t.parts && first.row == t.row && first.column == t.column);
    EXPECT_LE((i - t.part) % cluster_size + t.parts, cluster_size);
    EXPECT_LT(t.next, 0);
  }
  EXPECT_EQ(products, 70 * 130 * (64 + 130 + 4000 + 300 + 70 + 400));
}

TEST(GpuSchedule, BlocksGetEqualWork) {
  std::vector<gpu::Tile> members;
  members.reserve(64);
  for (int i = 0; i < 64; ++i) members.push_back(product_of_halves(512, 128, 64 + 64 * (7 * i % 16)));
  constexpr int blocks = 20;
  const std::vector<gpu::Tile> tiles =
      gpu::schedule(members, {gpu::TileKind::large, {128, 128}}, gpu::Arithmetic::bf16, blocks).tiles;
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
  EXPECT_TRUE(gpu::is_cublas_faster(big, f32, 132, true));
  EXPECT_FALSE(gpu::is_cublas_faster(big, bf16, 132, true));
  EXPECT_FALSE(gpu::is_cublas_faster(big, tf32, 132, true));
  for (const gpu::Arithmetic arithmetic : {f32, tf32, bf16})
    EXPECT_TRUE(gpu::is_cublas_faster(std::vector(2, product_of_halves(128, 256, 520)), arithmetic, 1, false));
  EXPECT_FALSE(gpu::is_cublas_faster(towers, f32, 132, false));
  EXPECT_FALSE(gpu::is_cublas_faster(std::span(towers).first(1), tf32, 132, false));
}

TEST(GpuSchedule, ChoosesKernelsByShapeAndAlignment) {
  using enum gpu::TileKind;
  std::vector big(8, product_of_halves(1024, 4096, 4096));
  EXPECT_THAT(tilings_for({}), IsEmpty());
  EXPECT_THAT(tilings_for({product_of_halves(256, 1, 8192)}), ElementsAre(of_kind(dot)));
  EXPECT_THAT(tilings_for(std::vector(300, product_of_halves(16, 32, 32))), ElementsAre(of_kind(hopper_small)));
  EXPECT_THAT(tilings_for(std::vector(300, product_of_halves(16, 32, 32)), false), ElementsAre(of_kind(small)));
  EXPECT_THAT(tilings_for(std::vector(300, product_of_halves(64, 64, 64, 1))), ElementsAre(of_kind(small)));
  EXPECT_THAT(tilings_for(std::vector(64, product_of_halves(256, 128, 128))), ElementsAre(of_kind(hopper_medium)));
  EXPECT_THAT(tilings_for(std::vector(64, product_of_halves(512, 2499, 27))), ElementsAre(of_kind(panel)));
  EXPECT_THAT(tilings_for(big), ElementsAre(of_kind(hopper_large)));
  EXPECT_THAT(tilings_for(big, false), ElementsAre(of_kind(large)));
  EXPECT_THAT(tilings_for(big, true, gpu::Arithmetic::tf32), ElementsAre(of_kind(hopper_large)));
  EXPECT_THAT(tilings_for(big, true, gpu::Arithmetic::f32), ElementsAre(of_kind(large)));
  EXPECT_THAT(tilings_for(std::vector(8, product_of_halves(1024, 4096, 4096, 1))), ElementsAre(of_kind(large)));
  big.push_back(product_of_halves(200, 100, 17));
  EXPECT_THAT(tilings_for(big), ElementsAre(of_kind(hopper_large), ::testing::_));
}

TEST(GpuSchedule, KeepsToTheFavouriteKernelOnlyIfThatCostsLittle) {
  using enum gpu::TileKind;
  const auto kind_for = [](const std::vector<gpu::Tile>& members, gpu::TileKind favourite) {
    return gpu::choose_kernels(members, gpu::Arithmetic::bf16, 132, true, std::nullopt, gpu::KernelVariant{favourite})
        .at(0)
        .tiling.kind;
  };
  const std::vector layers(16, product_of_halves(128, 128, 256));
  EXPECT_EQ(kind_for(layers, hopper_small), hopper_small);
  EXPECT_EQ(kind_for(layers, hopper_medium), hopper_medium);
  EXPECT_EQ(kind_for({product_of_halves(4096, 4096, 4096)}, dot), hopper_large);
}

TEST(GpuSchedule, SplitsKOnlyIfTilesAreFew) {
  // Hopper's kernel splits k within a cluster, and the kernel for f32 by way of slots.
  for (const gpu::Arithmetic arithmetic : {gpu::Arithmetic::bf16, gpu::Arithmetic::f32}) {
    const auto depth_with = [&](std::size_t members) {
      return tilings_for(std::vector(members, product_of_halves(64, 64, 4096)), true, arithmetic).at(0).depth;
    };
    EXPECT_GT(depth_with(16), 0);
    EXPECT_EQ(depth_with(1024), 0);
  }
}

}  // namespace
}  // namespace weft::test
