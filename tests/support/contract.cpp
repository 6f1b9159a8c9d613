// How the tests judge results.
#include <cmath>

#include "support/support.hpp"
#include "verify/accuracy.hpp"

namespace weft::test {

std::string difference(const Tensor& wanted, const Tensor& got) {
  const DType dtype = wanted.meta().dtype;
  if (dtype != got.meta().dtype || wanted.meta().sizes != got.meta().sizes) {
    return to_string(got.meta()) + ", not " + to_string(wanted.meta());
  }
  const std::vector<double> a = must(wanted.values()), b = must(got.values());
  double scale = 0;
  for (const double value : a) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  const double limit = detail::accuracy_of(dtype).tolerance * scale;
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
