// The JSON library reports a missing or mistyped field by throwing. `at_place` turns that into an error value, so the
// readers can state what they expect and no exception leaves weft.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "exec/memory.hpp"

namespace weft::inline v1::detail {

using Json = nlohmann::json;

/// Errors give the line and column.
Result<Json> parse_json(std::string_view text);

/// Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& json, int indent = -1);

Error json_error(const Json::exception& exception);

/// Runs `step`, which returns a `Result`, and puts `place` before any error.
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

/// These throw for another type, where the library would convert a float or iterate over a scalar.
std::int64_t integer_of(const Json& json);
inline const Json::array_t& array_of(const Json& json) { return json.get_ref<const Json::array_t&>(); }
inline const Json::object_t& object_of(const Json& json) { return json.get_ref<const Json::object_t&>(); }
inline const std::string& string_of(const Json& json) { return json.get_ref<const std::string&>(); }

/// The field `key`, or null.
inline const Json& field(const Json& object, const std::string& key) {
  static const Json null;
  const auto found = object_of(object).find(key);
  return found == object_of(object).end() ? null : found->second;
}

}  // namespace weft::inline v1::detail
