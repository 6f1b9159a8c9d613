#include "weft/detail/pass/chains.hpp"

#include <random>

#include "support/support.hpp"

namespace weft::test {
namespace {

using detail::GroupCost, detail::GroupLink;

/// Returns the total gain of fusing the groups whose bits are set in `fused`.
double gain_of(const std::vector<GroupCost>& groups, const std::vector<GroupLink>& links, std::uint32_t fused) {
  double gain = 0;
  for (std::size_t i = 0; i < groups.size(); ++i) gain += fused >> i & 1 ? groups[i].before - groups[i].after : 0;
  for (const auto& [from, to, saving] : links) gain += fused >> from & fused >> to & 1 ? saving : 0;
  return gain;
}

TEST(Chains, NeverLoseAndAreBestOnTrees) {
  std::mt19937 random(0);
  constexpr std::uint32_t count = 7;
  for (int round = 0; round < 400; ++round) {
    const bool is_tree = round % 2 == 0;
    std::vector<GroupCost> groups;
    std::vector<GroupLink> links;
    for (std::uint32_t to = 0; to < count; ++to) {
      groups.push_back({10, static_cast<double>(8 + random() % 9)});
      for (int k = 0; to > 0 && k < (is_tree ? 1 : 2); ++k)
        links.push_back({static_cast<std::uint32_t>(random() % to), to, static_cast<double>(random() % 6)});
    }
    const std::vector<detail::ChainCost> chains = detail::choose_chains(groups, links, 0);
    std::uint32_t chosen = 0;
    for (std::uint32_t i = 0; i < count; ++i) chosen |= chains[i].chosen ? 1U << i : 0;
    double best = 0;
    for (std::uint32_t fused = 0; fused < 1U << count; ++fused) best = std::max(best, gain_of(groups, links, fused));
    ASSERT_GE(gain_of(groups, links, chosen), is_tree ? best : 0) << "round " << round;
  }
}

TEST(Chains, AGainWithinTheUncertaintyIsIgnored) {
  const std::vector<GroupCost> groups = {{100, 97}};
  EXPECT_TRUE(detail::choose_chains(groups, {}, 0.02)[0].chosen);
  EXPECT_FALSE(detail::choose_chains(groups, {}, 0.05)[0].chosen);
}

TEST(Chains, AnUnbindStaysUnlessAllItsReadersAreFused) {
  const std::vector<GroupCost> groups = {{10, 14, 6}, {10, 9}, {10, 30}};
  const std::vector<GroupLink> one = {{0, 1, 1}}, both = {{0, 1, 1}, {0, 2, 1}};
  EXPECT_TRUE(detail::choose_chains(groups, one, 0)[0].chosen);
  EXPECT_FALSE(detail::choose_chains(groups, both, 0)[0].chosen);
}

}  // namespace
}  // namespace weft::test
