// Prints weft's op table as JSON, from which the tests against PyTorch draw their calls.
#include "exec/dispatch/dispatch.hpp"
#include "exec/kernel/kernel.hpp"
#include "io/json.hpp"
#include "weft/optimize.hpp"

int main() {  // NOLINT(bugprone-exception-escape): a test may end that way
  using weft::detail::Json;
  const std::unique_ptr<weft::Context> context = weft::standard_context();
  Json ops = Json::array();
  for (const std::string_view name : context->op_names()) {
    const weft::OpDef& op = *context->find_op(name);
    Json params = Json::array();
    for (const weft::Param& param : op.params) {
      params.push_back({{"name", param.name},
                        {"kind", weft::detail::param_kind_names[static_cast<std::size_t>(param.kind)]},
                        {"optional", param.optional},
                        {"list", param.list},
                        {"written", param.written},
                        {"has_default", param.fallback.has_value()}});
    }
    ops.push_back({{"name", name},
                   {"is_synonym", name != op.name},
                   {"params", params},
                   {"is_pointwise", op.family == weft::OpFamily::pointwise},
                   {"has_kernel", weft::detail::has_kernel(op)}});
  }
  fmt::print("{}\n", ops.dump());
}
