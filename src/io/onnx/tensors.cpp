#include "io/onnx/tensors.hpp"

#include <cstring>

#include "support/stored_types.hpp"
#include "weft/detail/ir/strides.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

/// The codes are written as numbers, since an older schema has no names for the later ones.
constexpr std::pair<int, DType> dtype_codes[] = {
    {1, DType::f32},         {2, DType::u8},      {3, DType::i8},          {4, DType::u16},
    {5, DType::i16},         {6, DType::i32},     {7, DType::i64},         {9, DType::boolean},
    {10, DType::f16},        {11, DType::f64},    {12, DType::u32},        {13, DType::u64},
    {14, DType::c64},        {15, DType::c128},   {16, DType::bf16},       {17, DType::f8e4m3fn},
    {18, DType::f8e4m3fnuz}, {19, DType::f8e5m2}, {20, DType::f8e5m2fnuz}, {24, DType::f8e8m0fnu}};

/// Returns the lowest `width` bytes of each number. Like ONNX's raw data, the host is little-endian.
template <class T>
Bytes narrowed(google::protobuf::RepeatedField<T>& numbers, std::size_t width, bool takes) {
  width = std::min(width, sizeof(T));
  std::string data(numbers.size() * width, '\0');
  for (int i = 0; i < numbers.size(); ++i) std::memcpy(&data[i * width], &numbers[i], width);
  if (takes) google::protobuf::RepeatedField<T>().Swap(&numbers);
  return Bytes::own(std::move(data));
}

}  // namespace

std::optional<DType> dtype_of(std::int64_t code) {
  const auto* found = std::ranges::find(dtype_codes, code, &std::pair<int, DType>::first);
  if (found != std::end(dtype_codes)) return found->second;
  if (code <= 0 || code > UINT16_MAX) return std::nullopt;
  return custom_dtype(static_cast<std::uint16_t>(code), 0);
}

std::optional<int> code_of(DType dtype) {
  if (is_custom(dtype)) return bit_width(dtype) == 0 ? std::optional<int>(custom_id(dtype)) : std::nullopt;
  const auto* found = std::ranges::find(dtype_codes, dtype, &std::pair<int, DType>::second);
  return found == std::end(dtype_codes) ? std::nullopt : std::optional(found->first);
}

Result<TensorMeta> meta_of(const proto::TensorProto& tensor) {
  const std::optional<DType> dtype = dtype_of(tensor.data_type());
  if (!dtype) return invalid("{} is not the code of a dtype", tensor.data_type());
  const TensorMeta meta{*dtype, {tensor.dims().begin(), tensor.dims().end()}};
  WEFT_TRY(check_meta(meta));
  return contiguous_tensor(meta.dtype, meta.sizes);
}

Bytes inline_data(proto::TensorProto& tensor, bool takes) {
  if (tensor.has_raw_data()) {
    if (!takes) return Bytes::own(tensor.raw_data());
    const Bytes data = Bytes::own(std::move(*tensor.mutable_raw_data()));
    tensor.clear_raw_data();
    return data;
  }
  const std::optional<DType> dtype = dtype_of(tensor.data_type());
  if (!dtype || is_custom(*dtype)) return {};
  const auto width = static_cast<std::size_t>(item_size(*dtype));
  switch (*dtype) {
    case DType::f32:
    case DType::c64: return narrowed(*tensor.mutable_float_data(), width, takes);
    case DType::f64:
    case DType::c128: return narrowed(*tensor.mutable_double_data(), width, takes);
    case DType::i64: return narrowed(*tensor.mutable_int64_data(), width, takes);
    case DType::u32:
    case DType::u64: return narrowed(*tensor.mutable_uint64_data(), width, takes);
    default: return narrowed(*tensor.mutable_int32_data(), width, takes);
  }
}

Arg element(DType dtype, const Bytes& data, std::size_t index) {
  return with_stored_type(dtype, [&]<class T>(T number) -> Arg {
    std::memcpy(static_cast<void*>(&number), data.data() + index * sizeof(T), sizeof(T));
    if constexpr (std::is_integral_v<T>) return dtype == DType::boolean ? Arg(number != 0) : Arg(number);
    return static_cast<double>(number);
  });
}

Bytes pack(DType dtype, const Arg::List& elements) {
  return with_stored_type(dtype, [&]<class T>(T number) {
    std::string data;
    for (const Arg& each : elements) {
      const double real = each.number().value_or(0);
      if constexpr (std::is_integral_v<T>) {
        const std::int64_t truncated = std::abs(real) < 0x1p63 ? static_cast<std::int64_t>(real) : 0;
        number = static_cast<T>(dtype == DType::boolean ? real != 0 : each.value_or(truncated));
      } else {
        number = static_cast<T>(real);
      }
      data.append(reinterpret_cast<const char*>(&number), sizeof(T));
    }
    return Bytes::own(std::move(data));
  });
}

const std::string* external_entry(const proto::TensorProto& tensor, std::string_view key) {
  for (const proto::StringStringEntryProto& entry : tensor.external_data()) {
    if (entry.key() == key) return &entry.value();
  }
  return nullptr;
}

void refer_to(proto::TensorProto& tensor, const std::string& location) {
  tensor.clear_raw_data();
  tensor.clear_external_data();
  tensor.set_data_location(proto::TensorProto::EXTERNAL);
  proto::StringStringEntryProto& entry = *tensor.add_external_data();
  entry.set_key("location");
  entry.set_value(location);
}

void embed(proto::TensorProto& tensor, const Bytes& data) {
  tensor.clear_external_data();
  tensor.clear_data_location();
  tensor.set_raw_data(std::string(data.text()));
}

}  // namespace weft::inline v1::detail::onnx
