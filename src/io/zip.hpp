// Reads and writes zip archives with libzip.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "io/file.hpp"

namespace weft::inline v1::detail {

/// Returns the files of an archive by name, with their CRCs checked. Uncompressed files share the memory of `archive`,
/// and deflated files are inflated. Before any file is read, `choose` may erase unwanted names or reject the archive.
Result<std::map<std::string, Bytes>> read_zip(const Bytes& archive,
                                              const std::function<Status(std::set<std::string>&)>& choose = {});

/// Stores the files uncompressed and aligned to 64 bytes, so that a reader can map them.
Status write_zip(const std::vector<std::pair<std::string, Bytes>>& files, OutputFile& out);

}  // namespace weft::inline v1::detail
