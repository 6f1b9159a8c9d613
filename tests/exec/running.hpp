// Running a few statements, and watching the allocator meanwhile.
#pragma once

#include "support/support.hpp"

namespace weft::test {

using Numbers = std::vector<double>;

inline Tensor tensor(const Sizes& sizes, const Numbers& values, DType dtype = DType::f32) {
  return must(Tensor::from_values(contiguous_tensor(dtype, sizes), values));
}

inline Result<std::vector<Tensor>> run(const std::string& statements, const std::vector<Tensor>& inputs,
                                       Kernels kernels = Kernels::tuned) {
  WEFT_ASSIGN(Executor executor, Executor::create(graph_of(statements), {kernels}));
  return executor.run(inputs);
}

/// How often `operator new` is called, on any thread, while `body` runs.
std::size_t allocations_in(FunctionRef<void()> body);

}  // namespace weft::test
