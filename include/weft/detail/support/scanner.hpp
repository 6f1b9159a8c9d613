// The tokeniser that weft's small text formats share.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "weft/detail/support/text.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::detail {

/// Reads tokens from text, skipping white space and `#` comments. After an error the scanner keeps that first error and
/// acts as if the text had ended, so a parser checks once per statement rather than once per token.
class Scanner {
 public:
  /// Counts one level of a recursive parser, and fails the scanner past a limit, so that no input can exhaust the
  /// stack.
  class Nesting {
   public:
    explicit Nesting(Scanner& scanner) : scanner_(scanner) {
      if (++scanner.depth_ > max_depth) scanner.fail(invalid("nested more than {} deep", max_depth));
    }
    Nesting(const Nesting&) = delete;
    ~Nesting() { --scanner_.depth_; }

   private:
    Scanner& scanner_;
  };

  explicit Scanner(std::string_view text) : text_(text) {
    if (text_.starts_with("\xEF\xBB\xBF")) text_.remove_prefix(3);
  }

  bool ok() const { return static_cast<bool>(status_); }
  Status status() const { return status_; }
  bool at_end() { return position() == text_.size(); }
  char peek() { return at_end() ? '\0' : text_[at_]; }

  /// Skips white space and comments, and returns the offset of the next token.
  std::size_t position() {
    while (at_ < text_.size()) {
      if (text_[at_] == '#') {
        at_ = std::min(text_.find_first_of("\r\n", at_), text_.size());
      } else if (text_[at_] == ' ' || (text_[at_] >= '\t' && text_[at_] <= '\r')) {
        ++at_;
      } else {
        break;
      }
    }
    return at_;
  }

  void rewind(std::size_t position) {
    if (ok()) at_ = position;
  }
  std::string_view since(std::size_t start) const { return text_.substr(start, at_ - start); }
  /// Returns the text that has not been read yet.
  std::string_view rest() const { return text_.substr(at_); }

  /// Formats an offset as "line:column".
  std::string place(std::size_t position) const {
    const std::string_view before = text_.substr(0, position);
    return fmt::format("{}:{}", std::ranges::count(before, '\n') + 1, position - before.rfind('\n'));
  }

  void fail(const Error& error) { fail(error, position()); }
  void fail(const Error& error, std::size_t position) {
    if (ok()) status_ = error.at(place(position));
    at_ = text_.size();
  }

  void fail_expecting(std::string_view what) {
    const std::string_view ahead = text_.substr(position());
    std::size_t length = std::min<std::size_t>(ahead.find_first_of(" \r\n"), 20);
    // Do not cut the excerpt in the middle of a UTF-8 character.
    while (length < ahead.size() && length < 23 && (ahead[length] & 0xc0) == 0x80) ++length;
    const std::string found = ahead.empty() ? "the end" : quote(ahead.substr(0, length));
    fail(invalid("expected {}, found {}", what, found));
  }

  /// Consumes `token` if it comes next, and returns whether it did. A word does not match the start of a longer word.
  bool eat(std::string_view token) {
    const std::string_view ahead = text_.substr(position());
    if (!ahead.starts_with(token)) return false;
    if (is_word_char(token.back()) && ahead.size() > token.size() && is_word_char(ahead[token.size()])) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!eat(token)) fail_expecting(quote(token));
  }

  /// Reads a comma-separated list and the token `close` that ends it. Calls `item` to read each item.
  template <class F>
  void list(std::string_view close, const F& item) {
    if (!ok() || eat(close)) return;
    do {
      item();
    } while (eat(","));
    expect(close);
  }

  /// Reads a run of letters, digits, underscores and dots, which may be empty.
  std::string_view word() {
    const std::size_t start = position();
    while (at_ < text_.size() && (is_word_char(text_[at_]) || text_[at_] == '.')) ++at_;
    return since(start);
  }

  /// Reads a word, or any text in double quotes.
  std::string name() {
    if (peek() == '"') return string();
    const std::string_view found = word();
    if (found.empty()) fail_expecting("a name");
    return std::string(found);
  }

  template <class T = std::int64_t>
  T number() {
    T value{};
    const char* first = text_.data() + position();
    const auto [end, problem] = std::from_chars(first, text_.data() + text_.size(), value);
    if (problem == std::errc::result_out_of_range) fail(invalid("the number is out of range"));
    if (problem != std::errc{}) fail_expecting("a number");
    if (ok()) at_ += static_cast<std::size_t>(end - first);
    return value;
  }

  /// Reads a quoted string, and undoes the escapes that `quote` writes.
  std::string string(char delimiter = '"') {
    const std::size_t start = position();
    expect({&delimiter, 1});
    std::string out;
    while (at_ < text_.size() && text_[at_] != '\n') {
      const char c = text_[at_++];
      if (c == delimiter) return out;
      out += c == '\\' ? escape() : c;
    }
    fail(invalid("the string is not closed"), start);
    return out;
  }

 private:
  static constexpr int max_depth = 100;

  char escape() {
    const std::string_view ahead = text_.substr(at_, 3);
    unsigned char code = 0;
    if (ahead.starts_with('n') || ahead.starts_with('"') || ahead.starts_with('\\')) {
      ++at_;
      return ahead[0] == 'n' ? '\n' : ahead[0];
    }
    if (ahead.size() == 3 && ahead[0] == 'x' &&
        std::from_chars(&ahead[1], &ahead[2] + 1, code, 16).ptr == &ahead[2] + 1) {
      at_ += 3;
    } else {
      fail(invalid("unknown escape in a string"), at_ - 1);
    }
    return static_cast<char>(code);
  }

  std::string_view text_;
  std::size_t at_ = 0;
  int depth_ = 0;
  Status status_;
};

}  // namespace weft::inline v1::detail
