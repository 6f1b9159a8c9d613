#pragma once

#include "weft/detail/rewrite/groups/fuse_groups.hpp"
#include "weft/rewrite/groups.hpp"

namespace weft::inline v1 {

WEFT_INLINE Status apply_fusion(Rewriter& rewriter, const Fusion& fusion, GroupLimits limits) {
  return detail::fuse_groups(rewriter, {fusion, limits});
}

}  // namespace weft::inline v1
