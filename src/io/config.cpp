#include "weft/io/config.hpp"

#include <utility>

#include "io/json.hpp"

#include "weft/detail/support/text.hpp"
#include "weft/exec/verification.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;

/// Inductor has a pass for each kind of split and cat, and weft has one for all.
bool names_split_cat(std::string_view name) {
  const auto mentions = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  return name.ends_with("_pass") &&
         std::ranges::any_of(std::array{"split", "cat", "stack", "unbind", "getitem"}, mentions);
}

/// The rest of the names that Inductor takes in its fusion options, each with what weft does in that pass's place.
std::optional<std::string_view> instead_of(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> passes[] = {
      {"batch_clamp", "batch_pointwise fuses that op"},
      {"batch_nan_to_num", "batch_pointwise fuses that op"},
      {"batch_dropout", "remove_identity drops dropouts that are idle"},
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

/// Inductor reads these for passes that weft has too.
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
    if (const auto instead = found ? std::nullopt : instead_of(name)) {
      notes.push_back(
          fmt::format("{} has no effect: weft has no such pass{}{}", name, instead->empty() ? "" : ", and ", *instead));
      continue;
    }
    // Calls are normalised as they are read, so this pass is always on.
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
      std::vector<std::string_view> names;
      for (const auto& each : readers) names.push_back(each.first);
      return invalid("there is no such key{}", suggestion(entry.first, names));
    }));
  }
  return {};
}

KeyReader switch_for(bool& setting) {
  return [&setting](const Json& value) -> Status {
    if (!value.is_boolean()) return invalid("expected true or false");
    setting = value.get<bool>();
    return {};
  };
}

template <class Int>
KeyReader count_for(Int& setting, std::int64_t least) {
  return [&setting, least](const Json& value) -> Status {
    if (!value.is_number_integer() || integer_of(value) < least || !std::in_range<Int>(integer_of(value)))
      return invalid("expected a whole number of at least {}", least);
    setting = value.get<Int>();
    return {};
  };
}

template <class Setting>
KeyReader share_for(Setting& setting) {
  return [&setting](const Json& value) -> Status {
    if (!value.is_number() || value.get<double>() < 0) return invalid("expected a number of at least 0");
    setting = value.get<double>();
    return {};
  };
}

Status read_verify_options(const Json& object, VerifyOptions& options) {
  return read_keys(object, {{"iterations", count_for(options.iterations, 1)},
                            {"precision", share_for(options.precision)},
                            {"seed", count_for(options.seed, 0)}});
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
  WEFT_TRY(keys_in_order(json, 0));  // Of two equal keys, the parser would keep the last in silence.
  std::vector<std::string> unheard;
  Contract& contract = options.contract;
  bool freezes = false;
  const KeyReader passes = [&](const Json& value) {
    return read_pass_options(context, value, options, notes ? *notes : unheard);
  };
  WEFT_TRY(
      read_keys(config, {{"pre_grad_fusion_options", passes},
                         {"post_grad_fusion_options", passes},
                         {"freezing_options", passes},
                         {"freezing", switch_for(freezes)},
                         {"permute_fusion", switch_for(options.permute_fusion)},
                         {"inputs_may_overlap", switch_for(contract.inputs_may_overlap)},
                         {"free_outputs", switch_for(contract.free_outputs)},
                         {"may_reassociate", switch_for(contract.may_reassociate)},
                         {"allow_tf32", switch_for(options.allow_tf32)},
                         {"allow_cublas", switch_for(options.allow_cublas)},
                         {"max_rewrites", count_for(options.max_rewrites, 0)},
                         {"max_weight_growth", share_for(options.max_weight_growth)},
                         {"verify", [&](const Json& value) { return read_verify_options(value, options.verify); }}}));
  if (freezes && contract.mode == Mode::training) return invalid("\"freezing\": a model cannot be frozen for training");
  if (freezes) contract.mode = Mode::frozen;
  // A standard pipeline needs only one of each pair of twins, and runs the pre-grad one.
  for (const std::string op : {"tanh", "sigmoid", "relu"}) {
    const auto twin = options.pass_options.find("batch_aten_" + op);
    if (twin != options.pass_options.end()) options.pass_options.try_emplace("batch_" + op, twin->second);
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
