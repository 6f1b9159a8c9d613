// Runs graphs on a CUDA GPU. Link `weft::cuda` to use this header.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "weft/exec/cuda/device.hpp"
#include "weft/exec/tensor.hpp"
#include "weft/ir/graph.hpp"
#include "weft/support/function_ref.hpp"

namespace weft::inline v1::cuda {

/// Controls how a `cuda::Executor` computes matrix products.
struct ExecutorOptions {
  bool allow_tf32 = false;   ///< See `GemmOptions::allow_tf32`.
  bool allow_cublas = true;  ///< See `GemmOptions::allow_cublas`.
  bool autotune = false;     ///< See `GemmOptions::autotune`. Applies to `prepare` and `run`, but not to `launch`.
};

/// A view of a tensor in GPU memory.
struct DeviceTensor {
  TensorMeta meta;               ///< The dtype, sizes and layout.
  std::span<std::byte> storage;  ///< The whole storage, to which the layout's offset and strides apply.
};

/// Returns `size` bytes of GPU memory, aligned to 256 bytes, that work queued on the stream may use.
using Allocator = FunctionRef<Result<std::byte*>(std::size_t size)>;

/// A graph that has been prepared for fixed input sizes and strides, as one CUDA graph. The plan owns the memory of its
/// inputs, intermediate tensors and outputs, so only one launch may run at a time.
class Plan {
 public:
  ///@{
  /// A `Plan` can be moved but not copied. After a move, the source may only be assigned to or destroyed.
  Plan(Plan&&) noexcept;
  Plan& operator=(Plan&&) noexcept;
  ~Plan();
  ///@}

  /// Returns the tensors that the caller must fill before a launch, in the order of `tensor_inputs`.
  std::span<const DeviceTensor> inputs() const;
  /// Returns the tensors in which a launch leaves the user outputs. Outputs that are not tensors are left out.
  std::span<const DeviceTensor> outputs() const;

  /// Queues one run of the graph on `stream`, and returns without waiting. The call can be captured in a CUDA graph.
  /// Fails if the plan's GPU is not the current GPU, or with an error of an earlier launch that `check` has not
  /// returned.
  Status launch(Stream stream) const;

  /// Does for the plan's launches what `Executor::check` does for the executor's.
  Status check(Stream stream) const;

  /// Copies host tensors to `inputs()`, and waits for the copies to finish. Fails unless the tensors match `inputs()`
  /// in number and in metadata.
  Status upload(std::span<const Tensor> inputs, Stream stream) const;

  /// Returns the number of bytes that the intermediate tensors and the outputs take.
  std::size_t allocated_bytes() const;

 private:
  friend class Executor;
  struct State;
  explicit Plan(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Runs a graph entirely on the current GPU, without applying any passes. Calls from several threads are safe. Runs
/// that `launch` queues on different streams may overlap, and all other calls happen one at a time.
class Executor {
 public:
  /// Makes an executor for `graph`. A weight whose data lies in the current GPU's memory is used in place, so later
  /// changes to it are seen and the graph's writes reach it. The other weights are copied to the current GPU. Fails if
  /// there is no usable GPU, if the graph is malformed, if a weight has no data, or if any ops have no GPU kernel, in
  /// which case the error names all such ops.
  static Result<Executor> create(Graph graph, ExecutorOptions options = {});

  ///@{
  /// An `Executor` can be moved but not copied. After a move, the source may only be assigned to or destroyed.
  Executor(Executor&&) noexcept;
  Executor& operator=(Executor&&) noexcept;
  ~Executor();
  ///@}

  /// Returns a plan for inputs with this metadata, for a host whose tensors stay on the GPU. The sizes must be
  /// constant. The plan shares the executor's weights, and may outlive the executor.
  Result<Plan> prepare(std::span<const TensorMeta> inputs) const;

  /// Runs the graph as `weft::Executor::run` does, with inputs and outputs in host memory. The executor keeps its plans
  /// for the last few input sizes. The run does not wait for work on the caller's streams.
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs);

  /// Queues one run of the graph on `stream`, and returns without waiting. The inputs are read and written where they
  /// lie. They must be aligned to their elements, and a written input must not overlap another input or a weight.
  ///
  /// The storage of each output is exactly an input's storage, a weight's, or one result of `allocate`, which is never
  /// asked for 0 bytes. Any other memory from `allocate` is scratch, which work that is queued on `stream` after the
  /// call may reuse. The executor holds no lock while it calls `allocate`.
  ///
  /// The call can be captured in a CUDA graph, whose replays use the same memory, and need only the weights to stay
  /// alive.
  Result<std::vector<DeviceTensor>> launch(std::span<const DeviceTensor> inputs, Stream stream, Allocator allocate);

  /// Returns the error of a launch on `stream` whose data were wrong, as with an index that is out of range. Such a
  /// launch touches no memory outside its tensors, but its results are meaningless. The error is returned once, by this
  /// function or else by a later `launch`. The call waits for the stream only if the graph has an op that can fail in
  /// this way, and the stream is not being captured.
  Status check(Stream stream) const;

  /// Waits for the GPU to finish its work, and returns a host copy of the weight whose qualified name is `target`.
  /// Fails if there is no such weight.
  Result<Tensor> weight(std::string_view target) const;

 private:
  struct State;
  explicit Executor(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace weft::inline v1::cuda
