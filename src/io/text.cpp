#include "io/text.hpp"

#include <iconv.h>

#include <string>

namespace weft::inline v1::detail {

Result<Bytes> as_utf8(const Bytes& text) {
  if (!text.text().starts_with("\xFF\xFE") && !text.text().starts_with("\xFE\xFF")) return text;
  std::string utf8(text.size() / 2 * 3, '\0');
  char *in = const_cast<char*>(text.text().data()), *out = utf8.data();
  std::size_t in_left = text.size(), out_left = utf8.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    return unsupported("this system cannot read UTF-16; save the text as UTF-8");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) return invalid("byte {}: the UTF-16 text is damaged, or truncated", text.size() - in_left);
  utf8.resize(utf8.size() - out_left);
  return Bytes::own(std::move(utf8));
}

Status check_not_lfs_pointer(std::string_view content) {
  if (!content.starts_with("version https://git-lfs")) return {};
  return invalid("this is a Git LFS pointer, not the file itself; run `git lfs pull`");
}

}  // namespace weft::inline v1::detail
