// The names and the cost models of the standard targets. docs/costs.md says where the constants come from.
#pragma once

#include <string_view>

#include "weft/pass/cost_model.hpp"

namespace weft::inline v1::detail {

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
                                           .spilled_bytes_per_ns = 24,
                                           .uncertainty = 0.05,
                                           .slow_row_ns = 30,
                                           .parallel_ns = 2000,
                                           .f64_speed = 0.5,
                                           .half_speed = 1,
                                           .integer_speed = 0.01,
                                           .norm_passes = 3,
                                           .norm_row_ns = 25,
                                           .convolution_ns = 10000,
                                           .group_ns = 6000,
                                           .copies_strided_inputs = true,
                                           .mapped_bytes = 3.3e+07,
                                           .faulted_bytes_per_ns = 1.5};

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
                                            .slow_row_ns = 0.017,
                                            .f64_speed = 1,
                                            .half_speed = 12,
                                            .integer_speed = 1,
                                            .norm_passes = 2,
                                            .norm_row_ns = 0.5,
                                            .convolution_ns = 10000,
                                            .group_ns = 500,
                                            .copies_strided_inputs = true,
                                            .repeats_grouped_heads = true};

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
                                     .fuses_neighbours = true,
                                     .parallel_ns = 1000,
                                     .f64_speed = 0.5,
                                     .half_speed = 1,
                                     .integer_speed = 0.01,
                                     .norm_passes = 2,
                                     .norm_row_ns = 5};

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
                                      .fuses_neighbours = true,
                                      .f64_speed = 0.5,
                                      .half_speed = 8,
                                      .norm_passes = 2,
                                      .norm_row_ns = 0.2};

inline constexpr CostModel inductor_cpu_model{.kernel_ns = 600,
                                              .tensor_ns = 30,
                                              .bytes_per_ns = 130,
                                              .flops_per_ns = 85,
                                              .product_ns = 1900,
                                              .member_ns = 110,
                                              .row_ns = 0.5,
                                              .cache_bytes = 1e+06,
                                              .spilled_bytes_per_ns = 24,
                                              .uncertainty = 0.05,
                                              .parallel_ns = 2000,
                                              .f64_speed = 0.5,
                                              .half_speed = 1,
                                              .integer_speed = 0.01,
                                              .norm_passes = 2,
                                              .norm_row_ns = 10,
                                              .convolution_ns = 10000,
                                              .group_ns = 500,
                                              .bias_ns = 500,
                                              .copies_strided_inputs = true,
                                              .fuses_pointwise = true};

inline constexpr CostModel inductor_cuda_model{.kernel_ns = 1500,
                                               .tensor_ns = 30,
                                               .bytes_per_ns = 4000,
                                               .flops_per_ns = 50000,
                                               .product_ns = 1000,
                                               .member_ns = 2,
                                               .row_ns = 0.004,
                                               .cache_bytes = 5.2e+07,
                                               .spilled_bytes_per_ns = 4500,
                                               .uncertainty = 0.05,
                                               .f64_speed = 1,
                                               .half_speed = 12,
                                               .integer_speed = 1,
                                               .norm_row_ns = 0.1,
                                               .convolution_ns = 2500,
                                               .group_ns = 500,
                                               .bias_ns = 2000,
                                               .copies_strided_inputs = true,
                                               .fuses_pointwise = true};

struct StandardTarget {
  std::string_view name;
  CostModel model;
  bool has_fused_ops = false;
};

inline constexpr StandardTarget standard_targets[] = {
    {"torch-cpu", torch_cpu_model},         {"torch-cuda", torch_cuda_model}, {"inductor-cpu", inductor_cpu_model},
    {"inductor-cuda", inductor_cuda_model}, {"cpu", cpu_model, true},         {"cuda", cuda_model, true}};

}  // namespace weft::inline v1::detail
