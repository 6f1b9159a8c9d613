#pragma once

#include "weft/detail/ops/backward.hpp"
#include "weft/detail/ops/bags.hpp"
#include "weft/detail/ops/carried.hpp"
#include "weft/detail/ops/collectives.hpp"
#include "weft/detail/ops/contractions.hpp"
#include "weft/detail/ops/decompositions/pointwise.hpp"
#include "weft/detail/ops/decompositions/products.hpp"
#include "weft/detail/ops/decompositions/reductions.hpp"
#include "weft/detail/ops/decompositions/views.hpp"
#include "weft/detail/ops/distances.hpp"
#include "weft/detail/ops/expert_layer.hpp"
#include "weft/detail/ops/factories.hpp"
#include "weft/detail/ops/foreach.hpp"
#include "weft/detail/ops/gemm.hpp"
#include "weft/detail/ops/indexing.hpp"
#include "weft/detail/ops/layers.hpp"
#include "weft/detail/ops/movedim.hpp"
#include "weft/detail/ops/norms.hpp"
#include "weft/detail/ops/pointwise.hpp"
#include "weft/detail/ops/pooling.hpp"
#include "weft/detail/ops/quantized.hpp"
#include "weft/detail/ops/random.hpp"
#include "weft/detail/ops/rearrangements.hpp"
#include "weft/detail/ops/reductions.hpp"
#include "weft/detail/ops/regions.hpp"
#include "weft/detail/ops/resampling.hpp"
#include "weft/detail/ops/reshapes.hpp"
#include "weft/detail/ops/routed_products.hpp"
#include "weft/detail/ops/scalars.hpp"
#include "weft/detail/ops/scale.hpp"
#include "weft/detail/ops/sorting.hpp"
#include "weft/detail/ops/spectra.hpp"
#include "weft/detail/ops/storage.hpp"
#include "weft/ops/standard.hpp"

namespace weft::inline v1 {

WEFT_INLINE Status register_standard_ops(Context& context) {
  detail::Decompositions decompositions;
  detail::add_pointwise_decompositions(decompositions);
  detail::add_product_decompositions(decompositions);
  detail::add_reduction_decompositions(decompositions);
  detail::add_view_decompositions(decompositions);
  detail::OpTable table(context, decompositions), fallbacks(context, decompositions, true);
  detail::add_backward_ops(fallbacks);
  detail::add_bag_ops(fallbacks);
  detail::add_carried_ops(context);
  detail::add_collective_ops(fallbacks);
  detail::add_contraction_ops(fallbacks);
  detail::add_copy_ops(table, fallbacks);
  detail::add_distance_ops(fallbacks);
  detail::add_expert_layer_op(table);
  detail::add_factory_ops(table, fallbacks);
  detail::add_gemm_ops(table);
  detail::add_grouped_ops(table, context);
  detail::add_indexing_ops(table, fallbacks);
  detail::add_layer_ops(fallbacks);
  detail::add_norm_ops(table, fallbacks);
  detail::add_pointwise_ops(table, fallbacks);
  detail::add_pooling_ops(table, fallbacks);
  detail::add_quantized_ops(table, fallbacks);
  detail::add_random_ops(fallbacks);
  detail::add_fallback_reduction_ops(fallbacks);
  detail::add_rearranging_ops(fallbacks);
  detail::add_reduction_ops(table);
  detail::add_region_ops(table);
  detail::add_resampling_ops(fallbacks);
  detail::add_reshape_ops(table);
  detail::add_routed_product_ops(fallbacks);
  detail::add_scalar_ops(table, fallbacks);
  detail::add_scale_op(table);
  detail::add_sorting_ops(fallbacks);
  detail::add_spectrum_ops(fallbacks);
  detail::add_storage_ops(fallbacks);
  detail::add_view_ops(table);
  detail::add_movedim_ops(fallbacks);
  detail::add_window_ops(table);
  detail::add_foreach_ops(fallbacks, context);
  WEFT_TRY(fallbacks.status());
  return table.status();
}

}  // namespace weft::inline v1
