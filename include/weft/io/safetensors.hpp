// Reads and writes named tensors in the safetensors format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "weft/ir/dtype.hpp"
#include "weft/support/bytes.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1 {

/// A row-major tensor, as safetensors stores it.
struct StoredTensor {
  DType dtype = DType::u8;            ///< The type of the elements.
  std::vector<std::int64_t> sizes{};  ///< The size of each dimension.
  Bytes data{};                       ///< The elements, in row-major order.
};

/// The tensors of one file, by name.
using StoredTensors = std::map<std::string, StoredTensor>;

/// Reads a file that is already in memory. The tensors share the memory of `file`, except that a misaligned tensor is
/// copied.
Result<StoredTensors> read_safetensors(const Bytes& file);

/// Reads the file at `path`. A large file is mapped into memory, with the restrictions that `load_model` describes.
Result<StoredTensors> load_safetensors(const std::filesystem::path& path);

/// Writes `tensors` to `path`. Fails if the format cannot hold a tensor's dtype or name, or if a tensor's data does not
/// match its sizes. After a failure, a file that was already at `path` is unchanged.
Status save_safetensors(const StoredTensors& tensors, const std::filesystem::path& path);

}  // namespace weft::inline v1
