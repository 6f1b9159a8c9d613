// The fit minimises Cauchy's loss, log(1 + (r / scale)²), summed over the log ratios r of estimate to measurement. It
// knows no formula: it linearises the estimates by finite differences, solves the linear problem by iteratively
// reweighted least squares, and repeats. The scale starts wide and narrows, so that a measurement is treated as an
// outlier only once the others agree without it.
#include "calibration/fit.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace weft::inline v1::detail {
namespace {

class RobustFitter {
 public:
  RobustFitter(const Numbers& start, const Numbers& measured, FunctionRef<Numbers(const Numbers&)> estimate)
      : start_(start), measured_(measured), estimate_(estimate), at_(start), is_free_(start.size(), true) {}

  RobustFit run() {
    for (const double scale : {4.0, 2.0, 1.0, 0.5, 0.25, final_scale, final_scale}) improve(scale);
    while (hold_undetermined()) improve(final_scale);
    return {at_, is_free_};
  }

 private:
  using Matrix = std::vector<Numbers>;

  /// The log ratio at which a measurement has half the weight of one that fits exactly.
  static constexpr double final_scale = 0.15;

  /// Returns the slopes of the estimates along parameter `j`. A maximum or a minimum in a formula can hide a parameter,
  /// so where the estimates are flat, the slopes are taken over a step that is long enough to change the estimates.
  Numbers slopes_along(std::size_t j) const {
    const auto over = [&](double step) {
      Numbers moved = at_;
      moved[j] += step;
      Numbers slopes = estimate_(moved);
      for (std::size_t i = 0; i < slopes.size(); ++i) slopes[i] = (slopes[i] - estimates_[i]) / step;
      return slopes;
    };
    const auto is_flat = [](const Numbers& slopes) { return std::ranges::max(slopes) <= 0; };
    constexpr double longest = 1e6;
    double step = std::max(at_[j] / 100, 1e-6);
    if (Numbers near = over(step); !is_flat(near)) return near;
    if (is_flat(over(longest))) return over(at_[j] > 0 ? -at_[j] : step);
    while (is_flat(over(step))) step *= 8;
    return over(2 * step);
  }

  void linearise() {
    estimates_ = estimate_(at_);
    slopes_.assign(at_.size(), Numbers(measured_.size()));
    for (std::size_t j = 0; j < at_.size(); ++j) {
      if (is_free_[j]) slopes_[j] = slopes_along(j);
    }
  }

  /// Returns the log ratio of `estimate` to measurement `i`, which is kept finite.
  double log_ratio(double estimate, std::size_t i) const { return std::log(std::max(estimate / measured_[i], 1e-3)); }

  /// Returns the weights under which the squared differences have the same gradient as the loss.
  Numbers weights(double scale) const {
    Numbers result(measured_.size());
    for (std::size_t i = 0; i < result.size(); ++i) {
      const double r = log_ratio(estimates_[i], i), to_log = r == 0 ? 1 : r / std::expm1(r);
      result[i] = to_log / (std::exp(r) * measured_[i] * measured_[i]) / (1 + r * r / (scale * scale));
    }
    return result;
  }

  static double weighted_dot(const Numbers& a, const Numbers& b, const Numbers& weights) {
    double sum = 0;
    for (std::size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i] * weights[i];
    return sum;
  }

  Matrix normal_matrix(const Numbers& weights) const {
    Matrix normal(at_.size(), Numbers(at_.size()));
    for (std::size_t j = 0; j < at_.size(); ++j) {
      for (std::size_t k = 0; k <= j; ++k) normal[j][k] = normal[k][j] = weighted_dot(slopes_[j], slopes_[k], weights);
    }
    return normal;
  }

  /// Solves one weighted least-squares problem by coordinate descent, which easily keeps the parameters non-negative.
  void descend(const Numbers& weights) {
    const Matrix normal = normal_matrix(weights);
    Numbers residuals(measured_.size()), gradient(at_.size()), change(at_.size());
    std::ranges::transform(estimates_, measured_, residuals.begin(), std::minus());
    for (std::size_t j = 0; j < at_.size(); ++j) gradient[j] = weighted_dot(slopes_[j], residuals, weights);
    for (int sweep = 0; sweep < 100; ++sweep) {
      for (std::size_t j = 0; j < at_.size(); ++j) {
        if (normal[j][j] == 0) continue;
        const double slope = std::inner_product(change.begin(), change.end(), normal[j].begin(), gradient[j]);
        change[j] = std::max(change[j] - slope / normal[j][j], -at_[j]);
      }
    }
    for (std::size_t j = 0; j < at_.size(); ++j) {
      at_[j] += change[j];
      for (std::size_t i = 0; i < estimates_.size(); ++i) estimates_[i] += slopes_[j][i] * change[j];
    }
  }

  void improve(double scale) {
    linearise();
    for (int round = 0; round < 12; ++round) descend(weights(scale));
  }

  /// Estimates the standard deviation of the log ratios from their median, which outliers hardly move.
  double noise() const {
    Numbers sizes(measured_.size());
    for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = std::abs(log_ratio(estimates_[i], i));
    std::ranges::sort(sizes);
    return std::max(1.5 * sizes[sizes.size() / 2], 0.01);
  }

  /// Returns each parameter that the measurements do not determine to its starting value, and returns whether there was
  /// any. A parameter is not determined if its standard error, with the earlier parameters free, exceeds half of both
  /// its fitted and its starting value. Gaussian elimination leaves the inverse square of that error on the diagonal.
  bool hold_undetermined() {
    linearise();
    Matrix normal = normal_matrix(weights(final_scale));
    const double deviation = noise();
    bool has_held = false;
    for (std::size_t j = 0; j < at_.size(); ++j) {
      if (!is_free_[j]) continue;
      if (std::sqrt(std::max(normal[j][j], 0.0)) * std::max(at_[j], start_[j]) / 2 <= deviation) {
        at_[j] = start_[j];
        is_free_[j] = false;
        has_held = true;
        continue;
      }
      for (std::size_t k = j + 1; k < at_.size(); ++k) {
        const double factor = normal[k][j] / normal[j][j];
        for (std::size_t l = j; l < at_.size(); ++l) normal[k][l] -= factor * normal[j][l];
      }
    }
    return has_held;
  }

  const Numbers& start_;
  const Numbers& measured_;
  FunctionRef<Numbers(const Numbers&)> estimate_;
  Numbers at_;
  std::vector<bool> is_free_;
  /// The estimates at `at_`, and their slopes along each parameter.
  Numbers estimates_;
  Matrix slopes_;
};

}  // namespace

RobustFit fit_robustly(const Numbers& start, const Numbers& measured, FunctionRef<Numbers(const Numbers&)> estimate) {
  return RobustFitter(start, measured, estimate).run();
}

}  // namespace weft::inline v1::detail
