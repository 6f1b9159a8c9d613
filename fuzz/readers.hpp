// What the libFuzzer targets do with an input. Any bytes may be refused, so an error here means a fault in weft:
// something was accepted, and then did not hold up.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "dice.hpp"
#include "weft/support/result.hpp"

namespace weft::fuzz {

Status text(std::string_view input);
/// Both weft's notation and sympy's.
Status sizes(std::string_view input);
/// A zip, or the JSON that `mutated_archive` gives.
Status pt2(std::string_view input);
Status safetensors(std::string_view input);

/// Changed bytes fail the CRC or the JSON parser, and never reach the reader. So this turns an archive into one JSON
/// object of its files, and changes a value in that. None if the input is neither.
std::optional<std::string> mutated_archive(std::string_view input, Dice& dice);

}  // namespace weft::fuzz
