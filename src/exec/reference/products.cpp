#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

template <class T>
void multiply(const Product& product) {
  using Number = Wrapping<T>;
  const std::int64_t m = product.c.sizes[product.c.rank() - 2], n = product.c.sizes.back(), k = product.a.sizes.back();
  const Elements<Number> a = load<T>(product.a).template cast<Number>(), b = load<T>(product.b).template cast<Number>();
  Elements<Number> c(product.c.numel());
  for (std::int64_t row = 0; row * n < c.size(); ++row) {
    for (std::int64_t p = 0; p < k; ++p) c.segment(row * n, n) += a[row * k + p] * b.segment((row / m * k + p) * n, n);
  }
  c *= static_cast<Number>(number_as<T>(product.alpha));
  if (product.bias)
    c += static_cast<Number>(number_as<T>(product.beta)) * load<T>(*product.bias).template cast<Number>();
  store<T>(c.template cast<T>(), product.c);
}

Step reference_product(const KernelCall& call) {
  return [product = product_of(call)] {
    with_wide_type(product.c.dtype, [&]<class T>(T) { multiply<T>(product); });
    return Status();
  };
}

}  // namespace

void add_reference_products(KernelTable& table) {
  for (const char* name : product_ops) table[name] = reference_product;
}

}  // namespace weft::inline v1::detail
