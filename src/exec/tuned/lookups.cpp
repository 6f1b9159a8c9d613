// All lookups share one kernel, which moves elements between the table and the dense tensor.
#include "exec/kernel/lookups.hpp"

#include <cstring>

#include "exec/kernel/indices.hpp"
#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

class Lookup {
 public:
  /// The views are the destination, the source and the indices.
  Lookup(const LookupCall& call, const std::vector<View>& views)
      : kind_(call.kind),
        factor_(call.factor),
        n_(views[0].sizes.back()),
        size_(item_size(call.table.dtype)),
        table_view_(kind_ == Kind::read ? 1 : 0),
        dense_(matrix_of<std::byte>(views[1 - table_view_])),
        table_(matrix_of<std::byte>(views[table_view_])),
        counts_from_end_(call.counts_from_end) {
    for (std::size_t k = 0; k < call.indices.size(); ++k) {
      const View& view = views[2 + k];
      const std::int64_t dim = call.indices[k].dim;
      axes_.push_back({view.strides.end()[-2], view.strides.back(), call.table.sizes[dim], call.table.strides[dim],
                       view.dtype == DType::i64});
      varies_by_row_ |= axes_[k].row_stride != 0;
      moves_rows_ &= axes_[k].column_stride == 0;
    }
    moves_rows_ &= dense_.column_stride == 1 && table_.column_stride == 1;
  }

  Status operator()(const Rows& rows) const {
    if (moves_rows_) return move_rows(rows);
    if (size_ <= 2) return size_ == 1 ? move_elements<1>(rows) : move_elements<2>(rows);
    return size_ == 4 ? move_elements<4>(rows) : move_elements<8>(rows);
  }

 private:
  using Kind = LookupCall::Kind;

  struct Axis {
    /// The strides of the index, and the size and the stride of the table's dimension.
    Index row_stride, column_stride, size, stride;
    bool is_i64;
  };

  /// Finds the offsets in the table for consecutive elements along `direction`, starting at element (i, j).
  Status find(const Rows& rows, Index i, Index j, Index Axis::* direction, std::span<Index> offsets) const {
    std::ranges::fill(offsets, 0);
    for (std::size_t k = 0; k < axes_.size(); ++k) {
      const Axis axis = axes_[k];
      Index at = i * axis.row_stride + j * axis.column_stride;
      for (Index& offset : offsets) {
        const Index given = index_at(rows.data[2 + k], axis.is_i64, at);
        const Index position = given < 0 && counts_from_end_ ? given + axis.size : given;
        if (position < 0 || position >= axis.size) return index_out_of_range(given, axis.size);
        offset += position * axis.stride;
        at += axis.*direction;
      }
    }
    return {};
  }

  /// All rows of a block are prefetched first, so that the cache misses in a large table overlap.
  Status move_rows(const Rows& rows) const {
    std::array<Index, 32> offsets;
    for (Index top = 0; top < rows.count; top += std::ssize(offsets)) {
      const Index count = std::min(std::ssize(offsets), rows.count - top);
      WEFT_TRY(find(rows, top, 0, &Axis::row_stride, std::span(offsets).first(count)));
      const auto entry = [&](Index i) {
        return rows.data[table_view_] + ((top + i) * table_.row_stride + offsets[i]) * size_;
      };
      for (Index i = 0; i < count; ++i) {
        for (Index line = 0; line < std::min<Index>(n_ * size_, 256); line += 64) __builtin_prefetch(entry(i) + line);
      }
      for (Index i = 0; i < count; ++i) {
        std::byte* const dense = rows.data[1 - table_view_] + (top + i) * dense_.row_stride * size_;
        const ScaledRow term{reinterpret_cast<const float*>(dense), factor_};
        if (kind_ == Kind::read) std::memcpy(dense, entry(i), n_ * size_);
        if (kind_ == Kind::write) std::memcpy(entry(i), dense, n_ * size_);
        if (kind_ == Kind::add) rows.worker.kernels.add_rows({&term, 1}, n_, reinterpret_cast<float*>(entry(i)));
      }
    }
    return {};
  }

  template <Index Size>
  Status move_elements(const Rows& rows) const {
    std::array<Index, 512> offsets;
    const Index step = dense_.column_stride * Size;
    // If all rows have the same offsets and fit in one block, the offsets are found once.
    const bool reuses_offsets = !varies_by_row_ && n_ <= std::ssize(offsets);
    for (Index i = 0; i < rows.count; ++i) {
      for (Index left = 0; left < n_; left += std::ssize(offsets)) {
        const Index count = std::min(std::ssize(offsets), n_ - left);
        if (i == 0 || !reuses_offsets) {
          WEFT_TRY(find(rows, i, left, &Axis::column_stride, std::span(offsets).first(count)));
          for (Index j = 0; j < count; ++j) offsets[j] += (left + j) * table_.column_stride;
        }
        std::byte* const dense = rows.data[1 - table_view_] + i * dense_.row_stride * Size + left * step;
        std::byte* const table = rows.data[table_view_] + i * table_.row_stride * Size;
        if (kind_ == Kind::read) {
          for (Index j = 0; j < count; ++j) std::memcpy(dense + j * step, table + offsets[j] * Size, Size);
        } else if (kind_ == Kind::write) {
          for (Index j = 0; j < count; ++j) std::memcpy(table + offsets[j] * Size, dense + j * step, Size);
        } else {
          for (Index j = 0; j < count; ++j)
            reinterpret_cast<float*>(table)[offsets[j]] += factor_ * *reinterpret_cast<float*>(dense + j * step);
        }
      }
    }
    return {};
  }

  Kind kind_;
  float factor_;
  Index n_, size_;
  std::size_t table_view_;
  cpu::Matrix<std::byte> dense_, table_;
  std::vector<Axis> axes_;
  bool counts_from_end_, varies_by_row_ = false, moves_rows_ = true;
};

bool lower_lookup(Lowering& lowering, const KernelCall& whole) {
  const std::optional<LookupCall> described = (*find_by_op(lookups(), whole.op))(whole);
  if (!described || !described->dense.storage) return false;
  const LookupCall& call = *described;
  const bool reads = call.kind == LookupCall::Kind::read;
  const View &table = call.table, &spread = call.spread;
  const bool has_dtype = is_computable(table.dtype) && call.dense.dtype == table.dtype &&
                         (call.kind != LookupCall::Kind::add || table.dtype == DType::f32);
  if (!has_dtype || table.numel() == 0 || spread.numel() == 0 || call.indices.size() + 2 > max_task_views) return false;
  if (!reads && (!has_distinct_elements(table) || (call.source && !lowering.copy(*call.source, table)))) return false;
  std::vector<View> views{spread, call.dense};
  for (const LookupIndex& index : call.indices) views.push_back(index.positions);
  for (std::size_t v = 1; v < views.size(); ++v) {
    if (!views[v].broadcasts_to(spread.sizes) || (v > 1 && !is_index(views[v])) ||
        (!reads && views[v].storage == table.storage))
      return false;
    views[v] = views[v].broadcast_to(spread.sizes);
  }
  if (reads) std::swap(views[0], views[1]);
  // Writes keep their order, since several may go to one element.
  if (simplify_dimensions(views, spread.rank(), reads) == 1) {
    for (View& view : views) view = view.unsqueezed(0);
  }
  Task task{.views = views,
            .outer = views[0].rank() - 1,
            .kernel = Lookup(call, views),
            .nanoseconds = 0.4 * static_cast<double>(spread.numel()),
            .overwrites = !reads};
  if (!reads) task.least_rows = task.rows();
  // The task's view of the table must cover every element that a row may touch.
  for (const LookupIndex& index : call.indices) {
    task.views[reads ? 1 : 0].sizes.push_back(table.sizes[index.dim]);
    task.views[reads ? 1 : 0].strides.push_back(table.strides[index.dim]);
  }
  lowering.add(std::move(task));
  return true;
}

}  // namespace

void add_tuned_lookups(LowerTable& table) {
  for (const auto& [name, describe] : lookups()) table[name] = lower_lookup;
}

}  // namespace weft::inline v1::detail
