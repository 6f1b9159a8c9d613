// Folds constants with the reference kernels.
#include <cfenv>
#include <map>

#include "exec/dispatch/dispatch.hpp"
#include "exec/plan/decomposed_call.hpp"
#include "exec/reference/elements.hpp"
#include "exec/reference/reference.hpp"
#include "support/memory.hpp"
#include "weft/exec/executor.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;

/// Selects the default floating-point mode for a scope, because a folded constant must not depend on whether the host
/// happens to flush subnormals to zero.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    fegetmode(&outer_);
    fesetmode(FE_DFL_MODE);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { fesetmode(&outer_); }

 private:
  femode_t outer_{};
};

/// Fails if the call could cast a float to an integer dtype that cannot hold the value. C++ leaves such a cast
/// undefined, and so does ATen: x86 gives the smallest integer, while Arm and CUDA saturate.
Status check_casts(const KernelCall& call) {
  const DType dtype = call.result().dtype;
  const bool takes_dtype = call.op.family == OpFamily::reduction && !call.arg("dtype").is_none();
  const bool stores_operands =
      call.op.family != OpFamily::reduction && call.op.family != OpFamily::window && !call.op.param_index("quant_min");
  if (!is_computable(dtype) || is_floating(dtype) || dtype == DType::boolean || !(takes_dtype || stores_operands))
    return {};
  const double end = std::ldexp(1, static_cast<int>(bit_width(dtype)) - (dtype == DType::u8 ? 0 : 1)),
               least = dtype == DType::u8 ? 0 : -end;
  Status status;
  const auto check = [&](double value) {
    if (status && !(std::trunc(value) >= least && value < end))
      status = invalid("{} is out of range for {}, so the result of the cast depends on the processor", value,
                       to_string(dtype));
  };
  for (std::size_t p = 0; p < call.args.size(); ++p) {
    call.args[p].for_each_leaf([&](const Arg& leaf) {
      if (leaf.get<double>()) check(*leaf.get<double>());
      const std::optional<View> view = call.op.params[p].kind == Param::Kind::like ? std::nullopt : call.view(leaf);
      if (view && is_floating(view->dtype)) std::ranges::for_each(load<double>(*view), check);
    });
  }
  return status;
}

class ReferenceEvaluator final : public Evaluator {
 public:
  explicit ReferenceEvaluator(Parallel* parallel = nullptr) : parallel_(parallel) {}

  Result<std::vector<Bytes>> evaluate(Node node, std::span<const Bytes> operands) const override {
    const DefaultFloatMode mode;
    return guarded([&] { return compute(node, operands); });
  }

 private:
  Result<std::vector<Bytes>> compute(Node node, std::span<const Bytes> operands) const {
    std::map<ValueId, std::byte*> storage;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (operands[i]) storage[node.operand(i)] = const_cast<std::byte*>(operands[i].data());
    }
    const auto view_of = [&](Value value) {
      TensorMeta meta = value.meta();
      if (!meta.layout) meta.layout = contiguous_layout(meta.sizes);
      return View::of(meta, &storage[value]);
    };

    KernelCall call{node.context(), node.op(), node.args(), view_of, {}, parallel_};
    std::vector<Bytes> results;
    for (const Value result : node.results()) {
      // Kernels assume that a result has the dense layout that inference gives it.
      if (result.meta().layout &&
          (!is_dense(result.meta()) || result.meta().layout->offset != 0 || node.layout_use() >= LayoutUse::opaque)) {
        return unsupported("{} may not have the dense layout that the kernels write", describe(result));
      }
      WEFT_ASSIGN(const Tensor tensor, Tensor::allocate(result.meta()));
      storage[result] = tensor.storage().data();
      call.results.push_back(view_of(result));
      results.push_back(tensor.bytes());
    }
    if (!call.results.empty()) WEFT_TRY(check_casts(call));
    if (node.op().decompose && lacks_kernel(node, has_kernel)) {
      WEFT_TRY(run_decomposed(node, operands, call.results));
    } else {
      WEFT_ASSIGN(const Step step, prepare_kernel(call));
      WEFT_TRY(step());
    }
    return results;
  }

  Status run_decomposed(Node node, std::span<const Bytes> operands, const std::vector<View>& results) const {
    std::map<ValueId, Bytes> data;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (operands[i]) data[node.operand(i)] = operands[i];
    }
    const auto type_of = [](Value value) -> const Type& { return value.type(); };
    WEFT_ASSIGN(const DecomposedCall call, decompose_call(node, node.args(), type_of, has_kernel));
    std::vector<Tensor> inputs;
    for (const Value operand : call.operands) {
      const TensorMeta& meta = operand.meta();
      WEFT_ASSIGN(Tensor input, data[operand] ? Tensor::copy_of(meta, data[operand]) : Tensor::allocate(meta));
      inputs.push_back(std::move(input));
    }
    WEFT_ASSIGN(Executor executor, Executor::create(call.graph, {Kernels::reference, parallel_}));
    WEFT_ASSIGN(const std::vector<Tensor> outputs, executor.run(inputs));
    if (outputs.size() != results.size()) return unsupported("the decomposition leaves out a result");
    for (std::size_t i = 0; i < results.size(); ++i) {
      std::byte* storage = outputs[i].storage().data();
      copy_elements(View::of(outputs[i].meta(), &storage), results[i]);
    }
    return {};
  }

  Parallel* parallel_;
};

}  // namespace

std::unique_ptr<Evaluator> threaded_evaluator(Parallel& parallel) {
  return std::make_unique<ReferenceEvaluator>(&parallel);
}

const Evaluator& reference_evaluator() {
  static const ReferenceEvaluator evaluator;
  return evaluator;
}

}  // namespace weft::inline v1
