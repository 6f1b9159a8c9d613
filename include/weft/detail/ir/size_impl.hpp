#pragma once

#include "weft/detail/ir/polynomial.hpp"
#include "weft/ir/size.hpp"

namespace weft::inline v1 {

WEFT_INLINE SymbolTable::SymbolTable() : pool_(std::make_unique<detail::SizePool>()) {}
WEFT_INLINE SymbolTable::~SymbolTable() = default;

WEFT_INLINE Size SymbolTable::declare(Symbol symbol) {
  const std::string name = symbol.name;
  const Range range = symbol.range;
  const Size size = pool_->from_atom({.symbol = std::move(symbol), .range = range, .text = detail::symbol_text(name)});
  const std::scoped_lock lock(pool_->mutex);
  pool_->symbols.emplace(name, size);
  return size;
}

WEFT_INLINE std::optional<Size> SymbolTable::find(std::string_view name) const {
  const std::scoped_lock lock(pool_->mutex);
  const auto found = pool_->symbols.find(name);
  return found == pool_->symbols.end() ? std::nullopt : std::optional(found->second);
}

WEFT_INLINE std::vector<const Symbol*> SymbolTable::symbols() const {
  const std::scoped_lock lock(pool_->mutex);
  std::vector<const Symbol*> all;
  all.reserve(pool_->symbols.size());
  for (const auto& [name, size] : pool_->symbols) all.push_back(size.symbol());
  return all;
}

WEFT_INLINE Size Size::unknown() { return Size(detail::unknown_polynomial); }
WEFT_INLINE Range Size::range() const { return polynomial_ ? polynomial_->range : Range{constant_, constant_}; }

WEFT_INLINE std::size_t Size::hash() const {
  return polynomial_ ? std::hash<const void*>{}(polynomial_) : static_cast<std::size_t>(constant_);
}

WEFT_INLINE const Symbol* Size::symbol() const {
  if (!polynomial_ || polynomial_->terms.size() != 1) return nullptr;
  const auto& [coefficient, factors] = polynomial_->terms[0];
  const bool alone = coefficient == 1 && factors.size() == 1 && factors[0]->kind == detail::AtomKind::symbol;
  return alone ? &factors[0]->symbol : nullptr;
}

WEFT_INLINE std::string to_string(Size size) {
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

WEFT_INLINE std::string to_string(const Sizes& sizes) {
  return "[" + detail::join(sizes, [](Size size) { return to_string(size); }) + "]";
}

WEFT_INLINE Size operator+(Size a, Size b) {
  if (a.is_constant() && b.is_constant()) {
    std::int64_t sum = 0;
    return __builtin_add_overflow(a.constant(), b.constant(), &sum) ? Size::unknown() : sum;
  }
  if (detail::are_unrelated(a, b)) return Size::unknown();
  std::vector<detail::Term> terms = detail::terms_of(a);
  std::ranges::move(detail::terms_of(b), std::back_inserter(terms));
  return detail::table_of(a, b).from_terms(std::move(terms));
}

WEFT_INLINE Size operator*(Size a, Size b) {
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

WEFT_INLINE Size operator-(Size a) { return a * -1; }
WEFT_INLINE Size operator-(Size a, Size b) { return a + -b; }

WEFT_INLINE Truth less(Size a, Size b) {
  if (a.is_unknown() || b.is_unknown()) return Truth::unknown;
  if (a.range().max < b.range().min) return Truth::yes;
  if (a.range().min >= b.range().max) return Truth::no;
  const Range gap = (b - a).range();
  return gap.min > 0 ? Truth::yes : gap.max <= 0 ? Truth::no : Truth::unknown;
}

WEFT_INLINE Truth equal(Size a, Size b) {
  if (a == b) return a.is_unknown() ? Truth::unknown : Truth::yes;
  const Truth below = less(a, b), above = less(b, a);
  if (surely(below) || surely(above)) return Truth::no;
  return possibly(below) || possibly(above) ? Truth::unknown : Truth::yes;
}

WEFT_INLINE std::optional<Size> exact_div(Size a, Size b) {
  if (detail::are_unrelated(a, b) || b == 0) return std::nullopt;
  if (b == -1) return -a;
  if (a == b) return 1;
  if (a.is_constant() && b.is_constant()) {
    return a.constant() % b.constant() == 0 ? std::optional<Size>(a.constant() / b.constant()) : std::nullopt;
  }
  // Polynomial long division: each step cancels the leading term of `a`.
  const detail::Term divisor = detail::terms_of(b)[0];
  Size quotient = 0;
  for (std::size_t step = 0; a != 0; ++step) {
    if (a.is_unknown() || step == detail::SizePool::max_terms) return std::nullopt;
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

WEFT_INLINE Size floor_div(Size a, Size b) {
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

WEFT_INLINE Size mod(Size a, Size b) {
  const Size quotient = floor_div(a, b);
  if (quotient.is_constant() || quotient.is_unknown() || exact_div(a, b)) return a - quotient * b;
  const Range y = b.range();
  const Range range = y.min > 0 ? Range{0, y.max == Range::no_max ? y.max : y.max - 1} : Range{};
  const std::string text = fmt::format("mod({}, {})", to_string(a), to_string(b));
  return detail::table_of(a, b).from_atom({detail::AtomKind::mod, {}, a, b, range, text});
}

WEFT_INLINE Size min(Size a, Size b) {
  if (detail::are_unrelated(a, b)) return Size::unknown();
  if (surely(less_equal(a, b))) return a;
  if (surely(less_equal(b, a))) return b;
  if (to_string(b) < to_string(a)) std::swap(a, b);
  const Range range{std::min(a.range().min, b.range().min), std::min(a.range().max, b.range().max)};
  const std::string text = fmt::format("min({}, {})", to_string(a), to_string(b));
  return detail::table_of(a, b).from_atom({detail::AtomKind::min, {}, a, b, range, text});
}

WEFT_INLINE Size max(Size a, Size b) {
  if (detail::are_unrelated(a, b)) return Size::unknown();
  if (surely(less_equal(b, a))) return a;
  if (surely(less_equal(a, b))) return b;
  if (to_string(b) < to_string(a)) std::swap(a, b);
  const Range range{std::max(a.range().min, b.range().min), std::max(a.range().max, b.range().max)};
  const std::string text = fmt::format("max({}, {})", to_string(a), to_string(b));
  return detail::table_of(a, b).from_atom({detail::AtomKind::max, {}, a, b, range, text});
}

WEFT_INLINE Size product(const Sizes& sizes) {
  Size total = 1;
  for (const Size size : sizes) total = total * size;
  return total;
}

WEFT_INLINE Size Size::evaluate(FunctionRef<Size(const Symbol&)> value_of) const {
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

WEFT_INLINE std::optional<std::int64_t> Size::hint() const {
  const Size value = evaluate([](const Symbol& symbol) { return symbol.hint ? Size(*symbol.hint) : unknown(); });
  return value.is_constant() ? std::optional(value.constant()) : std::nullopt;
}

}  // namespace weft::inline v1
