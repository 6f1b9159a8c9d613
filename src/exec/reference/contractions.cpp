// A contraction takes its operands two at a time, each pair as one batch of matrix products.
#include "weft/ops/contractions.hpp"

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

using ExtentByLabel = std::map<std::int64_t, std::int64_t>;

/// A tensor whose dimensions are known by their labels.
struct Labelled {
  View view;
  Dims labels;

  bool has(std::int64_t label) const { return std::ranges::count(labels, label) > 0; }

  /// With one dimension for each of `wanted`. A label that stands twice gives a diagonal, and a missing one a
  /// broadcast.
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

Step contraction(const KernelCall& call) {
  std::vector<Labelled> operands;
  Dims ranks;
  Arg(call.args).for_each_leaf([&](const Arg& leaf) {
    if (const std::optional<View> view = call.view(leaf))
      ranks.push_back(operands.emplace_back(Labelled{*view, {}}).view.rank());
  });
  const Contraction labels = *contraction_of(call.op, call.args, ranks);  // Inference has accepted it.
  ExtentByLabel extents;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    operands[i].labels = labels.operands[i];
    for (std::int64_t d = 0; d < ranks[i]; ++d) {
      std::int64_t& extent = extents.try_emplace(labels.operands[i][d], 1).first->second;
      if (extent == 1) extent = operands[i].view.sizes[d];
    }
  }

  return [=, result = Labelled{call.result(), labels.result}] {
    Labelled so_far = operands[0];
    std::optional<Reals> elements;
    std::byte* storage = nullptr;
    for (std::size_t i = 1; i < operands.size(); ++i) {
      const auto needed = [&](std::int64_t label) {
        return result.has(label) || std::ranges::any_of(std::span(operands).subspan(i + 1),
                                                        [&](const Labelled& later) { return later.has(label); });
      };
      Dims own;
      elements.emplace(contract_pair(so_far, operands[i], extents, needed, own));
      storage = reinterpret_cast<std::byte*>(elements->data());
      so_far = {View::row_major(&storage, DType::f64, so_far.arranged(own, extents).sizes), own};
    }
    copy_elements(so_far.arranged(result.labels, extents), result.view);
    return Status();
  };
}

}  // namespace

void add_reference_contractions(KernelTable& table) {
  for (const char* name : {"einsum", "tensordot", "mv", "dot", "vdot", "outer"}) table[name] = contraction;
}

}  // namespace weft::inline v1::detail
