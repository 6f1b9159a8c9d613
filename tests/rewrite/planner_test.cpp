#include "weft/rewrite/planner.hpp"

#include <random>

#include "support/support.hpp"

namespace weft::test {
namespace {

using Edges = std::vector<Dag::Edge>;
constexpr std::uint32_t none = Candidate::no_key;

Result<std::vector<Group>> plan(const std::vector<std::uint32_t>& keys, const Edges& edges, GroupLimits limits = {}) {
  std::vector<Candidate> candidates;
  candidates.reserve(keys.size());
  for (const std::uint32_t key : keys) candidates.push_back({key, 10});
  return plan_groups(Dag(keys.size(), edges), candidates, limits);
}

TEST(Planner, GroupsTowersLevelByLevel) {
  EXPECT_THAT(must(plan({0, none, 0, 0, none, 0}, {{0, 1}, {1, 2}, {3, 4}, {4, 5}})),
              ElementsAre(Group{0, 3}, Group{2, 5}));
}

TEST(Planner, GroupsThatWouldFormACycleAreNotBothMade) {
  EXPECT_THAT(must(plan({0, 1, 1, 0}, {{0, 1}, {2, 3}})), ElementsAre(Group{1, 2}));
}

TEST(Planner, AShortCandidateWaitsForItsSiblings) {
  EXPECT_THAT(must(plan({1, 0, 0, 1}, {{1, 3}, {2, 3}})), ElementsAre(Group{1, 2}, Group{0, 3}));
}

TEST(Planner, CutsEvenlyAndByBytes) {
  const std::vector<std::uint32_t> seven(7, 0);
  EXPECT_THAT(must(plan(seven, {}, {.min_size = 3, .max_size = 6})), ElementsAre(Group{0, 1, 2, 3}, Group{4, 5, 6}));
  EXPECT_THAT(must(plan(seven, {}, {.min_size = 5, .max_size = 6})), ElementsAre(Group{0, 1, 2, 3, 4}));
  EXPECT_THAT(must(plan(seven, {}, {.max_bytes = 39})), ElementsAre(Group{0, 1, 2}, Group{3, 4, 5}));
}

TEST(Planner, RefusesBadInput) {
  EXPECT_THAT(error_of(plan({0, 0}, {{0, 1}, {1, 0}})), HasSubstr("cycle"));
  EXPECT_THAT(error_of(plan({0, 2}, {})), HasSubstr("key 2"));
  EXPECT_THAT(error_of(plan({0, 0}, {}, {.max_size = 0})), HasSubstr("positive"));
}

TEST(Planner, OnRandomGraphsMembersAreIndependentAndCanBeNeighbours) {
  std::mt19937 random(1);
  const auto below = [&](std::uint32_t bound) { return static_cast<std::uint32_t>(random() % bound); };
  std::size_t grouped = 0;
  for (int trial = 0; trial < 200; ++trial) {
    constexpr std::uint32_t size = 40;
    std::vector<std::uint32_t> keys;
    Edges edges;
    for (std::uint32_t v = 0; v < size; ++v) {
      keys.push_back(below(4) == 0 ? none : below(3));
      for (std::uint32_t count = v == 0 ? 0 : below(3); count > 0; --count) edges.push_back({below(v), v});
    }
    const std::vector<Group> groups = must(plan(keys, edges, {.max_size = 4}));
    const std::vector<std::uint32_t> order = order_for_groups(Dag(size, edges), groups);
    ASSERT_EQ(order.size(), size);
    std::vector<std::size_t> place(size);
    for (std::size_t i = 0; i < size; ++i) place[order[i]] = i;
    for (const Group& group : groups) {
      grouped += group.size();
      const std::size_t first = place[group[0]];
      for (std::size_t i = 0; i < group.size(); ++i) {
        ASSERT_TRUE(keys[group[i]] == keys[group[0]] && place[group[i]] == first + i);
        // All members share one position, so the check below catches an edge between two members.
        place[group[i]] = first;
      }
    }
    for (const auto [from, to] : edges) ASSERT_LT(place[from], place[to]);
  }
  EXPECT_GT(grouped, 200 * 15);
}

}  // namespace
}  // namespace weft::test
