// Times the steps of a plan on the CPU.
#pragma once

#include "exec/plan/steps.hpp"

namespace weft::inline v1::detail {

/// Runs the steps, and appends the time of each to `times`.
Status time_steps(const Steps& steps, std::vector<StepTime>& times);

}  // namespace weft::inline v1::detail
