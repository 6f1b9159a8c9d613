// Describes calls of ops as loops.
#pragma once

#include "exec/cuda/loops.hpp"
#include "exec/cuda/tables.hpp"
#include "exec/kernel/task.hpp"

namespace weft::inline v1::detail::gpu {

/// Fails unless the GPU can do floating-point arithmetic in `dtype`.
Status check_arithmetic(DType dtype);

/// Collects the loops of independent calls. Rounds run one after another, and the loops of a round in any order.
class LoopLowering {
 public:
  LoopLowering(MakeTemporary make_temporary, bool allows_tf32)
      : make_temporary_(make_temporary), allows_tf32_(allows_tf32) {}

  /// Each call begins in the first round.
  Status add(const KernelCall& call);
  /// Adds a copy that broadcasts and converts.
  Status add_move(Move move);

  std::vector<std::vector<Loop>> take_rounds() { return std::move(rounds_); }

 private:
  Status add_pointwise(const KernelCall& call);
  Status add_masked_fill(const KernelCall& call);
  Status add_glu(const KernelCall& call);
  Status add_moves(const KernelCall& call);
  Status add_pieces(const KernelCall& call);
  Status add_lookup(const KernelCall& call);
  Status add_lines(const KernelCall& call);
  Status add_sort(const KernelCall& call);
  Status add_product(const Product& product, const fused::ActivationDef* activation);
  // These two are in routed_lowering.cpp.
  Status add_routed(const KernelCall& call);
  Status add_experts(const KernelCall& call);

  Status add_fill(const View& result, const Arg& number);
  Status add_map(const LoopArguments& arguments, const View& result, std::vector<std::optional<View>> operands);
  Status push(Result<Loop> loop);

  /// Returns a row-major copy of the operand in `dtype`, which later loops of the call may read.
  Result<View> copy_of(const View& operand, DType dtype);
  /// Returns the operand if it is row-major and has the dtype, and otherwise a copy that is and has.
  Result<View> row_major(const View& operand, DType dtype);

  MakeTemporary make_temporary_;
  bool allows_tf32_;
  std::vector<std::vector<Loop>> rounds_;
  std::size_t round_ = 0;
};

}  // namespace weft::inline v1::detail::gpu
