#include "weft/exec/rows.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <functional>

#include "exec/matrices.hpp"

namespace weft::inline v1::cpu {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

class RowsTest : public testing::Test {
 protected:
  using Exact = std::function<double(Index i, Index j)>;

  Index draw(Index limit) { return static_cast<Index>(random_() % limit); }
  Activation any_activation() { return static_cast<Activation>(draw(activation_count)); }

  /// Returns an operand that is row-major half of the time, since the kernels have special loops for that layout.
  Operand operand(Index m, Index n, Layout limit = Layout::absent) {
    Operand made(m, n, draw(2) == 0 ? Layout::row_major : static_cast<Layout>(draw(static_cast<Index>(limit))),
                 draw(2));
    made.randomize(random_);
    return made;
  }

  /// Compares `kernel` with `exact` for every instruction set. A large matrix is split into many tasks.
  void check(Index m, Index n, const std::function<void(Matrix<float>, const RowOptions&)>& kernel,
             const Exact& exact) {
    Operand y = operand(m, n, Layout::row);
    FakeParallel parallel(5);
    for (const std::string_view set : instruction_sets()) {
      y.clear();
      kernel(y.output(), {m * n > 1000 ? &parallel : nullptr, set});
      ASSERT_EQ(y.written(), m * n) << set << ": " << m << " x " << n;
      for (Index e = 0; e < m * n; e += 1 + m * n / 997) {
        const double wanted = exact(e / n, e % n);
        ASSERT_NEAR(y.at(e / n, e % n), wanted, 4e-6 * std::max(1.0, std::abs(wanted)))
            << set << ": " << m << " x " << n;
      }
    }
    EXPECT_EQ(parallel.tasks > 0, m * n >= 1 << 16);
  }

  static std::vector<std::pair<Index, Index>> shapes() {
    std::vector<std::pair<Index, Index>> all{{0, 5}, {5, 0}, {700, 100}};
    for (Index n = 1; n <= 50; ++n) all.emplace_back(1 + n % 4, n);
    return all;
  }

 private:
  std::mt19937 random_{3};
};

TEST_F(RowsTest, Pointwise) {
  std::vector<std::pair<Index, Index>> all = shapes();
  all.emplace_back(1, 70001);
  for (const auto& [m, n] : all) {
    for (int op = 0; op < 5; ++op) {
      const Operand x = operand(m, n), other = operand(m, n);
      Pointwise p{m, n, x.input(), other.input(), {}, static_cast<Pointwise::Op>(op), any_activation()};
      if (op == 0) p.other = {};
      check(
          m, n, [&](Matrix<float> y, const RowOptions& options) { p.y = y, grouped_pointwise({&p, 1}, options); },
          [&](Index i, Index j) {
            const double a = x.at(i, j), b = other.at(i, j), results[] = {a, a + b, a - b, a * b, a / b};
            return activated(p.activation, results[op]);
          });
    }
  }
}

TEST_F(RowsTest, LayerNorm) {
  for (const auto& [m, n] : shapes()) {
    const Operand x = operand(m, n), weight = operand(m, n), bias = operand(m, n);
    LayerNorm norm{m, n, x.input(), weight.input(), bias.input(), {}, 0.01F, any_activation()};
    if (n % 3 == 0) norm.weight = {};
    if (n % 4 == 0) norm.bias = {};
    check(
        m, n, [&](Matrix<float> y, const RowOptions& options) { norm.y = y, grouped_layer_norm({&norm, 1}, options); },
        [&](Index i, Index j) {
          double mean = 0, variance = 0;
          for (Index p = 0; p < norm.n; ++p) mean += x.at(i, p) / static_cast<double>(norm.n);
          for (Index p = 0; p < norm.n; ++p) variance += std::pow(x.at(i, p) - mean, 2) / static_cast<double>(norm.n);
          const double scaled =
              (x.at(i, j) - mean) / std::sqrt(variance + norm.eps) * (norm.weight.data ? weight.at(i, j) : 1);
          return activated(norm.activation, scaled + (norm.bias.data ? bias.at(i, j) : 0));
        });
  }
}

TEST_F(RowsTest, LayerNormKeepsItsDigitsBesideALargeMean) {
  for (const std::string_view set : instruction_sets()) {
    std::vector<float> x(4096);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = i % 2 == 0 ? 100001 : 99999;
    const LayerNorm norm{1, 4096, {x.data()}, {}, {}, {x.data()}, 0};
    grouped_layer_norm({&norm, 1}, {nullptr, set});
    EXPECT_FLOAT_EQ(x[0], 1) << set;
    EXPECT_FLOAT_EQ(x[4095], -1) << set;
  }
}

TEST_F(RowsTest, Softmax) {
  for (const auto& [m, n] : shapes()) {
    const Operand x = operand(m, n);
    for (Index e = 0; e < m * n; e += 3) x.at(e / n, e % n) = static_cast<float>(draw(300));
    Softmax s{m, n, x.input(), {}};
    check(
        m, n, [&](Matrix<float> y, const RowOptions& options) { s.y = y, grouped_softmax({&s, 1}, options); },
        [&](Index i, Index j) {
          double sum = 0;
          for (Index p = 0; p < s.n; ++p) sum += std::exp(double{x.at(i, p)} - x.at(i, j));
          return 1 / sum;
        });
  }
}

TEST_F(RowsTest, SoftmaxOfMasksAndNaNs) {
  for (const std::string_view set : instruction_sets()) {
    std::vector<float> x{-infinity, 2, -infinity, -infinity, poison, 1, 1, poison, infinity, 0};
    const Softmax s{5, 2, {x.data(), 2}, {x.data(), 2}};
    grouped_softmax({&s, 1}, {nullptr, set});
    EXPECT_EQ(std::vector(x.begin(), x.begin() + 2), std::vector({0.0F, 1.0F})) << set;
    EXPECT_TRUE(std::all_of(x.begin() + 2, x.end(), [](float y) { return std::isnan(y); })) << set;
  }
}

/// Over floats of every exponent and sign.
TEST_F(RowsTest, ActivationsAreAccurateEverywhere) {
  std::vector<float> x{infinity, -infinity, poison, 0};
  for (std::uint64_t bits = 1; bits < 1ULL << 32; bits += 600011)
    x.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  std::vector<float> y(x.size());
  for (const std::string_view set : instruction_sets()) {
    for (int kind = 0; kind < activation_count; ++kind) {
      const Pointwise p{
          1, std::ssize(x), {x.data()}, {}, {y.data()}, Pointwise::Op::none, static_cast<Activation>(kind)};
      grouped_pointwise({&p, 1}, {nullptr, set});
      for (std::size_t i = 0; i < x.size(); ++i) {
        const double wanted = activated(p.activation, x[i]);
        if (y[i] == wanted || (std::isnan(wanted) && std::isnan(y[i]))) continue;
        // Far out in its tail, a gelu magnifies the rounding of its own argument.
        const double slack = p.activation >= Activation::gelu && x[i] < -2 ? 20 : 1;
        ASSERT_NEAR(y[i], wanted, 1e-6 * slack * std::abs(wanted) + 1e-35)
            << set << ", activation " << kind << " of " << x[i];
      }
    }
  }
}

}  // namespace
}  // namespace weft::inline v1::cpu
