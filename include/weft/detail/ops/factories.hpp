// Ops that make a tensor from numbers alone.
#pragma once

#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

/// Adds a factory's result. The call's `dtype` and `device` arguments apply if given. Otherwise a `new_` op takes the
/// dtype and the device of `self`, and any other op takes `fallback` and the CPU.
inline Status add_factory_result(Call& call, DType fallback, Sizes sizes) {
  const bool has_self = !call.tensors().empty();
  return call.result(contiguous_tensor(call.arg("dtype").value_or(has_self ? call.self().dtype : fallback),
                                       std::move(sizes),
                                       call.arg("device").value_or(has_self ? call.self().device : Device{})));
}

inline Status infer_filled(Call& call) {
  WEFT_ASSIGN(Sizes sizes, call.sizes("size"));
  return add_factory_result(call,
                            call.has("fill_value") ? scalar_dtype(call, call.arg("fill_value")) : call.default_dtype(),
                            std::move(sizes));
}

inline Status infer_arange(Call& call) {
  const Arg start = call.has("start") ? call.arg("start") : 0, step = call.has("step") ? call.arg("step") : 1;
  const Arg& end = call.arg("end");
  if (step.number() == 0.0) return invalid("the step is 0");
  if (!is_floating(promoted_dtype(call, {&start, &end, &step}))) {
    const Size count = -floor_div(call.size(start) - call.size(end), call.size(step));
    return count.is_unknown() ? unsupported("the length is not known") : add_factory_result(call, DType::i64, {count});
  }
  // With an integer dtype ATen rounds the bounds first, in ways that differ between versions.
  if (!start.number() || !end.number() || !step.number() || !is_floating(call.arg("dtype").value_or(DType::f32))) {
    return unsupported("the length is not known");
  }
  const double count = std::ceil((*end.number() - *start.number()) / *step.number());
  if (!(count >= 0 && count < 0x1p62)) return invalid("the bounds and the step do not give a valid length");
  return add_factory_result(call, call.default_dtype(), {static_cast<std::int64_t>(count)});
}

/// Whether a call of `arange` has only one possible result. ATen adds steps to a rounded start, in an order that
/// depends on the processor's vector width. The order is harmless only if the dtype represents every element exactly.
inline bool is_exact_range(Node range) {
  const DType dtype = range.result().dtype();
  const double largest = dtype == DType::bf16 ? 0x1p8 : dtype == DType::f16 ? 0x1p11 : 0x1p24;
  return std::ranges::all_of(std::array{"start", "end", "step"}, [&](const char* name) {
    const double number = range.arg(name).number().value_or(0);
    return number == std::trunc(number) && std::abs(number) <= largest / 2;
  });
}

inline Status infer_empty(Call& call) {
  const bool is_plain = call.arg("memory_format").value_or(MemoryFormat::contiguous) == MemoryFormat::contiguous;
  return is_plain ? infer_filled(call) : unsupported("the memory format is not contiguous");
}

inline Status infer_empty_permuted(Call& call) {
  Arg::List plain;
  for (std::int64_t d = 0; d < std::ssize(call.arg("size").items()); ++d) plain.emplace_back(d);
  return call.arg("physical_layout") == plain ? infer_filled(call) : unsupported("the layout is not contiguous");
}

inline void add_factory_ops(OpTable& table, OpTable& fallbacks) {
  const auto add = [&](std::string_view head, Status (*infer)(Call&)) {
    const char* format = infer == infer_like || infer == infer_empty ? ", MemoryFormat? memory_format=None" : "";
    (head.starts_with("empty") || head.starts_with("new_empty") ? fallbacks : table)
        .add(fmt::format(
                 "aten.{}, DType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None{})", head,
                 format),
             {.infer = infer,
              .family = OpFamily::factory,
              .differentiable = false,
              .is_exact = infer == infer_arange ? is_exact_range : every_call});
  };
  for (const char* head :
       {"zeros(int[] size", "ones(int[] size", "full(int[] size, Scalar fill_value", "new_zeros(Like self, int[] size",
        "new_ones(Like self, int[] size", "new_empty(Like self, int[] size",
        "new_full(Like self, int[] size, Scalar fill_value", "scalar_tensor(Scalar s"}) {
    add(head, infer_filled);
  }
  for (const char* head : {"zeros_like(Like self", "ones_like(Like self", "full_like(Like self, Scalar fill_value",
                           "empty_like(Like self"}) {
    add(head, infer_like);
  }
  add("empty.memory_format(int[] size", infer_empty);
  add("empty_permuted(int[] size, int[] physical_layout", infer_empty_permuted);
  for (const char* head : {"arange(Scalar end", "arange.start(Scalar start, Scalar end",
                           "arange.start_step(Scalar start, Scalar end, Scalar step=1"}) {
    add(head, infer_arange);
  }
}

}  // namespace weft::inline v1::detail
