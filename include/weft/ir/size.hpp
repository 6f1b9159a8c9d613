// Sizes are integers or polynomials over atoms. An atom is a symbol, or a function of sizes that does not expand.
// Polynomials are normalised and interned, so equal ones are one pointer. Each carries the interval in which it
// lies, and intervals decide comparisons.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/detail/fwd.hpp"
#include "weft/support/function_ref.hpp"

namespace weft::inline v1 {

enum class Truth { no, yes, unknown };

constexpr Truth operator!(Truth t) { return t == Truth::unknown ? t : t == Truth::yes ? Truth::no : Truth::yes; }
constexpr bool surely(Truth t) { return t == Truth::yes; }
constexpr bool possibly(Truth t) { return t != Truth::no; }

/// The integers from `min` to `max`, both included. The extremes of int64 stand for no bound.
struct Range {
  static constexpr std::int64_t no_min = INT64_MIN, no_max = INT64_MAX;
  std::int64_t min = no_min, max = no_max;

  bool operator==(const Range&) const = default;
};

struct Symbol {
  std::string name;
  Range range{.min = 0};
  /// A typical value. It informs cost, never legality.
  std::optional<std::int64_t> hint{};
  /// What the symbol means in its source's notation, which weft carries but does not read.
  std::string origin{};
};

class Size {
 public:
  constexpr Size(std::int64_t value = 0) : constant_(value) {}
  explicit Size(const detail::Polynomial& polynomial) : polynomial_(&polynomial) {}

  /// The result of overflow, of division by zero, and of any arithmetic on an unknown size.
  static Size unknown();

  bool is_constant() const { return polynomial_ == nullptr; }
  bool is_unknown() const { return *this == unknown(); }

  /// The value of a constant size.
  std::int64_t constant() const { return constant_; }
  Range range() const;

  /// The value when each symbol has the one that `value_of` gives it; unknown if any has none.
  Size evaluate(FunctionRef<Size(const Symbol&)> value_of) const;

  /// The value at the symbols' hints.
  std::optional<std::int64_t> hint() const;

  /// The symbol, if this size is just one.
  const Symbol* symbol() const;

  /// Whether the two are the same expression, and so surely equal. See `equal` for the three-way answer.
  bool operator==(const Size&) const = default;

  std::size_t hash() const;
  const detail::Polynomial* polynomial() const { return polynomial_; }

 private:
  std::int64_t constant_ = 0;
  const detail::Polynomial* polynomial_ = nullptr;
};

using Sizes = std::vector<Size>;

/// Owns the symbols of a graph, and of its copies and subgraphs, and all expressions over them.
/// Arithmetic on sizes of different tables gives an unknown size. A table is safe to use from several threads.
class SymbolTable {
 public:
  SymbolTable();
  ~SymbolTable();

  /// The size that stands for the symbol. A name that is already declared keeps its first declaration.
  Size declare(Symbol symbol);

  std::optional<Size> find(std::string_view name) const;

  /// All symbols, by name.
  std::vector<const Symbol*> symbols() const;

 private:
  friend struct detail::SizePool;
  std::unique_ptr<detail::SizePool> pool_;
};

std::string to_string(Size size);

std::string to_string(const Sizes& sizes);

Size operator+(Size a, Size b);

Size operator*(Size a, Size b);

Size operator-(Size a);
Size operator-(Size a, Size b);

Truth less(Size a, Size b);

Truth less_equal(Size a, Size b);

Truth equal(Size a, Size b);

/// a / b, if b divides a whatever the symbols are.
std::optional<Size> exact_div(Size a, Size b);

/// Python's `a // b`.
Size floor_div(Size a, Size b);

/// Python's `a % b`.
Size mod(Size a, Size b);

Size min(Size a, Size b);

Size max(Size a, Size b);

Size product(const Sizes& sizes);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/size_impl.hpp"
#endif
