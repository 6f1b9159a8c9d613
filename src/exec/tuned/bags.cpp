// The sums and means of `embedding_bag`, in f32.
#include "weft/detail/ops/bags.hpp"

#include "exec/kernel/indices.hpp"
#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// Each row is one bag. The views are the result, the table, the indices, the offsets and, if there are any, the
/// factors.
struct Bags {
  Status operator()(const Rows& rows) const {
    const auto offset = [&](Index bag) {
      return bag < offset_count ? index_at(rows.data[3], has_i64_offsets, bag * offset_stride) : index_count;
    };
    for (Index bag = rows.first; bag < rows.first + rows.count; ++bag) {
      const Index start = offset(bag), end = offset(bag + 1);
      if (start < 0 || (bag == 0 && start != 0) || end < start || end > index_count)
        return invalid("the offsets must rise from 0 to at most {}", index_count);
      if (bag + 1 == bag_count && end != index_count)
        return invalid("the last offset is {}, but there are {} indices", end, index_count);
      WEFT_TRY(add(rows, start, end, rows.at(0) + (bag - rows.first) * result_stride));
    }
    return {};
  }

  Status add(const Rows& rows, Index start, Index end, float* sum) const {
    std::fill_n(sum, width, 0.0F);
    std::array<ScaledRow, 32> block;
    Index terms = 0;
    for (Index i = start; i < end;) {
      std::size_t count = 0;
      for (; i < end && count < block.size(); ++i) {
        const Index row = index_at(rows.data[2], has_i64_indices, i * index_stride);
        if (row < 0 || row >= table_rows) return index_out_of_range(row, table_rows);
        if (row == padding) continue;
        block[count] = {rows.at(1) + row * table_stride, has_factors ? rows.at(4)[i * factor_stride] : 1};
        __builtin_prefetch(block[count++].row);
      }
      rows.worker.kernels.add_rows({block.data(), count}, width, sum);
      terms += static_cast<Index>(count);
    }
    const AnyMatrix total{sum, 0, 1};
    auto divisor = static_cast<float>(terms);
    if (averages && terms > 1)
      rows.worker.kernels.map({Formula::div, false, 1, width, total, {total, AnyMatrix{&divisor}}});
    return {};
  }

  Index bag_count, width, table_rows, index_count, offset_count, padding;
  Index result_stride, table_stride, index_stride, offset_stride, factor_stride;
  bool has_i64_indices, has_i64_offsets, has_factors, averages;
};

bool lower_bags(Lowering& lowering, const KernelCall& call) {
  const View &result = call.result(), table = call.tensor(0), indices = call.tensor(1), offsets = call.tensor(2);
  const std::optional<View> factors = call.view(call.arg("per_sample_weights"));
  const std::optional<Size> padding = padding_row(call.op, call.arg("padding_idx"), table.sizes[0]);
  const BagMode mode = bag_mode(call.arg("mode"));
  const auto has_rows = [](const View& view) {
    return view.dtype == DType::f32 && matrix_of<float>(view).column_stride == 1;
  };
  if (call.results.size() > 1 || mode == BagMode::max || !has_rows(table) || !has_rows(result) || table.numel() == 0 ||
      !is_index(indices) || !is_index(offsets) || indices.rank() != 1 || indices.numel() == 0 ||
      (factors && factors->dtype != DType::f32) ||
      (padding && (padding->constant() < 0 || padding->constant() >= table.sizes[0])))
    return false;
  const Bags bags{result.sizes[0],
                  result.sizes[1],
                  table.sizes[0],
                  indices.numel(),
                  offsets.numel(),
                  padding ? padding->constant() : -1,
                  result.strides[0],
                  table.strides[0],
                  indices.strides[0],
                  offsets.strides[0],
                  factors ? factors->strides[0] : 0,
                  indices.dtype == DType::i64,
                  offsets.dtype == DType::i64,
                  factors.has_value(),
                  mode == BagMode::mean};
  std::vector<View> views{result, table, indices, offsets};
  if (factors) views.push_back(*factors);
  for (View& view : std::span(views).subspan(1)) view = view.unsqueezed(0).narrowed(0, 0, bags.bag_count);
  lowering.add({std::move(views), 1, bags, 0.4 * static_cast<double>(bags.index_count * bags.width)});
  return true;
}

}  // namespace

void add_tuned_bags(LowerTable& table) {
  table["embedding_bag"] = table["_embedding_bag"] = table["_embedding_bag_forward_only"] = lower_bags;
}

}  // namespace weft::inline v1::detail
