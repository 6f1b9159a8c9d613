#include "io/json.hpp"

namespace weft::inline v1::detail {
namespace {

/// The library copies and prints values recursively.
constexpr int max_json_depth = 400;

bool nests_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size() && depth <= max_json_depth; ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (!in_string && (c == '[' || c == '{')) ++depth;
    if (!in_string && (c == ']' || c == '}')) --depth;
  }
  return depth > max_json_depth;
}

}  // namespace

Result<Json> parse_json(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return invalid("the text is UTF-16; save it as UTF-8");
  if (nests_too_deep(text)) return invalid("the JSON is nested more than {} deep", max_json_depth);
  try {
    return Json::parse(text);
  } catch (const Json::exception& exception) {
    return json_error(exception);
  }
}

std::string dump_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Error json_error(const Json::exception& exception) {
  constexpr std::size_t max_length = 300;
  std::string_view message = exception.what();
  message.remove_prefix(std::min(message.find("] ") + 2, message.size()));  // The library's own error code.
  if (const std::size_t at = message.find("actual type is "); at != std::string_view::npos) {
    return invalid("a field has the wrong type: {}", message.substr(at + 15));
  }
  return invalid("{}", message.substr(0, max_length));
}

std::int64_t integer_of(const Json& json) {
  if (!json.is_number_integer() || (json.is_number_unsigned() && json.get<std::uint64_t>() > INT64_MAX)) {
    throw Json::type_error::create(302, "expected a 64-bit integer, found " + dump_json(json), nullptr);
  }
  return json.get<std::int64_t>();
}

}  // namespace weft::inline v1::detail
