// Queries about how tensors lie in memory.
//
// A predicate here returns true only if it can prove its property, so false means "not known to hold". Nothing about
// strides or offsets can be proved for a tensor whose layout is unspecified.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/ir/type.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1 {

/// Whether the tensor has row-major strides. The offset and the strides of dimensions of size 1 are ignored, and an
/// empty tensor may have any strides.
bool is_contiguous(const TensorMeta& meta);

/// Whether the elements fill a range of the storage without gaps or overlap, in any order of the dimensions.
bool is_dense(const TensorMeta& meta);

/// Whether two tensors, which must have the same shape, have the same strides. The offsets and the strides of
/// dimensions of size 1 are ignored, and empty tensors may have any strides.
bool same_strides(const TensorMeta& a, const TensorMeta& b);

/// Whether all sizes are constants and, if the tensor has a layout, so are the strides and the offset.
bool is_static(const TensorMeta& meta);

/// Returns the number of bytes from the start of the storage to the end of the tensor's last element, or 0 for an empty
/// tensor. The tensor must be static and have a layout.
std::size_t storage_bytes(const TensorMeta& meta);

namespace pass_helpers {

/// A list of indices of dimensions.
using Dims = std::vector<std::int64_t>;

/// Returns the tensor's dimensions in order, from 0 to the rank minus 1.
Dims all_dims(const TensorMeta& meta);

/// Whether some size is the constant 0. A symbolic size that might be 0 does not count.
bool is_empty(const TensorMeta& meta);

/// Whether two tensors, which must share a storage, consist of the same elements in the same arrangement. Dimensions of
/// size 1 are ignored.
bool same_elements(const TensorMeta& a, const TensorMeta& b);

/// Whether two tensors, which must share a storage, lie in ranges of that storage that do not overlap. True if either
/// tensor is empty. False for tensors that interleave, even if they share no element.
bool are_disjoint(const TensorMeta& a, const TensorMeta& b);

/// Whether every element of `inner` is also an element of `outer`. The two tensors must share a storage.
bool contains(const TensorMeta& outer, const TensorMeta& inner);

/// Returns the layout of a view that reshapes `source` to `sizes`, or `std::nullopt` if no such layout can be found.
/// `sizes` must give as many elements as `source` has.
std::optional<Layout> view_layout(const TensorMeta& source, const Sizes& sizes);

/// Whether ATen judges from the strides that the tensor is channels-last. Some ops then give their results that layout.
Truth looks_channels_last(const TensorMeta& meta);

}  // namespace pass_helpers

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/layout_impl.hpp"
#endif
