// Reads the JSON config, which also accepts Inductor's names, and writes reports as JSON.
#include "weft/io/config.hpp"

#include <cmath>
#include <ranges>
#include <utility>

#include "io/json.hpp"

#include "weft/detail/pass/cost_fields.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/exec/verification.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;

/// Whether `name` is one of Inductor's many passes for splits and cats. weft's `split_cat` stands for all of them.
bool names_split_cat(std::string_view name) {
  const auto mentions = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  return name.ends_with("_pass") &&
         std::ranges::any_of(std::array{"split", "cat", "stack", "unbind", "getitem"}, mentions);
}

/// For a pass that Inductor has and weft lacks, returns a note on what weft does instead, which may be empty. Returns
/// `nullopt` for any other name.
std::optional<std::string_view> substitute_for(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> passes[] = {
      {"batch_clamp", "batch_pointwise fuses that op"},
      {"batch_nan_to_num", "batch_pointwise fuses that op"},
      {"batch_dropout", "remove_identity removes dropouts that have no effect"},
      {"batch_detach", ""},
      {"cat_linear", ""},
      {"einsum_to_pointwise_pass", ""},
      {"decompose_mm_pass", ""},
      {"pad_aten_mm_pass", ""},
      {"shape_padding_multiplier", ""},
      {"activation_quantization_aten_pass", ""}};
  for (const auto& [own, instead] : passes) {
    if (own == name) return instead;
  }
  return std::nullopt;
}

/// Options that Inductor reads for passes that weft has too. A pass that lacks such an option ignores it with a note.
constexpr std::string_view ignored_options[] = {"devices", "counter", "threshold_to_cat"};

Arg option_value(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number()) return value.is_number_float() ? Arg(value.get<double>()) : Arg(integer_of(value));
  return value.is_string() ? string_of(value) : Arg();
}

Status read_pass_options(const Context& context, const Json& passes, Options& options,
                         std::vector<std::string>& notes) {
  if (!passes.is_object()) return invalid("expected an object that maps pass names to options");
  for (const auto& [name, given] : object_of(passes)) {
    Result<Pass> found = context.registry<PassRegistry>().find(name);
    if (const auto instead = found ? std::nullopt : substitute_for(name)) {
      notes.push_back(
          fmt::format("{} has no effect: weft has no such pass{}{}", name, instead->empty() ? "" : ", and ", *instead));
      continue;
    }
    // weft normalises calls as it reads them, so Inductor's normalisation passes are accepted and do nothing.
    if (!found && name.starts_with("normalization") && name.ends_with("_pass")) found = Pass{name};
    if (!found && names_split_cat(name)) found = context.registry<PassRegistry>().find("split_cat");
    WEFT_ASSIGN(const Pass pass, std::move(found));
    if (!given.is_object()) return invalid("{}: expected an object of options", name);

    OptionValues values = options.pass_options.contains(pass.name) ? options.pass_options[pass.name] : OptionValues();
    for (const auto& [option, value] : object_of(given)) {
      if (value.is_null() && option == "max_fuse_search_depth") continue;  // Python's None, and the default.
      if (std::ranges::count(ignored_options, option) > 0 &&
          std::ranges::count(pass.options, option, &OptionDef::name) == 0) {
        notes.push_back(fmt::format("{} of {} has no effect: weft has no such option", option, name));
      } else {
        values[option] = option_value(value);
      }
    }
    WEFT_TRY(resolve_options(pass, values));
    if (pass.run) options.pass_options[pass.name] = std::move(values);
  }
  return {};
}

using KeyReader = std::function<Status(const Json&)>;
using KeyReaders = std::map<std::string_view, KeyReader>;

Status read_keys(const Json& object, const KeyReaders& readers) {
  if (!object.is_object()) return invalid("expected a JSON object");
  for (const auto& entry : object_of(object)) {
    const auto found = readers.find(entry.first);
    WEFT_TRY(at_place(quote(entry.first), [&]() -> Status {
      if (found != readers.end()) return found->second(entry.second);
      return invalid("there is no such key{}", suggestion(entry.first, std::views::keys(readers)));
    }));
  }
  return {};
}

KeyReader bool_reader(bool& option) {
  return [&option](const Json& value) -> Status {
    if (!value.is_boolean()) return invalid("expected true or false");
    option = value.get<bool>();
    return {};
  };
}

template <class Int>
KeyReader integer_reader(Int& option, std::int64_t least) {
  return [&option, least](const Json& given) -> Status {
    // A script that computes in floats writes 32 as 32.0.
    const double number = given.is_number_float() ? given.get<double>() : 0.5;
    const bool is_whole_float = number == std::trunc(number) && std::abs(number) <= 0x1p53;
    const Json value = is_whole_float ? Json(static_cast<std::int64_t>(number)) : given;
    if (!value.is_number_integer() || integer_of(value) < least || !std::in_range<Int>(integer_of(value)))
      return invalid("expected a whole number of at least {}", least);
    option = value.get<Int>();
    return {};
  };
}

template <class Number>
KeyReader non_negative_reader(Number& option) {
  return [&option](const Json& value) -> Status {
    if (!value.is_number() || value.get<double>() < 0) return invalid("expected a number of at least 0");
    option = value.get<double>();
    return {};
  };
}

Status read_verify_options(const Json& object, VerifyOptions& options) {
  return read_keys(object, {{"iterations", integer_reader(options.iterations, 1)},
                            {"precision", non_negative_reader(options.precision)},
                            {"seed", integer_reader(options.seed, 0)}});
}

Status read_served_sizes(const Json& object, Options& options) {
  if (!object.is_object()) return invalid("expected an object such as {{\"x[0]\": [32, 1, 256]}}");
  for (const auto& [name, given] : object_of(object)) {
    std::vector<std::int64_t> sizes;
    for (const Json& size : given.is_array() ? given : Json::array({given})) {
      if (const Status read = integer_reader(sizes.emplace_back(), 0)(size); !read) return read.error().at(quote(name));
    }
    if (sizes.empty()) return invalid("{}: expected at least one size", quote(name));
    options.served_sizes[name] = std::move(sizes);
  }
  return {};
}

Status read_cost_model(const Json& object, CostConstants& constants) {
  KeyReaders readers;
  for (const CostField& field : cost_fields) {
    readers[field.name] = [&](const Json& given) -> Status {
      // A value of the wrong type becomes NaN, which no field takes, so the error says what the field does take.
      double value = std::numeric_limits<double>::quiet_NaN();
      if (field.kind == CostField::flag && given.is_boolean()) value = given.get<bool>() ? 1 : 0;
      if (field.kind != CostField::flag && given.is_number()) value = given.get<double>();
      CostModel trial;
      WEFT_TRY(set_constant(trial, field.name, value));
      constants[std::string(field.name)] = value;
      return {};
    };
  }
  return read_keys(object, readers);
}

Json report_json(const Report& report) {
  Json passes = Json::array(), remarks = Json::array();
  for (const auto& [name, seconds] : report.passes) passes.push_back({{"name", name}, {"seconds", seconds}});
  for (const auto& [pass, rewritten, subject, message, location] : report.remarks) {
    Json sources = Json::array();
    for (const auto& [file, line, module] : location)
      sources.push_back({{"file", file}, {"line", line}, {"module", module}});
    remarks.push_back(
        {{"pass", pass}, {"rewritten", rewritten}, {"subject", subject}, {"message", message}, {"location", sources}});
  }
  return {{"counters", report.counters}, {"passes", passes}, {"remarks", remarks}};
}

}  // namespace

Result<Options> parse_config(const Context& context, std::string_view json, Options options,
                             std::vector<std::string>* notes) {
  WEFT_ASSIGN(const Json config, parse_json(json));
  WEFT_TRY(keys_in_order(json, 0));  // Rejects repeated keys, of which the parser silently keeps the last.
  std::vector<std::string> discarded_notes;
  Contract& contract = options.contract;
  bool freezes = false;
  const KeyReader passes = [&](const Json& value) {
    return read_pass_options(context, value, options, notes ? *notes : discarded_notes);
  };
  WEFT_TRY(
      read_keys(config, {{"pre_grad_fusion_options", passes},
                         {"post_grad_fusion_options", passes},
                         {"freezing_options", passes},
                         {"freezing", bool_reader(freezes)},
                         {"permute_fusion", bool_reader(options.permute_fusion)},
                         {"inputs_may_overlap", bool_reader(contract.inputs_may_overlap)},
                         {"free_outputs", bool_reader(contract.free_outputs)},
                         {"may_reassociate", bool_reader(contract.may_reassociate)},
                         {"allow_tf32", bool_reader(options.allow_tf32)},
                         {"allow_cublas", bool_reader(options.allow_cublas)},
                         {"max_rewrites", integer_reader(options.max_rewrites, 0)},
                         {"max_weight_growth", non_negative_reader(options.max_weight_growth)},
                         {"keep_recipe", bool_reader(options.keeps_recipe)},
                         {"served_sizes", [&](const Json& value) { return read_served_sizes(value, options); }},
                         {"cost_model", [&](const Json& value) { return read_cost_model(value, options.cost_model); }},
                         {"verify", [&](const Json& value) { return read_verify_options(value, options.verify); }}}));
  if (freezes && contract.mode == Mode::training) return invalid("\"freezing\": a model cannot be frozen for training");
  if (freezes) contract.mode = Mode::frozen;
  // Each of these ops has a pre-grad and a post-grad batching pass, and a standard pipeline runs only the pre-grad
  // pass. That pass therefore takes the post-grad pass's options, unless it has its own.
  for (const std::string op : {"tanh", "sigmoid", "relu"}) {
    const auto post_grad = options.pass_options.find("batch_aten_" + op);
    if (post_grad != options.pass_options.end()) options.pass_options.try_emplace("batch_" + op, post_grad->second);
  }
  return options;
}

std::string to_json(const Report& report) { return dump_json(report_json(report), 2) + "\n"; }

std::string verification_json(const Verification& verification) {
  Json json = report_json(verification.report);
  json["verification"] = {{"verdict", to_string(verification.verdict)}, {"reason", verification.reason}};
  return dump_json(json, 2) + "\n";
}

}  // namespace weft::inline v1
