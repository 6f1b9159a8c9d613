// Conversions and checks that the readers apply to a file before they parse it.
#pragma once

#include <string_view>

#include "weft/support/bytes.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::detail {

/// Converts `text` to UTF-8 if it starts with a UTF-16 byte-order mark, as Notepad and PowerShell may write it. Returns
/// any other text unchanged.
Result<Bytes> as_utf8(const Bytes& text);

/// Fails if `content` is a pointer that Git LFS has left in place of the real file.
Status check_not_lfs_pointer(std::string_view content);

/// Fails if a file has too many nodes. The largest real models have a few hundred thousand.
inline Status check_node_count(std::size_t count) {
  constexpr std::size_t max_nodes = std::size_t{1} << 22;
  return count <= max_nodes ? Status() : invalid("the graph has more than {} nodes", max_nodes);
}

}  // namespace weft::inline v1::detail
