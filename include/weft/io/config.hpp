// The JSON forms of options and reports, which docs/formats.md describes.
#pragma once

#include <string>
#include <string_view>

#include "weft/pass/options.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1 {

struct Verification;

/// `options`, with what the text sets. An unknown key, pass or option is an error that suggests the nearest.
Result<Options> parse_config(const Context& context, std::string_view json, Options options = {});

std::string to_json(const Report& report);
/// Its report, with the verdict and the reason.
std::string verification_json(const Verification& verification);

}  // namespace weft::inline v1
