#pragma once

#include <cstdint>
#include <map>

#include "weft/detail/ir/solve.hpp"
#include "weft/ir/type.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::detail {

/// The values of the graph's symbols, as solved from the sizes of the actual inputs.
class Bindings {
 public:
  Status bind(const TensorMeta& expected, const TensorMeta& given) {
    const Error mismatch = invalid("expected {}{}, got {}{}", to_string(expected.dtype), to_string(expected.sizes),
                                   to_string(given.dtype), to_string(given.sizes));
    if (expected.dtype != given.dtype || expected.rank() != given.rank()) return mismatch;
    for (std::int64_t d = 0; d < given.rank(); ++d) {
      if (const auto solution = solve(expected.size(d), given.size(d).constant())) {
        const auto& [symbol, value] = *solution;
        // PyTorch traces with sizes of at least 2, but lets the program run on 0 and 1.
        if ((value < symbol->range.min && symbol->range.min > 2) || value > symbol->range.max) {
          const auto [least, most] = symbol->range;
          return invalid("{} would be {}, which is outside its range [{}, {}]", symbol->name, value, least,
                         most == Range::no_max ? "?" : std::to_string(most))
              .at(mismatch.message);
        }
        values_.emplace(symbol, value);
      }
      const Size wanted = evaluate(expected.size(d));
      if (wanted != given.size(d)) {
        return expected.size(d).is_constant() || wanted.is_unknown()
                   ? mismatch
                   : invalid("an earlier dimension requires {} to be {}", to_string(expected.size(d)),
                             to_string(wanted))
                         .at(mismatch.message);
      }
    }
    return {};
  }

  Size evaluate(Size size) const {
    return size.evaluate([&](const Symbol& symbol) {
      const auto found = values_.find(&symbol);
      return found == values_.end() ? Size::unknown() : found->second;
    });
  }

  TensorMeta evaluate(TensorMeta meta) const {
    for (Size& size : meta.sizes) size = evaluate(size);
    if (!meta.layout) return meta;
    for (Size& stride : meta.layout->strides) stride = evaluate(stride);
    meta.layout->offset = 0;
    return meta;
  }

 private:
  std::map<const Symbol*, std::int64_t> values_;
};

}  // namespace weft::inline v1::detail
