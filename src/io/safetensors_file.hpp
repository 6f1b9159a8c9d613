// The parts of the safetensors reader and writer that the weights file of a `.weft` text needs.
#pragma once

#include "io/file.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::inline v1::detail {

/// Whether the safetensors format can store this dtype.
bool safetensors_has(DType dtype);

struct SafetensorsFile {
  StoredTensors tensors;
  /// Whether the file is marked as saved beside the `.weft` text itself, rather than beside a symbolic link to the
  /// text.
  bool lies_beside_text = false;
};

Result<SafetensorsFile> parse_safetensors(const Bytes& file);

/// Writes the tensors and finishes `out`, but does not publish it.
Status write_safetensors(const StoredTensors& tensors, OutputFile& out, bool lies_beside_text = false);

}  // namespace weft::inline v1::detail
