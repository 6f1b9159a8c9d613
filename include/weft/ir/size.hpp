// Symbolic integers, for sizes, strides and offsets that are not known until run time.
//
// A size is a constant, or a polynomial over atoms. An atom is a symbol, or a `floor_div`, `mod`, `min` or `max` of
// sizes that cannot be simplified. Polynomials are normalised and interned, so equal polynomials have the same address.
// Each polynomial knows a range in which its value lies, and these ranges decide comparisons.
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

/// The answer to a question about symbolic sizes.
enum class Truth {
  no,       ///< The statement is false for all values of the symbols.
  yes,      ///< The statement is true for all values of the symbols.
  unknown,  ///< Neither `yes` nor `no` could be proved.
};

/// Swaps `yes` and `no`, and leaves `unknown` as it is.
constexpr Truth operator!(Truth t) { return t == Truth::unknown ? t : t == Truth::yes ? Truth::no : Truth::yes; }
/// Whether the answer is `yes`.
constexpr bool surely(Truth t) { return t == Truth::yes; }
/// Whether the answer is `yes` or `unknown`.
constexpr bool possibly(Truth t) { return t != Truth::no; }

/// The integers from `min` to `max`, both included.
struct Range {
  static constexpr std::int64_t no_min = INT64_MIN;  ///< The `min` of a range that has no lower bound.
  static constexpr std::int64_t no_max = INT64_MAX;  ///< The `max` of a range that has no upper bound.

  std::int64_t min = no_min;  ///< The lower bound.
  std::int64_t max = no_max;  ///< The upper bound.

  /// Compares both bounds.
  bool operator==(const Range&) const = default;
};

/// An integer that is not known until run time, such as a batch size.
struct Symbol {
  /// The name, which identifies the symbol within its `SymbolTable`.
  std::string name;
  /// The values that the symbol may take. By default, any value that is not negative.
  Range range{.min = 0};
  /// A typical value. The hint may inform a cost, but never decides whether a rewrite is legal.
  std::optional<std::int64_t> hint{};
  /// What the symbol means, in the notation of the file or host that it came from. weft does not interpret the text.
  std::string origin{};
};

/// An integer that is a constant, an expression over symbols, or unknown. A size is cheap to copy. A size that has
/// symbols must not outlive their `SymbolTable`.
class Size {
 public:
  /// Makes a constant size.
  constexpr Size(std::int64_t value = 0) : constant_(value) {}
  /// For weft's own use. A host gets symbolic sizes from `SymbolTable::declare` and from arithmetic.
  explicit Size(const detail::Polynomial& polynomial) : polynomial_(&polynomial) {}

  /// Returns the size about which nothing is known. This is the result of overflow, of division by zero, of an
  /// expression that grows too large, and of any arithmetic on an unknown size.
  static Size unknown();

  /// Whether the size is a known integer, without symbols.
  bool is_constant() const { return polynomial_ == nullptr; }
  /// Whether the size is `unknown()`.
  bool is_unknown() const { return *this == unknown(); }

  /// Returns the value of the size, which must be constant.
  std::int64_t constant() const { return constant_; }
  /// Returns a range that holds every value that the size can take. The range may be wider than necessary.
  Range range() const;

  /// Replaces each symbol by the size that `value_of` returns for it, and returns the simplified size. The result is
  /// unknown if `value_of` returns an unknown size for any symbol.
  Size evaluate(FunctionRef<Size(const Symbol&)> value_of) const;

  /// Returns the value of the size when each symbol equals its hint. Returns `std::nullopt` if a symbol has no hint, or
  /// if the value is unknown.
  std::optional<std::int64_t> hint() const;

  /// Returns the symbol if the size is a single symbol and nothing more, and otherwise null.
  const Symbol* symbol() const;

  /// Whether the two sizes are the same expression. Different expressions may still have equal values, and two unknown
  /// sizes compare equal here although their values may differ. Use `equal` to compare values.
  bool operator==(const Size&) const = default;

  /// Returns a hash that is consistent with `operator==`. The hash of a symbolic size may differ between runs.
  std::size_t hash() const;
  /// For weft's own use: returns the interned expression, or null for a constant.
  const detail::Polynomial* polynomial() const { return polynomial_; }

 private:
  std::int64_t constant_ = 0;
  const detail::Polynomial* polynomial_ = nullptr;
};

/// A shape, or a list of strides.
using Sizes = std::vector<Size>;

/// Owns the symbols of a graph, and all expressions over those symbols. The graph's copies and subgraphs share the
/// table.
///
/// Arithmetic on sizes of different tables gives an unknown size. A table is safe to use from several threads.
class SymbolTable {
 public:
  /// Makes a table without any symbols.
  SymbolTable();
  ~SymbolTable();

  /// Declares a symbol, and returns the size that stands for it. A name that is already declared keeps its first
  /// declaration.
  Size declare(Symbol symbol);

  /// Returns the size that stands for the symbol with this name, or `std::nullopt` if there is no such symbol.
  std::optional<Size> find(std::string_view name) const;

  /// Returns all symbols, sorted by name.
  std::vector<const Symbol*> symbols() const;

 private:
  friend struct detail::SizePool;
  std::unique_ptr<detail::SizePool> pool_;
};

/// Formats a size as the text form does, such as `2*s0 + 1`. An unknown size is `?`.
std::string to_string(Size size);

/// Formats sizes as a list in brackets, such as `[s0, 4]`.
std::string to_string(const Sizes& sizes);

/// Returns the sum of two sizes.
Size operator+(Size a, Size b);
/// Returns the product of two sizes.
Size operator*(Size a, Size b);
/// Returns the negation of a size.
Size operator-(Size a);
/// Returns the difference of two sizes.
Size operator-(Size a, Size b);

///@{
/// Compares the values of two sizes, for all values of their symbols. The answer is unknown if either size is unknown.
Truth less(Size a, Size b);
inline Truth less_equal(Size a, Size b) { return !less(b, a); }
Truth equal(Size a, Size b);
///@}

/// Returns `a / b` if `b` can be shown to divide `a` for all values of the symbols, and otherwise `std::nullopt`.
std::optional<Size> exact_div(Size a, Size b);

/// Returns Python's `a // b`, which rounds towards negative infinity.
Size floor_div(Size a, Size b);

/// Returns Python's `a % b`, which has the sign of `b`.
Size mod(Size a, Size b);

/// Returns the smaller of two sizes, as a symbolic expression if their order is not known.
Size min(Size a, Size b);

/// Returns the larger of two sizes, as a symbolic expression if their order is not known.
Size max(Size a, Size b);

/// Returns the product of all the sizes, which is 1 for an empty list.
Size product(const Sizes& sizes);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/size_impl.hpp"
#endif
