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

/// A row-major tensor, as safetensors holds it.
struct StoredTensor {
  DType dtype = DType::u8;
  std::vector<std::int64_t> sizes{};
  Bytes data{};
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// The tensors share `file`, unless they are misaligned in it.
Result<StoredTensors> read_safetensors(const Bytes& file);

/// Maps the file.
Result<StoredTensors> load_safetensors(const std::filesystem::path& path);

/// If it fails, what was there before is untouched.
Status save_safetensors(const StoredTensors& tensors, const std::filesystem::path& path);

}  // namespace weft::inline v1
