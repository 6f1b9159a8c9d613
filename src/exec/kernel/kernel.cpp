#include "exec/kernel/kernel.hpp"

#include "weft/detail/ops/pointwise.hpp"

namespace weft::inline v1::detail {
namespace {

/// Gives all operands the form of batched matrices. A vector counts as a row on the left and as a column on the right.
/// The op's result lacks that dimension, so the dimension is inserted into `c` and the bias.
Product make_product(View a, View b, View c, std::optional<View> bias) {
  if (bias) bias = bias->broadcast_to(c.sizes);
  const auto restore = [&](std::int64_t dim) {
    c = c.unsqueezed(dim);
    if (bias) bias = bias->unsqueezed(dim);
  };
  if (b.rank() == 1) {
    b = b.unsqueezed(1);
    restore(c.rank());
  }
  if (a.rank() == 1) {
    a = a.unsqueezed(0);
    restore(c.rank() - 1);
  }
  const auto batched = [&](const View& matrix) {
    Extents sizes = c.sizes;
    std::copy(matrix.sizes.end() - 2, matrix.sizes.end(), sizes.end() - 2);
    return matrix.broadcast_to(sizes);
  };
  return {batched(a), batched(b), c, bias};
}

}  // namespace

bool KernelCall::all_views(FunctionRef<bool(const View&)> test) const {
  bool passes = std::ranges::all_of(results, test);
  for (std::size_t p = 0; p < args.size(); ++p) {
    args[p].for_each_leaf([&](const Arg& leaf) {
      if (leaf.get<Value>() && op.params[p].kind != Param::Kind::like) passes = passes && test(*view(leaf));
    });
  }
  return passes;
}

std::int64_t KernelCall::window_arg(std::string_view name, std::int64_t d, std::int64_t fallback) const {
  const Arg::List given = arg(name).items();
  return given.empty() ? fallback : *given[given.size() == 1 ? 0 : d].get<std::int64_t>();
}

std::string kernel_name(const OpDef& op) {
  std::string name = op.name.starts_with("aten.") ? op.short_name() : op.name;
  if (op.name.starts_with("aten.") && name.ends_with('_')) name.pop_back();
  return name;
}

DType working_dtype(const KernelCall& call) {
  const DType returned = call.result().dtype;
  if (call.op.functional_twin.empty() && !call.overwrites_self && returned != DType::boolean) return returned;
  std::vector<Arg> args = call.args;
  const auto type_of = [](Value value) -> const Type& { return value.type(); };
  const Call typed(call.op, args, type_of);
  const DType common = promoted_dtype(typed, promoting_operands(typed));
  return is_floating(common) || !is_floating(returned) ? common : returned;
}

Step in_sequence(std::vector<Step> steps) {
  if (steps.size() == 1) return std::move(steps[0]);
  return [steps = std::move(steps)]() -> Status {
    for (const Step& step : steps) WEFT_TRY(step());
    return {};
  };
}

void run_tasks(Parallel* parallel, std::size_t count, FunctionRef<void(std::size_t)> task) {
  if (parallel && count > 1) return parallel->parallel_for(count, task);
  for (std::size_t i = 0; i < count; ++i) task(i);
}

void fold_batch_into_rows(Product& product) {
  std::vector<View*> by_row{&product.a, &product.c};
  if (product.bias) by_row.push_back(&*product.bias);
  for (std::int64_t row = product.c.rank() - 2; row > 0; --row) {
    const std::int64_t rows = product.c.sizes[row], repeats = product.c.sizes[row - 1];
    const auto continues = [&](const View* view) {
      return rows == 1 || view->strides[row - 1] == rows * view->strides[row];
    };
    if (repeats != 1 && (product.b.strides[row - 1] != 0 || !std::ranges::all_of(by_row, continues))) return;
    for (View* view : by_row) {
      view->sizes[row] *= repeats;
      if (rows == 1) view->strides[row] = view->strides[row - 1];
      view->erase_dimension(row - 1);
    }
    product.b.erase_dimension(row - 1);
  }
}

Product product_of(const KernelCall& call) {
  if (call.op.name == "aten.linear") {
    const View w = call.tensor(1);
    return make_product(call.tensor(0), w.rank() == 2 ? w.transposed() : w, call.result(), call.view(call.args[2]));
  }
  if (!call.op.param_index("beta")) {
    const auto operand = [&](std::size_t i, std::string_view flag) {
      return call.arg(flag) == true ? call.tensor(i).transposed() : call.tensor(i);
    };
    return make_product(operand(0, "transpose_self"), operand(1, "transpose_other"), call.result(), std::nullopt);
  }
  Product product = make_product(call.tensor(1), call.tensor(2), call.result(), call.tensor(0));
  product.alpha = call.arg("alpha");
  product.beta = call.arg("beta");
  // As in BLAS, a term whose factor is 0 is ignored, even if it holds NaNs.
  if (product.beta.number() == 0.0) product.bias.reset();
  if (product.alpha.number() == 0.0) product.a.sizes.back() = product.b.sizes.end()[-2] = 0;
  return product;
}

ConvolutionCall::ConvolutionCall(const KernelCall& call)
    : input(call.tensor(0)),
      weight(call.tensor(1)),
      result(call.result()),
      bias(call.view(call.args[2])),
      groups(*call.arg("groups").get<std::int64_t>()),
      is_transposed(call.op.role == OpRole::transposed_convolution || call.arg("transposed") == true) {
  if (input.rank() < weight.rank()) input = input.unsqueezed(0);
  if (result.rank() < weight.rank()) result = result.unsqueezed(0);
  for (std::int64_t d = 0; d + 2 < result.rank(); ++d) {
    const std::int64_t dilation = call.window_arg("dilation", d, 1);
    const std::int64_t padding =
        call.arg("padding") == "same" ? dilation * (weight.sizes[d + 2] - 1) / 2 : call.window_arg("padding", d, 0);
    slidings.push_back({call.window_arg("stride", d, 1), padding, dilation});
  }
}

}  // namespace weft::inline v1::detail
