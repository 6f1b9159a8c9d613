// Times the probes, and fits `ModelledTarget`'s own estimates to the times, so that no cost formula is repeated here.
#include "weft/calibrate.hpp"

#include <cmath>

#include "calibration/fit.hpp"
#include "calibration/probes.hpp"
#include "weft/detail/pass/cost_fields.hpp"
#include "weft/pass/target.hpp"

namespace weft::inline v1 {
namespace {

using detail::CostField;
using detail::Numbers;

/// The parameters of the fit: the overhead of a call, and then each fitted field. A rate is fitted as its inverse, in
/// which times are linear.
class CostParameters {
 public:
  explicit CostParameters(const CostModel& start) : start_(start) {
    for (const CostField& field : detail::cost_fields) {
      const bool applies = field.number != &CostModel::packed_bytes_per_ns || start.copies_views;
      if (field.is_fitted() && applies) fields_.push_back(&field);
    }
  }

  Numbers starting_values() const {
    Numbers values{0};
    for (const CostField* field : fields_) values.push_back(starting_value(*field));
    return values;
  }

  CostModel model_at(const Numbers& values) const {
    // A rate must stay finite for a config to hold it.
    constexpr double least_inverse = 1e-9;
    CostModel model = start_;
    for (std::size_t j = 0; j < fields_.size(); ++j) {
      const CostField& field = *fields_[j];
      if (const double value = values[j + 1]; value != starting_value(field))
        model.*field.number = field.kind == CostField::rate ? 1 / std::max(value, least_inverse) : value;
    }
    return model;
  }

  std::vector<std::string> undetermined(const detail::RobustFit& fit) const {
    std::vector<std::string> names;
    for (std::size_t j = 0; j < fields_.size(); ++j) {
      if (!fit.is_determined[j + 1]) names.emplace_back(fields_[j]->name);
    }
    return names;
  }

 private:
  double starting_value(const CostField& field) const {
    return field.kind == CostField::rate ? 1 / (start_.*field.number) : start_.*field.number;
  }

  CostModel start_;
  std::vector<const CostField*> fields_;
};

/// Fails if a config could not give some field its value. A size or a rate may also be infinite.
Status check_cost_model(CostModel model) {
  for (const CostField& field : detail::cost_fields) {
    const bool may_be_infinite = field.kind == CostField::size || field.kind == CostField::rate;
    if (!field.number || (may_be_infinite && model.*field.number == std::numeric_limits<double>::infinity())) continue;
    if (const Status set = detail::set_constant(model, field.name, model.*field.number); !set)
      return set.error().at(field.name);
  }
  return {};
}

double probe_error(const Calibration::Probe& probe) {
  return std::max(probe.measured_ns / probe.estimated_ns, probe.estimated_ns / probe.measured_ns) - 1;
}

}  // namespace

Result<Calibration> calibrate(const Context& context, const CostModel& start,
                              FunctionRef<Result<double>(const Graph& probe)> time) {
  WEFT_TRY(check_cost_model(start));
  WEFT_ASSIGN(const std::vector<detail::ProbeGraph> probes, detail::probe_graphs(context, start));
  Calibration result;
  std::vector<std::vector<Node>> timed;
  Numbers measured;
  for (const auto& [name, graph] : probes) {
    const Result<double> ns = time(graph);
    if (!ns && ns.error().kind != Error::Kind::unsupported) return ns.error().at(name);
    if (!ns) {
      result.refused.push_back(ns.error().at(name).message);
      continue;
    }
    if (!std::isfinite(*ns) || *ns <= 0) return invalid("{}: expected a time greater than 0, but got {}", name, *ns);
    result.probes.push_back({name, *ns});
    timed.push_back(graph.nodes());
    measured.push_back(*ns);
  }
  if (timed.empty()) return unsupported("the back end refused every probe, starting with {}", result.refused[0]);

  const CostParameters parameters(start);
  const auto estimate = [&](const Numbers& values) {
    const ModelledTarget target(parameters.model_at(values), false);
    Numbers sums(timed.size(), values[0]);
    for (std::size_t i = 0; i < timed.size(); ++i) {
      for (const Node node : timed[i]) sums[i] += target.cost(node);
    }
    return sums;
  };
  const detail::RobustFit fit = detail::fit_robustly(parameters.starting_values(), measured, estimate);
  result.model = parameters.model_at(fit.parameters);
  result.call_ns = fit.parameters[0];
  result.undetermined = parameters.undetermined(fit);

  Numbers errors;
  for (const double estimated : estimate(fit.parameters)) {
    Calibration::Probe& probe = result.probes[errors.size()];
    probe.estimated_ns = estimated;
    errors.push_back(probe_error(probe));
  }
  std::ranges::sort(errors);
  result.typical_error = errors[errors.size() / 2];
  result.worst_error = errors.back();
  return result;
}

std::string config_json(const Calibration& calibration) {
  const CostModel& model = calibration.model;
  std::vector<std::string> entries;
  for (const CostField& field : detail::cost_fields) {
    if (field.truth) {
      entries.push_back(fmt::format("\"{}\": {}", field.name, model.*field.truth));
    } else if (const double value = model.*field.number; std::isfinite(value)) {
      entries.push_back(fmt::format("\"{}\": {:.{}g}", field.name, value, field.is_fitted() ? 4 : 15));
    }
  }
  return fmt::format("{{\n  \"cost_model\": {{\n    {}\n  }}\n}}\n", detail::join(entries, std::identity(), ",\n    "));
}

std::string to_string(const Calibration& calibration) {
  std::string text = fmt::format("{:<50} {:>12} {:>12} {:>6}\n", "probe", "measured µs", "estimated µs", "error");
  for (const Calibration::Probe& probe : calibration.probes) {
    text += fmt::format("{:<50} {:>12.2f} {:>12.2f} {:>5.0f}%\n", probe.name, probe.measured_ns / 1e3,
                        probe.estimated_ns / 1e3, 100 * probe_error(probe));
  }
  for (const std::string& refusal : calibration.refused) text += fmt::format("refused: {}\n", refusal);
  if (!calibration.undetermined.empty())
    text += fmt::format("not determined, and left unchanged: {}\n", detail::join(calibration.undetermined));
  return text +
         fmt::format("The typical error is {:.0f}%, and the worst is {:.0f}%. A call takes {:.2f} µs by itself.\n",
                     100 * calibration.typical_error, 100 * calibration.worst_error, calibration.call_ns / 1e3);
}

}  // namespace weft::inline v1
