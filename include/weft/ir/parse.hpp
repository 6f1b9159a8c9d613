// Reads the `.weft` text form, which docs/formats.md describes and print.hpp writes.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "weft/ir/print.hpp"

namespace weft::inline v1 {

/// A callback that returns the data to which the text refers by `key`, or an error that stops the parser. `meta`
/// describes the first tensor that is stored in the data, and is null if the data is an attachment.
using PayloadSource = std::function<Result<Bytes>(const std::string& key, const TensorMeta* meta)>;

/// Parses a graph from its text form. `context` must outlive the graph. If `source` is null, the weights have no data.
/// The message of an error starts with "line:column".
Result<Graph> parse(const Context& context, std::string_view text, const PayloadSource& source = {});

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/ir/parse_impl.hpp"
#endif
