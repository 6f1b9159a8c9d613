// The ops that read at positions given by index tensors. All but `embedding_bag` share one kernel, which sees the
// result, the table and each index with the result's sizes. The table has stride 0 along the dimensions that come from
// the indices, and each index has stride 0 along the others.
#include <cstring>

#include "exec/tuned/tuned.hpp"
#include "weft/detail/ops/bags.hpp"

namespace weft::inline v1::detail {
namespace {

bool is_index(const View& view) { return view.dtype == DType::i64 || view.dtype == DType::i32; }

Index index_at(const std::byte* data, bool is_i64, Index offset) {
  return is_i64 ? reinterpret_cast<const std::int64_t*>(data)[offset]
                : reinterpret_cast<const std::int32_t*>(data)[offset];
}

Error out_of_range(Index index, Index size) { return invalid("the index {} is out of range for size {}", index, size); }

/// An index tensor, and the dimension of the table that it gives positions in.
struct LookupIndex {
  View positions;
  std::int64_t dim;
};

class Lookup {
 public:
  /// The views are the result, the table and the indices.
  Lookup(const std::vector<View>& views, const View& table, std::span<const LookupIndex> indices, bool counts_from_end)
      : n_(views[0].sizes.back()),
        size_(item_size(table.dtype)),
        result_(matrix_of<std::byte>(views[0])),
        table_(matrix_of<std::byte>(views[1])),
        counts_from_end_(counts_from_end) {
    for (std::size_t k = 0; k < indices.size(); ++k) {
      const View& view = views[2 + k];
      axes_.push_back({view.strides.end()[-2], view.strides.back(), table.sizes[indices[k].dim],
                       table.strides[indices[k].dim], view.dtype == DType::i64});
      varies_by_row_ |= axes_[k].row_stride != 0;
      copies_rows_ &= axes_[k].column_stride == 0;
    }
    copies_rows_ &= result_.column_stride == 1 && table_.column_stride == 1;
  }

  Status operator()(const Rows& rows) const {
    if (!copies_rows_)
      return size_ == 1   ? elements<1>(rows)
             : size_ == 2 ? elements<2>(rows)
             : size_ == 4 ? elements<4>(rows)
                          : elements<8>(rows);
    // All addresses of a block are prefetched first, so that the cache misses in a large table overlap.
    for (Index top = 0; top < rows.count; top += block) {
      const Index count = std::min(block, rows.count - top);
      std::array<Index, block> offsets;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      WEFT_TRY(find(rows, top, 0, &Axis::row_stride, {offsets.data(), static_cast<std::size_t>(count)}));
      const auto source = [&](Index i) { return rows.data[1] + ((top + i) * table_.row_stride + offsets[i]) * size_; };
      for (Index i = 0; i < count; ++i) __builtin_prefetch(source(i));
      for (Index i = 0; i < count; ++i)
        std::memcpy(rows.data[0] + (top + i) * result_.row_stride * size_, source(i), n_ * size_);
    }
    return {};
  }

 private:
  struct Axis {
    /// The strides of the index, and the size and the stride of the table's dimension.
    Index row_stride, column_stride, size, stride;
    bool is_i64;
  };

  static constexpr Index block = 64;

  /// Finds the offsets in the table for consecutive elements along `direction`, starting at element (i, j).
  Status find(const Rows& rows, Index i, Index j, Index Axis::* direction, std::span<Index> offsets) const {
    std::ranges::fill(offsets, 0);
    for (std::size_t k = 0; k < axes_.size(); ++k) {
      const Axis axis = axes_[k];
      Index at = i * axis.row_stride + j * axis.column_stride;
      for (Index& offset : offsets) {
        const Index given = index_at(rows.data[2 + k], axis.is_i64, at);
        const Index position = given < 0 && counts_from_end_ ? given + axis.size : given;
        if (position < 0 || position >= axis.size) return out_of_range(given, axis.size);
        offset += position * axis.stride;
        at += axis.*direction;
      }
    }
    return {};
  }

  template <Index Size>
  Status elements(const Rows& rows) const {
    constexpr Index most = 8 * block;
    std::array<Index, most> offsets;
    const Index step = result_.column_stride * Size;
    for (Index left = 0; left < n_; left += most) {
      const Index count = std::min(most, n_ - left);
      for (Index i = 0; i < rows.count; ++i) {
        if (i == 0 || varies_by_row_) {
          WEFT_TRY(find(rows, i, left, &Axis::column_stride, {offsets.data(), static_cast<std::size_t>(count)}));
          for (Index j = 0; j < count; ++j) offsets[j] += (left + j) * table_.column_stride;
        }
        std::byte* const to = rows.data[0] + i * result_.row_stride * Size + left * step;
        const std::byte* const from = rows.data[1] + i * table_.row_stride * Size;
        for (Index j = 0; j < count; ++j) std::memcpy(to + j * step, from + offsets[j] * Size, Size);
      }
    }
    return {};
  }

  Index n_, size_;
  cpu::Matrix<std::byte> result_, table_;
  std::vector<Axis> axes_;
  bool counts_from_end_, varies_by_row_ = false, copies_rows_ = true;
};

/// `spread` is the table with the result's sizes, and the indices broadcast to those sizes.
bool add_lookup(Lowering& lowering, const View& result, const View& table, const View& spread,
                std::span<const LookupIndex> indices, bool counts_from_end) {
  if (!is_computable(table.dtype) || table.numel() == 0 || indices.size() + 2 > max_task_views) return false;
  std::vector<View> views{result, spread};
  for (const LookupIndex& index : indices) {
    if (!is_index(index.positions) || !index.positions.broadcasts_to(result.sizes)) return false;
    views.push_back(index.positions.broadcast_to(result.sizes));
  }
  if (simplify_dimensions(views, result.rank()) == 1) {
    for (View& view : views) view = view.unsqueezed(0);
  }
  const Lookup kernel(views, table, indices, counts_from_end);
  const std::int64_t outer = views[0].rank() - 1;
  // The task's view of the table must cover every element that a row may read.
  for (const LookupIndex& index : indices) {
    views[1].sizes.push_back(table.sizes[index.dim]);
    views[1].strides.push_back(table.strides[index.dim]);
  }
  lowering.add({std::move(views), outer, kernel, 0.4 * static_cast<double>(result.numel())});
  return true;
}

/// Adds `table[indices]`. The indices' broadcast shape replaces the indexed dimensions if those are adjacent, and
/// otherwise comes first.
bool add_indexing(Lowering& lowering, const View& result, const View& table, std::vector<LookupIndex> indices,
                  bool counts_from_end) {
  if (indices.empty() || indices.back().dim >= table.rank()) return false;
  View spread = table;
  for (auto index = indices.rbegin(); index != indices.rend(); ++index) spread.erase_dimension(index->dim);
  const std::int64_t place = indices.back().dim - indices[0].dim + 1 == std::ssize(indices) ? indices[0].dim : 0;
  const std::int64_t trailing = spread.rank() - place;
  if (spread.rank() > result.rank()) return false;
  while (spread.rank() < result.rank()) spread = spread.unsqueezed(place);
  for (LookupIndex& index : indices) {
    for (std::int64_t d = 0; d < trailing; ++d) index.positions = index.positions.unsqueezed(index.positions.rank());
  }
  return add_lookup(lowering, result, table, spread.broadcast_to(result.sizes), indices, counts_from_end);
}

bool lower_index(Lowering& lowering, const KernelCall& call) {
  std::vector<LookupIndex> indices;
  for (std::int64_t dim = 0; const Arg& item : call.args[1].items()) {
    if (const std::optional<View> positions = call.view(item)) indices.push_back({*positions, dim});
    ++dim;
  }
  return add_indexing(lowering, call.result(), call.tensor(0), std::move(indices), true);
}

bool lower_index_select(Lowering& lowering, const KernelCall& call) {
  return add_indexing(lowering, call.result(), call.tensor(0), {{call.tensor(2), *call.args[1].get<std::int64_t>()}},
                      false);
}

bool lower_embedding(Lowering& lowering, const KernelCall& call) {
  return add_indexing(lowering, call.result(), call.tensor(0), {{call.tensor(1), 0}}, false);
}

bool lower_gather(Lowering& lowering, const KernelCall& call) {
  const View table = call.tensor(0);
  const LookupIndex index{call.tensor(2), *call.args[1].get<std::int64_t>()};
  bool fits = table.rank() > 0 && index.positions.rank() == table.rank();
  for (std::int64_t d = 0; fits && d < table.rank(); ++d)
    fits = d == index.dim || index.positions.sizes[d] <= table.sizes[d];
  if (!fits) return false;
  View spread = reduced(table, {index.dim});
  spread.sizes = call.result().sizes;
  return add_lookup(lowering, call.result(), table, spread, {&index, 1}, false);
}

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
        if (row < 0 || row >= table_rows) return out_of_range(row, table_rows);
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
      indices.rank() != 1 || indices.numel() == 0 || (factors && factors->dtype != DType::f32) ||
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

void add_tuned_lookups(LowerTable& table) {
  table["embedding"] = lower_embedding;
  table["index"] = table["_unsafe_index"] = lower_index;
  table["index_select"] = lower_index_select;
  table["gather"] = lower_gather;
  table["embedding_bag"] = table["_embedding_bag"] = table["_embedding_bag_forward_only"] = lower_bags;
}

}  // namespace weft::inline v1::detail
