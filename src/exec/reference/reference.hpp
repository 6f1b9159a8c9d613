// The reference back end: plain kernels that compute in f64 and round once for each op.
#pragma once

#include "exec/kernel/kernel.hpp"

namespace weft::inline v1::detail {

/// Returns the keys, as in a `KernelTable`, of the ops that a `PointwiseCall` describes.
std::vector<std::string> pointwise_ops();

/// Returns the op's reference kernel, or null if the op has none.
const Kernel* reference_kernel(const OpDef& op);

Result<Step> prepare_reference(const KernelCall& call);

/// Copies `from` into `to` immediately, broadcasting and converting. The views must not overlap.
void copy_elements(const View& from, const View& to);

/// Prepares a step that does what `copy_elements` does. The views may overlap only if `may_overlap` is set.
Step copy_step(const View& from, const View& to, bool may_overlap = false);

void add_reference_bags(KernelTable& table);
void add_reference_contractions(KernelTable& table);
void add_reference_convolution(KernelTable& table);
void add_reference_copies(KernelTable& table);
void add_reference_indexing(KernelTable& table);
void add_reference_layers(KernelTable& table);
void add_reference_norms(KernelTable& table);
void add_reference_pointwise(KernelTable& table);
void add_reference_pooling(KernelTable& table);
void add_reference_products(KernelTable& table);
void add_reference_quantized(KernelTable& table);
void add_reference_rearrangements(KernelTable& table);
void add_reference_reductions(KernelTable& table);
void add_reference_resampling(KernelTable& table);
void add_reference_scale(KernelTable& table);
void add_reference_sorting(KernelTable& table);

}  // namespace weft::inline v1::detail
