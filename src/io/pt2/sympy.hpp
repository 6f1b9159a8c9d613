// An archive writes symbolic sizes as SymPy constructor calls: Mul(Integer(2), Symbol('s17', integer=True)).
#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "io/json.hpp"
#include "weft/detail/ir/polynomial.hpp"

#include "weft/ir/size.hpp"

namespace weft::inline v1::detail::pt2 {

class SympyReader {
 public:
  /// Takes the symbols' ranges and hints from `program`.
  SympyReader(const Json& program, SymbolTable& symbols);

  /// Reads the JSON of a SymInt. An expression that `Size` cannot represent becomes a new symbol, which keeps the
  /// expression's text as its origin.
  Size read(const Json& json);

 private:
  Size parse(const std::string& text, SymbolTable& symbols) const;
  void find_hint(const Json& size);

  SymbolTable& symbols_;
  std::map<std::string, Range> ranges_;
  std::map<std::string, std::int64_t> hints_;
  std::unordered_map<std::string, Size> known_;
};

class SympyWriter {
 public:
  explicit SympyWriter(const SymbolTable& symbols);

  /// Returns the JSON of a SymInt.
  Json write(Size size) const;

  /// Adds the ranges of the symbols that did not come from an archive.
  void add_ranges(Json& range_constraints) const;

 private:
  std::string text(Size size) const;

  /// The new name and the range of each symbol that did not come from an archive, by its old name. PyTorch infers a
  /// symbol's kind from its name, so these symbols are renamed to `s0`, `s1` and so on.
  std::map<std::string, std::pair<std::string, Range>> renamed_;
};

}  // namespace weft::inline v1::detail::pt2
