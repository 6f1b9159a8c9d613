#pragma once

#include "weft/detail/pass/node_costs.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/pass/target.hpp"

namespace weft::inline v1 {
namespace detail {

// These constants are the medians of several runs of bench/calibrate.py, on the hardware that docs/performance.md
// names.
inline constexpr CostModel torch_cpu_model{.kernel_ns = 1300,
                                           .view_ns = 1100,
                                           .tensor_ns = 110,
                                           .bytes_per_ns = 130,
                                           .flops_per_ns = 85,
                                           .product_ns = 1200,
                                           .member_ns = 110,
                                           .piece_ns = 390,
                                           .row_ns = 2.1,
                                           .cache_bytes = 1e+06,
                                           .spilled_bytes_per_ns = 2.2,
                                           .uncertainty = 0.05,
                                           .slow_row_ns = 30};

inline constexpr CostModel torch_cuda_model{.kernel_ns = 9200,
                                            .view_ns = 2100,
                                            .tensor_ns = 280,
                                            .bytes_per_ns = 5700,
                                            .flops_per_ns = 50000,
                                            .product_ns = 5500,
                                            .member_ns = 9.3,
                                            .piece_ns = 760,
                                            .row_ns = 0.016,
                                            .cache_bytes = 6.3e+07,
                                            .spilled_bytes_per_ns = 6200,
                                            .uncertainty = 0.05,
                                            .slow_row_ns = 0.017};

inline constexpr CostModel cpu_model{.kernel_ns = 10,
                                     .view_ns = 0,
                                     .tensor_ns = 10,
                                     .bytes_per_ns = 160,
                                     .flops_per_ns = 220,
                                     .product_ns = 60,
                                     .member_ns = 57,
                                     .piece_ns = 0,
                                     .row_ns = 4.2,
                                     .cache_bytes = 1e+06,
                                     .spilled_bytes_per_ns = 19,
                                     .uncertainty = 0,
                                     .slow_row_ns = 8.9,
                                     .fuses_neighbours = true};

inline constexpr CostModel cuda_model{.kernel_ns = 960,
                                      .view_ns = 0,
                                      .tensor_ns = 0.58,
                                      .bytes_per_ns = 3800,
                                      .flops_per_ns = 51000,
                                      .product_ns = 630,
                                      .member_ns = 5.6,
                                      .piece_ns = 0,
                                      .row_ns = 0.0074,
                                      .cache_bytes = 6.3e+07,
                                      .spilled_bytes_per_ns = 9200,
                                      .uncertainty = 0,
                                      .slow_row_ns = 0.0064,
                                      .fuses_neighbours = true};

}  // namespace detail

WEFT_INLINE double ModelledTarget::cost(Node node) const { return detail::modelled_cost(model_, node); }

WEFT_INLINE double ModelledTarget::reading_cost(Node reader, const TensorMeta& operand) const {
  return detail::modelled_reading_cost(model_, reader, operand);
}

WEFT_INLINE double RestrictedTarget::reading_cost(Node reader, const TensorMeta& operand) const {
  return costs_->reading_cost(reader, operand);
}

WEFT_INLINE Result<std::shared_ptr<const Target>> standard_target(std::string_view name) {
  if (name == "torch-cpu") return std::make_shared<const ModelledTarget>(detail::torch_cpu_model, false);
  if (name == "torch-cuda") return std::make_shared<const ModelledTarget>(detail::torch_cuda_model, false);
  if (name == "cpu") return std::make_shared<const ModelledTarget>(detail::cpu_model, true);
  if (name == "cuda") return std::make_shared<const ModelledTarget>(detail::cuda_model, true);
  const std::array<std::string_view, 4> names = {"torch-cpu", "torch-cuda", "cpu", "cuda"};
  return invalid("there is no target {}{}", detail::quote(name), detail::suggestion(name, names));
}

}  // namespace weft::inline v1
