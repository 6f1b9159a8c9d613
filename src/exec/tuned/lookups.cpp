// The ops that read or write a table at positions given by index tensors. They share one kernel, which moves elements
// between the table and a dense tensor, and sees both and each index with the dense tensor's sizes. The table has
// stride 0 along the dimensions that come from the indices, and each index has stride 0 along the others.
#include <cstring>

#include "exec/kernel/indices.hpp"
#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// An index tensor, and the dimension of the table that it gives positions in.
struct LookupIndex {
  View positions;
  std::int64_t dim;
};

struct LookupCall {
  enum class Kind { read, write, add };

  View table, dense;
  std::vector<LookupIndex> indices;
  bool counts_from_end = false;
  Kind kind = Kind::read;
  /// What the dense tensor is multiplied by before it is added.
  float factor = 1;
};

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

/// `spread` is the table with the sizes of the selected elements, to which the dense tensor and the indices broadcast.
bool add_lookup(Lowering& lowering, const LookupCall& call, const View& spread) {
  const bool reads = call.kind == LookupCall::Kind::read;
  const View& table = call.table;
  const bool has_dtype = is_computable(table.dtype) && call.dense.dtype == table.dtype &&
                         (call.kind != LookupCall::Kind::add || table.dtype == DType::f32);
  if (!has_dtype || table.numel() == 0 || spread.numel() == 0 || call.indices.size() + 2 > max_task_views) return false;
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

/// Selects `table[indices]`. The indices' broadcast shape replaces the indexed dimensions if those are adjacent, and
/// otherwise comes first.
bool add_indexing(Lowering& lowering, LookupCall call) {
  std::vector<LookupIndex>& indices = call.indices;
  if (indices.empty() || indices.back().dim >= call.table.rank()) return false;
  View spread = call.table;
  Extents common;
  for (auto index = indices.rbegin(); index != indices.rend(); ++index) {
    spread.erase_dimension(index->dim);
    const Extents& sizes = index->positions.sizes;
    if (common.size() < sizes.size()) common.insert(common.begin(), sizes.size() - common.size(), 1);
    for (std::ptrdiff_t d = -1; d >= -std::ssize(sizes); --d) {
      if (common.end()[d] == 1) common.end()[d] = sizes.end()[d];
    }
  }
  std::int64_t place = indices.back().dim - indices[0].dim + 1 == std::ssize(indices) ? indices[0].dim : 0;
  for (LookupIndex& index : indices) {
    for (std::int64_t d = place; d < spread.rank(); ++d)
      index.positions = index.positions.unsqueezed(index.positions.rank());
  }
  for (const std::int64_t size : common) {
    spread = spread.unsqueezed(place).narrowed(place, 0, size);
    ++place;
  }
  return (call.kind != LookupCall::Kind::read || spread.sizes == call.dense.sizes) &&
         add_lookup(lowering, call, spread);
}

/// Selects as `gather` and `scatter` do: each element of the index stands for the element of the table with the same
/// coordinates, except that its value is the coordinate along the indexed dimension.
bool add_along(Lowering& lowering, LookupCall call) {
  const View& positions = call.indices[0].positions;
  const std::int64_t dim = call.indices[0].dim, rank = call.table.rank();
  if (rank == 0 || positions.rank() != rank || call.dense.rank() != rank) return false;
  for (std::int64_t d = 0; d < rank; ++d) {
    if (positions.sizes[d] > call.dense.sizes[d] || (d != dim && positions.sizes[d] > call.table.sizes[d]))
      return false;
  }
  View spread = reduced(call.table, {dim});
  spread.sizes = call.dense.sizes = positions.sizes;
  return add_lookup(lowering, call, spread);
}

std::vector<LookupIndex> listed_indices(const KernelCall& call) {
  std::vector<LookupIndex> indices;
  for (std::int64_t dim = 0; const Arg& item : call.args[1].items()) {
    if (const std::optional<View> positions = call.view(item)) indices.push_back({*positions, dim});
    ++dim;
  }
  return indices;
}

/// Returns the index of an op whose arguments are `self`, `dim` and `index`.
std::vector<LookupIndex> index_along_dim(const KernelCall& call) {
  return {{call.tensor(2), *call.args[1].get<std::int64_t>()}};
}

/// A functional op first copies `self` to its result, and updates the copy.
bool add_update(Lowering& lowering, const KernelCall& call, bool (*select)(Lowering&, LookupCall), LookupCall update,
                bool adds) {
  update.kind = adds ? LookupCall::Kind::add : LookupCall::Kind::write;
  update.factor = static_cast<float>(call.arg("alpha").number().value_or(1));
  if (!has_distinct_elements(call.result())) return false;
  return (call.op.params[0].written || lowering.copy(call.tensor(0), call.result())) &&
         select(lowering, std::move(update));
}

}  // namespace

void add_tuned_lookups(LowerTable& table) {
  table["embedding"] = [](Lowering& lowering, const KernelCall& call) {
    return add_indexing(lowering, {call.tensor(0), call.result(), {{call.tensor(1), 0}}});
  };
  table["index"] = table["_unsafe_index"] = [](Lowering& lowering, const KernelCall& call) {
    return add_indexing(lowering, {call.tensor(0), call.result(), listed_indices(call), true});
  };
  table["index_select"] = [](Lowering& lowering, const KernelCall& call) {
    return add_indexing(lowering, {call.tensor(0), call.result(), index_along_dim(call)});
  };
  table["gather"] = [](Lowering& lowering, const KernelCall& call) {
    return add_along(lowering, {call.tensor(0), call.result(), index_along_dim(call)});
  };
  table["index_put"] = table["_unsafe_index_put"] = [](Lowering& lowering, const KernelCall& call) {
    return add_update(lowering, call, add_indexing, {call.result(), call.tensor(2), listed_indices(call), true},
                      call.arg("accumulate") == true);
  };
  table["index_copy"] = table["index_add"] = [](Lowering& lowering, const KernelCall& call) {
    return add_update(lowering, call, add_indexing, {call.result(), call.tensor(3), index_along_dim(call)},
                      call.op.param_index("alpha").has_value());
  };
  table["scatter"] = table["scatter_add"] = [](Lowering& lowering, const KernelCall& call) {
    const std::optional<View> source = call.view(call.args[3]);
    return source && add_update(lowering, call, add_along, {call.result(), *source, index_along_dim(call)},
                                kernel_name(call.op) == "scatter_add");
  };
}

}  // namespace weft::inline v1::detail
