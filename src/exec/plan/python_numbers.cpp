#include "exec/plan/python_numbers.hpp"

#include <cmath>
#include <map>

namespace weft::inline v1::detail {
namespace {

using PythonFunction = double (*)(double, double);

PythonFunction python_function(Node node) {
  static const std::map<std::string_view, PythonFunction> functions = {
      {"python._operator.add", [](double a, double b) { return a + b; }},
      {"python._operator.sub", [](double a, double b) { return a - b; }},
      {"python._operator.mul", [](double a, double b) { return a * b; }},
      {"python._operator.truediv", [](double a, double b) { return a / b; }},
      {"python._operator.pow", [](double a, double b) { return std::pow(a, b); }},
      {"python._operator.neg", [](double a, double) { return -a; }},
      {"python.torch.sym_min", [](double a, double b) { return std::min(a, b); }},
      {"python.torch.sym_max", [](double a, double b) { return std::max(a, b); }},
      {"python.torch.sym_float", [](double a, double) { return a; }},
      {"python.torch.sym_int", [](double a, double) { return std::trunc(a); }},
      {"python.torch._sym_sqrt", [](double a, double) { return std::sqrt(a); }},
      {"python.torch.sym_sqrt", [](double a, double) { return std::sqrt(a); }},
      {"python.math.trunc", [](double a, double) { return std::trunc(a); }},
      {"python.math.floor", [](double a, double) { return std::floor(a); }},
      {"python.math.ceil", [](double a, double) { return std::ceil(a); }}};
  const auto found = functions.find(node.op().name);
  return found == functions.end() ? nullptr : found->second;
}

}  // namespace

bool is_python_arithmetic(Node node) {
  const auto is_number = [](Value value) { return !value.type().has_storage(); };
  return !node.op().is_known() && python_function(node) && node.result_count() == 1 && is_number(node.result()) &&
         std::ranges::all_of(node.operands(), is_number);
}

Result<Arg> evaluate_python_arithmetic(Node node, std::span<const Arg> args) {
  if (args.empty() || !args.front().number() || !args.back().number()) return invalid("an operand is not a number");
  const double value = python_function(node)(*args.front().number(), *args.back().number());
  if (!std::isfinite(value)) return invalid("with these input sizes the result is not finite");
  if (node.result().type().scalar()->kind == ScalarMeta::Kind::floating) return Arg(value);
  if (std::abs(value) > 0x1p53) return unsupported("the result is too large to compute exactly");
  return Arg(static_cast<std::int64_t>(value));
}

}  // namespace weft::inline v1::detail
