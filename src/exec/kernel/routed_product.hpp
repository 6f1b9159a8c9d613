// Divides a call of `_grouped_mm` into one product for each group. weft/detail/ops/routed_products.hpp lists its forms.
#pragma once

#include "exec/kernel/indices.hpp"
#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail {

inline constexpr std::array<const char*, 2> routed_product_ops = {"_grouped_mm", "transformers.grouped_mm_fallback"};

struct RoutedProduct {
  explicit RoutedProduct(const KernelCall& call)
      : whole{call.tensor(0), call.tensor(1), call.result(), std::nullopt}, offsets(call.view(call.arg("offs"))) {}

  /// Reads the offsets, and calls `visit` with the number and the product of each group whose result is not empty. ATen
  /// leaves the rows or columns after the last group unwritten. Here they are one more product, with k = 0, and so
  /// zeros.
  Status for_each_group(FunctionRef<void(const Product&, std::int64_t)> visit) const {
    const bool by_rows = whole.a.rank() == 2, by_columns = whole.b.rank() == 2, by_depth = by_rows && by_columns;
    const std::int64_t groups = (offsets ? *offsets : whole.c).sizes[0];
    const std::int64_t limit = by_depth ? whole.a.sizes[1] : whole.c.sizes[by_rows ? 0 : 1];
    for (std::int64_t group = 0, start = 0; group < groups + (by_rows != by_columns ? 1 : 0); ++group) {
      const std::int64_t end = offsets && group < groups ? index_at(offsets->data(), offsets->dtype == DType::i64,
                                                                    group * offsets->strides[0])
                                                         : limit;
      if (end < start || end > limit)
        return invalid("the offsets must rise from 0 to at most {}, but one is {}", limit, end);
      const auto part = [&](const View& view, std::int64_t dim) {
        if (view.rank() == 2) return view.narrowed(dim, start, end - start);
        View matrix = view.narrowed(0, group < groups ? group : 0, 1);
        matrix.erase_dimension(0);
        return matrix;
      };
      if (end > start || by_rows == by_columns) {
        Product product{part(whole.a, by_depth ? 1 : 0), part(whole.b, by_depth ? 0 : 1),
                        part(whole.c, by_rows ? 0 : 1), std::nullopt};
        if (group == groups) product.a.sizes[1] = product.b.sizes[0] = 0;
        visit(product, group);
      }
      start = end;
    }
    return {};
  }

  /// The operands and the result, each with the rank that it has in the call.
  Product whole;
  std::optional<View> offsets;
};

}  // namespace weft::inline v1::detail
