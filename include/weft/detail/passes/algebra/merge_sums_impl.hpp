// Each sum is found once, from its root. Four steps then try in turn to merge some of its terms. Each step is a rewrite
// of its own, so the cost model can accept one and decline another.
//
//     merge_sums_impl.hpp   The steps, which choose the terms to merge.
//     sums_of_products.hpp  Describes a term as a product, and builds one product from several.
//     sum_terms.hpp         Finds the terms of a sum. `fuse_split_linear_add` uses it too.
#pragma once

#include "weft/detail/passes/algebra/sums_of_products.hpp"
#include "weft/passes/algebra/merge_sums.hpp"

namespace weft::inline v1::passes {
namespace detail {

/// A sum, with the terms that are products or pieces described as such.
struct Sum {
  struct PieceTerm {
    Piece piece;
    std::size_t term;
  };

  /// Finds the terms of the sum that `node` computes. There are none unless `node` is the root of a floating sum.
  Sum(Node node, Pieces& known_pieces) : root(node), result(node.result()) {
    if (is_floating(result.dtype())) terms = terms_of(root);
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const Value value = full_term(terms[i], result);
      if (!value) continue;
      if (std::optional<ScaledProduct> product = scaled_product(value)) {
        product->term = i;
        products.push_back(*product);
      } else if (const std::optional<Piece> piece = known_pieces.of(before_reshapes(value));
                 piece && piece->start.is_constant() && piece->length.is_constant()) {
        pieces.push_back({*piece, i});
      }
    }
  }

  /// The fewest terms that are worth a `stack` and a `sum`.
  static constexpr std::size_t min_stacked = 4;

  bool may_merge() const { return products.size() > 1 || pieces.size() > 1 || terms.size() >= min_stacked; }

  Node root;
  Value result;
  std::vector<Arg> terms;
  ScaledProducts products;
  std::vector<PieceTerm> pieces;
};

/// Stages one rewrite of a sum. A step takes some terms out and puts their merged value in, and `finish` then adds
/// everything up.
class SumMerger {
 public:
  SumMerger(const PassContext& pass, SharedConstants& shared, const Sum& sum, Rewrite& rw)
      : pass_(pass), shared_(shared), sum_(sum), rw_(rw), is_merged_(sum.terms.size()) {}

  /// x · Wᵀ + Σ s_i (x · A_iᵀ) · B_iᵀ = x · (W + cat(s B, 1) · cat(A))ᵀ, for constant weights
  void add_up_weights() {
    std::vector<ProductsOfOneInput> groups = by_input(rw_, sum_.products);
    if (groups.empty() || !may_regroup()) return;
    std::erase_if(groups, [&](const ProductsOfOneInput& group) { return !group.releases_enough(rw_.storage()); });
    if (groups.empty()) return rw_.decline("the weight is shared, so a merged weight would make the model grow");
    Folder folded(rw_, pass_.evaluator, shared_);
    for (const ProductsOfOneInput& group : groups) {
      take_out(group.bases);
      take_out(group.up);
      put_in(product_with_merged_weight(rw_, group, folded));
    }
  }

  /// Σ s_i (x_i · w_iᵀ + b_i) = cat(x, -1) · cat(s w, 1)ᵀ + Σ s b
  void join_products() {
    if (sum_.products.size() < 2) return;
    ScaledProducts products = sum_.products;
    std::erase_if(products, [&](const ScaledProduct& each) { return !is_worth_joining(each); });
    // In f16 a factor stays on the result, so only products with one factor can be joined.
    std::vector<ScaledProducts> groups;
    if (sum_.result.dtype() == DType::f16) {
      for (auto& [scale, group] : by_scale(products)) groups.push_back(std::move(group));
    } else {
      groups.push_back(std::move(products));
    }
    for (const ScaledProducts& group : groups) {
      if (group.size() < 2 || !may_regroup()) continue;
      take_out(group);
      put_in(one_product(rw_, group, folds()));
    }
  }

  /// Σ unbind(x, d)[i] = sum(x, d), and likewise for other consecutive pieces of one length
  void reduce_pieces() {
    std::vector<Sum::PieceTerm> pieces = sum_.pieces;
    std::ranges::sort(pieces, {}, [](const Sum::PieceTerm& each) {
      return std::tuple(each.piece.source.id(), each.piece.dim, each.piece.start.constant(), each.term);
    });
    for (auto first = pieces.begin(), end = first; first != pieces.end(); first = end) {
      const Piece& one = first->piece;
      for (end = first + 1;
           end != pieces.end() && end[-1].piece.is_followed_by(end->piece) && end->piece.length == one.length;)
        ++end;
      if (end - first < 2 || !may_regroup()) continue;
      take_out(std::span(first, end));
      Value block = slice_of(rw_, {one.source, one.dim, one.start, one.length * (end - first)});
      if (one.length != 1) block = reshape_to(rw_, block, with_dim(one.sizes(), one.dim, end - first));
      put_in(sum_along(rw_, block, one.dim));
    }
  }

  /// Σ x_i = sum(stack(x), 0)
  void stack_terms() {
    if (!is_part_of_sum(sum_.root, sum_.result)) return;
    Values parts;
    for (std::size_t i = 0; i < sum_.terms.size(); ++i) {
      const Value part = full_term(sum_.terms[i], sum_.result);
      is_merged_[i] = static_cast<bool>(part);
      if (part) parts.push_back(part);
    }
    if (parts.size() >= Sum::min_stacked && may_regroup()) put_in(sum_of(rw_, parts));
  }

  /// Replaces the sum, if a step has merged any terms.
  void finish() {
    if (!total_) return;
    for (std::size_t i = 0; i < sum_.terms.size(); ++i) {
      // Python's `sum` starts from 0.
      if (!is_merged_[i] && sum_.terms[i].number() != 0.0) add(sum_.terms[i]);
    }
    rw_.replace(sum_.result, total_);
  }

 private:
  bool may_regroup() {
    if (const Status may = rw_.may_reassociate(sum_.result); !may) rw_.decline(may.error());
    return rw_.ok();
  }

  /// Returns whether nodes on constants will be folded, and so cost nothing.
  bool folds() const { return rw_.contract().mode == Mode::frozen && !pass_.rewriter.is_subgraph(); }

  /// Returns whether a join of `matrix` would be folded and take its place, because nothing else reads it.
  bool is_folded_for_free(Value matrix) const {
    if (!folds() || !rw_.is_constant(matrix)) return false;
    ReleasedWeights released(rw_.storage());
    released.drop_read(matrix);
    return released.bytes() >= estimated_bytes(matrix);
  }

  /// Returns whether copying the operands of `product` into the joined ones costs less than it saves. The saving is the
  /// `add` of its result, and about as much again for calling the product and writing that result. The nodes that are
  /// built here only serve to ask the target, and commit drops them.
  bool is_worth_joining(const ScaledProduct& product) {
    const Value result = full_term(sum_.terms[product.term], sum_.result);
    if (folds() && rw_.is_constant(result)) return false;
    if (!pass_.uses_cost_model) return true;
    const auto cost = [&](Value made) { return rw_.ok() ? pass_.target->cost(made.producer()) : 0; };
    const auto cost_of_copying = [&](Value part) {
      const double once = cost(rw_.cat({part}, -1));
      return cost(rw_.cat({part, part}, -1)) - once;
    };
    double copies = cost_of_copying(product.input);
    if (!is_folded_for_free(product.matrix()))
      copies += cost_of_copying(product.weight ? product.weight : product.right);
    return copies < 2 * cost(rw_.add(result, result));
  }

  void take_out(const auto& merged) {
    for (const auto& each : merged) is_merged_[each.term] = true;
  }

  void put_in(Value merged) {
    // Core ATen flattens the rows of a product, and the tensor before that reshape still has their symbolic sizes.
    const Value unflattened = sum_.products.empty() ? Value() : before_reshapes(sum_.products[0].input);
    merged = reshape_to(rw_, merged, sum_.result.sizes(), unflattened);
    if (total_) return add(merged);
    total_ = merged;
  }

  void add(const Arg& term) { total_ = rw_.with_gradients_apart(rw_.add(total_, term)); }

  const PassContext& pass_;
  SharedConstants& shared_;
  const Sum& sum_;
  Rewrite& rw_;
  std::vector<bool> is_merged_;
  Value total_;
};

inline bool may_be_sum(Node node) { return node.is("aten.add.Tensor") || node.is("aten.sum.dim_IntList"); }

inline void merge_sum(const PassContext& pass, SharedConstants& shared, Node root) {
  Rewriter& rewriter = pass.rewriter;
  Sum sum(root, rewriter.pieces());
  for (const auto step :
       {&SumMerger::add_up_weights, &SumMerger::join_products, &SumMerger::reduce_pieces, &SumMerger::stack_terms}) {
    if (!sum.may_merge() || rewriter.constness().is_constant(sum.root)) return;
    const std::optional<Edit> edit = rewriter.attempt({&sum.root, 1}, [&](Rewrite& rw) {
      SumMerger merger(pass, shared, sum, rw);
      (merger.*step)();
      merger.finish();
    });
    if (!edit) continue;
    root = edit->replaced[0].to.producer();
    if (!may_be_sum(root)) return;
    sum = Sum(root, rewriter.pieces());
  }
}

}  // namespace detail

WEFT_INLINE Pass merge_sums() {
  Pass made{"merge_sums", Stage::pre_grad, "a sum of products becomes one product, and a long sum one reduction"};
  made.run = [](PassContext& pass) {
    std::vector<Node> roots;
    for (Node node = pass.rewriter.graph().first_node(); node; node = node.next()) {
      if (detail::may_be_sum(node)) roots.push_back(node);
    }
    detail::SharedConstants shared;
    for (const Node root : roots) {
      if (root.is_placed()) detail::merge_sum(pass, shared, root);
    }
    return Status();
  };
  made.may_not_pay = made.hides_private_writes = true;
  return made;
}

}  // namespace weft::inline v1::passes
