// The words that the text format and op schemas use for enumerators. Each array is in the order of its enum.
#pragma once

#include <array>
#include <string_view>

namespace weft::inline v1::detail {

inline constexpr std::array<std::string_view, 4> memory_format_names = {"contiguous", "channels_last",
                                                                        "channels_last_3d", "preserve"};

inline constexpr std::array<std::string_view, 4> scalar_kind_names = {"int", "flag", "float", "object"};

inline constexpr std::array<std::string_view, 5> input_kind_names = {"input", "parameter", "buffer", "attribute",
                                                                     "constant"};

inline constexpr std::array<std::string_view, 3> output_kind_names = {"output", "mutate", "keep"};

inline constexpr std::array<std::string_view, 14> param_kind_names = {
    "Tensor", "Like",  "Operand", "Scalar",       "int",    "float", "bool",
    "str",    "DType", "Device",  "MemoryFormat", "Layout", "Graph", "Any"};

}  // namespace weft::inline v1::detail
