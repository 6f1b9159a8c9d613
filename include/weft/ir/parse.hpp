// Reads the `.weft` text form, which docs/formats.md describes and print.hpp writes.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "weft/ir/print.hpp"

namespace weft::inline v1 {

/// Finds the data under a key. `meta` is the first tensor that lies in it, or null for an attachment.
using PayloadSource = std::function<Result<Bytes>(const std::string& key, const TensorMeta* meta)>;

/// Errors start with "line:column". Without a `source`, weights have no data.
Result<Graph> parse(const Context& context, std::string_view text, const PayloadSource& source = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/parse_impl.hpp"
#endif
