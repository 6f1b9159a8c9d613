#include "io/text.hpp"

#include <string>

namespace weft::inline v1::detail {
namespace {

void append_utf8(std::string& out, std::uint32_t code) {
  const int following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr std::uint32_t leads[] = {0, 0xc0, 0xe0, 0xf0};
  out += static_cast<char>(leads[following] | code >> 6 * following);
  for (int i = following - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
}

}  // namespace

Result<Bytes> as_utf8(const Bytes& text) {
  const std::string_view in = text.text();
  if (in.starts_with("\xEF\xBB\xBF")) return text.slice(3, text.size() - 3);
  const bool is_little = in.starts_with("\xFF\xFE");
  if (!is_little && !in.starts_with("\xFE\xFF")) return text;
  if (in.size() % 2 != 0) return invalid("the UTF-16 text stops within a character: it may be truncated");
  const auto unit_at = [&](std::size_t at) -> std::uint32_t {
    if (at >= in.size()) return 0;
    return static_cast<unsigned char>(in[at + (is_little ? 1 : 0)]) << 8 |
           static_cast<unsigned char>(in[at + (is_little ? 0 : 1)]);
  };
  std::string out;
  for (std::size_t at = 2; at < in.size(); at += 2) {
    std::uint32_t code = unit_at(at);
    if (code >> 11 == 0xd800 >> 11) {  // Half of a surrogate pair.
      if (code >= 0xdc00 || unit_at(at + 2) >> 10 != 0xdc00 >> 10)
        return invalid("byte {}: the UTF-16 text is damaged", at);
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(at) & 0x3ff));
    }
    append_utf8(out, code);
  }
  return Bytes::own(std::move(out));
}

Status check_not_lfs_pointer(std::string_view content) {
  if (!content.starts_with("version https://git-lfs")) return {};
  return invalid("this is a Git LFS pointer, not the file itself; run `git lfs pull`");
}

}  // namespace weft::inline v1::detail
