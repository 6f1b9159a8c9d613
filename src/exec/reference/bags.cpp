// The kernel for `embedding_bag`. It reads only the rows that are looked up, so its cost does not grow with the table.
#include "weft/detail/ops/bags.hpp"

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

Status check_bag_offsets(const Elements<std::int64_t>& offsets, std::int64_t count, bool includes_last) {
  if (offsets.size() == 0) return {};
  const std::int64_t last = offsets[offsets.size() - 1];
  if (offsets[0] != 0 || !std::ranges::is_sorted(offsets) || last > count)
    return invalid("the offsets must rise from 0 to at most {}", count);
  // ATen's kernels disagree on whether the indices after such an offset belong to the last bag.
  return includes_last && last != count ? invalid("the last offset is {}, but there are {} indices", last, count)
                                        : Status();
}

/// Returns the index that adds nothing to its bag, or none.
std::optional<std::int64_t> padding_index(const KernelCall& call) {
  const std::optional<Size> row = padding_row(call.op, call.arg("padding_idx"), call.tensor(0).sizes[0]);
  return row ? std::optional(row->constant()) : std::nullopt;
}

Step embedding_bag(const KernelCall& call) {
  const auto has_elements = [](const View& view) { return view.numel() > 0; };
  if (std::ranges::any_of(std::span(call.results).subspan(1), has_elements)) return nullptr;
  return [weight = call.tensor(0), index_view = call.tensor(1), offset_view = call.tensor(2), result = call.result(),
          factor_view = call.view(call.arg("per_sample_weights")), mode = bag_mode(call.arg("mode")),
          includes_last = call.arg("include_last_offset") == true, padding = padding_index(call)]() -> Status {
    const Elements<std::int64_t> indices = load<std::int64_t>(index_view), offsets = load<std::int64_t>(offset_view);
    WEFT_TRY(check_bag_offsets(offsets, indices.size(), includes_last));
    const Reals factors = factor_view ? load<double>(*factor_view) : Reals();
    const std::int64_t rows = weight.sizes[0], width = weight.sizes[1];
    if (padding && (*padding < 0 || *padding >= rows)) return invalid("padding_idx is out of range for size {}", rows);
    Reals bags(result.numel());
    for (std::int64_t bag = 0; bag < result.sizes[0]; ++bag) {
      auto total = bags.segment(bag * width, width);
      const std::int64_t end = bag + 1 < offsets.size() ? offsets[bag + 1] : indices.size();
      std::int64_t count = 0;
      for (std::int64_t i = offsets[bag]; i < end; ++i) {
        if (indices[i] < 0 || indices[i] >= rows)
          return invalid("the index {} is out of range for size {}", indices[i], rows);
        if (indices[i] == padding) continue;
        const Reals row = load<double>(weight.narrowed(0, indices[i], 1));
        // As in ATen, a NaN is the maximum only if it comes first in its bag.
        for (std::int64_t j = 0; mode == BagMode::max && j < width; ++j)
          total[j] = count == 0 || row[j] > total[j] ? row[j] : total[j];
        if (mode != BagMode::max) total += row * (factor_view ? factors[i] : 1.0);
        ++count;
      }
      if (mode == BagMode::mean && count > 0) total /= static_cast<double>(count);
    }
    store(bags, result);
    return {};
  };
}

}  // namespace

void add_reference_bags(KernelTable& table) {
  table["embedding_bag"] = table["_embedding_bag"] = table["_embedding_bag_forward_only"] = embedding_bag;
}

}  // namespace weft::inline v1::detail
