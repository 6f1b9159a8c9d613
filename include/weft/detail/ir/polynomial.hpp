// The representation of a symbolic `Size`: a polynomial with integer coefficients, in a normal form. Polynomials are
// interned, so two sizes with the same normal form point to the same object.
#pragma once

#include "weft/detail/support/interner.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/ir/size.hpp"

namespace weft::inline v1::detail {

enum class AtomKind { symbol, floor_div, mod, min, max };

/// A variable of a polynomial: either a symbol, or a non-polynomial function of the two sizes `a` and `b`.
struct Atom {
  AtomKind kind = AtomKind::symbol;
  Symbol symbol{};
  Size a{}, b{};
  Range range{};
  /// The atom as text. Terms are sorted by this text, so that the normal form does not depend on the order of creation.
  std::string text{};

  bool operator==(const Atom& other) const { return text == other.text; }
  std::size_t hash() const { return hash_text(text); }
};

/// A coefficient times a product of atoms.
struct Term {
  std::int64_t coefficient = 0;
  std::vector<const Atom*> factors{};  // Sorted; a power repeats its atom.

  bool operator==(const Term&) const = default;
};

struct Polynomial {
  SizePool* table = nullptr;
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
[[clang::no_destroy]]  // The object owns no memory, and hosts may build with -Wglobal-constructors.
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

/// Orders terms by falling degree, so that the constant term comes last.
inline bool term_before(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, atom_before);
}

inline std::vector<Term> terms_of(Size size) {
  return size.is_constant() ? std::vector<Term>{{size.constant()}} : size.polynomial()->terms;
}

/// The contents of a `SymbolTable`: its symbols, and the atoms and polynomials that have been built from them.
struct SizePool {
  /// A size that exceeds one of these limits becomes unknown. Expanding products can take exponential space, and no
  /// real size comes near the limits.
  static constexpr std::size_t max_terms = 256, max_degree = 32, max_atom_text = 4096;

  static SizePool& of(const SymbolTable& table) { return *table.pool_; }

  Size from_atom(Atom atom) {
    if (atom.text.size() > max_atom_text) return Size::unknown();
    std::unique_lock lock(mutex);
    const Atom* stored = &atoms[atoms.intern(std::move(atom))];
    lock.unlock();
    return from_terms({{1, {stored}}});
  }

  /// Returns the sum of `terms` in normal form, or the unknown size if the sum overflows or exceeds a limit.
  Size from_terms(std::vector<Term> terms) {
    std::ranges::sort(terms, term_before);
    Polynomial sum{.table = this, .range = {0, 0}};
    for (Term& term : terms) {
      if (sum.terms.empty() || sum.terms.back().factors != term.factors) {
        sum.terms.push_back(std::move(term));
      } else if (auto& total = sum.terms.back().coefficient; __builtin_add_overflow(total, term.coefficient, &total)) {
        return Size::unknown();
      }
    }
    std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
    if (sum.terms.empty()) return 0;
    if (sum.terms[0].factors.empty()) return sum.terms[0].coefficient;
    if (sum.terms.size() > max_terms || sum.terms[0].factors.size() > max_degree) return Size::unknown();
    for (const Term& term : sum.terms) {
      Range range{term.coefficient, term.coefficient};
      for (const Atom* atom : term.factors) range = multiply_ranges(range, atom->range);
      sum.range = add_ranges(sum.range, range);
    }
    const std::scoped_lock lock(mutex);
    return Size(polynomials[polynomials.intern(std::move(sum))]);
  }

  std::mutex mutex;
  std::map<std::string, Size, std::less<>> symbols;
  Interner<Atom> atoms;
  Interner<Polynomial> polynomials;
};

inline SizePool& table_of(Size a, Size b) { return *(a.is_constant() ? b : a).polynomial()->table; }

/// Whether arithmetic on `a` and `b` has no meaning, because one is unknown or they belong to different symbol tables.
inline bool are_unrelated(Size a, Size b) {
  if (a.is_unknown() || b.is_unknown()) return true;
  return !a.is_constant() && !b.is_constant() && a.polynomial()->table != b.polynomial()->table;
}

inline std::string symbol_text(const std::string& name) { return is_identifier(name) ? name : quote(name); }

}  // namespace weft::inline v1::detail
