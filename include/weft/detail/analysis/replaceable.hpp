// The mark of a weight that freezing must leave alone.
#pragma once

namespace weft::inline v1::detail {

/// The metadata key of a weight that a caller may replace in any call, as with an ONNX initializer that is also an
/// input.
inline constexpr const char* replaceable_mark = "weft.replaceable";

}  // namespace weft::inline v1::detail
