// Optimises a model with several heads, and checks that the result is smaller and computes the same values.
#include <cmath>

#include "bridge.hpp"

namespace toy {
namespace {

Matrix wavy(std::int64_t rows, std::int64_t columns, float phase) {
  Matrix matrix{rows, columns};
  for (std::size_t i = 0; i < matrix.data.size(); ++i) matrix.data[i] = std::sin(phase + static_cast<float>(i * i));
  return matrix;
}

/// Six heads of two layers each, on one input.
Program heads() {
  constexpr std::int64_t rows = 4, width = 8;
  Program program;
  const auto emit = [&](Op op, std::vector<int> operands, std::int64_t columns, std::string note = "") {
    const int result = program.add_value({rows, columns});
    program.code.push_back({op, std::move(operands), {result}, 1, std::move(note)});
    return result;
  };
  const auto dense = [&](int x, std::int64_t columns) {
    program.constants.push_back(program.add_value(wavy(columns, width, static_cast<float>(program.values.size()))));
    return emit(Op::dense, {x, program.constants.back()}, columns);
  };
  program.input = program.add_value({rows, width});
  const int mixed = emit(Op::ripple, {program.input}, width, "first");
  std::vector<int> scores(6);
  for (int& score : scores) score = dense(emit(Op::relu, {dense(mixed, width)}, width), 2);
  program.outputs = {emit(Op::ripple, {emit(Op::concat, scores, 12)}, 12, "last")};
  return program;
}

weft::Status check(const Program& before, const Program& after) {
  const auto products = [](const Program& program) {
    return std::ranges::count(program.code, Op::dense, &Instruction::op);
  };
  fmt::print("{} instructions with {} products became {} with {}\n", before.code.size(), products(before),
             after.code.size(), products(after));
  if (products(after) >= products(before)) return weft::invalid("nothing was fused");
  if (after.code.front().note != "first" || after.code.back().note != "last") return weft::invalid("a note was lost");

  const Matrix input = wavy(4, 8, 0.5F), wanted = run(before, input)[0], got = run(after, input)[0];
  const auto is_close = [](float a, float b) { return std::abs(a - b) <= 1e-4F * (1 + std::abs(a)); };
  if (!std::ranges::equal(wanted.data, got.data, is_close)) return weft::invalid("the results differ");
  fmt::print("The results agree\n");
  return {};
}

weft::Status compile() {
  const Program original = heads();
  Program program = original;
  WEFT_ASSIGN(const std::vector<std::string> explanation, optimize_with_weft(program));
  fold_constants(program);
  for (const std::string& line : explanation) fmt::print("{}\n", line);
  return check(original, program);
}

}  // namespace
}  // namespace toy

int main() {
  const weft::Status status = toy::compile();
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
