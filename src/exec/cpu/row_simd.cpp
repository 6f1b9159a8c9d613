// The SIMD kernels that are not products, compiled once for each instruction set.
#include "exec/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "exec/cpu/row_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "exec/cpu/line_kernels.hpp"
#include "exec/cpu/map_kernel.hpp"

namespace weft::inline v1::detail::HWY_NAMESPACE {

RowKernels own_row_kernels() { return {map, layer_norm, softmax, reduce, add_rows}; }

}  // namespace weft::inline v1::detail::HWY_NAMESPACE
