// The ops that the package knows: the standard ones, and the call of a user's Triton kernel.
#include <algorithm>

#include "bindings.hpp"
#include "errors.hpp"
#include "weft/ir/call.hpp"
#include "weft/ir/context.hpp"
#include "weft/optimize.hpp"

namespace weft::python {
namespace {

/// The most tensors that a kernel may write. Each has a parameter of its own, since a call writes whole arguments.
constexpr int most_outputs = 8;

/// The kernel reads `inputs`, and writes the tensors `out0`, `out1` and so on. An output whose parameter is named in
/// `cloned` is copied first. There is one result for each output: the copy, or else the output itself.
Status infer_triton_kernel(Call& call) {
  for (int i = 0; i < most_outputs; ++i) {
    const std::string name = fmt::format("out{}", i);
    if (!call.has(name)) continue;
    const Value output = *call.arg(name).get<Value>();
    const bool is_cloned = std::ranges::count(call.arg("cloned").items(), Arg(name)) > 0;
    if (!is_cloned) call.set_written(name);
    WEFT_TRY(is_cloned ? call.exact_result(call.type(output))
                       : call.exact_result(call.type(output), Aliasing::view, output));
  }
  return {};
}

}  // namespace

const Context& package_context() {
  // The context is never destroyed, because graphs may outlive this module's static objects.
  static const Context* const context = [] {
    std::unique_ptr<Context> made = standard_context();
    std::string outputs;
    for (int i = 0; i < most_outputs; ++i) outputs += fmt::format(", Tensor? out{}=None", i);
    must(made->add_op(fmt::format("weft.triton_kernel(Any launch, Any inputs, str[] cloned{})", outputs),
                      {.infer = infer_triton_kernel,
                       .layout_use = LayoutUse::opaque,
                       .returns_list = true,
                       .differentiable = false,
                       .clone_list = "cloned"}));
    return made.release();
  }();
  return *context;
}

}  // namespace weft::python
