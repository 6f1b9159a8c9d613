#pragma once

#include "weft/detail/rewrite/groups/fuse_groups.hpp"
#include "weft/rewrite/groups.hpp"

namespace weft::inline v1 {

WEFT_INLINE Status apply_fusion(Rewriter& rewriter, const Fusion& fusion, GroupLimits limits) {
  return detail::apply_request(rewriter, {fusion, limits});
}

}  // namespace weft::inline v1
