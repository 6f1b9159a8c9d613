// The batch rules of ops that work along named dimensions of one tensor: reductions, scans, softmax and most views. The
// members' axis is one more dimension that the op leaves alone, so the rules only renumber the named dimensions.
#pragma once

#include "weft/detail/ir/permutation.hpp"
#include "weft/ir/batch.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail {

inline bool names_dims(const Param& param) {
  return param.name == "dim" || param.name == "dims" || param.name == "dim1" || param.name == "dim2";
}

/// Returns the dimension of a stack along `axis` that was the dimension `dim` of each member.
inline std::int64_t past_axis(std::int64_t dim, std::int64_t axis) { return dim >= axis ? dim + 1 : dim; }

/// Calls the members' op on `x` with `args`, in which the dimensions are renumbered, and states all results.
inline void call_along_dims(Batch& batch, Bundle x, std::vector<Arg> args) {
  const std::vector<Param>& params = batch.first().op().params;
  const std::int64_t axis = x.axis.value_or(0);
  std::int64_t named_before = 0;
  args[0] = x.value;
  for (std::size_t p = 1; p < params.size(); ++p) {
    if (!names_dims(params[p])) continue;
    if (params[p].list && args[p].items().empty()) args[p] = pass_helpers::all_dims(batch.first().operand(0).meta());
    args[p].for_each_leaf([&](Arg& leaf) {
      const auto dim = leaf.value_or<std::int64_t>(0);
      named_before += dim < axis ? 1 : 0;
      leaf = past_axis(dim, axis);
    });
  }
  const bool drops_dims = batch.first().result().rank() < x.rank();
  for (const Value result : batch.call(args)) batch.result({result, drops_dims ? axis - named_before : axis});
}

/// f(x_i, dim) = f(stack(x), dim + 1)[i]
inline BatchRule dims_rule() {
  const auto build = [](Batch& batch) {
    call_along_dims(batch, batch.bundle(batch.operands(0)), batch.first().args());
  };
  // A call that names no dimension is rejected, unless it is a reduction whose empty list means all dimensions.
  const auto accepts = [](Node node) {
    return node.operand(0).rank() > 0 && std::ranges::none_of(node.op().params, [&](const Param& param) {
             if (!names_dims(param)) return false;
             const Arg dims = node.arg(param.name);
             return param.list ? dims.items().empty() && node.op().family != OpFamily::reduction : dims.is_none();
           });
  };
  return {build, accepts};
}

/// f(x_i) = g(stack(x), dim = [1, 2, ...])[i], for a reduction f of all elements, and its overload g that takes `dim`
inline BatchRule whole_reduction_rule(std::string along_dims) {
  const auto build = [along_dims = std::move(along_dims)](Batch& batch) {
    const Node first = batch.first();
    if (batch.keeps_gradients() && !along_dims.starts_with(first.op().name))
      return batch.decline(unsupported("{} would give another gradient where the input is NaN", along_dims));
    const Bundle x = batch.bundle(batch.operands(0));
    pass_helpers::Dims dims = pass_helpers::all_dims(x.value.meta());
    std::erase(dims, x.axis.value_or(0));
    CallArgs args{x.value, {"dim", dims}};
    for (const Param& param : std::span(first.op().params).subspan(1))
      args.emplace_back(param.name, first.arg(param.name));
    for (const Value result : batch.builder().call(along_dims, std::move(args), first.result_count()))
      batch.result({result, 0});
  };
  return {build, [](Node node) { return node.operand(0).rank() > 0; }};
}

/// prod(x_i) = prod(flatten(stack(x), 1), dim = 1)[i], since no overload of `prod` takes several dimensions
inline BatchRule whole_product_rule() {
  const auto build = [](Batch& batch) {
    const Value rows = batch.merge(batch.stacked(batch.operands(0)), 1, batch.first().operand(0).rank());
    batch.result({batch.builder()("aten.prod.dim_int", {rows, 1, false, batch.first().arg("dtype")}), 0});
  };
  return {build, [](Node node) { return node.operand(0).rank() > 0; }};
}

/// permute(x_i, dims) = permute(stack(x), [0, *(dims + 1)])[i], and likewise for a transpose
///
/// The permute also moves the members' axis to the front, where products need it.
inline void batch_permute(Batch& batch) {
  pass_helpers::Dims order = permuted_dims(batch.first());
  const Bundle x = batch.bundle(batch.operands(0));
  const std::int64_t axis = x.axis.value_or(0);
  for (std::int64_t& dim : order) dim = past_axis(dim, axis);
  order.insert(order.begin(), axis);
  batch.result({std::ranges::is_sorted(order) ? x.value : batch.builder().permute(x.value, order), 0});
}

}  // namespace weft::inline v1::detail
