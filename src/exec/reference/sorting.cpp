// The kernel for `histc`, and one kernel for `sort`, `argsort` and `topk`. The latter is always stable, which is one of
// the orders that each op allows.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// Returns the view with dimension `dim` moved to the end, so that each line along `dim` is a row.
View with_lines_last(const View& view, std::int64_t dim) {
  return view.rank() == 0 ? view.unsqueezed(0) : view.with_last(dim);
}

Step sort_lines(const KernelCall& call) {
  const auto dim = call.arg("dim").value_or<std::int64_t>(0);
  const View input = with_lines_last(call.tensor(0), dim), index_result = with_lines_last(call.results.back(), dim);
  const std::optional<View> value_result =
      call.results.size() == 2 ? std::optional(with_lines_last(call.result(), dim)) : std::nullopt;
  const bool descends = call.arg("descending") == true || call.arg("largest") == true;
  return wide_step(input.dtype, [=]<class T>(T) {
    const std::int64_t length = input.sizes.back(), kept = index_result.sizes.back();
    const Elements<T> x = load<T>(input);
    Elements<T> values(index_result.numel());
    Elements<std::int64_t> indices(values.size());
    Extents order(values.size() == 0 ? 0 : length);
    for (Eigen::Index start = 0; start < values.size(); start += kept) {
      const T* line = x.data() + start / kept * length;
      // NaN counts as larger than any number.
      const auto is_less = [&](std::int64_t a, std::int64_t b) {
        return line[a] < line[b] || (std::isnan(line[b]) && !std::isnan(line[a]));
      };
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + kept, order.end(), [&](std::int64_t a, std::int64_t b) {
        return is_less(a, b) ? !descends : is_less(b, a) ? descends : a < b;
      });
      for (std::int64_t i = 0; i < kept; ++i) values[start + i] = line[indices[start + i] = order[i]];
    }
    if (value_result) store(values, *value_result);
    store(indices, index_result);
  });
}

/// An element near the edge of a bin must fall where ATen puts it, so each step is rounded to the operand's dtype.
Step histogram(const KernelCall& call) {
  return [input = call.tensor(0), result = call.result(), least = *call.arg("min").number(),
          most = *call.arg("max").number()]() -> Status {
    const Reals x = load<double>(input);
    const auto step = [&](double value) { return input.dtype == DType::f32 ? rounded(value, DType::f32) : value; };
    double low = least, high = most;
    // Equal bounds stand for the range of the data.
    if (low == high && x.size() > 0) {
      low = x.minCoeff<Eigen::PropagateNaN>();
      high = x.maxCoeff<Eigen::PropagateNaN>();
    }
    const double margin = low == high ? 1 : 0, bins = static_cast<double>(result.numel());
    low = step(low - margin);
    high = step(high + margin);
    if (!std::isfinite(low) || !std::isfinite(high) || low > high)
      return invalid("[{}, {}] is not a finite range", low, high);
    Reals counts(result.numel());
    for (const double value : x) {
      if (!(value >= low && value <= high)) continue;
      const double bin = step(step(step(value - low) * bins) / step(high - low));
      ++counts[static_cast<Eigen::Index>(bin < bins ? bin : bins - 1)];
    }
    store(counts, result);
    return {};
  };
}

}  // namespace

void add_reference_sorting(KernelTable& table) {
  table["sort"] = table["argsort"] = table["topk"] = sort_lines;
  table["histc"] = histogram;
}

}  // namespace weft::inline v1::detail
