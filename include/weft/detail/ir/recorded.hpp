// The facts about a call's results that inference may take from a file, or from an existing node that it infers again.
#pragma once

#include "weft/ir/type.hpp"

namespace weft::inline v1::detail {

/// What a file or an existing node records about a call's results. Inference uses the record where the arguments alone
/// do not determine the number of results or the default dtype.
struct Recorded {
  std::optional<std::size_t> result_count{};
  DType first_dtype = DType::f32;

  static Recorded of(const std::vector<Type>& types) {
    return {types.size(), !types.empty() && types[0].tensor() ? types[0].tensor()->dtype : DType::f32};
  }
};

}  // namespace weft::inline v1::detail
