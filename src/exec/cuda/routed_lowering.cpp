// The ops whose groups of rows only the GPU knows. Each is one loop with launches of its own.
#include "exec/cuda/experts.hpp"
#include "exec/cuda/lowering.hpp"

namespace weft::inline v1::detail::gpu {

Status LoopLowering::add_routed(const KernelCall& call) {
  auto [product, offsets] = RoutedProduct(call);
  if (!offsets) return add_product(product, nullptr);
  View &a = product.a, &b = product.b, &c = product.c;
  WEFT_TRY(check_arithmetic(c.dtype));
  if (a.dtype != c.dtype || b.dtype != c.dtype) return unsupported("the GPU multiplies only operands of one dtype");
  if (a.rank() == b.rank())
    return unsupported("the GPU divides the rows or the columns of a product into groups, but not k");
  // Groups of columns are the groups of rows of the transposed product.
  if (a.rank() == 3) {
    a = std::exchange(b, a.transposed()).transposed();
    c = c.transposed();
  }
  if (a.numel() == 0 || b.numel() == 0) return add_fill(c, 0);
  WEFT_ASSIGN(const View ends, row_major(*offsets, DType::i32));

  Loop loop{.views = {c, a, b, ends}};
  loop.own_launches = [a, b, c, ends, options = cuda::GemmOptions{c.dtype, allows_tf32_}](
                          Program& program, std::byte* scratch, Faults* faults) {
    const cuda::Gemm gemm{.m = c.sizes[0],
                          .n = c.sizes[1],
                          .k = a.sizes[1],
                          .a = {a.data(), a.strides[0], a.strides[1]},
                          .b = {b.data(), b.strides[1], b.strides[2]},
                          .c = {c.data(), c.strides[0], c.strides[1]}};
    const cuda::RoutedGemm routed{.gemm = gemm,
                                  .groups = b.sizes[0],
                                  .b_stride = b.strides[0],
                                  .ends = reinterpret_cast<const std::int32_t*>(ends.data()),
                                  .out_of_range = &faults->offset};
    return add_launches(program, scratch, routed, options);
  };
  loop.can_fault = true;
  return push(std::move(loop));
}

Status LoopLowering::add_experts(const KernelCall& call) {
  WEFT_TRY(check_arithmetic(call.result().dtype));
  Loop loop{.views = {call.result()}};
  for (std::size_t i = 0; i < 5; ++i) {
    WEFT_ASSIGN(loop.views[i + 1], row_major(call.tensor(i), call.tensor(i).dtype));
  }
  const View& result = call.result();
  const bool writes_result = result.strides == View::row_major(nullptr, result.dtype, result.sizes).strides;
  if (!writes_result) {
    WEFT_ASSIGN(loop.views[0], make_temporary_(result.dtype, result.sizes));
  }
  const View computed = loop.result();
  const auto name = call.arg("activation").value_or(std::string());
  const cpu::Activation activation = std::ranges::find(fused::activations, name, &fused::ActivationDef::name)->kind;
  loop.own_launches = [views = loop.views, activation, options = cuda::GemmOptions{result.dtype, allows_tf32_}](
                          Program& program, std::byte* scratch, Faults* /*faults*/) {
    const auto& [y, x, ids, weights, gate_up, down] = views;
    const cuda::ExpertLayer layer{.tokens = x->sizes[0],
                                  .experts = down->sizes[0],
                                  .choices = ids->sizes[1],
                                  .hidden = down->sizes[1],
                                  .inner = down->sizes[2],
                                  .x = x->data(),
                                  .ids = ids->data(),
                                  .weights = weights->data(),
                                  .gate_up = gate_up->data(),
                                  .down = down->data(),
                                  .y = y->data(),
                                  .id_dtype = ids->dtype,
                                  .weight_dtype = weights->dtype,
                                  .activation = activation};
    return add_launches(program, scratch, layer, options);
  };
  WEFT_TRY(push(std::move(loop)));
  ++round_;
  return writes_result ? Status() : add_move({computed, result});
}

}  // namespace weft::inline v1::detail::gpu
