// Matrix products, a block at a time, so that a large weight is never held in f64 as a whole.
#include <Eigen/Core>

#include "exec/kernel/routed_product.hpp"
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// Returns one matrix of a batch. `index` counts through the batch dimensions in row-major order.
View matrix_at(const View& view, std::int64_t index) {
  return {view.storage,
          view.dtype,
          {view.sizes.end() - 2, view.sizes.end()},
          {view.strides.end() - 2, view.strides.end()},
          view.matrix_offset(index)};
}

Reals plain_product(const View& a, const View& b, double /*type*/) {
  // A linear's weight is read along its rows, which are the columns of b.
  const bool is_transposed = b.strides[0] < b.strides[1];
  const Reals left = load<double>(a), right = load<double>(is_transposed ? b.transposed() : b);
  return real_product(left.data(), a.sizes[0], {right.data(), b.sizes[0], b.sizes[1], is_transposed});
}

Elements<std::uint64_t> plain_product(const View& a, const View& b, std::int64_t /*type*/) {
  const std::int64_t m = a.sizes[0], k = a.sizes[1], n = b.sizes[1];
  const Elements<std::uint64_t> left = load<std::int64_t>(a).cast<std::uint64_t>(),
                                right = load<std::int64_t>(b).cast<std::uint64_t>();
  Elements<std::uint64_t> c(m * n);
  for (std::int64_t i = 0; i < m; ++i) {
    for (std::int64_t p = 0; p < k; ++p) c.segment(i * n, n) += left[i * k + p] * right.segment(p * n, n);
  }
  return c;
}

void multiply(const Product& product, Parallel* parallel) {
  constexpr std::int64_t side = 512;
  const std::int64_t m = product.c.sizes.end()[-2], n = product.c.sizes.back();
  const std::int64_t down = (m + side - 1) / side, across = (n + side - 1) / side;
  run_tasks(parallel, product.c.matrix_count() * down * across, [&](std::size_t task) {
    const auto index = static_cast<std::int64_t>(task);
    const std::int64_t i = index / across % down * side, j = index % across * side;
    const auto matrix = [&](const View& view) { return matrix_at(view, index / across / down); };
    const auto rows = [&](const View& view) { return view.narrowed(0, i, std::min(side, m - i)); };
    const auto columns = [&](const View& view) { return view.narrowed(1, j, std::min(side, n - j)); };
    with_wide_type(product.c.dtype, [&]<class T>(T type) {
      using Number = Wrapping<T>;
      Elements<Number> c = plain_product(rows(matrix(product.a)), columns(matrix(product.b)), type);
      c *= static_cast<Number>(number_as<T>(product.alpha));
      if (product.bias)
        c += static_cast<Number>(number_as<T>(product.beta)) *
             load<T>(rows(columns(matrix(*product.bias)))).template cast<Number>();
      store<T>(c.template cast<T>(), rows(columns(matrix(product.c))));
    });
  });
}

Step reference_product(const KernelCall& call) {
  Product whole = product_of(call);
  fold_batch_into_rows(whole);
  return infallible([product = std::move(whole), parallel = call.parallel] { multiply(product, parallel); });
}

Step reference_routed_product(const KernelCall& call) {
  return [routed = RoutedProduct(call), parallel = call.parallel] {
    return routed.for_each_group([&](const Product& group, std::int64_t) { multiply(group, parallel); });
  };
}

}  // namespace

Reals real_product(const double* a, std::int64_t rows, RealMatrix b) {
  // Eigen's matrices are column-major, so this computes cᵀ = bᵀ aᵀ.
  using Columns = Eigen::Map<const Eigen::MatrixXd>;
  Reals c(rows * b.columns);
  Eigen::Map<Eigen::MatrixXd> result(c.data(), b.columns, rows);
  const Columns left(a, b.rows, rows);
  if (b.is_transposed) {
    result.noalias() = Columns(b.data, b.rows, b.columns).transpose() * left;
  } else {
    result.noalias() = Columns(b.data, b.columns, b.rows) * left;
  }
  return c;
}

void add_reference_products(KernelTable& table) {
  for (const char* name : product_ops) table[name] = reference_product;
  for (const char* name : routed_product_ops) table[name] = reference_routed_product;
}

}  // namespace weft::inline v1::detail
