// The JSON library reports a missing or mistyped field by throwing. `at_place` turns that into an error value, so the
// readers can state what they expect and no exception leaves weft.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "support/memory.hpp"

namespace weft::inline v1::detail {

using Json = nlohmann::json;

/// Parses UTF-8 or UTF-16 text. A syntax error gives the line and column.
Result<Json> parse_json(std::string_view text);

/// Returns the keys of the objects at nesting level `depth` in the order of the text, which a `Json` does not keep. The
/// outermost object is at level 1. `text` must be valid JSON. A repeated key in an object at any level is an error.
Result<std::vector<std::string>> keys_in_order(std::string_view text, std::size_t depth);

/// Returns `json` as text. Bytes that are not valid UTF-8 become U+FFFD.
std::string dump_json(const Json& json, int indent = -1);

/// Builds the text of a large array or object from its items. As `Json` values the items would take ten times the
/// memory. The library also allocates while it frees values, so running out of memory would end the process.
class JsonText {
 public:
  static JsonText array() { return {'[', ']'}; }
  static JsonText object() { return {'{', '}'}; }

  void add(const Json& item) { begin_item() += dump_json(item); }
  void add(const std::string& key, const Json& item) { begin_item(key) += dump_json(item); }
  /// Consumes `item`, so that a large text is not held once more for each enclosing level.
  void add(const std::string& key, JsonText item) { text_ = std::move(begin_item(key)) + std::move(item).finish(); }
  /// Adds all members of `object`, which may be null.
  void add_members(const Json& object) {
    for (const auto& member : object.items()) add(member.key(), member.value());
  }

  std::string finish() && { return std::move(text_ += closing_); }

 private:
  JsonText(char opening, char closing) : text_(1, opening), closing_(closing) {}

  std::string& begin_item() { return text_.size() > 1 ? text_ += ',' : text_; }
  std::string& begin_item(const std::string& key) { return begin_item().append(dump_json(key)) += ':'; }

  std::string text_;
  char closing_;
};

Error json_error(const Json::exception& exception);

/// Runs `step`, which returns a `Result`, and prefixes any error with `place`. JSON exceptions and `bad_alloc` become
/// errors too.
template <class Step>
auto at_place(std::string_view place, const Step& step) -> decltype(step()) {
  try {
    auto result = step();
    if (result) return result;
    return result.error().at(place);
  } catch (const Json::exception& exception) {
    return json_error(exception).at(place);
  } catch (const std::bad_alloc&) {
    return out_of_memory().at(place);
  }
}

/// Strict accessors, which throw for a value of any other type. The library's own would convert a float to an integer,
/// or iterate over a scalar.
std::int64_t integer_of(const Json& json);
inline const Json::array_t& array_of(const Json& json) { return json.get_ref<const Json::array_t&>(); }
inline const Json::object_t& object_of(const Json& json) { return json.get_ref<const Json::object_t&>(); }
inline const std::string& string_of(const Json& json) { return json.get_ref<const std::string&>(); }

/// Returns the field `key` of `object`, or a JSON null if there is no such field.
inline const Json& field(const Json& object, const std::string& key) {
  static const Json null;
  const auto found = object_of(object).find(key);
  return found == object_of(object).end() ? null : found->second;
}

}  // namespace weft::inline v1::detail
