// Computes symbolic sizes at run time. Each symbol is read from the first tensor that has it as a size. That is an
// input or the result of a carried node, so a size never keeps alive a tensor that a rewrite would like to remove.
#pragma once

#include <optional>
#include <unordered_map>

#include "weft/detail/ir/polynomial.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail::onnx {

enum class SizeOp { add, mul, floor_div, mod, min, max };

/// Builds each size once. `T` stands for an integer that is computed at run time.
template <class T>
class SizeBuilder {
 public:
  virtual ~SizeBuilder() = default;

  /// Notes the symbols that can be read from `value`.
  void add_source(Value value) {
    for (std::int64_t d = 0; d < value.rank(); ++d) {
      if (const Symbol* symbol = value.size(d).symbol()) sources_.try_emplace(symbol, value, d);
    }
  }

  /// Returns none if the size is unknown, or has a symbol without a source. The depth of the recursion is that of the
  /// expression, which `Size` limits.
  std::optional<T> build(Size size) {
    if (size.is_constant()) return size_constant(size.constant());
    if (const auto found = built_.find(size.polynomial()); found != built_.end()) return found->second;
    std::optional<T> sum;
    for (const Term& term : size.polynomial()->terms) {
      std::optional<T> product;
      for (const Atom* atom : term.factors) {
        const std::optional<T> factor = build(*atom);
        if (!factor) return std::nullopt;
        product = product ? size_op(SizeOp::mul, *product, *factor) : *factor;
      }
      if (!product || term.coefficient != 1)
        product =
            product ? size_op(SizeOp::mul, *product, size_constant(term.coefficient)) : size_constant(term.coefficient);
      sum = sum ? size_op(SizeOp::add, *sum, *product) : *product;
    }
    if (sum) built_.emplace(size.polynomial(), *sum);
    return sum;
  }

 private:
  virtual T size_constant(std::int64_t number) = 0;
  virtual T size_of(Value tensor, std::int64_t dim) = 0;
  virtual T size_op(SizeOp op, const T& a, const T& b) = 0;

  std::optional<T> build(const Atom& atom) {
    if (const auto found = built_.find(&atom); found != built_.end()) return found->second;
    if (atom.kind == AtomKind::symbol) {
      const auto source = sources_.find(&atom.symbol);
      if (source == sources_.end()) return std::nullopt;
      return built_[&atom] = size_of(source->second.first, source->second.second);
    }
    const std::optional<T> a = build(atom.a), b = build(atom.b);
    if (!a || !b) return std::nullopt;
    const SizeOp op = atom.kind == AtomKind::floor_div ? SizeOp::floor_div
                      : atom.kind == AtomKind::mod     ? SizeOp::mod
                      : atom.kind == AtomKind::min     ? SizeOp::min
                                                       : SizeOp::max;
    return built_[&atom] = size_op(op, *a, *b);
  }

  std::unordered_map<const Symbol*, std::pair<Value, std::int64_t>> sources_;
  /// Indexed by polynomial or by atom.
  std::unordered_map<const void*, T> built_;
};

}  // namespace weft::inline v1::detail::onnx
