// Ops that combine elements along dimensions: reductions, scans and softmax.
#pragma once

#include "weft/detail/ir/inference.hpp"
#include "weft/detail/ops/batch/dims.hpp"
#include "weft/detail/ops/common.hpp"

namespace weft::inline v1::detail {

/// Returns the shape of a reduction's result. If `dim` is absent or empty, all dimensions are reduced.
inline Result<Sizes> reduced_sizes(Call& call) {
  const TensorMeta& self = call.self();
  WEFT_ASSIGN(const Dims dims, call.dims("dim", self.rank()));
  Sizes sizes;
  for (std::int64_t d = 0; d < self.rank(); ++d) {
    const bool reduced = dims.empty() || std::ranges::count(dims, d) > 0;
    if (!reduced || call.flag("keepdim")) sizes.push_back(reduced ? 1 : self.size(d));
  }
  return sizes;
}

inline Status add_reduced_result(Call& call, DType dtype) {
  WEFT_ASSIGN(Sizes sizes, reduced_sizes(call));
  return call.result(call.arg("dtype").value_or(dtype), std::move(sizes));
}

inline DType any_all_dtype(const Call& call) { return call.self().dtype == DType::u8 ? DType::u8 : DType::boolean; }

inline DType sum_dtype(const Call& call) { return is_floating(call.self().dtype) ? call.self().dtype : DType::i64; }

inline Status add_scan_result(Call& call, DType dtype) {
  WEFT_TRY(call.dim("dim", call.self().rank()));
  return call.result(call.arg("dtype").value_or(dtype), call.self().sizes);
}

/// Adds one reduced result for each of `dtypes`. This is for ops whose results, on some back ends, take their strides
/// from the operand.
inline Status add_plain_reduced_results(Call& call, std::initializer_list<DType> dtypes) {
  WEFT_ASSIGN(const Sizes sizes, reduced_sizes(call));
  for (const DType dtype : dtypes) WEFT_TRY(add_plain_result(call, call.arg("dtype").value_or(dtype), sizes));
  return {};
}

inline Status infer_diff(Call& call) {
  const TensorMeta& self = call.self();
  WEFT_ASSIGN(const std::int64_t dim, existing_dim(call));
  WEFT_ASSIGN(const Size order, call.size("n", 1));
  if (possibly(less(order, 1))) return unsupported("cannot prove that n is at least 1");
  Sizes sizes = self.sizes;
  sizes[dim] = 0;
  for (const TensorMeta* part : call.tensors()) {
    if (part->dtype != self.dtype) return unsupported("the parts differ in dtype");
    Sizes others = part->sizes;
    if (part->rank() == self.rank()) others[dim] = sizes[dim];
    if (sizes_conflict(others, sizes)) return invalid("{} does not match self", to_string(part->sizes));
    sizes[dim] = sizes[dim] + part->size(dim);
  }
  sizes[dim] = max(sizes[dim] - order, 0);
  return add_plain_result(call, self.dtype, std::move(sizes));
}

/// Returns the definition of a reduction, with the traits that its name implies. `schema` starts with the op's name,
/// without the namespace.
inline OpDef reduction_op(std::string_view schema, std::function<Status(Call&)> infer,
                          LayoutUse layout_use = LayoutUse::inferred) {
  const auto is_one_of =
      [name = schema.substr(0, schema.find_first_of(".("))](std::initializer_list<std::string_view> names) {
        return std::ranges::count(names, name) > 0;
      };
  OpDef op{.infer = std::move(infer), .family = OpFamily::reduction, .layout_use = layout_use};
  if (is_one_of({"max", "min", "amax", "amin", "argmax", "argmin", "any", "all"})) op.is_exact = every_call;
  if (is_one_of({"sum"})) op.gradient_flow = flows_to(0, GradientFlow::expanded);
  op.finite_derivative = !is_one_of({"std", "std_mean", "linalg_vector_norm", "logsumexp"});
  const std::string name = "aten." + std::string(schema.substr(0, schema.find_first_of(".(")));
  if (schema.find(" dim") != std::string_view::npos || name == "aten.linalg_vector_norm") {
    if (name != "aten.diff") op.batch = dims_rule();
  } else if (name == "aten.prod") {
    op.batch = whole_product_rule();
  } else {
    op.batch = whole_reduction_rule(is_one_of({"max", "min"})   ? "aten.a" + name.substr(5)
                                    : is_one_of({"any", "all"}) ? name + ".dims"
                                    : is_one_of({"sum"})        ? name + ".dim_IntList"
                                                                : name + ".dim");
  }
  return op;
}

inline void add_fallback_reduction_ops(OpTable& table) {
  const auto add = [&](const std::string& schema, std::function<Status(Call&)> infer) {
    table.add("aten." + schema + ")", reduction_op(schema, std::move(infer)));
  };
  const auto same = [](Call& call) { return add_plain_reduced_results(call, {call.self().dtype}); };
  const auto two = [](Call& call) { return add_plain_reduced_results(call, {call.self().dtype, call.self().dtype}); };
  const auto product = [](Call& call) { return add_plain_reduced_results(call, {sum_dtype(call)}); };
  const auto any_all = [](Call& call) -> Status {
    if (call.arg("dim") == Arg(Arg::List()))
      return unsupported("for this op, an empty list of dimensions does not mean all dimensions");
    return add_plain_reduced_results(call, {any_all_dtype(call)});
  };
  const std::string keep = ", bool keepdim=False", dtype = ", DType? dtype=None";
  for (const std::string name : {"var", "std", "var_mean", "std_mean"}) {
    const auto infer = name.ends_with("mean") ? +two : +same;
    add(name + "(Tensor self, bool unbiased=True", infer);
    add(name + ".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False", infer);
    add(name + ".correction(Tensor self, int[1]? dim=None, Scalar? correction=None, bool keepdim=False", infer);
  }
  for (const std::string name : {"max", "min"}) {
    add(name + "(Tensor self", same);
    add(name + ".dim(Tensor self, int dim, bool keepdim=False",
        [](Call& call) { return add_plain_reduced_results(call, {call.self().dtype, DType::i64}); });
    add("arg" + name + "(Tensor self, int? dim=None, bool keepdim=False",
        [](Call& call) { return add_plain_reduced_results(call, {DType::i64}); });
  }
  for (const std::string name : {"any", "all"}) {
    add(name + "(Tensor self", any_all);
    add(name + ".dims(Tensor self, int[]? dim=None, bool keepdim=False", any_all);
  }
  add("prod(Tensor self" + dtype, product);
  add("prod.dim_int(Tensor self, int dim" + keep + dtype, product);
  OpDef norm = reduction_op("linalg_vector_norm", same);
  // The norm of order 0 counts the elements that are not zero.
  norm.is_discontinuous = [](Node call) { return call.arg("ord").number() == 0; };
  table.add("aten.linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None" + keep + dtype + ")", norm);
  norm.batch = {};  // Without an order, the number of dimensions decides what `linalg_norm` computes.
  norm.infer = [same](Call& call) {
    // Given an order and two dimensions, `linalg_norm` is a matrix norm.
    const bool is_of_vectors = !call.has("ord") || call.arg("dim").items().size() == 1;
    return is_of_vectors ? same(call) : unsupported("the call may be a matrix norm");
  };
  table.add("aten.linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None" + keep + dtype + ")", norm);
  add("logsumexp(Tensor self, int[1] dim" + keep, [](Call& call) {
    return add_plain_reduced_results(call, {is_floating(call.self().dtype) ? call.self().dtype : call.default_dtype()});
  });
  add("cumprod(Tensor self, int dim" + dtype, [](Call& call) { return add_scan_result(call, sum_dtype(call)); });
  add("_safe_softmax(Tensor self, int dim" + dtype,
      [](Call& call) { return add_scan_result(call, call.self().dtype); });
  add("diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None", infer_diff);
}

inline void add_reduction_ops(OpTable& table) {
  const auto add = [&](const std::string& schema, std::function<Status(Call&)> infer) {
    table.add(schema, reduction_op(schema.substr(schema.find('.') + 1), std::move(infer), LayoutUse::none));
  };
  const auto sum = [](Call& call) { return add_reduced_result(call, sum_dtype(call)); };
  const auto same = [](Call& call) { return add_reduced_result(call, call.self().dtype); };
  const auto any_all = [](Call& call) { return add_reduced_result(call, any_all_dtype(call)); };
  add("aten.sum(Tensor self, DType? dtype=None)", sum);
  add("aten.sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, DType? dtype=None)", sum);
  add("aten.mean(Tensor self, DType? dtype=None)", same);
  add("aten.mean.dim(Tensor self, int[1]? dim, bool keepdim=False, DType? dtype=None)", same);
  add("aten.amax(Tensor self, int[1] dim=[], bool keepdim=False)", same);
  add("aten.amin(Tensor self, int[1] dim=[], bool keepdim=False)", same);
  add("aten.any.dim(Tensor self, int dim, bool keepdim=False)", any_all);
  add("aten.all.dim(Tensor self, int dim, bool keepdim=False)", any_all);

  const auto softmax = [](Call& call) {
    return add_scan_result(call, call.flag("half_to_float") ? DType::f32 : call.self().dtype);
  };
  for (const std::string name : {"softmax", "log_softmax"}) {
    add("aten." + name + ".int(Tensor self, int dim, DType? dtype=None)", softmax);
    add("aten._" + name + "(Tensor self, int dim, bool half_to_float)", softmax);
  }
  add("aten.cumsum(Tensor self, int dim, DType? dtype=None)",
      [](Call& call) { return add_scan_result(call, sum_dtype(call)); });
}

}  // namespace weft::inline v1::detail
