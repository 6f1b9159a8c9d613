// The reference kernel for `einsum` and `tensordot`.
#include <list>

#include "exec/kernel/contraction.hpp"
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// Returns the elements of the product, whose dimensions are the batch, the rows and the columns.
Reals contract_pair(const Labelled& a, const Labelled& b, const Pairing& pair, const ExtentByLabel& extents) {
  const auto count = [&](const Dims& some) { return a.arranged(some, extents).numel(); };
  const std::int64_t m = count(pair.rows), k = count(pair.summed), n = count(pair.columns);
  const Reals left = load<double>(a.arranged(joined_labels({pair.batch, pair.rows, pair.summed}), extents));
  const Reals right = load<double>(b.arranged(joined_labels({pair.batch, pair.summed, pair.columns}), extents));
  Reals result(count(pair.batch) * m * n);
  for (std::int64_t i = 0; i < count(pair.batch); ++i)
    result.segment(i * m * n, m * n) = real_product(left.data() + i * m * k, m, {right.data() + i * k * n, k, n});
  return result;
}

void contract_all(std::vector<Labelled> operands, const Labelled& result, const ExtentByLabel& extents) {
  struct Intermediate {
    Reals elements;
    std::byte* storage = reinterpret_cast<std::byte*>(elements.data());
  };
  std::list<Intermediate> products;
  while (operands.size() > 1) {
    const Pairing pair = next_pairing(operands, result, extents);
    Labelled& first = operands[pair.first];
    products.push_back({contract_pair(first, operands[pair.second], pair, extents)});
    const Dims labels = joined_labels({pair.batch, pair.rows, pair.columns});
    first = {View::row_major(&products.back().storage, DType::f64, first.arranged(labels, extents).sizes), labels};
    operands.erase(operands.begin() + static_cast<std::ptrdiff_t>(pair.second));
  }
  copy_elements(operands[0].arranged(result.labels, extents), result.view);
}

Step contraction(const KernelCall& call) {
  return infallible([parts = ContractionCall(call)] { contract_all(parts.operands, parts.result, parts.extents); });
}

}  // namespace

void add_reference_contractions(KernelTable& table) { table["einsum"] = table["tensordot"] = contraction; }

}  // namespace weft::inline v1::detail
