#include "weft/detail/pass/chains.hpp"

#include <random>

#include "support/support.hpp"

namespace weft::test {
namespace {

using detail::StageCost, detail::StageLink;

/// Bit i of `made` tells whether stage i is.
double gain_of(const std::vector<StageCost>& stages, const std::vector<StageLink>& links, std::uint32_t made) {
  double gain = 0;
  for (std::size_t i = 0; i < stages.size(); ++i) gain += made >> i & 1 ? stages[i].before - stages[i].after : 0;
  for (const auto& [from, to, saving] : links) gain += made >> from & made >> to & 1 ? saving : 0;
  return gain;
}

TEST(Chains, NeverLoseAndAreBestOnTrees) {
  std::mt19937 random(0);
  constexpr std::uint32_t count = 7;
  for (int round = 0; round < 400; ++round) {
    const bool is_tree = round % 2 == 0;
    std::vector<StageCost> stages;
    std::vector<StageLink> links;
    for (std::uint32_t to = 0; to < count; ++to) {
      stages.push_back({10, static_cast<double>(8 + random() % 9)});
      for (int k = 0; to > 0 && k < (is_tree ? 1 : 2); ++k)
        links.push_back({static_cast<std::uint32_t>(random() % to), to, static_cast<double>(random() % 6)});
    }
    const std::vector<detail::ChainCost> chains = detail::choose_chains(stages, links, 0);
    std::uint32_t chosen = 0;
    for (std::uint32_t i = 0; i < count; ++i) chosen |= chains[i].chosen ? 1U << i : 0;
    double best = 0;
    for (std::uint32_t made = 0; made < 1U << count; ++made) best = std::max(best, gain_of(stages, links, made));
    ASSERT_GE(gain_of(stages, links, chosen), is_tree ? best : 0) << "round " << round;
  }
}

TEST(Chains, AGainWithinTheUncertaintyIsNone) {
  const std::vector<StageCost> stages = {{100, 97}};
  EXPECT_TRUE(detail::choose_chains(stages, {}, 0.02)[0].chosen);
  EXPECT_FALSE(detail::choose_chains(stages, {}, 0.05)[0].chosen);
}

TEST(Chains, AnUnbindStaysUnlessAllItsReadersAreFused) {
  const std::vector<StageCost> stages = {{10, 14, 6}, {10, 9}, {10, 30}};
  const std::vector<StageLink> one = {{0, 1, 1}}, both = {{0, 1, 1}, {0, 2, 1}};
  EXPECT_TRUE(detail::choose_chains(stages, one, 0)[0].chosen);
  EXPECT_FALSE(detail::choose_chains(stages, both, 0)[0].chosen);
}

}  // namespace
}  // namespace weft::test
