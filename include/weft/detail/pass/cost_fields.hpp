// The fields of `CostModel` by name, for configs.
#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "weft/detail/support/text.hpp"
#include "weft/pass/cost_model.hpp"

namespace weft::inline v1::detail {

struct CostField {
  /// The kind of a field decides which values the field may take.
  enum Kind { amount, rate, count, fraction, flag, size };

  std::string_view name;
  Kind kind = amount;
  double CostModel::* number = nullptr;
  bool CostModel::* truth = nullptr;

  /// Returns whether a calibration fits the field. The other fields describe the back end.
  bool is_fitted() const { return kind == amount || kind == rate; }
};

inline constexpr CostField cost_fields[] = {
    {"kernel_ns", CostField::amount, &CostModel::kernel_ns},
    {"view_ns", CostField::amount, &CostModel::view_ns},
    {"tensor_ns", CostField::amount, &CostModel::tensor_ns},
    {"bytes_per_ns", CostField::rate, &CostModel::bytes_per_ns},
    {"flops_per_ns", CostField::rate, &CostModel::flops_per_ns},
    {"product_ns", CostField::amount, &CostModel::product_ns},
    {"member_ns", CostField::amount, &CostModel::member_ns},
    {"piece_ns", CostField::amount, &CostModel::piece_ns},
    {"row_ns", CostField::amount, &CostModel::row_ns},
    {"cache_bytes", CostField::size, &CostModel::cache_bytes},
    {"spilled_bytes_per_ns", CostField::rate, &CostModel::spilled_bytes_per_ns},
    {"uncertainty", CostField::fraction, &CostModel::uncertainty},
    {"slow_row_ns", CostField::amount, &CostModel::slow_row_ns},
    {"fuses_neighbours", CostField::flag, nullptr, &CostModel::fuses_neighbours},
    {"threads", CostField::count, &CostModel::threads},
    {"parallel_ns", CostField::amount, &CostModel::parallel_ns},
    {"f64_speed", CostField::rate, &CostModel::f64_speed},
    {"half_speed", CostField::rate, &CostModel::half_speed},
    {"integer_speed", CostField::rate, &CostModel::integer_speed},
    {"norm_passes", CostField::amount, &CostModel::norm_passes},
    {"norm_row_ns", CostField::amount, &CostModel::norm_row_ns},
    {"convolution_ns", CostField::amount, &CostModel::convolution_ns},
    {"group_ns", CostField::amount, &CostModel::group_ns},
    {"bias_ns", CostField::amount, &CostModel::bias_ns},
    {"copies_strided_inputs", CostField::flag, nullptr, &CostModel::copies_strided_inputs},
    {"fuses_pointwise", CostField::flag, nullptr, &CostModel::fuses_pointwise},
    {"mapped_bytes", CostField::size, &CostModel::mapped_bytes},
    {"faulted_bytes_per_ns", CostField::rate, &CostModel::faulted_bytes_per_ns},
    {"repeats_grouped_heads", CostField::flag, nullptr, &CostModel::repeats_grouped_heads},
};

/// Sets the field `name` of `model`. Fails if there is no such field, or if the field cannot take `value`.
inline Status set_constant(CostModel& model, std::string_view name, double value) {
  const CostField* field = std::ranges::find(cost_fields, name, &CostField::name);
  if (field == std::end(cost_fields)) {
    std::vector<std::string_view> names;
    for (const CostField& other : cost_fields) names.push_back(other.name);
    return invalid("there is no such constant{}", suggestion(name, names));
  }
  const bool is_amount = std::isfinite(value) && value >= 0;
  switch (field->kind) {
    case CostField::amount:
    case CostField::size:
      if (!is_amount) return invalid("expected a number of at least 0");
      break;
    case CostField::rate:
      if (!is_amount || value == 0) return invalid("expected a number greater than 0");
      break;
    case CostField::count:
      if (!is_amount || value < 1 || value != std::floor(value))
        return invalid("expected a whole number of at least 1");
      break;
    case CostField::fraction:
      if (!is_amount || value >= 1) return invalid("expected a number of at least 0 and less than 1");
      break;
    case CostField::flag:
      if (value != 0 && value != 1) return invalid("expected true or false");
      model.*field->truth = value != 0;
      return {};
  }
  model.*field->number = value;
  return {};
}

}  // namespace weft::inline v1::detail
