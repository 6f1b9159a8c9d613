// The host's own IR and its back end, which know nothing of weft. A program is a list of instructions on numbered
// arrays, with value semantics. The back end simulates an accelerator that computes in f32, on at most four dimensions.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <numeric>
#include <string>
#include <vector>

namespace toy {

using Shape = std::vector<std::int64_t>;

inline constexpr std::int64_t max_rank = 4;

inline std::int64_t count_of(const Shape& shape, std::int64_t first = 0) {
  return std::accumulate(shape.begin() + first, shape.end(), std::int64_t{1}, std::multiplies());
}

/// The elements are in row-major order.
struct Array {
  Shape shape;
  std::vector<float> data = std::vector<float>(static_cast<std::size_t>(count_of(shape)));
};

/// `dense` is x wᵀ + b, which only the front end has. `ripple` adds each row of a matrix to the next, and is an op that
/// weft has never heard of. The ops from `reshape` on only change how an array is addressed.
enum class Op { dense, matmul, add, relu, ripple, concat, reshape, expand, permute, slice };

struct Instruction {
  Op op;
  std::vector<int> operands;
  int result = 0;
  /// The axis of a `concat`, the order of a `permute`, or the axis and the start of a `slice`.
  Shape attributes{};
  /// Information that only the host has, and that must survive optimisation.
  std::string note{};
};

struct Program {
  /// Every value has a shape, but only the data of constants matters.
  std::vector<Array> values;
  int input = 0;
  std::vector<int> constants, outputs;
  std::list<Instruction> code;

  int add_value(Array value) {
    values.push_back(std::move(value));
    return static_cast<int>(values.size()) - 1;
  }
};

/// Returns the array of `shape` whose dimension d steps through `x` by `steps[d]` elements, from `start` on.
inline Array gather(const Array& x, const Shape& shape, const Shape& steps, std::int64_t start = 0) {
  Array y{shape};
  for (std::int64_t i = 0; i < std::ssize(y.data); ++i) {
    std::int64_t from = start;
    for (std::int64_t d = std::ssize(shape) - 1, rest = i; d >= 0; rest /= shape[d--])
      from += rest % shape[d] * steps[d];
    y.data[i] = x.data[from];
  }
  return y;
}

/// Returns the steps with which `x` is broadcast to `rank` dimensions.
inline Shape steps_of(const Array& x, std::size_t rank) {
  Shape steps(rank - x.shape.size());
  for (std::int64_t d = 0; d < std::ssize(x.shape); ++d) steps.push_back(x.shape[d] > 1 ? count_of(x.shape, d + 1) : 0);
  return steps;
}

inline Array expand(const Array& x, const Shape& shape) { return gather(x, shape, steps_of(x, shape.size())); }

inline Array permute(const Array& x, const Shape& order) {
  Shape shape, steps;
  for (const std::int64_t d : order) {
    shape.push_back(x.shape[d]);
    steps.push_back(count_of(x.shape, d + 1));
  }
  return gather(x, shape, steps);
}

inline Array add(const Array& a, const Array& b, const Shape& shape) {
  Array y = expand(a, shape);
  std::ranges::transform(y.data, expand(b, shape).data, y.data.begin(), std::plus());
  return y;
}

/// Both operands have at least two dimensions, and those before the last two are broadcast.
inline Array matmul(const Array& a, const Array& b, const Shape& shape) {
  const std::int64_t m = shape.end()[-2], n = shape.back(), k = a.shape.back();
  Shape of_left = shape, of_right = shape;
  of_left.back() = of_right.end()[-2] = k;
  const Array left = expand(a, of_left), right = expand(b, of_right);
  Array y{shape};
  for (std::int64_t i = 0; i < std::ssize(y.data); ++i) {
    for (std::int64_t p = 0; p < k; ++p)
      y.data[i] += left.data[i / n * k + p] * right.data[(i / n / m * k + p) * n + i % n];
  }
  return y;
}

/// Works on each matrix of `x`, which are its last two dimensions.
inline Array ripple(Array x) {
  const std::int64_t rows = x.shape.end()[-2], columns = x.shape.back();
  for (std::int64_t i = 0; i < std::ssize(x.data); ++i) x.data[i] += i / columns % rows > 0 ? x.data[i - columns] : 0;
  return x;
}

inline Array concat(const std::vector<Array>& values, const Instruction& instruction) {
  Array y{values[instruction.result].shape, {}};
  const std::int64_t axis = instruction.attributes[0];
  for (std::int64_t run = 0; std::ssize(y.data) < count_of(y.shape); ++run) {
    for (const int id : instruction.operands) {
      const std::int64_t length = count_of(values[id].shape, axis);
      std::copy_n(values[id].data.begin() + run * length, length, std::back_inserter(y.data));
    }
  }
  return y;
}

inline Array execute(const std::vector<Array>& values, const Instruction& instruction) {
  const auto operand = [&](std::size_t i) -> const Array& { return values[instruction.operands[i]]; };
  const Shape &shape = values[instruction.result].shape, &attributes = instruction.attributes;
  Array x = operand(0);
  switch (instruction.op) {
    case Op::dense: return add(matmul(x, permute(operand(1), {1, 0}), shape), operand(2), shape);
    case Op::matmul: return matmul(x, operand(1), shape);
    case Op::add: return add(x, operand(1), shape);
    case Op::relu: std::ranges::replace_if(x.data, [](float each) { return each < 0; }, 0.F); break;
    case Op::ripple: return ripple(x);
    case Op::concat: return concat(values, instruction);
    case Op::reshape: x.shape = shape; break;
    case Op::expand: return expand(x, shape);
    case Op::permute: return permute(x, attributes);
    case Op::slice:
      return gather(x, shape, steps_of(x, shape.size()), attributes[1] * count_of(x.shape, attributes[0] + 1));
  }
  return x;
}

inline std::vector<Array> run(const Program& program, const Array& input) {
  std::vector<Array> values = program.values, outputs;
  values[program.input] = input;
  for (const Instruction& instruction : program.code) values[instruction.result] = execute(values, instruction);
  outputs.reserve(program.outputs.size());
  for (const int id : program.outputs) outputs.push_back(values[id]);
  return outputs;
}

/// Returns the time of one run on the accelerator. A real host would read a clock.
inline double nanoseconds_of(const Program& program) {
  constexpr double launch_ns = 3000, addressing_ns = 40, bytes_per_ns = 16, flops_per_ns = 60;
  const auto count = [&](int id) { return static_cast<double>(count_of(program.values[id].shape)); };
  double total = 0;
  for (const auto& [op, operands, result, attributes, note] : program.code) {
    double elements = count(result);
    for (const int id : operands) elements += count(id);
    const std::int64_t terms = op == Op::matmul ? program.values[operands[0]].shape.back() : 0;
    const double flops = 2 * count(result) * static_cast<double>(terms);
    total +=
        op >= Op::reshape ? addressing_ns : launch_ns + std::max(4 * elements / bytes_per_ns, flops / flops_per_ns);
  }
  return total;
}

}  // namespace toy
