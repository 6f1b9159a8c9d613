// Questions about strides. Each says yes only where it can prove it, so never of an unspecified layout.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/ir/type.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1 {

bool is_contiguous(const TensorMeta& meta);

/// Whether the elements fill a range of the storage exactly once, in any order.
bool is_dense(const TensorMeta& meta);

/// Whether two tensors of one shape have the same strides, where strides matter.
bool same_strides(const TensorMeta& a, const TensorMeta& b);

/// Whether all sizes, strides and the offset are constants.
bool is_static(const TensorMeta& meta);

/// The bytes of storage that a static tensor with a layout needs.
std::size_t storage_bytes(const TensorMeta& meta);

namespace pass_helpers {

using Dims = std::vector<std::int64_t>;

Dims all_dims(const TensorMeta& meta);

bool is_empty(const TensorMeta& meta);

/// Whether two tensors of one storage are the same elements in the same order. Dimensions of size 1 do not count.
bool same_elements(const TensorMeta& a, const TensorMeta& b);

/// Whether two tensors of one storage lie in ranges of it that do not meet.
bool are_disjoint(const TensorMeta& a, const TensorMeta& b);

/// Whether `outer` has all elements of `inner`, which lies in the same storage.
bool contains(const TensorMeta& outer, const TensorMeta& inner);

/// The layout that views `source` with the same elements in other `sizes`, if one can be found.
std::optional<Layout> view_layout(const TensorMeta& source, const Sizes& sizes);

/// Whether ATen takes the tensor for a channels-last one, and so gives some results that layout.
Truth looks_channels_last(const TensorMeta& meta);

}  // namespace pass_helpers

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/layout_impl.hpp"
#endif
