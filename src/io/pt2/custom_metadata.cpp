// The custom metadata is a string that holds JSON in Python's dialect. It is edited as text, because parsing it would
// reorder the user's keys, round large integers and reject NaN.
#include "io/pt2/custom_metadata.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

constexpr std::string_view base64_digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

std::string to_base64(std::string_view bytes) {
  std::string text;
  text.reserve((bytes.size() + 2) / 3 * 4);
  unsigned bits = 0, count = 0;
  for (const char byte : bytes) {
    bits = bits << 8 | static_cast<unsigned char>(byte);
    for (count += 8; count >= 6; count -= 6) text += base64_digits[bits >> (count - 6) & 63];
  }
  if (count > 0) text += base64_digits[bits << (6 - count) & 63];
  text.resize((text.size() + 3) / 4 * 4, '=');
  return text;
}

/// Decodes up to the first character that is not a digit. The recipe's own checksums reveal any damage.
std::string from_base64(std::string_view text) {
  std::array<unsigned char, 256> values{};
  values.fill(64);
  for (unsigned char i = 0; i < 64; ++i) values[static_cast<unsigned char>(base64_digits[i])] = i;
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3);
  unsigned bits = 0, count = 0;
  for (const char digit : text) {
    const unsigned value = values[static_cast<unsigned char>(digit)];
    if (value == 64) break;
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count & 255);
  }
  return bytes;
}

/// Returns the text that precedes the recipe's digits, as Python's `json.dumps` writes it.
std::string recipe_opening() { return fmt::format(R"("{}": ")", recipe_name); }

}  // namespace

void take_recipe(Json& module, Graph& graph) {
  const Json& metadata = field(module, "metadata");
  if (!metadata.is_object() || !field(metadata, "custom").is_string()) return;
  const std::string_view custom = string_of(metadata.at("custom"));
  const std::string opening = recipe_opening();
  const std::size_t start = custom.find(opening);
  const std::size_t end = start == std::string_view::npos ? start : custom.find('"', start + opening.size());
  if (end == std::string_view::npos) return;
  graph.attachments()[recipe_name] = Bytes::own(from_base64(custom.substr(start + opening.size())));

  constexpr std::string_view comma = ", ";
  std::string_view before = custom.substr(0, start), after = custom.substr(end + 1);
  if (after.starts_with(comma)) {
    after.remove_prefix(comma.size());
  } else if (before.ends_with(comma)) {
    before.remove_suffix(comma.size());
  }
  const std::string rest = fmt::format("{}{}", before, after);
  module["metadata"]["custom"] = rest;
  if (rest == "{}") module["metadata"].erase("custom");
}

void store_recipe(Files& attachments, Json& module) {
  const auto recipe = attachments.find(recipe_name);
  if (recipe == attachments.end()) return;
  Json& custom = module["metadata"]["custom"];
  const std::string own = custom.is_null() ? "{}" : string_of(custom);
  if (!own.starts_with('{')) return;
  const bool has_keys = own.find('"') != std::string::npos;
  custom = fmt::format("{{{}{}\"{}{}", recipe_opening(), to_base64(recipe->second.text()), has_keys ? ", " : "",
                       own.substr(1));
  attachments.erase(recipe);
}

Status copy_user_metadata(const Graph& from, Graph& to) {
  to.metadata().erase(key::model);
  if (from.metadata().contains(key::model)) to.metadata()[key::model] = from.metadata().at(key::model);
  return at_place(key::program, [&]() -> Status {
    WEFT_ASSIGN(const Json later, kept_json(from.metadata(), key::program));
    WEFT_ASSIGN(Json program, kept_json(to.metadata(), key::program));
    if (later.is_null()) return {};
    if (program.is_null()) program = later;
    const Json& metadata = field(later.at("graph_module"), "metadata");
    if (!metadata.is_null()) program["graph_module"]["metadata"] = metadata;
    to.metadata()[key::program] = dump_json(program);
    return {};
  });
}

}  // namespace weft::inline v1::detail::pt2
