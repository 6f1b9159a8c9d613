// Attention is two products with a softmax between them, computed for a block of queries at a time so that the scores
// stay in the cache. Each query is one row of the task.
#include <cmath>
#include <limits>

#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// The views of the task are the result, the queries, the keys, the values and, if there is one, the mask.
struct Attention {
  /// With fewer queries than this, the keys and the values are read in place.
  static constexpr Index least_packing_rows = 24;

  Index block_rows() const { return is_causal ? 96 : 48; }
  /// The rows of scores start at cache lines, and fall in different cache sets.
  Index score_stride() const { return (ceil_div(keys, 16) | 1) * 16; }
  Index score_floats(Index rows) const { return std::min(rows, block_rows()) * score_stride(); }
  /// A causal block multiplies only the first rows of the values, which a packed copy does not allow.
  bool packs_values() const { return packs_keys && !is_causal; }
  /// A causal block needs only the first keys, so they are packed in chunks.
  Index chunk_keys() const { return is_causal ? std::min(keys, block_rows()) : keys; }
  Index chunk_floats() const { return round_up(cpu::packed_size(depth, chunk_keys()), 16); }
  Index key_floats() const { return packs_keys ? ceil_div(keys, chunk_keys()) * chunk_floats() : 0; }
  Index value_floats() const { return packs_values() ? round_up(cpu::packed_size(keys, width), 16) : 0; }

  Status operator()(const Rows& rows) const {
    float *const packed_keys = reinterpret_cast<float*>(rows.worker.scratch), *const packed_values =
                                                                                  packed_keys + key_floats();
    const cpu::Matrix<float> scores{packed_values + value_floats(), score_stride(), 1};
    const cpu::Matrix<const float> k = placed(transposed_keys, rows.data[2]), v = placed(values, rows.data[3]);
    const auto chunk_at = [&](Index key) {
      return packs_keys ? packed_keys + key / chunk_keys() * chunk_floats() : nullptr;
    };
    for (Index key = 0; packs_keys && key < keys; key += chunk_keys())
      cpu::pack(from(k, 0, key), depth, std::min(chunk_keys(), keys - key), chunk_at(key));
    if (packs_values()) cpu::pack(v, keys, width, packed_values);
    for (Index top = 0, count = 0; top < rows.count; top += count) {
      const Index query = (rows.first + top) % query_count;
      count = std::min({block_rows(), rows.count - top, is_causal ? query_count - query : rows.count});
      const Index seen = is_causal ? std::min(keys, round_up(query + count, chunk_keys())) : keys;
      for (Index key = 0; key < seen; key += chunk_keys()) {
        const cpu::Gemm match{.m = count,
                              .n = std::min(chunk_keys(), keys - key),
                              .k = depth,
                              .a = from(placed(queries, rows.data[1]), top, 0),
                              .b = from(k, 0, key),
                              .bias = from(placed(mask, has_mask ? rows.data[4] : nullptr), top, key),
                              .c = from(scores, 0, key),
                              .alpha = scale,
                              .packed_b = chunk_at(key)};
        cpu::grouped_gemm({&match, 1}, rows.worker.options);
      }
      for (Index i = 0; is_causal && i < count && query + i + 1 < seen; ++i)
        std::fill(from(scores, i, query + i + 1).data, from(scores, i, seen).data,
                  -std::numeric_limits<float>::infinity());
      rows.worker.kernels.softmax({count, seen, read_only(scores), scores}, SoftmaxKind::safe);
      const cpu::Gemm mix{.m = count,
                          .n = width,
                          .k = seen,
                          .a = read_only(scores),
                          .b = v,
                          .c = from(placed(result, rows.data[0]), top, 0),
                          .packed_b = packs_values() ? packed_values : nullptr};
      cpu::grouped_gemm({&mix, 1}, rows.worker.options);
    }
    return {};
  }

  Index query_count, keys, depth, width;
  float scale;
  bool is_causal, has_mask, packs_keys = false;
  cpu::Matrix<float> result{};
  cpu::Matrix<const float> queries{}, transposed_keys{}, values{}, mask{};
};

/// Returns the mask as numbers to add to the scores.
View additive_mask(Lowering& lowering, const View& mask) {
  if (mask.dtype != DType::boolean) return lowering.f32_operand(mask);
  const View distinct = mask.without_repeats(), added = lowering.temporary(distinct.sizes);
  lowering.map(Formula::where, added, {distinct, 0.0F, -std::numeric_limits<float>::infinity()});
  return added.broadcast_to(mask.sizes);
}

bool lower_attention(Lowering& lowering, const KernelCall& call) {
  const std::optional<View> mask = call.view(call.arg("attn_mask"));
  const auto fits = [](const View& view) {
    return view.numel() > 0 && (has_tuned_kernels(view.dtype) || view.dtype == DType::boolean);
  };
  if (!call.all_views(fits) || !has_tuned_kernels(call.result().dtype)) return false;
  const std::int64_t rank = call.result().rank();
  std::vector<View> views{lowering.f32_result(call.result())};
  for (const std::size_t i : {0, 1, 2}) views.push_back(lowering.f32_operand(call.tensor(i)));
  if (mask) views.push_back(additive_mask(lowering, *mask));
  for (View& view : views) {
    while (view.rank() < rank) view = view.unsqueezed(0);
  }
  Attention attention{.query_count = views[0].sizes.end()[-2],
                      .keys = views[2].sizes.end()[-2],
                      .depth = views[1].sizes.back(),
                      .width = views[0].sizes.back(),
                      .scale = 0,
                      .is_causal = call.arg("is_causal") == true,
                      .has_mask = mask.has_value()};
  attention.scale = static_cast<float>(call.arg("scale").number().value_or(1 / std::sqrt(attention.depth)));

  // In grouped-query attention, consecutive heads share their keys and values, so the heads are split in two
  // dimensions.
  const std::int64_t heads = rank > 2 ? std::max(views[2].sizes[rank - 3], views[3].sizes[rank - 3]) : 1;
  for (View& view : views) {
    if (rank == 2) break;
    if (view.sizes[rank - 3] != 1 && view.sizes[rank - 3] != heads &&
        view.sizes[rank - 3] != call.result().sizes[rank - 3])
      return false;
    view = view.unflattened(rank - 3, std::min(heads, view.sizes[rank - 3]));
  }
  std::int64_t outer = views[0].rank() - 1;
  std::vector<View*> all;
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (i == 2 || i == 3) views[i] = views[i].unsqueezed(outer - 1);
    Extents sizes = views[i].sizes;
    std::copy_n(views[0].sizes.begin(), outer, sizes.begin());
    if (i == 4) sizes.back() = attention.keys;
    if (!views[i].broadcasts_to(sizes)) return false;
    all.push_back(&(views[i] = views[i].broadcast_to(sizes)));
  }
  outer = merge_dimensions(all, 0, outer);
  // The rows that the kernel gets at once must share their keys and values.
  if (views[2].strides[outer - 1] != 0 || views[3].strides[outer - 1] != 0) {
    for (View& view : views) view = view.unsqueezed(outer);
    ++outer;
  }
  const std::int64_t run = views[0].sizes[outer - 1];
  attention.packs_keys = run >= Attention::least_packing_rows;
  attention.result = matrix_of<float>(views[0]);
  attention.queries = matrix_of<const float>(views[1]);
  attention.transposed_keys = matrix_of<const float>(views[2].transposed());
  attention.values = matrix_of<const float>(views[3]);
  if (mask) attention.mask = matrix_of<const float>(views[4]);
  const auto scores = static_cast<double>(views[0].numel(0, outer)) * static_cast<double>(attention.keys);
  const Index floats = attention.key_floats() + attention.value_floats() + attention.score_floats(run);
  lowering.add({.views = std::move(views),
                .outer = outer,
                .kernel = attention,
                .nanoseconds = scores * (0.5 + static_cast<double>(attention.depth + attention.width) / 40),
                .least_rows = std::min<std::int64_t>(run, 512),
                .scratch_bytes = floats * sizeof(float)});
  return true;
}

}  // namespace

void add_tuned_attention(LowerTable& table) { table["scaled_dot_product_attention"] = lower_attention; }

}  // namespace weft::inline v1::detail
