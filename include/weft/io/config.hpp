// Reads options from JSON, and writes reports as JSON. docs/formats.md describes both formats.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/pass/options.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1 {

struct Verification;

/// Returns `options` with the values that `json` sets. An unknown key, pass or option is an error, whose message
/// suggests the nearest known name. Passes and options that Inductor has but weft lacks are accepted and ignored. If
/// `notes` is not null, messages are appended to it that say what was ignored.
Result<Options> parse_config(const Context& context, std::string_view json, Options options = {},
                             std::vector<std::string>* notes = nullptr);

/// Returns a report as JSON.
std::string to_json(const Report& report);

/// Returns the report of a verified run as JSON, together with the verdict and its reason.
std::string verification_json(const Verification& verification);

}  // namespace weft::inline v1
