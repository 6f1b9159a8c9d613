// How the tests judge results.
#include <cmath>

#include "support/support.hpp"

namespace weft::test {

std::string difference(const Tensor& wanted, const Tensor& got) {
  const DType dtype = wanted.meta().dtype;
  if (dtype != got.meta().dtype || wanted.meta().sizes != got.meta().sizes) {
    return to_string(got.meta()) + ", not " + to_string(wanted.meta());
  }
  const std::map<DType, double> tolerances = {
      {DType::f64, 1e-10}, {DType::f32, 1e-4}, {DType::f16, 5e-3}, {DType::bf16, 4e-2}};
  const std::vector<double> a = must(wanted.values()), b = must(got.values());
  double scale = 0;
  for (const double value : a) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  const double limit = is_floating(dtype) ? tolerances.at(dtype) * scale : 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool same = a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i])) || std::abs(a[i] - b[i]) <= limit;
    if (!same) return fmt::format("element {} is {}, not {}", i, b[i], a[i]);
  }
  return "";
}

std::string contract_violation(const Graph& before, const Graph& after, const Contract& contract) {
  const auto [verdict, reason, is_suspect] = compare(before, after, contract);
  return verdict == Verdict::verified ? "" : fmt::format("{}: {}", to_string(verdict), reason);
}

}  // namespace weft::test
