// What the libFuzzer targets do with an input. A reader may refuse any input, and that is not an error here. An error
// means a fault in weft: an input was accepted, and then failed a later check.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "dice.hpp"
#include "weft/support/result.hpp"

namespace weft::fuzz {

Status text(std::string_view input);
/// Reads the input as a symbolic size, both in weft's notation and in SymPy's.
Status sizes(std::string_view input);
/// Reads the input as an archive. The input is a zip, or the JSON that `mutated_archive` returns.
Status pt2(std::string_view input);
/// Reads the input as an ONNX model. What is read must also be written, before and after it is optimised.
Status onnx(std::string_view input);
Status safetensors(std::string_view input);

/// Turns an archive into one JSON object of its files, and changes a value in that object. Changing raw bytes would
/// only fail the CRC or the JSON parser, and never reach the reader. Returns `nullopt` if the input is neither an
/// archive nor such an object.
std::optional<std::string> mutated_archive(std::string_view input, Dice& dice);

}  // namespace weft::fuzz
