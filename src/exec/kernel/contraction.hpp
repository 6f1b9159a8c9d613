// A contraction combines its operands two at a time, and computes each pair as one batch of matrix products.
#pragma once

#include "exec/kernel/kernel.hpp"
#include "weft/detail/ops/contractions.hpp"

namespace weft::inline v1::detail {

using ExtentByLabel = std::map<std::int64_t, std::int64_t>;

/// A tensor whose dimensions are known by their labels.
struct Labelled {
  View view;
  Dims labels;

  bool has(std::int64_t label) const { return std::ranges::count(labels, label) > 0; }

  /// Returns a view with one dimension for each label in `wanted`. A label that the tensor has twice selects a
  /// diagonal, and a label that the tensor lacks is broadcast.
  View arranged(const Dims& wanted, const ExtentByLabel& extents) const {
    View result{view.storage, view.dtype, {}, {}, view.offset};
    for (const std::int64_t label : wanted) {
      result.sizes.push_back(extents.at(label));
      std::int64_t& stride = result.strides.emplace_back();
      for (std::size_t d = 0; d < labels.size(); ++d) stride += labels[d] == label ? view.strides[d] : 0;
    }
    return result;
  }
};

inline Dims joined_labels(std::initializer_list<Dims> parts) {
  Dims all;
  for (const Dims& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// Two operands, and the part that each of their labels plays in their product.
struct Pairing {
  std::size_t first, second;
  Dims batch{}, rows{}, columns{}, summed{};
  /// The number of elements in the product.
  double size = 1;
};

/// A label is summed over unless the result or a third operand has it.
inline Pairing pairing_of(const std::vector<Labelled>& operands, std::size_t first, std::size_t second,
                          const Labelled& result, const ExtentByLabel& extents) {
  Pairing pair{first, second};
  const Labelled &a = operands[first], &b = operands[second];
  for (const auto& [label, extent] : extents) {
    if (!a.has(label) && !b.has(label)) continue;
    bool is_needed = result.has(label);
    for (std::size_t k = 0; k < operands.size() && !is_needed; ++k)
      is_needed = k != first && k != second && operands[k].has(label);
    (!is_needed ? pair.summed : !b.has(label) ? pair.rows : !a.has(label) ? pair.columns : pair.batch).push_back(label);
    if (is_needed) pair.size *= static_cast<double>(extent);
  }
  return pair;
}

/// Returns the pair with the smallest product. Going from left to right could make an intermediate product that is far
/// larger than all the operands.
inline Pairing next_pairing(const std::vector<Labelled>& operands, const Labelled& result,
                            const ExtentByLabel& extents) {
  constexpr std::size_t most_candidates = 16;  // Keeps the search short in a very long equation.
  const std::size_t count = std::min(operands.size(), most_candidates);
  std::vector<Pairing> candidates;
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t j = i + 1; j < count; ++j) candidates.push_back(pairing_of(operands, i, j, result, extents));
  }
  return std::ranges::min(candidates, {}, &Pairing::size);
}

/// A call of `einsum` or `tensordot`.
struct ContractionCall {
  explicit ContractionCall(const KernelCall& call) : result{call.result(), {}} {
    Dims ranks;
    Arg(call.args).for_each_leaf([&](const Arg& leaf) {
      if (const std::optional<View> view = call.view(leaf))
        ranks.push_back(operands.emplace_back(Labelled{*view, {}}).view.rank());
    });
    const Contraction labels = *contraction_of(call.op, call.args, ranks);  // Inference has already checked the call.
    result.labels = labels.result;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      operands[i].labels = labels.operands[i];
      for (std::int64_t d = 0; d < ranks[i]; ++d) {
        std::int64_t& extent = extents.try_emplace(labels.operands[i][d], 1).first->second;
        if (extent == 1) extent = operands[i].view.sizes[d];
      }
    }
  }

  std::vector<Labelled> operands{};
  Labelled result;
  ExtentByLabel extents{};
};

}  // namespace weft::inline v1::detail
