// The JSON forms of options and reports, which docs/formats.md describes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/pass/options.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1 {

struct Verification;

/// `options`, with what the text sets. An unknown key, pass or option is an error that suggests the nearest. Those of
/// Inductor's passes and options that weft lacks are accepted, and `notes` hears that they have no effect.
Result<Options> parse_config(const Context& context, std::string_view json, Options options = {},
                             std::vector<std::string>* notes = nullptr);

std::string to_json(const Report& report);
/// Its report, with the verdict and the reason.
std::string verification_json(const Verification& verification);

}  // namespace weft::inline v1
