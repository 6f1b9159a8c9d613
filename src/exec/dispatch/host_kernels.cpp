// Keeps the kernels that a host has added, and adapts them to the strided views on which weft's own kernels work.
#include "weft/exec/host_kernels.hpp"

#include "exec/dispatch/dispatch.hpp"
#include "exec/reference/reference.hpp"

namespace weft::inline v1 {
namespace detail {
namespace {

struct HostKernels {
  static constexpr std::string_view registry_name = "weft.host_kernels";
  std::map<const OpDef*, HostKernel> by_op;
};

/// A view as a row-major tensor: on the view's own memory if it lies that way, and otherwise on a copy.
class RowMajorTensor {
 public:
  RowMajorTensor(View view, bool is_read, bool is_written)
      : view_(std::move(view)), is_read_(is_read), is_written_(is_written) {}

  Result<Tensor> before_call() const {
    TensorMeta meta = contiguous_tensor(view_.dtype, {view_.sizes.begin(), view_.sizes.end()});
    if (is_in_place()) return Tensor::borrow(meta, {view_.data(), storage_bytes(meta)});
    WEFT_ASSIGN(Tensor copy, Tensor::allocate(std::move(meta)));
    std::byte* storage = copy.storage().data();
    if (is_read_) copy_elements(view_, View::of(copy.meta(), &storage));
    return copy;
  }

  void after_call(const Tensor& tensor) const {
    std::byte* storage = tensor.storage().data();
    if (is_written_ && !is_in_place()) copy_elements(View::of(tensor.meta(), &storage), view_);
  }

 private:
  bool is_in_place() const {
    return view_.numel() > 0 && view_.strides == View::row_major(nullptr, view_.dtype, view_.sizes).strides;
  }

  View view_;
  bool is_read_, is_written_;
};

}  // namespace

const HostKernel* host_kernel(const Context& context, const OpDef& op) {
  const auto& by_op = context.registry<HostKernels>().by_op;
  const auto found = by_op.find(&op);
  return found == by_op.end() ? nullptr : &found->second;
}

Step prepare_host_kernel(const KernelCall& call, const HostKernel& kernel) {
  std::vector<Arg> args = call.args;
  std::vector<RowMajorTensor> all;
  std::set<std::byte* const*> operand_storages;
  for (std::size_t p = 0; p < args.size(); ++p) {
    const Param& param = call.op.params[p];
    args[p].for_each_leaf([&](Arg& leaf) {
      if (!leaf.get<Value>()) return;
      const View view = *call.view(std::exchange(leaf, {}));
      operand_storages.insert(view.storage);
      if (param.kind != Param::Kind::like) all.emplace_back(view, true, param.written);
    });
  }
  const std::size_t operand_count = all.size();
  for (const View& result : call.results) {
    // A member of an in-place foreach op is a functional call whose result is its operand.
    if (call.overwrites_self || !operand_storages.contains(result.storage)) all.emplace_back(result, false, true);
  }
  return [&op = call.op, &kernel, args = std::move(args), all = std::move(all), operand_count]() -> Status {
    std::vector<Tensor> tensors;
    for (const RowMajorTensor& each : all) {
      WEFT_ASSIGN(Tensor tensor, each.before_call());
      tensors.push_back(std::move(tensor));
    }
    WEFT_TRY(kernel({op, args, std::span(tensors).first(operand_count), std::span(tensors).subspan(operand_count)}));
    for (std::size_t i = 0; i < all.size(); ++i) all[i].after_call(tensors[i]);
    return {};
  };
}

}  // namespace detail

Arg HostCall::arg(std::string_view name) const {
  const std::optional<std::size_t> index = op.param_index(name);
  return index ? args[*index] : Arg();
}

Status add_kernel(Context& context, std::string_view op_name, HostKernel kernel) {
  WEFT_ASSIGN(const OpDef* op, context.op(op_name));
  if (!kernel) return invalid("the kernel for {} is null", op->name);
  const bool is_new = context.registry<detail::HostKernels>().by_op.try_emplace(op, std::move(kernel)).second;
  return is_new ? Status() : invalid("{} already has a kernel of the host's", op->name);
}

}  // namespace weft::inline v1
