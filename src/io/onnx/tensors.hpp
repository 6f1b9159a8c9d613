// ONNX's dtypes, and the data of its tensors.
#pragma once

#include <map>
#include <optional>

#include "io/onnx/protos.hpp"
#include "weft/ir/arg.hpp"
#include "weft/support/bytes.hpp"

namespace weft::inline v1::detail::onnx {

/// Returns the dtype with ONNX's `code`. One that weft lacks, such as strings, becomes a custom dtype with that id.
std::optional<DType> dtype_of(std::int64_t code);
std::optional<int> code_of(DType dtype);

/// Returns the dtype and the sizes of a tensor, with row-major strides.
Result<TensorMeta> meta_of(const proto::TensorProto& tensor);

/// Returns the data that `tensor` holds itself, and with `takes` removes it from there. Returns no data if the elements
/// are strings, or are listed as numbers for a dtype that weft lacks.
Bytes inline_data(proto::TensorProto& tensor, bool takes);

/// Returns the element at `index` of contiguous data, as a literal. The dtype must be computable.
Arg element(DType dtype, const Bytes& data, std::size_t index);

/// Returns the data of a tensor with these elements, each of which is a literal. The dtype must be computable.
Bytes pack(DType dtype, const Arg::List& elements);

// The data of a *detached* tensor is held apart from its message, so that it is never copied. The message then has only
// a key, in the place where a file has the location of external data.

/// The data of detached tensors, by key.
using Detached = std::map<std::string, Bytes>;

/// Data of at most this many bytes is not worth detaching, nor worth a place in another file.
inline constexpr std::size_t small_data_bytes = 1024;

/// The key of the weight with this name. Any other key is the name of an attachment.
inline std::string weight_key(const std::string& name) { return "weight:" + name; }

inline bool is_external(const proto::TensorProto& tensor) {
  return tensor.data_location() == proto::TensorProto::EXTERNAL;
}

/// Returns the entry of `external_data` with this key, or null.
const std::string* external_entry(const proto::TensorProto& tensor, std::string_view key);

/// Makes `tensor` refer to `location`, which is a key or a file's name, and to nothing else.
void refer_to(proto::TensorProto& tensor, const std::string& location);

/// Gives `tensor` a copy of `data`, in place of a reference.
void embed(proto::TensorProto& tensor, const Bytes& data);

}  // namespace weft::inline v1::detail::onnx
