#pragma once

#include "io/file.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::inline v1::detail {

bool safetensors_has(DType dtype);

struct SafetensorsFile {
  StoredTensors tensors;
  /// It was saved together with the `.weft` text whose name it extends, and not through a link to that.
  bool lies_beside_text = false;
};

Result<SafetensorsFile> parse_safetensors(const Bytes& file);

/// Finishes `out`, but does not publish it.
Status write_safetensors(const StoredTensors& tensors, OutputFile& out, bool lies_beside_text = false);

}  // namespace weft::inline v1::detail
