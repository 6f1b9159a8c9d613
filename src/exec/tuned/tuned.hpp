// The ops that have tuned kernels on the CPU.
#pragma once

#include "exec/tuned/lowering.hpp"

namespace weft::inline v1::detail {

/// Adds the tasks that compute a call. The call's first result is not empty, the call has other results only if
/// something reads them, and it has an activation only if its op absorbs one. Returns false if the kernels do not
/// handle the call.
using Lower = bool (*)(Lowering&, const KernelCall&);

/// Keyed like a `KernelTable`.
using LowerTable = std::map<std::string, Lower, std::less<>>;

/// Returns null if the op has no tuned kernel.
Lower tuned_kernel(const OpDef& op);

/// Whether the tuned kernel of the op applies an activation itself, while the result is in registers or in L1.
bool absorbs_activation(const OpDef& op);

void add_tuned_attention(LowerTable& table);
void add_tuned_bags(LowerTable& table);
void add_tuned_contractions(LowerTable& table);
void add_tuned_convolution(LowerTable& table);
void add_tuned_lookups(LowerTable& table);
void add_tuned_moves(LowerTable& table);
void add_tuned_norms(LowerTable& table);
void add_tuned_pointwise(LowerTable& table);
void add_tuned_products(LowerTable& table);
void add_tuned_reductions(LowerTable& table);

/// Adds a product whose matrices are not empty, and all have the same dtype, which is f32, bf16 or f16.
void add_product(Lowering& lowering, Product product, const fused::ActivationDef* activation);

/// Whether `add_depthwise` handles a valid convolution whose tensors are not empty.
bool is_depthwise(const ConvolutionCall& conv);
void add_depthwise(Lowering& lowering, const ConvolutionCall& conv, cpu::Activation activation);

/// Adds y = the fold of x over `dims`, divided by `divisor`. Both are f32, and `y` has size 1 in those dimensions.
void add_reduction(Lowering& lowering, Fold fold, View x, const Dims& dims, const View& y, double divisor = 1);

/// Adds the mean of `x` over `dims`, into a view like the `y` above. Returns `x - mean`.
View add_deviations(Lowering& lowering, const View& x, const Dims& dims, const View& mean);

/// Returns the view with size 1 in `dims`.
View reduced(View view, const Dims& dims);

}  // namespace weft::inline v1::detail
