#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "weft/exec/tensor.hpp"
#include "weft/exec/thread_pool.hpp"
#include "weft/ir/graph.hpp"
#include "weft/pass/evaluator.hpp"

namespace weft::inline v1 {

enum class Kernels {
  tuned,      ///< The tuned kernels where there are any, and the reference ones for the rest.
  reference,  ///< Plain kernels that compute in f64 and round once for each op.
};

struct ExecutorOptions {
  Kernels kernels = Kernels::tuned;
  /// Null keeps the work on the calling thread. It must outlive the executor.
  Parallel* parallel = nullptr;
  /// One of `cpu::instruction_sets()`. Anything else selects the best.
  std::string_view instruction_set{};
};

/// Runs a graph on the CPU, as it stands. The first run with given input sizes and strides prepares a plan, which
/// later such runs reuse: they allocate only their outputs. Several threads may run it at once, each with a plan of its
/// own, if its `Parallel` allows that. They take turns if the graph writes a weight.
class Executor {
 public:
  /// It fails, naming them all, if any ops have no kernel. Weights that the graph writes are copied, and keep their
  /// state from run to run.
  static Result<Executor> create(Graph graph, ExecutorOptions options = {});

  Executor(Executor&&) noexcept;
  Executor& operator=(Executor&&) noexcept;
  ~Executor();

  /// `inputs` are those of `tensor_inputs`, and are written if the graph says so. Returns the user outputs that are
  /// tensors, which share storage with each other and with the inputs as they would in PyTorch.
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs);

  /// The memory that the last run had for its intermediate tensors and its outputs.
  std::size_t allocated_bytes() const;

  /// The memory of the weights that `prepack_weights` has marked and that plans have packed.
  std::size_t packed_bytes() const;

  /// A copy of what the weight with that qualified name holds now.
  Result<Tensor> weight(std::string_view target) const;

 private:
  struct State;
  explicit Executor(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// The user inputs that are tensors, in order, without the token that orders an archive's effects.
Values tensor_inputs(const Graph& graph);

/// A `Tensor::random` for each of `tensor_inputs`, with symbolic sizes at their hints.
Result<std::vector<Tensor>> random_inputs(const Graph& graph, std::uint64_t seed = 0);

/// Folds constants with the reference kernels. It refuses a cast of a float that its integer dtype cannot hold, whose
/// result differs among processors.
const Evaluator& reference_evaluator();

/// The same, with products and the scaling and joining of large weights shared among threads. `parallel` must outlive
/// it.
std::unique_ptr<Evaluator> threaded_evaluator(Parallel& parallel);

}  // namespace weft::inline v1
