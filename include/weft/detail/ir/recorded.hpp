// What inference may take from a file, or from a node that it infers again.
#pragma once

#include "weft/ir/type.hpp"

namespace weft::inline v1::detail {

/// What a file or a node says of a call's results. It settles what the arguments alone leave open.
struct Recorded {
  std::optional<std::size_t> result_count{};
  DType first_dtype = DType::f32;

  static Recorded of(const std::vector<Type>& types) {
    return {types.size(), !types.empty() && types[0].tensor() ? types[0].tensor()->dtype : DType::f32};
  }
};

}  // namespace weft::inline v1::detail
