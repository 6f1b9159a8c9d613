#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "weft/exec/cuda/device.hpp"
#include "weft/exec/tensor.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::cuda {

struct ExecutorOptions {
  /// See `GemmOptions`.
  bool allow_tf32 = false, allow_cublas = true;
};

/// Elements on the GPU.
struct DeviceTensor {
  TensorMeta meta;
  /// The whole storage, to which the layout applies.
  std::span<std::byte> storage;
};

/// A graph for fixed input sizes and strides, as one CUDA graph on memory of its own. One launch runs at a time.
class Plan {
 public:
  Plan(Plan&&) noexcept;
  Plan& operator=(Plan&&) noexcept;
  ~Plan();

  /// Where the caller puts the inputs, in the order of `tensor_inputs`.
  std::span<const DeviceTensor> inputs() const;
  /// Where a launch leaves the user outputs that are tensors.
  std::span<const DeviceTensor> outputs() const;

  /// It does not wait, and can be captured in a CUDA graph.
  Status launch(Stream stream) const;

  /// Copies host tensors to `inputs()`, and waits for that.
  Status upload(std::span<const Tensor> inputs, Stream stream) const;

  /// The memory of the intermediate tensors and the outputs.
  std::size_t allocated_bytes() const;

 private:
  friend class Executor;
  struct State;
  explicit Plan(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Runs a graph on the current GPU, as it stands, and wholly there. Threads take turns.
class Executor {
 public:
  /// Copies the weights to the GPU. It fails, naming them all, if any ops have no GPU kernel.
  static Result<Executor> create(Graph graph, ExecutorOptions options = {});

  Executor(Executor&&) noexcept;
  Executor& operator=(Executor&&) noexcept;
  ~Executor();

  /// For a host whose tensors stay on the GPU. The plan shares the weights, and may outlive the executor.
  Result<Plan> prepare(std::span<const TensorMeta> inputs) const;

  /// As `weft::Executor::run`, from and to host memory. It keeps the plans for the last few sizes.
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs);

  /// A copy of what the weight with that qualified name holds, once the GPU has finished its work.
  Result<Tensor> weight(std::string_view target) const;

 private:
  struct State;
  explicit Executor(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace weft::inline v1::cuda
