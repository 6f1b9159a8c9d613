#pragma once

#include "weft/detail/passes/reinplace/in_place_analysis.hpp"
#include "weft/passes/reinplace/in_place.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE InPlaceRewriter::InPlaceRewriter(Rewriter& rewriter)
    : rewriter_(rewriter), analysis_(std::make_unique<detail::InPlaceAnalysis>(rewriter)) {}

WEFT_INLINE InPlaceRewriter::~InPlaceRewriter() {}

WEFT_INLINE Result<InPlaceConditions> InPlaceRewriter::check(Node node, const InPlaceUpdate& update) {
  return analysis_->check(node, update);
}

WEFT_INLINE Status InPlaceRewriter::attempt(Node node, const std::vector<InPlaceUpdate>& updates,
                                            FunctionRef<void(Rewrite&)> rule) {
  return analysis_->attempt(node, updates, rule);
}

WEFT_INLINE Status InPlaceRewriter::attempt_on_copies(Node node, FunctionRef<void(Rewrite&)> rule) {
  return rewriter_.attempt_in_place(node, {}, rule);
}

WEFT_INLINE Value InPlaceRewriter::writable_view(Rewrite& rw, Value target) const {
  return detail::without_pieces(rw, analysis_->accesses(), target);
}

WEFT_INLINE bool InPlaceRewriter::feeds_write_back(Value value) const {
  return analysis_->liveness().usage(value).feeds_write_back;
}

WEFT_INLINE bool InPlaceRewriter::is_output(Value value) const {
  return analysis_->liveness().usage(value).last_use >= analysis_->liveness().write_back_point();
}

WEFT_INLINE bool InPlaceRewriter::is_addressed(Value value) const {
  return analysis_->liveness().usage(value).addressed;
}

}  // namespace weft::inline v1::pass_helpers
