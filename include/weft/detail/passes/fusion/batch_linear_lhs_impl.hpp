#pragma once

#include "weft/detail/passes/fusion/shared_input.hpp"
#include "weft/passes/fusion/batch_linear_lhs.hpp"

namespace weft::inline v1::passes {

WEFT_INLINE Pass batch_linear_lhs() {
  const auto fuse = [](std::span<const Node> members, Rewrite& rw) {
    detail::fuse_shared_input(members, rw, std::identity());
  };
  return fusion_pass("batch_linear_lhs", Stage::pre_grad, "linears of one input become one wide linear and a split",
                     {detail::shared_input_key, fuse, true});
}

}  // namespace weft::inline v1::passes
