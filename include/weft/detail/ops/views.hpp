// Ops whose results always share the storage of their first operand, and the scatters that are the twins of some of
// them.
#pragma once

#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ops/batch/elementwise.hpp"
#include "weft/detail/ops/common.hpp"
#include "weft/detail/support/text.hpp"

namespace weft::inline v1::detail {

/// Returns `source` with only the dimensions `kept`, in that order.
inline TensorMeta with_dims(const TensorMeta& source, const Dims& kept) {
  TensorMeta meta = source;
  meta.sizes.clear();
  if (meta.layout) meta.layout->strides.clear();
  for (const std::int64_t d : kept) {
    meta.sizes.push_back(source.sizes[d]);
    if (meta.layout) meta.layout->strides.push_back(source.layout->strides[d]);
  }
  return meta;
}

inline TensorMeta narrowed(TensorMeta meta, std::int64_t dim, Size start, Size length, Size step = 1) {
  meta.sizes[dim] = length;
  if (!meta.layout) return meta;
  meta.layout->offset = meta.layout->offset + start * meta.layout->strides[dim];
  meta.layout->strides[dim] = meta.layout->strides[dim] * step;
  return meta;
}

inline TensorMeta selected(const TensorMeta& source, std::int64_t dim, Size index) {
  Dims kept = all_dims(source);
  kept.erase(kept.begin() + dim);
  return with_dims(narrowed(source, dim, index, 1), kept);
}

inline TensorMeta unsqueezed(TensorMeta meta, std::int64_t dim) {
  if (meta.layout) {
    Sizes& strides = meta.layout->strides;
    strides.insert(strides.begin() + dim, dim < meta.rank() ? meta.sizes[dim] * strides[dim] : 1);
  }
  meta.sizes.insert(meta.sizes.begin() + dim, 1);
  return meta;
}

/// Returns the argument `name` as a position, counted from the front, in a dimension of length `size`.
inline Result<Size> position(const Call& call, std::string_view name, Size size, Size if_none) {
  WEFT_ASSIGN(const Size given, call.size(name, if_none));
  const Truth from_end = less(given, 0);
  if (from_end == Truth::unknown) return unsupported("the sign of {} is not known", quote(name));
  return surely(from_end) ? given + size : given;
}

inline Result<TensorMeta> select_meta(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, existing_dim(call));
  const Size size = call.self().size(dim);
  WEFT_ASSIGN(const Size index, position(call, "index", size, 0));
  if (surely(less(index, 0)) || surely(less_equal(size, index))) {
    return invalid("the index is out of range for size {}", to_string(size));
  }
  return selected(call.self(), dim, index);
}

inline Result<TensorMeta> slice_meta(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, existing_dim(call));
  const Size size = call.self().size(dim);
  WEFT_ASSIGN(Size start, position(call, "start", size, 0));
  WEFT_ASSIGN(Size end, position(call, "end", size, size));
  WEFT_ASSIGN(const Size step, call.size("step", 1));
  if (surely(less(step, 1))) return invalid("the step must be positive");
  start = min(max(start, 0), size);
  end = min(max(end, 0), size);
  const Size length = floor_div(max(end - start, 0) - 1, step) + 1;
  return narrowed(call.self(), dim, start, length, (step * size).is_unknown() ? 1 : step);
}

inline Result<TensorMeta> narrow_meta(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, existing_dim(call));
  const Size size = call.self().size(dim);
  WEFT_ASSIGN(const Size start, position(call, "start", size, 0));
  WEFT_ASSIGN(const Size length, call.size("length", 0));
  if (surely(less(start, 0)) || surely(less(size - start, length))) {
    return invalid("the range is outside size {}", to_string(size));
  }
  return narrowed(call.self(), dim, start, length);
}

inline Result<TensorMeta> diagonal_meta(Call& call) {
  const TensorMeta& self = call.self();
  WEFT_ASSIGN(const std::int64_t rows, call.dim("dim1", self.rank()));
  WEFT_ASSIGN(const std::int64_t columns, call.dim("dim2", self.rank()));
  WEFT_ASSIGN(const Size offset, call.size("offset", 0));
  if (rows == columns) return invalid("dim1 and dim2 are the same");
  const Size down = max(-offset, 0), right = max(offset, 0);
  const Size length = max(min(self.size(rows) - down, self.size(columns) - right), 0);
  TensorMeta square =
      narrowed(narrowed(self, rows, length == 0 ? 0 : down, length), columns, length == 0 ? 0 : right, length);
  if (square.layout) square.layout->strides[rows] = self.layout->strides[rows] + self.layout->strides[columns];
  Dims kept = all_dims(self);
  std::erase_if(kept, [&](std::int64_t d) { return d == rows || d == columns; });
  kept.push_back(rows);
  return with_dims(square, kept);
}

inline Result<TensorMeta> permute_meta(Call& call) {
  WEFT_ASSIGN(const Dims dims, call.dims("dims", call.self().rank()));
  if (std::ssize(dims) != call.self().rank())
    return invalid("dims must name each of {} dimensions", call.self().rank());
  return with_dims(call.self(), dims);
}

inline TensorMeta transposed(const TensorMeta& source, std::int64_t a, std::int64_t b) {
  Dims dims = all_dims(source);
  if (source.rank() > 1) std::swap(dims[a], dims[b]);
  return with_dims(source, dims);
}

inline Result<TensorMeta> transpose_meta(Call& call) {
  WEFT_ASSIGN(const std::int64_t a, call.dim("dim0", call.self().rank()));
  WEFT_ASSIGN(const std::int64_t b, call.dim("dim1", call.self().rank()));
  return transposed(call.self(), a, b);
}

inline Result<TensorMeta> matrix_transpose_meta(Call& call) {
  return transposed(call.self(), call.self().rank() - 2, call.self().rank() - 1);
}

inline Result<TensorMeta> reverse_dims_meta(Call& call) {
  Dims dims = all_dims(call.self());
  std::ranges::reverse(dims);
  return with_dims(call.self(), dims);
}

inline Result<TensorMeta> squeeze_meta(Call& call) {
  const TensorMeta& self = call.self();
  WEFT_ASSIGN(const Dims named, call.has("dim") ? call.dims("dim", self.rank()) : all_dims(self));
  Dims kept = all_dims(self);
  for (const std::int64_t d : self.rank() > 0 ? named : Dims{}) {
    const Truth unit = equal(self.size(d), 1);
    if (unit == Truth::unknown) return unsupported("cannot tell whether {} is 1", to_string(self.size(d)));
    if (surely(unit)) std::erase(kept, d);
  }
  return with_dims(self, kept);
}

inline Result<TensorMeta> unsqueeze_meta(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, call.dim("dim", call.self().rank() + 1));
  return unsqueezed(call.self(), dim);
}

inline Result<TensorMeta> expand_meta(Call& call) {
  WEFT_ASSIGN(const Sizes sizes, call.has("other") ? Result<Sizes>(call.tensor("other").sizes) : call.sizes("size"));
  TensorMeta meta = call.self();
  WEFT_TRY(check_rank(meta, 0, std::ssize(sizes)));
  if (sizes.size() > max_rank) return invalid("too many sizes");
  while (meta.sizes.size() < sizes.size()) meta = unsqueezed(std::move(meta), 0);
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == -1 || sizes[d] == meta.sizes[d]) continue;
    if (meta.sizes[d] != 1) {
      WEFT_TRY(check_expands({meta.sizes[d]}, {sizes[d]}));
      if (possibly(equal(meta.sizes[d], 1)))
        return unsupported("cannot tell whether {} is 1", to_string(meta.sizes[d]));
    } else if (meta.layout) {
      meta.layout->strides[d] = 0;
    }
    meta.sizes[d] = sizes[d];
  }
  return meta;
}

inline Result<TensorMeta> as_strided_meta(Call& call) {
  TensorMeta meta = call.self();
  if (!meta.layout) return unsupported("the layout of self is unspecified");
  WEFT_ASSIGN(meta.sizes, call.sizes("size"));
  WEFT_ASSIGN(meta.layout->strides, call.sizes("stride"));
  WEFT_ASSIGN(meta.layout->offset, call.size("storage_offset", meta.layout->offset));
  return meta;
}

inline Result<TensorMeta> bit_cast_meta(Call& call) {
  TensorMeta meta = call.self();
  meta.dtype = *call.arg("dtype").get<DType>();
  if (bit_width(meta.dtype) != bit_width(call.self().dtype)) return unsupported("the dtypes differ in width");
  return meta;
}

inline Result<TensorMeta> same_meta(Call& call) { return call.self(); }

inline Status add_split_results(Call& call, std::int64_t dim, const Sizes& lengths) {
  Size start = 0;
  for (const Size length : lengths) {
    WEFT_TRY(call.view(narrowed(call.self(), dim, start, length)));
    start = start + length;
  }
  if (possibly(equal(start, call.self().size(dim)))) return {};
  return invalid("the pieces add up to {}, not {}", to_string(start), to_string(call.self().size(dim)));
}

/// Checks the number of pieces of a split. A node has a fixed number of results, so `count` must be constant. The limit
/// keeps a short file from asking for billions of results.
inline Result<std::size_t> piece_count(Size count) {
  constexpr std::int64_t max_pieces = 1 << 22;
  if (!count.is_constant()) return unsupported("the number of pieces, {}, is not constant", to_string(count));
  if (count.constant() > max_pieces) return invalid("more than {} pieces", max_pieces);
  return static_cast<std::size_t>(count.constant());
}

inline Status infer_split(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, existing_dim(call));
  if (call.has("split_sizes")) {
    WEFT_ASSIGN(const Sizes lengths, call.sizes("split_sizes"));
    return add_split_results(call, dim, lengths);
  }
  const Size size = call.self().size(dim);
  WEFT_ASSIGN(const Size chunks, call.size("chunks", 1));
  WEFT_ASSIGN(const Size length, call.size("split_size", floor_div(size + chunks - 1, max(chunks, 1))));
  if (surely(less(chunks, 1)) || surely(less(length, size == 0 ? 0 : 1)))
    return invalid("the pieces must not be empty");
  Size pieces = size == 0 ? chunks : exact_div(size, length).value_or(floor_div(size - 1, length) + 1);
  if (const auto traced = call.traced_result_count(); traced && !pieces.is_constant())
    pieces = static_cast<std::int64_t>(*traced);
  if (surely(less(pieces, 1))) return unsupported("cannot tell how {} is cut into pieces", to_string(size));
  WEFT_ASSIGN(const std::size_t count, piece_count(pieces));
  Sizes lengths(count, size == 0 ? 0 : length);
  lengths.back() = size - lengths[0] * (std::ssize(lengths) - 1);
  return add_split_results(call, dim, lengths);
}

inline Status infer_unbind(Call& call) {
  WEFT_ASSIGN(const std::int64_t dim, existing_dim(call));
  WEFT_ASSIGN(const std::size_t count, piece_count(call.self().size(dim)));
  for (std::size_t i = 0; i < count; ++i) WEFT_TRY(call.view(selected(call.self(), dim, static_cast<std::int64_t>(i))));
  return {};
}

using ViewRule = Result<TensorMeta> (*)(Call&);

inline OpDef view_op(ViewRule rule, OpDef op = {}) {
  op.family = OpFamily::view;
  op.infer = [rule](Call& call) -> Status {
    WEFT_ASSIGN(TensorMeta meta, rule(call));
    return call.view(std::move(meta));
  };
  return op;
}

/// Adds a view op and its scatter twin, which returns a copy of the base with the view's elements replaced.
inline void add_view_and_scatter(OpTable& table, const std::string& view, const std::string& scatter,
                                 std::string_view params, ViewRule rule, OpRole role,
                                 LayoutUse layout_use = LayoutUse::inferred) {
  const auto infer_scatter = [rule](Call& call) -> Status {
    WEFT_ASSIGN(const TensorMeta part, rule(call));
    if (sizes_conflict(part.sizes, call.tensor("src").sizes)) return invalid("src must be {}", to_string(part.sizes));
    TensorMeta meta = call.self();
    if (!is_dense(meta) && may_have_zero_stride(meta)) meta.layout.reset();
    return call.result(std::move(meta));
  };
  table.add(fmt::format("{}(Tensor self, {})", view, params),
            view_op(rule, {.layout_use = layout_use, .scatter_twin = scatter, .role = role}));
  OpDef op{.infer = infer_scatter, .family = OpFamily::copy, .layout_use = layout_use, .view_twin = view};
  if (role == OpRole::select || role == OpRole::slice) op.gradient_flow = flows_to(1, GradientFlow::view);
  table.add(fmt::format("{}(Tensor self, Tensor src, {})", scatter, params), std::move(op));
}

inline void add_view_ops(OpTable& table) {
  table.add("aten.alias(Tensor self)", view_op(same_meta, {.role = OpRole::alias}));
  table.add("aten.detach(Tensor self)", view_op(same_meta, {.differentiable = false, .batch = elementwise_rule()}));
  table.add("aten.view.dtype(Tensor self, DType dtype)",
            view_op(bit_cast_meta, {.differentiable = false, .role = OpRole::bit_cast}));
  table.add("aten.permute(Tensor self, int[] dims)", view_op(permute_meta, {.role = OpRole::permute}));
  table.add("aten.transpose.int(Tensor self, int dim0, int dim1)",
            view_op(transpose_meta, {.role = OpRole::transpose}));
  table.synonym("aten.swapdims", "aten.transpose.int");
  table.add("aten.t(Tensor self)", view_op(matrix_transpose_meta, {.role = OpRole::transpose}));
  table.add("aten.mT(Tensor self)", view_op(matrix_transpose_meta, {.role = OpRole::transpose}));
  table.add("aten.numpy_T(Tensor self)", view_op(reverse_dims_meta, {.role = OpRole::permute}));
  table.add("aten.squeeze(Tensor self)", view_op(squeeze_meta, {.reshapes = true}));
  table.add("aten.squeeze.dim(Tensor self, int dim)", view_op(squeeze_meta, {.reshapes = true}));
  table.add("aten.squeeze.dims(Tensor self, int[] dim)", view_op(squeeze_meta, {.reshapes = true}));
  table.add("aten.unsqueeze(Tensor self, int dim)", view_op(unsqueeze_meta, {.reshapes = true}));
  table.add("aten.expand(Tensor self, int[] size, bool implicit=False)",
            view_op(expand_meta, {.role = OpRole::expand}));
  table.add("aten.expand_as(Tensor self, Like other)",
            view_op(expand_meta, {.gradient_flow = flows_to(0), .batch = {batch_expand}}));
  table.add("aten.narrow(Tensor self, int dim, int start, int length)", view_op(narrow_meta, {.role = OpRole::slice}));

  add_view_and_scatter(table, "aten.select.int", "aten.select_scatter", "int dim, int index", select_meta,
                       OpRole::select);
  add_view_and_scatter(table, "aten.slice.Tensor", "aten.slice_scatter",
                       "int dim=0, int? start=None, int? end=None, int step=1", slice_meta, OpRole::slice);
  add_view_and_scatter(table, "aten.diagonal", "aten.diagonal_scatter", "int offset=0, int dim1=0, int dim2=1",
                       diagonal_meta, OpRole::diagonal);
  add_view_and_scatter(table, "aten.as_strided", "aten.as_strided_scatter",
                       "int[] size, int[] stride, int? storage_offset=None", as_strided_meta, OpRole::none,
                       LayoutUse::addresses);

  const OpDef split{.infer = infer_split, .family = OpFamily::view, .returns_list = true, .role = OpRole::split};
  table.add("aten.split.Tensor(Tensor self, int split_size, int dim=0)", split);
  table.add("aten.split_with_sizes(Tensor self, int[] split_sizes, int dim=0)", split);
  table.add("aten.chunk(Tensor self, int chunks, int dim=0)", split);
  table.add("aten.unbind.int(Tensor self, int dim=0)",
            {.infer = infer_unbind, .family = OpFamily::view, .returns_list = true, .role = OpRole::unbind});
}

}  // namespace weft::inline v1::detail
