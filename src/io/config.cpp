#include "weft/io/config.hpp"

#include "io/json.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;

/// Inductor has a pass for each kind of split and cat, and weft has one for all.
bool names_split_cat(std::string_view name) {
  const auto mentions = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  return name.ends_with("_pass") &&
         std::ranges::any_of(std::array{"split", "cat", "stack", "unbind", "getitem"}, mentions);
}

Status read_pass_options(const Context& context, const Json& passes, Options& options) {
  if (!passes.is_object()) return invalid("expected an object that maps pass names to options");
  for (const auto& [name, given] : object_of(passes)) {
    Result<Pass> found = context.registry<PassRegistry>().find(name);
    if (!found && names_split_cat(name)) found = context.registry<PassRegistry>().find("split_cat");
    // Calls are normalised as they are read, so this pass is always on.
    if (!found && name.starts_with("normalization") && name.ends_with("_pass")) found = Pass{name};
    WEFT_ASSIGN(const Pass pass, std::move(found));
    if (!given.is_object()) return invalid("{}: expected an object of options", name);
    OptionValues values = options.pass_options.contains(pass.name) ? options.pass_options[pass.name] : OptionValues();
    for (const auto& [option, value] : object_of(given)) {
      if (value.is_null() && option == "max_fuse_search_depth") continue;  // Python's None, and the default.
      Arg& arg = values[option] = {};
      if (value.is_boolean()) arg = value.get<bool>();
      if (value.is_number()) arg = value.is_number_float() ? Arg(value.get<double>()) : Arg(integer_of(value));
      if (value.is_string()) arg = string_of(value);
    }
    WEFT_TRY(resolve_options(pass, values));
    if (pass.run) options.pass_options[pass.name] = std::move(values);
  }
  return {};
}

Status read_key(const Context& context, const std::string& key, const Json& value, Options& options) {
  Contract& contract = options.contract;
  bool freezes = false;
  // Each key with its switch. Those without one hold the options of passes.
  const std::pair<std::string_view, bool*> keys[] = {{"pre_grad_fusion_options", nullptr},
                                                     {"post_grad_fusion_options", nullptr},
                                                     {"freezing_options", nullptr},
                                                     {"freezing", &freezes},
                                                     {"permute_fusion", &options.permute_fusion},
                                                     {"inputs_may_overlap", &contract.inputs_may_overlap},
                                                     {"free_outputs", &contract.free_outputs},
                                                     {"may_reassociate", &contract.may_reassociate},
                                                     {"allow_tf32", &options.allow_tf32},
                                                     {"allow_cublas", &options.allow_cublas}};
  const auto* const found = std::ranges::find(keys, key, [](const auto& entry) { return entry.first; });
  if (found == std::end(keys)) {
    std::vector<std::string_view> names;
    for (const auto& entry : keys) names.push_back(entry.first);
    return invalid("there is no such key{}", suggestion(key, names));
  }
  if (!found->second) return read_pass_options(context, value, options);
  if (!value.is_boolean()) return invalid("expected true or false");
  *found->second = value.get<bool>();
  if (freezes) {
    if (contract.mode == Mode::training) return invalid("a model cannot be frozen for training");
    contract.mode = Mode::frozen;
  }
  return {};
}

}  // namespace

Result<Options> parse_config(const Context& context, std::string_view json, Options options) {
  WEFT_ASSIGN(const Json config, parse_json(json));
  if (!config.is_object()) return invalid("expected a JSON object");
  for (const auto& entry : object_of(config)) {
    WEFT_TRY(at_place(quote(entry.first), [&] { return read_key(context, entry.first, entry.second, options); }));
  }
  // A standard pipeline needs only one of each pair of twins, and runs the pre-grad one.
  for (const std::string op : {"tanh", "sigmoid", "relu"}) {
    const auto twin = options.pass_options.find("batch_aten_" + op);
    if (twin != options.pass_options.end()) options.pass_options.try_emplace("batch_" + op, twin->second);
  }
  return options;
}

std::string to_json(const Report& report) {
  Json passes = Json::array(), remarks = Json::array();
  for (const auto& [name, seconds] : report.passes) passes.push_back({{"name", name}, {"seconds", seconds}});
  for (const auto& [pass, rewritten, subject, message, location] : report.remarks) {
    Json sources = Json::array();
    for (const auto& [file, line, module] : location)
      sources.push_back({{"file", file}, {"line", line}, {"module", module}});
    remarks.push_back(
        {{"pass", pass}, {"rewritten", rewritten}, {"subject", subject}, {"message", message}, {"location", sources}});
  }
  return dump_json({{"counters", report.counters}, {"passes", passes}, {"remarks", remarks}}, 2) + "\n";
}

}  // namespace weft::inline v1
