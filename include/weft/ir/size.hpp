// Sizes are integers or polynomials over atoms. An atom is a symbol, or a function of sizes that does not expand.
// Polynomials are normalised and interned, so equal ones are one pointer. Each carries the interval in which it
// lies, and intervals decide comparisons.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "weft/detail/support/interner.hpp"
#include "weft/detail/support/text.hpp"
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

class SymbolTable;

namespace detail {
struct Polynomial;
}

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

namespace detail {

enum class AtomKind { symbol, floor_div, mod, min, max };

struct Atom {
  AtomKind kind = AtomKind::symbol;
  Symbol symbol{};
  Size a{}, b{};
  Range range{};
  /// The atom as text. It orders terms, so that the normal form does not depend on the order of creation.
  std::string text{};

  bool operator==(const Atom& other) const { return text == other.text; }
  std::size_t hash() const { return hash_text(text); }
};

struct Term {
  std::int64_t coefficient = 0;
  std::vector<const Atom*> factors{};  // Sorted; a power repeats its atom.

  bool operator==(const Term&) const = default;
};

struct Polynomial {
  SymbolTable* table = nullptr;
  std::vector<Term> terms{};
  Range range{};

  bool operator==(const Polynomial& other) const { return terms == other.terms; }
  std::size_t hash() const {
    std::size_t seed = 0;
    for (const Term& term : terms) {
      seed = mix(seed, static_cast<std::size_t>(term.coefficient));
      for (const Atom* atom : term.factors) seed = mix(seed, std::hash<const Atom*>{}(atom));
    }
    return seed;
  }
};

#ifdef __clang__
[[clang::no_destroy]]  // It owns nothing, and hosts may build with -Wglobal-constructors.
#endif
inline const Polynomial unknown_polynomial{};

constexpr bool is_unbounded(std::int64_t bound) { return bound == Range::no_min || bound == Range::no_max; }

constexpr Range add_ranges(Range a, Range b) {
  const auto add = [](std::int64_t x, std::int64_t y, std::int64_t no_bound) {
    std::int64_t sum = 0;
    return is_unbounded(x) || is_unbounded(y) || __builtin_add_overflow(x, y, &sum) ? no_bound : sum;
  };
  return {add(a.min, b.min, Range::no_min), add(a.max, b.max, Range::no_max)};
}

constexpr Range multiply_ranges(Range a, Range b) {
  const auto times = [](std::int64_t x, std::int64_t y) {
    std::int64_t product = 0;
    if (x == 0 || y == 0) return product;
    if (!is_unbounded(x) && !is_unbounded(y) && !__builtin_mul_overflow(x, y, &product)) return product;
    return (x < 0) == (y < 0) ? Range::no_max : Range::no_min;
  };
  const auto corners = {times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)};
  return {std::min(corners), std::max(corners)};
}

inline bool atom_before(const Atom* a, const Atom* b) { return a->text < b->text; }

/// Higher degrees first, so that the constant comes last.
inline bool term_before(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, atom_before);
}

inline std::vector<Term> terms_of(Size size) {
  return size.is_constant() ? std::vector<Term>{{size.constant()}} : size.polynomial()->terms;
}

inline SymbolTable& table_of(Size a, Size b) { return *(a.is_constant() ? b : a).polynomial()->table; }

/// Arithmetic on such sizes has no meaning.
inline bool are_unrelated(Size a, Size b) {
  if (a.is_unknown() || b.is_unknown()) return true;
  return !a.is_constant() && !b.is_constant() && a.polynomial()->table != b.polynomial()->table;
}

inline std::string symbol_text(const std::string& name) { return is_identifier(name) ? name : quote(name); }

}  // namespace detail

/// Owns the symbols of a graph, and of its copies and subgraphs, and all expressions over them.
/// Arithmetic on sizes of different tables gives an unknown size. A table is safe to use from several threads.
class SymbolTable {
 public:
  /// The size that stands for the symbol. A name that is already declared keeps its first declaration.
  Size declare(Symbol symbol) {
    const std::string name = symbol.name;
    const Range range = symbol.range;
    const Size size = from_atom({.symbol = std::move(symbol), .range = range, .text = detail::symbol_text(name)});
    const std::scoped_lock lock(mutex_);
    symbols_.emplace(name, size);
    return size;
  }

  std::optional<Size> find(std::string_view name) const {
    const std::scoped_lock lock(mutex_);
    const auto found = symbols_.find(name);
    return found == symbols_.end() ? std::nullopt : std::optional(found->second);
  }

  /// All symbols, by name.
  std::vector<const Symbol*> symbols() const {
    const std::scoped_lock lock(mutex_);
    std::vector<const Symbol*> all;
    all.reserve(symbols_.size());
    for (const auto& [name, size] : symbols_) all.push_back(size.symbol());
    return all;
  }

 private:
  friend Size operator+(Size, Size);
  friend Size operator*(Size, Size);
  friend Size floor_div(Size, Size);
  friend Size mod(Size, Size);
  friend Size min(Size, Size);
  friend Size max(Size, Size);
  friend std::optional<Size> exact_div(Size, Size);

  /// Expansion is exponential, and no real size comes near these.
  static constexpr std::size_t max_terms = 256, max_degree = 32, max_atom_text = 4096;

  Size from_atom(detail::Atom atom) {
    if (atom.text.size() > max_atom_text) return Size::unknown();
    std::unique_lock lock(mutex_);
    const detail::Atom* stored = &atoms_[atoms_.intern(std::move(atom))];
    lock.unlock();
    return from_terms({{1, {stored}}});
  }

  Size from_terms(std::vector<detail::Term> terms) {
    std::ranges::sort(terms, detail::term_before);
    detail::Polynomial sum{.table = this, .range = {0, 0}};
    for (detail::Term& term : terms) {
      if (sum.terms.empty() || sum.terms.back().factors != term.factors) {
        sum.terms.push_back(std::move(term));
      } else if (auto& total = sum.terms.back().coefficient; __builtin_add_overflow(total, term.coefficient, &total)) {
        return Size::unknown();
      }
    }
    std::erase_if(sum.terms, [](const detail::Term& term) { return term.coefficient == 0; });
    if (sum.terms.empty()) return 0;
    if (sum.terms[0].factors.empty()) return sum.terms[0].coefficient;
    if (sum.terms.size() > max_terms || sum.terms[0].factors.size() > max_degree) return Size::unknown();
    for (const detail::Term& term : sum.terms) {
      Range range{term.coefficient, term.coefficient};
      for (const detail::Atom* atom : term.factors) range = detail::multiply_ranges(range, atom->range);
      sum.range = detail::add_ranges(sum.range, range);
    }
    const std::scoped_lock lock(mutex_);
    return Size(polynomials_[polynomials_.intern(std::move(sum))]);
  }

  mutable std::mutex mutex_;
  std::map<std::string, Size, std::less<>> symbols_;
  detail::Interner<detail::Atom> atoms_;
  detail::Interner<detail::Polynomial> polynomials_;
};

inline Size Size::unknown() { return Size(detail::unknown_polynomial); }
inline Range Size::range() const { return polynomial_ ? polynomial_->range : Range{constant_, constant_}; }

inline std::size_t Size::hash() const {
  return polynomial_ ? std::hash<const void*>{}(polynomial_) : static_cast<std::size_t>(constant_);
}

inline const Symbol* Size::symbol() const {
  if (!polynomial_ || polynomial_->terms.size() != 1) return nullptr;
  const auto& [coefficient, factors] = polynomial_->terms[0];
  const bool alone = coefficient == 1 && factors.size() == 1 && factors[0]->kind == detail::AtomKind::symbol;
  return alone ? &factors[0]->symbol : nullptr;
}

inline std::string to_string(Size size) {
  if (size.is_unknown()) return "?";
  std::string out;
  for (const auto& [coefficient, factors] : detail::terms_of(size)) {
    std::string text = detail::join(factors, [](const detail::Atom* atom) { return atom->text; }, "*");
    const std::string number = std::to_string(coefficient);
    text.insert(0, text.empty() ? number : coefficient == 1 ? "" : coefficient == -1 ? "-" : number + "*");
    out += out.empty() ? text : coefficient < 0 && coefficient != INT64_MIN ? " - " + text.substr(1) : " + " + text;
  }
  return out;
}

inline std::string to_string(const Sizes& sizes) {
  return "[" + detail::join(sizes, [](Size size) { return to_string(size); }) + "]";
}

inline Size operator+(Size a, Size b) {
  if (a.is_constant() && b.is_constant()) {
    std::int64_t sum = 0;
    return __builtin_add_overflow(a.constant(), b.constant(), &sum) ? Size::unknown() : sum;
  }
  if (detail::are_unrelated(a, b)) return Size::unknown();
  std::vector<detail::Term> terms = detail::terms_of(a);
  std::ranges::move(detail::terms_of(b), std::back_inserter(terms));
  return detail::table_of(a, b).from_terms(std::move(terms));
}

inline Size operator*(Size a, Size b) {
  if (a.is_constant() && b.is_constant()) {
    std::int64_t product = 0;
    return __builtin_mul_overflow(a.constant(), b.constant(), &product) ? Size::unknown() : product;
  }
  if (detail::are_unrelated(a, b)) return Size::unknown();
  std::vector<detail::Term> terms;
  for (const detail::Term& x : detail::terms_of(a)) {
    for (const detail::Term& y : detail::terms_of(b)) {
      detail::Term& term = terms.emplace_back();
      if (__builtin_mul_overflow(x.coefficient, y.coefficient, &term.coefficient)) return Size::unknown();
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), detail::atom_before);
    }
  }
  return detail::table_of(a, b).from_terms(std::move(terms));
}

inline Size operator-(Size a) { return a * -1; }
inline Size operator-(Size a, Size b) { return a + -b; }

inline Truth less(Size a, Size b) {
  if (a.is_unknown() || b.is_unknown()) return Truth::unknown;
  if (a.range().max < b.range().min) return Truth::yes;
  if (a.range().min >= b.range().max) return Truth::no;
  const Range gap = (b - a).range();
  return gap.min > 0 ? Truth::yes : gap.max <= 0 ? Truth::no : Truth::unknown;
}

inline Truth less_equal(Size a, Size b) { return !less(b, a); }

inline Truth equal(Size a, Size b) {
  if (a == b) return a.is_unknown() ? Truth::unknown : Truth::yes;
  const Truth below = less(a, b), above = less(b, a);
  if (surely(below) || surely(above)) return Truth::no;
  return possibly(below) || possibly(above) ? Truth::unknown : Truth::yes;
}

/// a / b, if b divides a whatever the symbols are.
inline std::optional<Size> exact_div(Size a, Size b) {
  if (detail::are_unrelated(a, b) || b == 0) return std::nullopt;
  if (b == -1) return -a;
  if (a == b) return 1;
  if (a.is_constant() && b.is_constant()) {
    return a.constant() % b.constant() == 0 ? std::optional<Size>(a.constant() / b.constant()) : std::nullopt;
  }
  // Long division, on the leading terms.
  const detail::Term divisor = detail::terms_of(b)[0];
  Size quotient = 0;
  for (std::size_t step = 0; a != 0; ++step) {
    if (a.is_unknown() || step == SymbolTable::max_terms) return std::nullopt;
    const detail::Term lead = detail::terms_of(a)[0];
    const std::optional<Size> ratio = exact_div(lead.coefficient, divisor.coefficient);
    if (!ratio || !ratio->is_constant()) return std::nullopt;
    if (!std::ranges::includes(lead.factors, divisor.factors, detail::atom_before)) return std::nullopt;
    detail::Term term{ratio->constant()};
    std::ranges::set_difference(lead.factors, divisor.factors, std::back_inserter(term.factors), detail::atom_before);
    const Size part = term.factors.empty() ? *ratio : a.polynomial()->table->from_terms({term});
    quotient = quotient + part;
    a = a - part * b;
  }
  return quotient;
}

/// Python's `a // b`.
inline Size floor_div(Size a, Size b) {
  if (detail::are_unrelated(a, b) || b == 0) return Size::unknown();
  if (const auto quotient = exact_div(a, b)) return *quotient;
  if (a.is_constant() && b.is_constant()) {
    return a.constant() / b.constant() - ((a.constant() < 0) != (b.constant() < 0) ? 1 : 0);
  }
  const Range x = a.range(), y = b.range();
  Range range;
  if (y.min > 0 && !detail::is_unbounded(x.min)) range.min = floor_div(x.min, x.min < 0 ? y.min : y.max).constant();
  if (y.min > 0 && x.max >= 0 && x.max != Range::no_max) range.max = x.max / y.min;
  if (range.min == range.max) return range.min;
  const std::string text = fmt::format("floor_div({}, {})", to_string(a), to_string(b));
  return detail::table_of(a, b).from_atom({detail::AtomKind::floor_div, {}, a, b, range, text});
}

/// Python's `a % b`.
inline Size mod(Size a, Size b) {
  const Size quotient = floor_div(a, b);
  if (quotient.is_constant() || quotient.is_unknown() || exact_div(a, b)) return a - quotient * b;
  const Range y = b.range();
  const Range range = y.min > 0 ? Range{0, y.max == Range::no_max ? y.max : y.max - 1} : Range{};
  const std::string text = fmt::format("mod({}, {})", to_string(a), to_string(b));
  return detail::table_of(a, b).from_atom({detail::AtomKind::mod, {}, a, b, range, text});
}

inline Size min(Size a, Size b) {
  if (detail::are_unrelated(a, b)) return Size::unknown();
  if (surely(less_equal(a, b))) return a;
  if (surely(less_equal(b, a))) return b;
  if (to_string(b) < to_string(a)) std::swap(a, b);
  const Range range{std::min(a.range().min, b.range().min), std::min(a.range().max, b.range().max)};
  const std::string text = fmt::format("min({}, {})", to_string(a), to_string(b));
  return detail::table_of(a, b).from_atom({detail::AtomKind::min, {}, a, b, range, text});
}

inline Size max(Size a, Size b) {
  if (detail::are_unrelated(a, b)) return Size::unknown();
  if (surely(less_equal(b, a))) return a;
  if (surely(less_equal(a, b))) return b;
  if (to_string(b) < to_string(a)) std::swap(a, b);
  const Range range{std::max(a.range().min, b.range().min), std::max(a.range().max, b.range().max)};
  const std::string text = fmt::format("max({}, {})", to_string(a), to_string(b));
  return detail::table_of(a, b).from_atom({detail::AtomKind::max, {}, a, b, range, text});
}

inline Size product(const Sizes& sizes) {
  Size total = 1;
  for (const Size size : sizes) total = total * size;
  return total;
}

inline Size Size::evaluate(FunctionRef<Size(const Symbol&)> value_of) const {
  if (is_constant() || is_unknown()) return *this;
  const auto evaluate_atom = [&](const detail::Atom& atom) {
    const Size a = atom.a.evaluate(value_of), b = atom.b.evaluate(value_of);
    switch (atom.kind) {
      case detail::AtomKind::floor_div: return floor_div(a, b);
      case detail::AtomKind::mod: return mod(a, b);
      case detail::AtomKind::min: return min(a, b);
      case detail::AtomKind::max: return max(a, b);
      case detail::AtomKind::symbol: break;
    }
    return value_of(atom.symbol);
  };
  Size sum = 0;
  for (const auto& [coefficient, factors] : polynomial_->terms) {
    Size term = coefficient;
    for (const detail::Atom* atom : factors) term = term * evaluate_atom(*atom);
    sum = sum + term;
  }
  return sum;
}

inline std::optional<std::int64_t> Size::hint() const {
  const Size value = evaluate([](const Symbol& symbol) { return symbol.hint ? Size(*symbol.hint) : unknown(); });
  return value.is_constant() ? std::optional(value.constant()) : std::nullopt;
}

}  // namespace weft::inline v1
