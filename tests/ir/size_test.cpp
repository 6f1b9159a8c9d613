#include <random>

#include "support/support.hpp"
#include "weft/detail/ir/size_parser.hpp"
#include "weft/detail/ir/solve.hpp"

namespace weft::test {
namespace {

class SizeTest : public ::testing::Test {
 protected:
  SymbolTable table;
  Size a = table.declare({"a", {2, 10}, 4}), b = table.declare({"b", {0, Range::no_max}});
};

TEST_F(SizeTest, EqualPolynomialsAreOneExpression) {
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(a + 1 - a, 1);
  EXPECT_EQ(floor_div(6 * a * b + 2 * a, 2 * a), 3 * b + 1);
  EXPECT_EQ(floor_div(a * a - 1, a + 1), a - 1);
  EXPECT_EQ(max(a, b), max(b, a));
  EXPECT_EQ(to_string(2 * b * a - a + 3), "2*a*b - a + 3");
}

TEST_F(SizeTest, ComparisonsHaveThreeAnswers) {
  EXPECT_EQ(less(1, a), Truth::yes);
  EXPECT_EQ(less(b + 1, b), Truth::no);
  EXPECT_EQ(less(a, b), Truth::unknown);
  EXPECT_EQ(equal(a, 11), Truth::no);
  EXPECT_EQ(equal(a, 4), Truth::unknown) << "a hint proves nothing";
  EXPECT_EQ(min(b, INT64_MAX), b);
}

TEST_F(SizeTest, OverflowAndDivisionByZeroAreUnknown) {
  EXPECT_TRUE((Size(INT64_MAX) + 1).is_unknown());
  EXPECT_TRUE((a * INT64_MAX * 2).is_unknown());
  EXPECT_TRUE(floor_div(INT64_MIN, -1).is_unknown());
  EXPECT_TRUE((mod(a, 0) * 0).is_unknown());
  EXPECT_EQ(equal(Size::unknown(), Size::unknown()), Truth::unknown);
}

TEST_F(SizeTest, HintsAndSolutions) {
  EXPECT_EQ((3 * a + 1).hint(), 13);
  EXPECT_EQ((a + b).hint(), std::nullopt);
  EXPECT_EQ(detail::solve(2 * a + 1, 7)->value, 3);
  EXPECT_FALSE(detail::solve(2 * a, 7));
  EXPECT_FALSE(detail::solve(a + b, 7));
}

/// Builds random expressions, and computes their values at one point alongside, with Python's floor division.
TEST_F(SizeTest, SimplifyingKeepsValuesRangesAndText) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 400; ++trial) {
    const std::int64_t at_a = 2 + static_cast<std::int64_t>(random() % 9),
                       at_b = static_cast<std::int64_t>(random() % 12);
    std::vector<std::pair<Size, std::int64_t>> pool = {{a, at_a}, {b, at_b}, {3, 3}, {-2, -2}};
    for (int step = 0; step < 5; ++step) {
      const auto [x, u] = pool[random() % pool.size()];
      const auto [y, v] = pool[random() % pool.size()];
      if (v == 0 || std::abs(u) > 100000 || std::abs(v) > 100000) continue;
      const auto quotient = static_cast<std::int64_t>(std::floor(static_cast<double>(u) / static_cast<double>(v)));
      const std::pair<Size, std::int64_t> choices[] = {{x + y, u + v},
                                                       {x - y, u - v},
                                                       {x * y, u * v},
                                                       {floor_div(x, y), quotient},
                                                       {mod(x, y), u - quotient * v},
                                                       {min(x, y), std::min(u, v)},
                                                       {max(x, y), std::max(u, v)}};
      const auto [size, value] = pool.emplace_back(choices[random() % std::size(choices)]);
      const std::string text = to_string(size);
      ASSERT_EQ(size.evaluate([&](const Symbol& s) { return s.name == "a" ? at_a : at_b; }), value) << text;
      ASSERT_TRUE(size.range().min <= value && value <= size.range().max) << text;
      ASSERT_NE(less(x, y), u < v ? Truth::no : Truth::yes);
      detail::Scanner in(text);
      ASSERT_EQ(detail::parse_size(in, table), size);
    }
  }
}

}  // namespace
}  // namespace weft::test
