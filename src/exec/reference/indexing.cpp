// Kernels that read or write at positions given by an index tensor. They access only the selected elements, so the cost
// of an update in place depends on how much it writes, and not on the size of its target.
#include <cstring>

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// The offset of each element of a tensor, in row-major order.
Extents offsets_of(const Extents& sizes, const Extents& strides) {
  Extents offsets{0};
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    Extents longer;
    longer.reserve(offsets.size() * sizes[d]);
    for (const std::int64_t offset : offsets) {
      for (std::int64_t i = 0; i < sizes[d]; ++i) longer.push_back(offset + i * strides[d]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

/// Positions along one dimension of the indexed tensor.
struct IndexTensor {
  std::int64_t dim;
  Extents sizes;
  Elements<std::int64_t> positions;
};

IndexTensor load_index(std::int64_t dim, const View& view) { return {dim, view.sizes, load<std::int64_t>(view)}; }

/// Selected elements of a tensor: the shape of the selection, and each element's offset in row-major order.
struct Selection {
  Extents sizes, offsets;

  /// Moves each offset to the position that `index` gives along its dimension of `self`. The index broadcasts to the
  /// selection's dimensions before `end`.
  Status add(const IndexTensor& index, const View& self, std::size_t end, bool counts_from_end) {
    Extents sizes_before(sizes.begin(), sizes.begin() + static_cast<std::ptrdiff_t>(end));
    Extents steps = View::row_major(nullptr, DType::i64, index.sizes).broadcast_to(sizes_before).strides;
    steps.resize(sizes.size());
    const Extents which = offsets_of(sizes, steps);
    const std::int64_t size = self.sizes[index.dim];
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      const std::int64_t given = index.positions[which[i]],
                         position = given < 0 && counts_from_end ? given + size : given;
      if (position < 0 || position >= size) return invalid("the index {} is out of range for size {}", given, size);
      offsets[i] += position * self.strides[index.dim];
    }
    return {};
  }
};

/// Loads the index tensors. A mask becomes the coordinates of its true elements, one index tensor for each dimension.
Result<Scratch<IndexTensor>> load_indices(const std::vector<std::optional<View>>& given, const View& self) {
  Scratch<IndexTensor> indices;
  std::int64_t dim = 0;
  for (const std::optional<View>& view : given) {
    const bool is_mask = view && (view->dtype == DType::boolean || view->dtype == DType::u8);
    const std::int64_t first = std::exchange(dim, dim + (is_mask ? view->rank() : 1));
    if (dim > self.rank()) return invalid("there are too many indices");
    if (view && !is_mask) indices.push_back(load_index(first, *view));
    if (!is_mask) continue;
    if (view->rank() == 0 || !std::equal(view->sizes.begin(), view->sizes.end(), self.sizes.begin() + first))
      return invalid("a mask does not match the dimensions that it indexes");
    const Elements<std::int64_t> mask = load<std::int64_t>(*view);
    const std::int64_t count = (mask != 0).count();
    for (std::int64_t d = 0; d < view->rank(); ++d) {
      Extents unit(view->sizes.size());
      unit[d] = 1;
      const Extents coordinates = offsets_of(view->sizes, unit);
      IndexTensor& index = indices.emplace_back(IndexTensor{first + d, {count}, Elements<std::int64_t>(count)});
      for (Eigen::Index i = 0, found = 0; i < mask.size(); ++i) {
        if (mask[i] != 0) index.positions[found++] = coordinates[i];
      }
    }
  }
  return indices;
}

/// Selects `self[indices]`. The indices' broadcast shape replaces the indexed dimensions if those dimensions are
/// adjacent, and otherwise comes first.
Result<Selection> select_by_indices(const View& self, const Scratch<IndexTensor>& indices, bool counts_from_end) {
  if (indices.empty()) return invalid("there is no index");
  Extents common;
  for (const IndexTensor& index : indices) {
    if (common.size() < index.sizes.size()) common.insert(common.begin(), index.sizes.size() - common.size(), 1);
    for (std::ptrdiff_t d = -1; d >= -std::ssize(index.sizes); --d) {
      if (common.end()[d] == 1) common.end()[d] = index.sizes.end()[d];
    }
    if (!View{.sizes = index.sizes}.broadcasts_to(common)) return invalid("the indices do not broadcast");
  }
  Extents sizes, strides;
  for (std::int64_t d = 0; d < self.rank(); ++d) {
    if (std::ranges::count(indices, d, &IndexTensor::dim) > 0) continue;
    sizes.push_back(self.sizes[d]);
    strides.push_back(self.strides[d]);
  }
  std::int64_t place = indices.back().dim - indices.front().dim + 1 == std::ssize(indices) ? indices.front().dim : 0;
  for (const std::int64_t size : common) {
    sizes.insert(sizes.begin() + place, size);
    strides.insert(strides.begin() + place++, 0);
  }
  Selection selection{sizes, offsets_of(sizes, strides)};
  for (const IndexTensor& index : indices) WEFT_TRY(selection.add(index, self, place, counts_from_end));
  return selection;
}

View with_a_dimension(const View& view) { return view.rank() == 0 ? view.unsqueezed(0) : view; }

/// Selects the elements that `gather` reads and `scatter` writes. Each element of `index` selects the element with the
/// same coordinates, except that the index's value is the coordinate along `dim`.
Result<Selection> select_along(const View& self, std::int64_t dim, const View& index) {
  bool fits = index.rank() == self.rank();
  for (std::int64_t d = 0; fits && d < self.rank(); ++d) fits = d == dim || index.sizes[d] <= self.sizes[d];
  if (!fits) return invalid("the index is larger than self, or has another rank");
  Extents strides = self.strides;
  strides[dim] = 0;
  Selection selection{index.sizes, offsets_of(index.sizes, strides)};
  WEFT_TRY(selection.add(load_index(dim, index), self, index.sizes.size(), false));
  return selection;
}

View element_at(const View& view, std::int64_t offset) {
  return {view.storage, view.dtype, {}, {}, view.offset + offset};
}

/// Sets the selected elements to `values`. If `factor` is not none, adds `factor * values` to the elements instead.
Status write_selection(const View& self, const Selection& selection, View values, const Arg& factor) {
  while (values.rank() > std::ssize(selection.sizes) && values.sizes[0] == 1) values.erase_dimension(0);
  if (!values.broadcasts_to(selection.sizes))
    return invalid("[{}] does not broadcast to [{}]", join(values.sizes), join(selection.sizes));
  if (!factor.is_none()) {
    with_wide_type(self.dtype, [&]<class T>(T) {
      const Elements<T> terms = load<T>(values.broadcast_to(selection.sizes));
      for (Eigen::Index i = 0; i < terms.size(); ++i) {
        const View element = element_at(self, selection.offsets[i]);
        Elements<T> sum = load<T>(element);
        sum[0] = static_cast<T>(Wrapping<T>(sum[0]) + Wrapping<T>(number_as<T>(factor)) * Wrapping<T>(terms[i]));
        store(sum, element);
      }
    });
    return {};
  }
  const std::int64_t size = item_size(self.dtype);
  Scratch<std::byte> packed(selection.offsets.size() * size);
  std::byte* const start = packed.data();
  copy_elements(values, View::row_major(&start, self.dtype, selection.sizes));
  for (std::size_t i = 0; i < selection.offsets.size(); ++i)
    std::memcpy(self.data() + selection.offsets[i] * size, start + i * size, size);
  return {};
}

/// Like the overload above, but writes `number` if there is no tensor of `values`.
Status write_selection(const View& self, const Selection& selection, const std::optional<View>& values,
                       const Arg& number, const Arg& factor = {}) {
  if (values) return write_selection(self, selection, *values, factor);
  return with_wide_type(number.get<double>() ? DType::f64 : DType::i64, [&]<class T>(T) {
    T value = number_as<T>(number);
    std::byte* const address = reinterpret_cast<std::byte*>(&value);
    return write_selection(self, selection, View{&address, wide_dtype<T>}, factor);
  });
}

/// Returns `update` itself for an in-place op. A functional op first copies self to the result, and updates the copy.
Step updating(const KernelCall& call, Step update) {
  return call.op.params[0].written ? std::move(update)
                                   : in_sequence({copy_step(call.tensor(0), call.result()), std::move(update)});
}

std::vector<std::optional<View>> indices_of(const KernelCall& call) {
  std::vector<std::optional<View>> given;
  for (const Arg& item : call.args[1].items()) given.push_back(call.view(item));
  return given;
}

Step index_put(const KernelCall& call) {
  const Arg factor = call.arg("accumulate") == true ? Arg(1) : Arg();
  return updating(call, [=, given = indices_of(call), self = call.result(), values = call.tensor(2)]() -> Status {
    WEFT_ASSIGN(const Scratch<IndexTensor> indices, load_indices(given, self));
    WEFT_ASSIGN(const Selection selection, select_by_indices(self, indices, true));
    return write_selection(self, selection, values, factor);
  });
}

/// The kernel for `index_copy`, and for `index_add`, which has an `alpha`.
Step index_along(const KernelCall& call) {
  return updating(
      call,
      [self = with_a_dimension(call.result()), dim = *call.args[1].get<std::int64_t>(),
       index = with_a_dimension(call.tensor(2)), source = call.tensor(3), alpha = call.arg("alpha")]() -> Status {
        WEFT_ASSIGN(const Selection selection, select_by_indices(self, {load_index(dim, index)}, false));
        return write_selection(self, selection, source, alpha);
      });
}

Step scatter_along(const KernelCall& call, const Arg& factor) {
  return updating(
      call,
      [=, self = with_a_dimension(call.result()), dim = *call.args[1].get<std::int64_t>(),
       index = with_a_dimension(call.tensor(2)), source = call.view(call.args[3]), number = call.args[3]]() -> Status {
        WEFT_ASSIGN(const Selection selection, select_along(self, dim, index));
        std::optional<View> part = source;  // The source may be larger than the index.
        for (std::int64_t d = 0; part && d < std::min(part->rank(), index.rank()); ++d)
          part->sizes[d] = std::min(part->sizes[d], index.sizes[d]);
        return write_selection(self, selection, part, number, factor);
      });
}

Step masked_fill(const KernelCall& call) {
  return updating(call,
                  [self = call.result(), mask = call.tensor(1), value = call.view(call.args[2]),
                   number = call.args[2]]() -> Status {
                    if (!mask.broadcasts_to(self.sizes)) return invalid("the mask does not broadcast to self");
                    const Elements<std::int64_t> chosen = load<std::int64_t>(mask.broadcast_to(self.sizes));
                    const Extents all = offsets_of(self.sizes, self.strides);
                    Selection selection{{(chosen != 0).count()}, {}};
                    for (Eigen::Index i = 0; i < chosen.size(); ++i) {
                      if (chosen[i] != 0) selection.offsets.push_back(all[i]);
                    }
                    return write_selection(self, selection, value, number);
                  });
}

void read_selection(const View& self, const Selection& selection, const View& result) {
  const std::int64_t size = item_size(self.dtype);
  const Extents places = offsets_of(result.sizes, result.strides);
  for (std::size_t i = 0; i < places.size(); ++i)
    std::memcpy(result.data() + places[i] * size, self.data() + selection.offsets[i] * size, size);
}

Step gather(const KernelCall& call) {
  return [self = with_a_dimension(call.tensor(0)), dim = *call.args[1].get<std::int64_t>(),
          index = with_a_dimension(call.tensor(2)), result = call.result()]() -> Status {
    WEFT_ASSIGN(const Selection selection, select_along(self, dim, index));
    read_selection(self, selection, result);
    return {};
  };
}

Step read_by_indices(const KernelCall& call, const std::vector<std::optional<View>>& given, bool counts_from_end) {
  return [=, self = call.tensor(0), result = call.result()]() -> Status {
    WEFT_ASSIGN(const Scratch<IndexTensor> indices, load_indices(given, self));
    WEFT_ASSIGN(const Selection selection, select_by_indices(self, indices, counts_from_end));
    read_selection(self, selection, result);
    return {};
  };
}

Step index_select(const KernelCall& call) {
  if (call.tensor(2).dtype != DType::i64 && call.tensor(2).dtype != DType::i32) return nullptr;
  std::vector<std::optional<View>> given(*call.args[1].get<std::int64_t>());
  given.emplace_back(with_a_dimension(call.tensor(2)));
  return read_by_indices(call, given, false);
}

}  // namespace

void add_reference_indexing(KernelTable& table) {
  table["index_put"] = table["_unsafe_index_put"] = index_put;
  table["index_copy"] = table["index_add"] = index_along;
  table["scatter"] = [](const KernelCall& call) { return scatter_along(call, {}); };
  table["scatter_add"] = [](const KernelCall& call) { return scatter_along(call, 1); };
  table["masked_fill"] = masked_fill;
  table["gather"] = gather;
  table["index"] =
      table["_unsafe_index"] = [](const KernelCall& call) { return read_by_indices(call, indices_of(call), true); };
  table["index_select"] = index_select;
}

}  // namespace weft::inline v1::detail
