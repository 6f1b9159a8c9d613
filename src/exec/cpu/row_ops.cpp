// Pointwise ops, layer norm and softmax each become one call of a row kernel, which reads the operands in place.
#include <list>
#include <numeric>

#include "exec/cpu/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// A call with more members than this has such small members that their descriptions would take more memory than their
/// data.
constexpr std::int64_t max_members = 1 << 16;

/// Reshapes views of one shape into batches of matrices, in which a row consists of the dimensions from `first` on.
/// Returns false if the strides do not allow that, or if there would be too many matrices.
bool make_rows(std::span<View* const> views, std::int64_t first) {
  if (merge_dimensions(views, first, views[0]->rank()) > 1) return false;
  merge_dimensions(views, 0, first);
  return views[0]->matrix_count() <= max_members;
}

template <class Member>
Step step_of(Members<Member> group, void (*kernel)(std::span<const Member>, const cpu::RowOptions&),
             const KernelCall& call) {
  const cpu::RowOptions options{call.parallel, call.tuned->options.instruction_set};
  return infallible([=, group = std::move(group)]() mutable { kernel(group.with_addresses(), options); });
}

/// Storage for a scalar argument, so that a kernel can read the scalar as a tensor.
struct Literal {
  float value = 0;
  std::byte* storage = reinterpret_cast<std::byte*>(&value);
};

/// Adds the members that compute the call, and stores its scalar arguments in `literals`. Returns false if the kernel
/// cannot compute the call.
bool add_pointwise_members(Members<cpu::Pointwise>& group, std::list<Literal>& literals, const KernelCall& call) {
  using enum cpu::Pointwise::Op;
  const std::string name = kernel_name(call.op);
  const fused::ActivationDef* own = fused::activation_of(call.op, call.arg("approximate"));
  const bool has_options = !call.arg("rounding_mode").is_none() || call.arg("alpha").number().value_or(1) != 1;
  if (!is_f32(call) || has_options || (own && call.activation)) return false;
  if (call.result().numel() == 0) return true;

  const auto operand = [&](const Arg& arg) {
    if (const std::optional<View> view = call.view(arg)) return view->broadcast_to(call.result().sizes);
    literals.emplace_back().value = static_cast<float>(arg.number().value_or(0));
    return View{&literals.back().storage}.broadcast_to(call.result().sizes);
  };
  View y = call.result(), x = operand(call.args[0]), other = own ? x : operand(call.args[1]);
  for (const View* read : {&x, &other}) {
    if (read->storage == y.storage && (read->offset != y.offset || read->strides != y.strides)) return false;
  }
  for (std::int64_t d = 0; d < y.rank(); ++d) {
    if (y.sizes[d] > 1 && y.strides[d] == 0) return false;
  }
  if (name == "rsub") std::swap(x, other);
  // The rows run along the result's smallest stride.
  const std::array views{&y, &x, &other};
  sort_dimensions_by_stride(views);
  const std::int64_t rank = merge_dimensions(views, 0, y.rank());
  if (!make_rows(views, rank - 1)) return false;
  const auto op = own ? none : name == "add" ? add : name == "mul" ? mul : name == "div" ? div : sub;
  for (std::int64_t i = 0; i < y.matrix_count(); ++i) {
    cpu::Pointwise& member = group.add(
        {.m = y.sizes.end()[-2], .n = y.sizes.back(), .op = op, .activation = kind_of(own ? own : call.activation)});
    group.place(member.x, x, i);
    if (!own) group.place(member.other, other, i);
    group.place(member.y, y, i);
  }
  return true;
}

}  // namespace

Step tuned_pointwise(std::span<const KernelCall> calls) {
  Members<cpu::Pointwise> group;
  const auto literals = std::make_shared<std::list<Literal>>();
  for (const KernelCall& call : calls) {
    if (!add_pointwise_members(group, *literals, call)) return nullptr;
  }
  return [literals, run = step_of(std::move(group), cpu::grouped_pointwise, calls[0])] { return run(); };
}

Step tuned_layer_norm(std::span<const KernelCall> calls) {
  Members<cpu::LayerNorm> group;
  for (const KernelCall& call : calls) {
    if (!is_f32(call) || call.results.size() > 1) return nullptr;
    View x = call.tensor(0), y = call.result();
    const auto affine = [&](std::string_view name) {
      return call.view(call.arg(name)).value_or(x).broadcast_to(x.sizes);
    };
    View weight = affine("weight"), bias = affine("bias");
    if (!make_rows(std::array{&x, &y, &weight, &bias}, x.rank() - std::ssize(call.arg("normalized_shape").items())))
      return nullptr;
    for (std::int64_t i = 0; y.numel() > 0 && i < y.matrix_count(); ++i) {
      cpu::LayerNorm& member = group.add({.m = y.sizes.end()[-2],
                                          .n = y.sizes.back(),
                                          .eps = static_cast<float>(*call.arg("eps").number()),
                                          .activation = kind_of(call.activation)});
      group.place(member.x, x, i);
      group.place(member.y, y, i);
      if (!call.arg("weight").is_none()) group.place(member.weight, weight, i);
      if (!call.arg("bias").is_none()) group.place(member.bias, bias, i);
    }
  }
  return step_of(std::move(group), cpu::grouped_layer_norm, calls[0]);
}

Step tuned_softmax(std::span<const KernelCall> calls) {
  Members<cpu::Softmax> group;
  for (const KernelCall& call : calls) {
    if (!is_f32(call) || call.activation || call.result().rank() == 0) return nullptr;
    Extents order(call.result().sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[*call.arg("dim").get<std::int64_t>()], order.back());
    View x = call.tensor(0).permuted(order), y = call.result().permuted(order);
    if (!make_rows(std::array{&x, &y}, x.rank() - 1)) return nullptr;
    for (std::int64_t i = 0; y.numel() > 0 && i < y.matrix_count(); ++i) {
      cpu::Softmax& member = group.add({.m = y.sizes.end()[-2], .n = y.sizes.back()});
      group.place(member.x, x, i);
      group.place(member.y, y, i);
    }
  }
  return step_of(std::move(group), cpu::grouped_softmax, calls[0]);
}

}  // namespace weft::inline v1::detail
