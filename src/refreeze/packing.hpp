// The two encodings of which a recipe is made: a list of parts, each preceded by its length, and deflated bytes, which
// are such a list of zlib blocks.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/support/bytes.hpp"
#include "weft/support/result.hpp"

struct libdeflate_compressor;

namespace weft::inline v1::detail {

void append_part(std::string& list, std::string_view part);
/// Returns the parts of a list, which share its memory.
Result<std::vector<Bytes>> split_parts(const Bytes& list);

/// Deflates bytes as they arrive, so that a large text is never held whole.
class Deflater {
 public:
  Deflater();

  void write(std::string_view bytes);
  Bytes finish() &&;

 private:
  void flush();

  std::shared_ptr<libdeflate_compressor> compressor_;
  std::string block_, deflated_;
};

Bytes deflated(std::string_view bytes);
Result<Bytes> inflated(const Bytes& blocks);

}  // namespace weft::inline v1::detail
