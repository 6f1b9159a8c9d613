// A contraction combines its operands two at a time, and computes each pair as one batch of matrix products.
#include "weft/detail/ops/contractions.hpp"

#include <list>
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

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

Dims joined_labels(std::initializer_list<Dims> parts) {
  Dims all;
  for (const Dims& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// Sums over the labels that are not `needed` later. Returns the elements, and leaves their labels in `labels`.
Reals contract_pair(const Labelled& a, const Labelled& b, const ExtentByLabel& extents,
                    FunctionRef<bool(std::int64_t)> needed, Dims& labels) {
  Dims batch, rows, columns, summed;
  for (const auto& [label, extent] : extents) {
    if (a.has(label) || b.has(label))
      (!needed(label) ? summed : !b.has(label) ? rows : !a.has(label) ? columns : batch).push_back(label);
  }
  const auto count = [&](const Dims& some) { return a.arranged(some, extents).numel(); };
  const std::int64_t m = count(rows), k = count(summed), n = count(columns);
  const Reals left = load<double>(a.arranged(joined_labels({batch, rows, summed}), extents));
  const Reals right = load<double>(b.arranged(joined_labels({batch, summed, columns}), extents));
  Reals result(count(batch) * m * n);
  for (std::int64_t i = 0; i < count(batch); ++i)
    result.segment(i * m * n, m * n) = real_product(left.data() + i * m * k, m, {right.data() + i * k * n, k, n});
  labels = joined_labels({batch, rows, columns});
  return result;
}

/// The operands that remain to be contracted. Some of them are products of earlier operands.
class PendingOperands {
 public:
  PendingOperands(std::vector<Labelled> operands, const Labelled& result, const ExtentByLabel& extents)
      : operands_(std::move(operands)), result_(result), extents_(extents) {}

  /// Always contracts next the pair with the smallest product. Going from left to right could make an intermediate
  /// product that is far larger than all the operands.
  const Labelled& contract_all() {
    while (operands_.size() > 1) {
      std::tuple best{std::numeric_limits<double>::infinity(), std::size_t{0}, std::size_t{1}};
      for (std::size_t j = 1; j < std::min(operands_.size(), most_candidates); ++j) {
        for (std::size_t i = 0; i < j; ++i) best = std::min(best, {product_size(i, j), i, j});
      }
      contract(std::get<1>(best), std::get<2>(best));
    }
    return operands_[0];
  }

 private:
  /// Only this many operands are considered for the next pair, to keep the search short in a very long equation.
  static constexpr std::size_t most_candidates = 16;

  struct Product {
    Reals elements;
    std::byte* storage = reinterpret_cast<std::byte*>(elements.data());
  };

  bool is_needed_after(std::int64_t label, std::size_t i, std::size_t j) const {
    for (std::size_t k = 0; k < operands_.size(); ++k) {
      if (k != i && k != j && operands_[k].has(label)) return true;
    }
    return result_.has(label);
  }

  double product_size(std::size_t i, std::size_t j) const {
    double size = 1;
    for (const auto& [label, extent] : extents_) {
      if ((operands_[i].has(label) || operands_[j].has(label)) && is_needed_after(label, i, j))
        size *= static_cast<double>(extent);
    }
    return size;
  }

  void contract(std::size_t i, std::size_t j) {
    Dims labels;
    const auto needed = [&](std::int64_t label) { return is_needed_after(label, i, j); };
    products_.push_back({contract_pair(operands_[i], operands_[j], extents_, needed, labels)});
    operands_[i] = {
        View::row_major(&products_.back().storage, DType::f64, operands_[i].arranged(labels, extents_).sizes), labels};
    operands_.erase(operands_.begin() + static_cast<std::ptrdiff_t>(j));
  }

  std::vector<Labelled> operands_;
  const Labelled& result_;
  const ExtentByLabel& extents_;
  std::list<Product> products_;
};

Step contraction(const KernelCall& call) {
  std::vector<Labelled> operands;
  Dims ranks;
  Arg(call.args).for_each_leaf([&](const Arg& leaf) {
    if (const std::optional<View> view = call.view(leaf))
      ranks.push_back(operands.emplace_back(Labelled{*view, {}}).view.rank());
  });
  const Contraction labels = *contraction_of(call.op, call.args, ranks);  // Inference has already checked the call.
  ExtentByLabel extents;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    operands[i].labels = labels.operands[i];
    for (std::int64_t d = 0; d < ranks[i]; ++d) {
      std::int64_t& extent = extents.try_emplace(labels.operands[i][d], 1).first->second;
      if (extent == 1) extent = operands[i].view.sizes[d];
    }
  }

  return infallible([=, result = Labelled{call.result(), labels.result}] {
    PendingOperands pending(operands, result, extents);
    copy_elements(pending.contract_all().arranged(result.labels, extents), result.view);
  });
}

}  // namespace

void add_reference_contractions(KernelTable& table) {
  for (const char* name : {"einsum", "tensordot", "mv", "dot", "vdot", "outer"}) table[name] = contraction;
}

}  // namespace weft::inline v1::detail
