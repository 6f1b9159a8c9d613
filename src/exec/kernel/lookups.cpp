#include "exec/kernel/lookups.hpp"

namespace weft::inline v1::detail {
namespace {

/// Selects `table[indices]`. The indices' broadcast shape replaces the indexed dimensions if those are adjacent, and
/// otherwise comes first.
std::optional<LookupCall> select_by_indices(LookupCall call) {
  std::vector<LookupIndex>& indices = call.indices;
  if (indices.empty() || indices.back().dim >= call.table.rank()) return std::nullopt;
  View& spread = call.spread = call.table;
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
  if (call.kind == LookupCall::Kind::read && spread.sizes != call.dense.sizes) return std::nullopt;
  return call;
}

/// Selects as `gather` and `scatter` do: each element of the index stands for the element of the table with the same
/// coordinates, except that its value is the coordinate along the indexed dimension.
std::optional<LookupCall> select_along(LookupCall call) {
  const View& positions = call.indices[0].positions;
  const std::int64_t dim = call.indices[0].dim, rank = call.table.rank();
  if (rank == 0 || positions.rank() != rank || call.dense.rank() != rank) return std::nullopt;
  for (std::int64_t d = 0; d < rank; ++d) {
    if (positions.sizes[d] > call.dense.sizes[d] || (d != dim && positions.sizes[d] > call.table.sizes[d]))
      return std::nullopt;
  }
  call.spread = call.table;
  call.spread.strides[dim] = 0;
  call.spread.sizes = call.dense.sizes = positions.sizes;
  return call;
}

std::vector<LookupIndex> listed_indices(const KernelCall& call) {
  std::vector<LookupIndex> indices;
  for (std::int64_t dim = 0; const Arg& item : call.args[1].items()) {
    if (const std::optional<View> positions = call.view(item)) indices.push_back({*positions, dim});
    ++dim;
  }
  return indices;
}

/// Returns the index of an op whose arguments are `self`, `dim` and `index`. An index without dimensions counts as a
/// list of one position.
std::vector<LookupIndex> index_along_dim(const KernelCall& call) {
  const View positions = call.tensor(2);
  return {{positions.rank() == 0 ? positions.unsqueezed(0) : positions, *call.args[1].get<std::int64_t>()}};
}

LookupCall as_update(const KernelCall& call, LookupCall update, bool adds) {
  update.kind = adds ? LookupCall::Kind::add : LookupCall::Kind::write;
  update.factor = static_cast<float>(call.arg("alpha").number().value_or(1));
  if (!call.op.params[0].written) update.source = call.tensor(0);
  return update;
}

}  // namespace

const std::map<std::string, DescribeLookup, std::less<>>& lookups() {
  static const auto all = [] {
    std::map<std::string, DescribeLookup, std::less<>> table;
    table["embedding"] = [](const KernelCall& call) {
      return select_by_indices({call.tensor(0), call.result(), {{call.tensor(1), 0}}});
    };
    table["index"] = table["_unsafe_index"] = [](const KernelCall& call) {
      return select_by_indices({call.tensor(0), call.result(), listed_indices(call), true});
    };
    table["index_select"] = [](const KernelCall& call) {
      return select_by_indices({call.tensor(0), call.result(), index_along_dim(call)});
    };
    table["gather"] = [](const KernelCall& call) {
      return select_along({call.tensor(0), call.result(), index_along_dim(call)});
    };
    table["index_put"] = table["_unsafe_index_put"] = [](const KernelCall& call) {
      return select_by_indices(
          as_update(call, {call.result(), call.tensor(2), listed_indices(call), true}, call.arg("accumulate") == true));
    };
    table["index_copy"] = table["index_add"] = [](const KernelCall& call) {
      return select_by_indices(as_update(call, {call.result(), call.tensor(3), index_along_dim(call)},
                                         call.op.param_index("alpha").has_value()));
    };
    table["scatter"] = table["scatter_add"] = [](const KernelCall& call) {
      const View number = View{nullptr, call.result().dtype}.broadcast_to(call.tensor(2).sizes);
      return select_along(as_update(call,
                                    {call.result(), call.view(call.args[3]).value_or(number), index_along_dim(call)},
                                    kernel_name(call.op) == "scatter_add"));
    };
    return table;
  }();
  return all;
}

}  // namespace weft::inline v1::detail
