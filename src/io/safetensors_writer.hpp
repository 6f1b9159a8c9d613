#pragma once

#include "io/file.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::inline v1::detail {

bool safetensors_has(DType dtype);

/// Finishes `out`, but does not publish it.
Status write_safetensors(const StoredTensors& tensors, OutputFile& out);

}  // namespace weft::inline v1::detail
