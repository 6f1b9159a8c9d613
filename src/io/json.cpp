#include "io/json.hpp"

#include "io/text.hpp"

namespace weft::inline v1::detail {
namespace {

/// The library copies and prints values recursively.
constexpr int max_json_depth = 400;

/// A node takes about 60, and each takes some 100 bytes once it is parsed.
constexpr std::size_t max_json_values = std::size_t{1} << 27;

/// Before anything is allocated. In an archive's program, each node has one "target".
Status check_limits(std::string_view text) {
  int depth = 0;
  std::size_t values = 0, nodes = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      if (text.substr(i).starts_with("\"target\"")) WEFT_TRY(check_node_count(++nodes));
      for (++i; i < text.size() && text[i] != '"';) i += text[i] == '\\' ? 2 : 1;
    }
    if (c == ']' || c == '}') --depth;
    if (c != '[' && c != '{' && c != ',') continue;
    if (c != ',' && ++depth > max_json_depth) return invalid("the JSON is nested more than {} deep", max_json_depth);
    if (++values > max_json_values) return invalid("the JSON has more than {} values", max_json_values);
  }
  return {};
}

}  // namespace

Result<Json> parse_json(std::string_view text) {
  WEFT_TRY(check_not_lfs_pointer(text));
  WEFT_ASSIGN(const Bytes utf8, as_utf8({text.data(), text.size()}));
  WEFT_TRY(check_limits(utf8.text()));
  try {
    return Json::parse(utf8.text());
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
