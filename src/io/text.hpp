// Text files, as editors and version control leave them.
#pragma once

#include <string_view>

#include "weft/support/bytes.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::detail {

/// Converted if a byte-order mark says UTF-16, as Notepad and PowerShell may write it.
Result<Bytes> as_utf8(const Bytes& text);

/// An error if Git LFS has left its pointer in place of the file.
Status check_not_lfs_pointer(std::string_view content);

/// The largest real models have some hundred thousand.
inline Status check_node_count(std::size_t count) {
  constexpr std::size_t most = std::size_t{1} << 22;
  return count <= most ? Status() : invalid("the graph has more than {} nodes", most);
}

}  // namespace weft::inline v1::detail
