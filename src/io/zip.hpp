#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/file.hpp"

namespace weft::inline v1::detail {

/// The files of an archive, by name, with their CRCs checked. Stored ones share `archive`; deflated ones are inflated.
Result<std::map<std::string, Bytes>> read_zip(const Bytes& archive);

/// Stores the files uncompressed and aligned to 64 bytes, so that a reader can map them.
Status write_zip(const std::vector<std::pair<std::string, Bytes>>& files, OutputFile& out);

}  // namespace weft::inline v1::detail
