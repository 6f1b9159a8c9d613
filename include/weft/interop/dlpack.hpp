// Converts tensors to and from DLPack without copying their elements. The host must provide DLPack 0.6 or later.
//
// `meta_of` and `bytes_of` need only `weft::core`. The other functions make or take a `Tensor`, and so need
// `weft::weft`.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>

#include "weft/exec/tensor.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1::dlpack {

/// Returns the metadata of a DLPack tensor. The layout's offset is 0, because the storage is taken to start at the
/// first element. Fails if weft has no matching dtype, if the device is neither the host nor a CUDA GPU, or if the
/// sizes or strides are invalid. Negative strides count as invalid.
Result<TensorMeta> meta_of(const DLTensor& tensor);

/// Returns the tensor's storage as the `Bytes` of a weight or constant. `owner` keeps the storage alive, and may be
/// null. Fails if `meta_of` fails, if the tensor is not in host memory, or if it has elements but no data.
Result<Bytes> bytes_of(const DLTensor& tensor, std::shared_ptr<const void> owner = nullptr);

/// Returns a `Tensor` that views the memory of `tensor`. An executor writes to that memory if the graph writes the
/// input. `owner` keeps the memory alive, and may be null. Fails if `bytes_of` fails, or if the data is misaligned.
Result<Tensor> borrow(const DLTensor& tensor, std::shared_ptr<void> owner = nullptr);

/// Takes ownership of a `DLManagedTensor` or a `DLManagedTensorVersioned`, and returns a view of its memory. The
/// deleter of `managed` runs when the last view is destroyed.
///
/// Fails if `managed` is null, is read-only or has a major version other than 1, or if `borrow` fails. After a failure
/// the caller still owns `managed`.
template <class Managed>
Result<Tensor> adopt(Managed* managed);

/// Returns a new `DLManagedTensor` or `DLManagedTensorVersioned` that views the memory of `tensor`. The result keeps
/// the owner of `tensor` alive until the caller calls the result's deleter. Fails if DLPack has no matching dtype.
template <class Managed = DLManagedTensor>
Result<Managed*> share(const Tensor& tensor);

}  // namespace weft::inline v1::dlpack

#include "weft/detail/interop/dlpack_impl.hpp"
