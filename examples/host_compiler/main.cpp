// Compiles a model with several heads for the accelerator, with and without optimisation. Checks that both programs
// keep to the accelerator's limits and compute the model's values, and that the optimised one is faster.
#include <cmath>

#include "optimizer.hpp"

namespace toy {
namespace {

constexpr std::int64_t rows = 4, width = 8;

Array wavy(Shape shape, std::size_t phase) {
  Array array{std::move(shape)};
  for (std::size_t i = 0; i < array.data.size(); ++i) array.data[i] = std::sin(static_cast<float>(phase + i * i));
  return array;
}

/// Six heads on one input. Each has two layers, with a `ripple` between them.
Program heads() {
  Program program;
  const auto emit = [&](Op op, std::vector<int> operands, std::int64_t columns, std::string note = "") {
    const int result = program.add_value({{rows, columns}});
    program.code.push_back({op, std::move(operands), result, {1}, std::move(note)});
    return result;
  };
  const auto constant = [&](Shape shape) {
    return program.constants.emplace_back(program.add_value(wavy(std::move(shape), program.values.size())));
  };
  const auto dense = [&](int x, std::int64_t columns) {
    return emit(Op::dense, {x, constant({columns, width}), constant({columns})}, columns);
  };
  program.input = program.add_value({{rows, width}});
  const int mixed = emit(Op::ripple, {program.input}, width, "first");
  std::vector<int> scores(6);
  for (int& score : scores) score = dense(emit(Op::ripple, {emit(Op::relu, {dense(mixed, width)}, width)}, width), 2);
  program.outputs = {emit(Op::ripple, {emit(Op::concat, scores, 12)}, 12, "last")};
  return program;
}

weft::Status check(const Program& model, const Program& compiled) {
  const auto count = [&](Op op) { return std::ranges::count(compiled.code, op, &Instruction::op); };
  fmt::print("{} instructions, with {} products and {} ripples, take {:.0f} µs\n", compiled.code.size(),
             count(Op::matmul), count(Op::ripple), nanoseconds_of(compiled) / 1e3);
  if (count(Op::dense) > 0) return weft::invalid("the accelerator has no dense");
  if (compiled.code.front().note != "first" || compiled.code.back().note != "last")
    return weft::invalid("a note was lost");

  const Array input = wavy({rows, width}, 0), wanted = run(model, input)[0], got = run(compiled, input)[0];
  const auto is_close = [](float a, float b) { return std::abs(a - b) <= 1e-4F * (1 + std::abs(a)); };
  return std::ranges::equal(wanted.data, got.data, is_close) ? weft::Status() : weft::invalid("the results differ");
}

weft::Status compile() {
  const Program model = heads();
  Program plain = model, fast = model;
  WEFT_TRY(compile_with_weft(plain, false));
  WEFT_ASSIGN(const std::vector<std::string> explanation, compile_with_weft(fast, true));
  for (const std::string& line : explanation) fmt::print("{}\n", line);
  WEFT_TRY(check(model, plain));
  WEFT_TRY(check(model, fast));
  if (nanoseconds_of(fast) > nanoseconds_of(plain) / 3) return weft::invalid("too little was fused");
  fmt::print("The results agree\n");
  return {};
}

}  // namespace
}  // namespace toy

int main() {
  const weft::Status status = toy::compile();
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
