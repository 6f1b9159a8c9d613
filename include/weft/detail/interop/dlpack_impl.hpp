// These definitions depend on the host's own copy of DLPack, so they are always inline, even with WEFT_COMPILED.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/detail/ir/strides.hpp"
#include "weft/interop/dlpack.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1::detail {

/// A dtype and its `DLDataTypeCode`.
struct DlpackCode {
  DType dtype;
  std::uint8_t code;
};

/// The codes are written as numbers, because older DLPack headers have no names for the codes from 6 on.
inline constexpr DlpackCode dlpack_codes[] = {
    {DType::i8, 0},        {DType::i16, 0},       {DType::i32, 0},         {DType::i64, 0},     {DType::u8, 1},
    {DType::u16, 1},       {DType::u32, 1},       {DType::u64, 1},         {DType::f16, 2},     {DType::f32, 2},
    {DType::f64, 2},       {DType::bf16, 4},      {DType::c32, 5},         {DType::c64, 5},     {DType::c128, 5},
    {DType::boolean, 6},   {DType::f8e4m3fn, 10}, {DType::f8e4m3fnuz, 11}, {DType::f8e5m2, 12}, {DType::f8e5m2fnuz, 13},
    {DType::f8e8m0fnu, 14}};

}  // namespace weft::inline v1::detail

namespace weft::inline v1::dlpack {

inline Result<TensorMeta> meta_of(const DLTensor& tensor) {
  const auto* const found = std::ranges::find_if(detail::dlpack_codes, [&](detail::DlpackCode each) {
    return each.code == tensor.dtype.code && bit_width(each.dtype) == tensor.dtype.bits && tensor.dtype.lanes == 1;
  });
  if (found == std::end(detail::dlpack_codes)) {
    return unsupported("weft has no dtype for DLPack's code {} with {} bits and {} lanes", int{tensor.dtype.code},
                       int{tensor.dtype.bits}, tensor.dtype.lanes);
  }
  const auto kind = static_cast<int>(tensor.device.device_type);
  if (kind != kDLCPU && kind != kDLCUDAHost && kind != kDLCUDA)
    return unsupported("weft has no name for DLPack's device type {}", kind);
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape)) return invalid("the DLPack tensor has no shape");
  TensorMeta meta = contiguous_tensor(found->dtype, Sizes(tensor.shape, tensor.shape + tensor.ndim));
  if (kind == kDLCUDA) meta.device = {fmt::format("cuda:{}", tensor.device.device_id)};
  if (tensor.strides) meta.layout->strides.assign(tensor.strides, tensor.strides + tensor.ndim);
  WEFT_TRY(detail::check_meta(meta));
  return meta;
}

inline Result<Bytes> bytes_of(const DLTensor& tensor, std::shared_ptr<const void> owner) {
  WEFT_ASSIGN(const TensorMeta meta, meta_of(tensor));
  if (meta.device != Device{}) return unsupported("the DLPack tensor is on {}, not in host memory", meta.device.name);
  if (!tensor.data && storage_bytes(meta) > 0) return invalid("the DLPack tensor has no data");
  return Bytes(tensor.data ? static_cast<const std::byte*>(tensor.data) + tensor.byte_offset : nullptr,
               storage_bytes(meta), std::move(owner));
}

inline Result<Tensor> borrow(const DLTensor& tensor, std::shared_ptr<void> owner) {
  WEFT_ASSIGN(TensorMeta meta, meta_of(tensor));
  WEFT_ASSIGN(const Bytes bytes, bytes_of(tensor));
  return Tensor::borrow(std::move(meta), {const_cast<std::byte*>(bytes.data()), bytes.size()}, std::move(owner));
}

template <class Managed>
Result<Tensor> adopt(Managed* managed) {
  if (!managed) return invalid("the DLPack tensor is null");
  if constexpr (requires { managed->version; }) {
    if (managed->version.major != 1)
      return unsupported("the tensor has DLPack version {}, but weft supports only version 1", managed->version.major);
    if ((managed->flags & 1U) != 0)
      return unsupported("the DLPack tensor is read-only, and a weft tensor may be written");
  }
  WEFT_TRY(borrow(managed->dl_tensor));
  const auto release = [](Managed* owned) {
    if (owned->deleter) owned->deleter(owned);
  };
  return borrow(managed->dl_tensor, std::shared_ptr<Managed>(managed, release));
}

template <class Managed>
Result<Managed*> share(const Tensor& tensor) {
  struct Holder {
    Tensor tensor;
    std::vector<std::int64_t> sizes{}, strides{};
    Managed managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): its device is set below.
  };
  const TensorMeta& meta = tensor.meta();
  const auto* const found = std::ranges::find(detail::dlpack_codes, meta.dtype, &detail::DlpackCode::dtype);
  if (found == std::end(detail::dlpack_codes)) return unsupported("DLPack has no {}", to_string(meta.dtype));
  auto holder = std::make_unique<Holder>(Holder{tensor});
  for (const Size size : meta.sizes) holder->sizes.push_back(size.constant());
  for (const Size stride : meta.layout->strides) holder->strides.push_back(stride.constant());

  DLTensor& out = holder->managed.dl_tensor;
  // Many consumers ignore `byte_offset`, so the offset is added to the pointer.
  if (meta.numel() != 0) out.data = tensor.storage().data() + meta.layout->offset.constant() * item_size(meta.dtype);
  out.device = {kDLCPU, 0};
  out.ndim = static_cast<int>(meta.rank());
  out.dtype = {found->code, static_cast<std::uint8_t>(bit_width(meta.dtype)), 1};
  out.shape = holder->sizes.data();
  out.strides = holder->strides.data();
  if constexpr (requires { holder->managed.version; }) holder->managed.version = {1, 0};
  holder->managed.manager_ctx = holder.get();
  holder->managed.deleter = [](Managed* self) { delete static_cast<Holder*>(self->manager_ctx); };
  return &holder.release()->managed;
}

}  // namespace weft::inline v1::dlpack
