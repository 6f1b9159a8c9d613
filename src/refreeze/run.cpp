// The options are stored as a config, so that `parse_config` reads and checks them.
#include "refreeze/run.hpp"

#include "io/json.hpp"
#include "weft/detail/pass/cost_fields.hpp"
#include "weft/io/config.hpp"

namespace weft::inline v1::detail {
namespace {

/// JSON has no infinity.
double finite_for_json(double value) { return std::min(value, std::numeric_limits<double>::max()); }

Json option_json(const Arg& value) {
  if (const auto* flag = value.get<bool>()) return *flag;
  if (const auto* integer = value.get<std::int64_t>()) return *integer;
  if (const auto* real = value.get<double>()) return finite_for_json(*real);
  return value.value_or(std::string());
}

Json config_json(const Options& options) {
  const Contract& contract = options.contract;
  Json config{{"freezing", contract.mode == Mode::frozen},
              {"inputs_may_overlap", contract.inputs_may_overlap},
              {"free_outputs", contract.free_outputs},
              {"may_reassociate", contract.may_reassociate},
              {"permute_fusion", options.permute_fusion}};
  if (std::in_range<std::int64_t>(options.max_rewrites)) config["max_rewrites"] = options.max_rewrites;
  if (options.max_weight_growth) config["max_weight_growth"] = finite_for_json(*options.max_weight_growth);
  for (const auto& [name, sizes] : options.served_sizes) config["served_sizes"][name] = sizes;
  for (const auto& [pass, values] : options.pass_options) {
    Json& given = config["freezing_options"][pass] = Json::object();
    for (const auto& [name, value] : values) given[name] = option_json(value);
  }
  for (const CostField& constant : cost_fields) {
    const auto given = options.cost_model.find(constant.name);
    if (given == options.cost_model.end()) continue;
    config["cost_model"][given->first] =
        constant.kind == CostField::flag ? Json(given->second != 0) : Json(given->second);
  }
  return config;
}

}  // namespace

std::string write_run(const Run& run) {
  return dump_json({{"passes", run.passes},
                    {"target", run.target},
                    {"training", run.options.contract.mode == Mode::training},
                    {"config", config_json(run.options)}});
}

Result<Run> read_run(const Context& context, std::string_view json) {
  return at_place("its options", [&]() -> Result<Run> {
    WEFT_ASSIGN(const Json stored, parse_json(json));
    Run run{.target = string_of(stored.at("target")), .options = {.keeps_recipe = true}};
    for (const Json& pass : array_of(stored.at("passes"))) run.passes.push_back(string_of(pass));
    if (stored.at("training") == true) run.options.contract.mode = Mode::training;
    WEFT_ASSIGN(run.options, parse_config(context, dump_json(stored.at("config")), run.options));
    return run;
  });
}

}  // namespace weft::inline v1::detail
