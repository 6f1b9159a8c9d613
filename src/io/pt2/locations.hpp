// Finds the line of the model's source that a node came from.
#pragma once

#include "io/pt2/pt2.hpp"

namespace weft::inline v1::detail::pt2 {

/// Returns a node's source location, made of the innermost module and the innermost frame of the stack trace that the
/// model's author wrote. If all frames belong to wrappers, the innermost frame is used.
Location location_of(const Metadata& metadata);

}  // namespace weft::inline v1::detail::pt2
