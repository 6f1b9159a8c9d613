#pragma once

#include "weft/passes/helpers/casts.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE Value cast_like(Rewrite& rw, Value x, Value model) {
  if (x.dtype() == model.dtype()) return x;
  return rw.can_emit("aten.type_as") ? rw("aten.type_as", {x, model})
                                     : rw("aten._to_copy", {x, {"dtype", model.dtype()}});
}

WEFT_INLINE Value zeros_like(Rewrite& rw, Value model, Arg::List sizes) {
  if (rw.can_emit("aten.new_zeros")) return rw("aten.new_zeros", {model, std::move(sizes)});
  return rw("aten.zeros", {std::move(sizes), {"dtype", model.dtype()}, {"device", model.meta().device}});
}

}  // namespace weft::inline v1::pass_helpers
