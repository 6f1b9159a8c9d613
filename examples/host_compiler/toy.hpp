// The host's own IR, which knows nothing of weft: a list of instructions on numbered matrices, with value semantics.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <vector>

namespace toy {

struct Matrix {
  std::int64_t rows = 0, columns = 0;
  std::vector<float> data = std::vector<float>(static_cast<std::size_t>(rows * columns));

  float& at(std::int64_t row, std::int64_t column) { return data[row * columns + column]; }
  float at(std::int64_t row, std::int64_t column) const { return data[row * columns + column]; }
};

/// `dense` is x wᵀ. `ripple` adds each row to the next, and is an op that weft has never heard of.
enum class Op { dense, relu, concat, split, ripple };

struct Instruction {
  Op op;
  std::vector<int> operands, results;
  /// For `concat` and `split`.
  std::int64_t axis = 0;
  /// Information that only the host has, and that must survive optimisation.
  std::string note{};
};

struct Program {
  /// Every value has a shape, but only constants have data.
  std::vector<Matrix> values;
  int input = 0;
  std::vector<int> constants, outputs;
  std::list<Instruction> code;

  int add_value(Matrix value) {
    values.push_back(std::move(value));
    return static_cast<int>(values.size()) - 1;
  }
};

/// Calls `visit` with each element of the parts, and with its place in the whole.
template <class Visit>
void for_each_joined(std::vector<Matrix>& values, const std::vector<int>& parts, std::int64_t axis, Matrix& whole,
                     const Visit& visit) {
  std::int64_t start = 0;
  for (const int id : parts) {
    Matrix& part = values[id];
    for (std::int64_t i = 0; i < part.rows; ++i) {
      for (std::int64_t j = 0; j < part.columns; ++j)
        visit(part.at(i, j), axis == 0 ? whole.at(start + i, j) : whole.at(i, start + j));
    }
    start += axis == 0 ? part.rows : part.columns;
  }
}

inline void execute(const Instruction& instruction, std::vector<Matrix>& values) {
  const auto& [op, operands, results, axis, note] = instruction;
  Matrix &x = values[operands[0]], &y = values[results[0]];
  if (op == Op::concat)
    return for_each_joined(values, operands, axis, y, [](float part, float& whole) { whole = part; });
  if (op == Op::split) return for_each_joined(values, results, axis, x, [](float& part, float whole) { part = whole; });
  for (std::int64_t i = 0; i < y.rows; ++i) {
    for (std::int64_t j = 0; j < y.columns; ++j) {
      if (op == Op::relu) y.at(i, j) = std::max(x.at(i, j), 0.F);
      if (op == Op::ripple) y.at(i, j) = x.at(i, j) + (i > 0 ? y.at(i - 1, j) : 0);
      for (std::int64_t k = 0; op == Op::dense && k < x.columns; ++k)
        y.at(i, j) += x.at(i, k) * values[operands[1]].at(j, k);
    }
  }
}

inline std::vector<Matrix> run(const Program& program, const Matrix& input) {
  std::vector<Matrix> values = program.values, outputs;
  values[program.input] = input;
  for (const Instruction& instruction : program.code) execute(instruction, values);
  outputs.reserve(program.outputs.size());
  for (const int id : program.outputs) outputs.push_back(values[id]);
  return outputs;
}

/// The host's own constant folder, which evaluates the arithmetic on constants that weft leaves in the program.
inline void fold_constants(Program& program) {
  const auto is_constant = [&](int id) { return std::ranges::count(program.constants, id) > 0; };
  program.code.remove_if([&](const Instruction& instruction) {
    if (!std::ranges::all_of(instruction.operands, is_constant)) return false;
    execute(instruction, program.values);
    program.constants.insert(program.constants.end(), instruction.results.begin(), instruction.results.end());
    return true;
  });
}

}  // namespace toy
