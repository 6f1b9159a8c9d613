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

/// Collects the keys at one nesting level, and stops at the first key that any object repeats.
class KeyLister final : public nlohmann::json_sax<Json> {
 public:
  explicit KeyLister(std::size_t depth) : depth_(depth) {}

  bool start_object(std::size_t /*size*/) override {
    open_.emplace_back();
    return true;
  }
  bool end_object() override {
    open_.pop_back();
    return true;
  }
  bool key(std::string& name) override {
    if (open_.size() == depth_) keys.push_back(name);
    if (!open_.back().insert(name).second) repeated = name;
    return !repeated;
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_array(std::size_t /*size*/) override { return true; }
  bool end_array() override { return true; }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

  std::vector<std::string> keys;
  std::optional<std::string> repeated;

 private:
  std::size_t depth_;
  std::vector<std::set<std::string>> open_;
};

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
  KeyLister lister(depth);
  Json::sax_parse(utf8.text(), &lister);
  if (lister.repeated) return invalid("the key {} stands twice in one object", quote(*lister.repeated));
  return std::move(lister.keys);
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
