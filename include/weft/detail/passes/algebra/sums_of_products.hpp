// The rewrites of `merge_sums` that turn several products into one.
#pragma once

#include "weft/detail/passes/algebra/quantization.hpp"
#include "weft/detail/passes/algebra/sum_terms.hpp"
#include "weft/detail/passes/freezing/folder.hpp"

namespace weft::inline v1::passes::detail {

/// A value that is `scale · (input · weightᵀ + bias)`, apart from how its rows are arranged.
struct ScaledProduct : MatrixProduct {
  double scale = 1;
  /// The index of the value among the terms of its sum.
  std::size_t term = 0;

  /// Returns the matrix in the form in which the product reads it.
  Value matrix() const { return right ? right : weight; }
};

using ScaledProducts = std::vector<ScaledProduct>;

/// Describes `value` as a product behind reshapes and literal factors, each of which has one user. Returns none if the
/// value is no such product, or if its last dimension is not that of the product.
inline std::optional<ScaledProduct> scaled_product(Value value) {
  const Value outer = value;
  double scale = 1;
  for (; value.data_use_count() == 1; value = value.producer().operand(0)) {
    const Node node = value.producer();
    if (is_reshape(node)) continue;
    const bool multiplies = node.is("aten.mul.Tensor") || node.is("aten.mul.Scalar");
    const std::optional<double> factor = multiplies ? node.arg("other").number() : std::nullopt;
    if (!factor) break;
    scale *= *factor;
  }
  const std::optional<MatrixProduct> product =
      value.data_use_count() == 1 ? matrix_product(value.producer()) : std::nullopt;
  if (!product || product->is_scaled() || !std::isnormal(static_cast<float>(scale))) return std::nullopt;
  const ScaledProduct found{*product, scale};
  const bool has_columns = found.width().is_constant() && found.depth().is_constant() && outer.rank() > 0 &&
                           outer.size(-1) == found.width() && !is_empty(found.matrix().meta());
  const bool has_plain_bias = !found.bias || found.bias.sizes() == Sizes{found.width()};
  const bool is_quantized = is_dequantized(found.input) || is_dequantized(found.matrix());
  return has_columns && has_plain_bias && !is_quantized ? std::optional(found) : std::nullopt;
}

inline Value scaled(Rewrite& rw, Value x, double scale) { return !x || scale == 1 ? x : rw.mul(x, scale); }

inline Value joined(Rewrite& rw, const Values& parts, std::int64_t dim) {
  return parts.size() == 1 ? parts[0] : rw.cat(parts, dim);
}

/// Builds Σ s_i b_i, or returns null if no product has a bias.
inline Value sum_of_biases(Rewrite& rw, std::span<const ScaledProduct> products) {
  Values biases;
  for (const ScaledProduct& each : products) {
    if (each.bias) biases.push_back(scaled(rw, each.bias, each.scale));
  }
  return sum_of(rw, biases);
}

/// Builds cat(w, 1) as [n, Σ k].
inline Value joined_weights(Rewrite& rw, std::span<const ScaledProduct> products) {
  const bool as_weights = std::ranges::any_of(products, [](const ScaledProduct& each) { return !!each.weight; });
  Values matrices;
  for (const ScaledProduct& each : products) matrices.push_back(as_weights ? each.as_weight(rw) : each.right);
  return as_weights ? joined(rw, matrices, 1) : rw.transpose(joined(rw, matrices, 0), 0, 1);
}

/// Splits `products` into the groups that have one scale.
inline std::map<double, ScaledProducts> by_scale(const ScaledProducts& products) {
  std::map<double, ScaledProducts> groups;
  for (const ScaledProduct& each : products) groups[each.scale].push_back(each);
  return groups;
}

/// Σ s_i (x_i · w_iᵀ + b_i) = cat(x, -1) · cat(s w, 1)ᵀ + Σ s b
///
/// Each distinct factor is applied once: to its weights if `folds` and they are constant, and otherwise to its inputs.
/// A factor of all the products goes on the result instead if that is narrower, or if scaling an operand could leave
/// the small range of f16.
inline Value one_product(Rewrite& rw, const ScaledProducts& products, bool folds) {
  const Value first = products[0].input;
  std::map<double, ScaledProducts> groups = by_scale(products);
  Values inputs, weights, biases;
  double last_factor = 1;
  for (auto& [scale, group] : groups) {
    Values parts;
    for (ScaledProduct& each : group) {
      Sizes sizes = first.sizes();
      sizes.back() = each.depth();
      parts.push_back(reshape_to(rw, each.input, sizes, first));
      each.scale = 1;
    }
    Value x = joined(rw, parts, -1), weight = joined_weights(rw, group), bias = sum_of_biases(rw, group);
    const bool is_free = folds && rw.is_constant(weight);
    const bool narrows = estimated(weight.size(0)) < estimated(weight.size(1));
    if (groups.size() == 1 && (x.dtype() == DType::f16 || (narrows && !is_free))) {
      last_factor = scale;
    } else {
      Value& side = is_free ? weight : x;
      side = scaled(rw, side, scale);
      bias = scaled(rw, bias, scale);
    }
    inputs.push_back(x);
    weights.push_back(weight);
    if (bias) biases.push_back(bias);
  }
  const Value x = joined(rw, inputs, -1), weight = joined(rw, weights, 1), bias = sum_of(rw, biases);
  return scaled(rw, rw.linear(x, weight, bias), last_factor);
}

/// The terms of a sum that multiply one input by constants.
struct ProductsOfOneInput {
  /// The products that read the input directly.
  ScaledProducts bases;
  /// The two halves of each low-rank adapter, `up[i](down[i](x))`. The whole factor is in `up[i]`.
  ScaledProducts down, up;

  /// Returns whether the merged weight takes no more memory than the weights that it would leave unused.
  bool releases_enough(const StorageAnalysis& storage) const {
    ReleasedWeights released(storage);
    for (const ScaledProducts* products : {&bases, &down, &up}) {
      for (const ScaledProduct& each : *products) released.drop_read(each.matrix());
    }
    return released.bytes() >= estimated_bytes(bases[0].matrix());
  }
};

/// Groups those of `products` that have constant weights by their input. Each group has a base and another term.
inline std::vector<ProductsOfOneInput> by_input(const Rewrite& rw, const ScaledProducts& products) {
  const auto is_fixed = [&](const ScaledProduct& product) {
    return rw.is_constant(product.matrix()) && (!product.bias || rw.is_constant(product.bias));
  };
  std::map<std::pair<ValueId, std::int64_t>, ProductsOfOneInput> groups;
  const auto group_of = [&](const ScaledProduct& product) -> ProductsOfOneInput& {
    return groups[{before_reshapes(product.input), product.depth().constant()}];
  };
  for (ScaledProduct each : products) {
    if (!is_fixed(each)) continue;
    if (const std::optional<ScaledProduct> down = scaled_product(each.input);
        down && is_fixed(*down) && !down->bias && (down->scale == 1 || !each.bias)) {
      each.scale *= down->scale;
      group_of(*down).down.push_back(*down);
      group_of(*down).up.push_back(each);
    } else if (each.scale == 1 || each.input.dtype() != DType::f16) {
      // A factor could take the weights of a base out of the small range of f16.
      group_of(each).bases.push_back(each);
    }
  }
  std::vector<ProductsOfOneInput> found;
  for (auto& [input, group] : groups) {
    if (!group.bases.empty() && group.bases.size() + group.up.size() > 1) found.push_back(std::move(group));
  }
  return found;
}

/// Σ s_i x · w_iᵀ + Σ s_j (x · A_jᵀ) · B_jᵀ = x · (Σ s w + cat(s B, 1) · cat(A))ᵀ
///
/// One `addmm` adds all adapters, so that the weight is rounded once. The new weight and bias are evaluated at once.
inline Value product_with_merged_weight(Rewrite& rw, const ProductsOfOneInput& group, Folder& folded) {
  Values weights;
  for (const ScaledProduct& each : group.bases) weights.push_back(scaled(rw, each.as_weight(rw), each.scale));
  Value weight = sum_of(rw, weights);
  if (!group.up.empty()) {
    const bool has_one_scale = by_scale(group.up).size() == 1;
    Values downs, ups;
    for (const ScaledProduct& each : group.down) downs.push_back(each.as_weight(rw));
    for (const ScaledProduct& each : group.up)
      ups.push_back(scaled(rw, each.as_weight(rw), has_one_scale ? 1 : each.scale));
    const Value up = joined(rw, ups, 1), down = joined(rw, downs, 0);
    weight = rw("aten.addmm", {weight, up, down, {"alpha", has_one_scale ? group.up[0].scale : 1}});
  }
  ScaledProducts all = group.bases;
  all.insert(all.end(), group.up.begin(), group.up.end());
  const Value bias = sum_of_biases(rw, all);
  weight = folded(weight, origin_name(group.bases[0].matrix()) + ".merged");
  return rw.linear(group.bases[0].input, weight, folded(bias, origin_name(bias) + ".merged"));
}

}  // namespace weft::inline v1::passes::detail
