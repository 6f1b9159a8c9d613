#include "io/json.hpp"

#include <set>
#include "io/text.hpp"
#include "weft/detail/support/text.hpp"

namespace weft::inline v1::detail {
namespace {

/// Depth is limited because the library copies and prints values recursively. An archive takes seven levels for each
/// nested subgraph.
constexpr int max_json_depth = 800;

/// A graph node takes about 60 JSON values, and each value takes some 100 bytes once it is parsed.
constexpr std::size_t max_json_values = std::size_t{1} << 27;

/// Checks the depth and the numbers of values and nodes before the parser allocates anything. Nodes are counted by the
/// string "target", which each node of an archive's program has once.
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

/// Returns a hint if the parser stopped at Python or JavaScript syntax, and otherwise an empty string. `end` is one
/// past the offending byte.
std::string_view likely_cause(std::string_view text, std::size_t end) {
  const std::size_t last = std::min(end, text.size()) - 1;
  if (last >= text.size()) return {};
  const std::string_view rest = text.substr(last),
                         before = text.substr(0, text.find_last_not_of(" \t\r\n", last - 1) + 1);
  if ((rest.starts_with('}') || rest.starts_with(']')) && before.ends_with(',')) return "JSON allows no trailing comma";
  if (rest.starts_with('#') || rest.starts_with('/')) return "JSON has no comments";
  const auto is_next = [&](std::string_view word) { return rest.starts_with(word); };
  const bool is_assignment = text.substr(0, text.find_first_of("{[\"")).find('=') != std::string_view::npos;
  if (!is_assignment && std::ranges::none_of(std::array{"'", "True", "False", "None", "dict("}, is_next)) return {};
  return "this looks like a Python dict, and JSON has double quotes, true, false and null; json.dumps converts it";
}

}  // namespace

Result<Json> parse_json(std::string_view text) {
  WEFT_TRY(check_not_lfs_pointer(text));
  WEFT_ASSIGN(const Bytes utf8, as_utf8({text.data(), text.size()}));
  WEFT_TRY(check_limits(utf8.text()));
  try {
    return Json::parse(utf8.text());
  } catch (const Json::parse_error& error) {
    const std::string_view cause = likely_cause(utf8.text(), error.byte);
    const std::string message = json_error(error).message;
    return cause.empty() ? Error{message} : invalid("{}: {}", message.substr(0, message.find(':')), cause);
  } catch (const Json::exception& exception) {
    return json_error(exception);
  }
}

Result<std::vector<std::string>> keys_in_order(std::string_view text, std::size_t depth) {
  WEFT_ASSIGN(const Bytes utf8, as_utf8({text.data(), text.size()}));
  using Event = Json::parse_event_t;
  std::vector<std::string> keys;
  std::vector<std::set<std::string>> open_objects;
  Status status;
  const auto note = [&](int /*level*/, Event event, const Json& key) {
    if (event == Event::object_start) open_objects.emplace_back();
    if (event == Event::object_end) open_objects.pop_back();
    if (event == Event::key && open_objects.size() == depth) keys.push_back(string_of(key));
    if (event == Event::key && !open_objects.back().insert(string_of(key)).second && status)
      status = invalid("the key {} appears twice in one object", quote(string_of(key)));
    // Every finished value is discarded. The parser would take quadratic time if it had a callback and kept the values.
    return event == Event::object_start || event == Event::array_start || event == Event::key;
  };
  const Json discarded = Json::parse(utf8.text(), note, false);
  WEFT_TRY(status);
  return keys;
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
