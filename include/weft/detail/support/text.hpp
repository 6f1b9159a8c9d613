// Small string helpers for messages and for the text formats.
#pragma once

#include <algorithm>
#include <charconv>
#include <numeric>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "weft/detail/support/format.hpp"

namespace weft::inline v1::detail {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
constexpr bool is_word_char(char c) { return is_letter(c) || is_digit(c); }

inline bool is_identifier(std::string_view text) {
  return !text.empty() && is_letter(text[0]) && std::ranges::all_of(text, is_word_char);
}

/// Returns `text` in double quotes, with quotes, backslashes and control characters escaped.
inline std::string quote(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20 || c == 0x7f) {
      out += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  return out + '"';
}

template <class Range, class Format>
std::string join(const Range& items, const Format& format, std::string_view separator = ", ") {
  std::string out;
  bool first = true;
  for (const auto& item : items) {
    if (!first) out += separator;
    out += format(item);
    first = false;
  }
  return out;
}

template <class Range>
std::string join(const Range& items) {
  return join(items, [](const auto& item) { return fmt::format("{}", item); });
}

inline std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t best = std::min({row[j] + 1, row[j + 1] + 1, diagonal + (c == b[j] ? 0 : 1)});
      diagonal = row[j + 1];
      row[j + 1] = best;
    }
  }
  return row.back();
}

/// Returns "; did you mean ...?" with the item of `names` that is nearest to `given`, or "" if no name is near.
template <class Range>
std::string suggestion(std::string_view given, const Range& names) {
  const auto distance = [&](std::string_view name) { return edit_distance(given, name); };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  const bool is_near = nearest != std::ranges::end(names) &&
                       3 * distance(*nearest) <= 2 * std::max(given.size(), std::string_view(*nearest).size());
  return !is_near ? "" : "; did you mean " + quote(*nearest) + "?";
}

/// Hands out names that differ from all earlier names, in amortised constant time.
class UniqueNames {
 public:
  /// Takes `name` if it is still free, and returns whether it was.
  bool reserve(const std::string& name) { return !has_used_suffix(name) && next_suffix_.try_emplace(name, 1).second; }

  /// Takes and returns `preferred`, with a numeric suffix if that name is already taken.
  std::string make(const std::string& preferred) {
    if (reserve(preferred)) return preferred;
    std::size_t& next = next_suffix_.try_emplace(preferred, 1).first->second;
    std::string name;
    do {
      name = preferred + '_' + std::to_string(next++);
    } while (next_suffix_.contains(name));
    return name;
  }

 private:
  /// Whether `name` is an earlier name followed by a suffix that `make` has already passed.
  bool has_used_suffix(const std::string& name) const {
    const std::size_t separator = name.rfind('_');
    if (separator == std::string::npos || name[separator + 1] == '0') return false;
    std::size_t suffix = 0;
    const char* const end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + separator + 1, end, suffix);
    if (parsed.ec != std::errc() || parsed.ptr != end) return false;
    const auto base = next_suffix_.find(name.substr(0, separator));
    return base != next_suffix_.end() && suffix < base->second;
  }

  /// The names that `make` builds with a suffix are not stored, so that a million values named after a few ops take a
  /// few entries.
  std::unordered_map<std::string, std::size_t> next_suffix_;
};

}  // namespace weft::inline v1::detail
