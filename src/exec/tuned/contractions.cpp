// Each pair of a contraction's operands is one product. An operand is copied only if its strides do not allow that.
#include "exec/kernel/contraction.hpp"
#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// Merges each of the last ranges of dimensions into one dimension, which has size 1 if the range is empty. Returns
/// nothing if the strides do not allow that.
std::optional<View> as_matrices(View view, std::initializer_list<std::size_t> range_lengths) {
  std::int64_t end = view.rank();
  for (auto length = std::rbegin(range_lengths); length != std::rend(range_lengths); ++length) {
    const std::int64_t first = end - static_cast<std::int64_t>(*length);
    if (merge_dimensions(std::array{&view}, first, std::exchange(end, first)) > 1) return std::nullopt;
  }
  return view;
}

View operand_matrices(Lowering& lowering, const View& view, std::initializer_list<std::size_t> range_lengths) {
  if (const std::optional<View> merged = as_matrices(view, range_lengths)) return *merged;
  const View copied = lowering.temporary(view.sizes, view.dtype);
  lowering.copy(view, copied);
  return *as_matrices(copied, range_lengths);
}

/// Adds the product of a pair. `c` has the pair's batch, rows and columns.
void add_pair(Lowering& lowering, const Labelled& a, const Labelled& b, const Pairing& pair, const View& c,
              const ExtentByLabel& extents) {
  const Dims outer = joined_labels({pair.batch, pair.rows});
  if (a.arranged(pair.summed, extents).numel() == 1) {
    const Dims all = joined_labels({outer, pair.columns});
    lowering.map(Formula::mul, c, {a.arranged(all, extents), b.arranged(all, extents)});
    return;
  }
  // Every dimension of the rows becomes a batch dimension, and the product merges those that it can.
  const View left =
      operand_matrices(lowering, a.arranged(joined_labels({outer, pair.summed}), extents), {0, pair.summed.size()});
  View right = operand_matrices(lowering, b.arranged(joined_labels({pair.batch, pair.summed, pair.columns}), extents),
                                {pair.summed.size(), pair.columns.size()});
  for (std::int64_t d = std::ssize(pair.batch); d < std::ssize(outer); ++d)
    right = right.unsqueezed(d).narrowed(d, 0, c.sizes[d]);
  const std::optional<View> direct = as_matrices(c, {0, pair.columns.size()});
  const bool has_rows = direct && direct->strides.back() <= 1;
  const View computed = has_rows ? c : lowering.temporary(c.sizes, c.dtype);
  add_product(lowering, {left, right, *as_matrices(computed, {0, pair.columns.size()}), std::nullopt}, nullptr);
  if (!has_rows) lowering.copy(computed, c);
}

/// Sums an operand over the labels that nothing else has. A product would repeat its other operand for each such index.
void sum_own_labels(Lowering& lowering, ContractionCall& parts, Labelled& operand) {
  Dims own;
  for (std::int64_t d = 0; d < operand.view.rank(); ++d) {
    const std::int64_t label = operand.labels[d];
    const auto shares = [&](const Labelled& other) { return &other != &operand && other.has(label); };
    if (!parts.result.has(label) && std::ranges::none_of(parts.operands, shares) &&
        std::ranges::count(operand.labels, label) == 1)
      own.push_back(d);
  }
  if (own.empty()) return;
  const View sum = lowering.temporary(reduced(operand.view, own), operand.view.dtype);
  const View x = lowering.f32_operand(operand.view);
  add_reduction(lowering, Fold::sum, x, own, lowering.f32_result(sum));
  lowering.copy_results();
  operand.view = sum;
  for (const std::int64_t d : own) parts.extents[operand.labels[d]] = 1;
}

bool lower_contraction(Lowering& lowering, const KernelCall& call) {
  const DType dtype = call.result().dtype;
  if (!has_tuned_kernels(dtype) ||
      !call.all_views([&](const View& view) { return view.dtype == dtype && view.numel() > 0; }))
    return false;
  ContractionCall parts(call);
  std::vector<Labelled>& operands = parts.operands;

  for (Labelled& operand : operands) sum_own_labels(lowering, parts, operand);
  while (operands.size() > 1) {
    Pairing pair = next_pairing(operands, parts.result, parts.extents);
    const Labelled &a = operands[pair.first], &b = operands[pair.second];
    // Dimensions can merge only in the order in which they lie in memory.
    for (const auto& [labels, owner] : {std::pair{&pair.rows, &a}, {&pair.summed, &a}, {&pair.columns, &b}}) {
      const auto stride = [&, tensor = owner](std::int64_t label) {
        return tensor->arranged({label}, parts.extents).strides[0];
      };
      std::ranges::stable_sort(*labels, std::greater(), stride);
    }
    const Dims labels = joined_labels({pair.batch, pair.rows, pair.columns});
    View c = parts.result.arranged(labels, parts.extents);
    if (operands.size() > 2) c = lowering.temporary(c.sizes, dtype);
    add_pair(lowering, a, b, pair, c, parts.extents);
    operands[pair.first] = {c, labels};
    operands.erase(operands.begin() + static_cast<std::ptrdiff_t>(pair.second));
  }
  return true;
}

}  // namespace

void add_tuned_contractions(LowerTable& table) { table["einsum"] = table["tensordot"] = lower_contraction; }

}  // namespace weft::inline v1::detail
