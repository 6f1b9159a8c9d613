// The interface through which CPU kernels use several threads, and weft's own implementation of that interface.
#pragma once

#include <cstddef>
#include <memory>

#include "weft/support/function_ref.hpp"

namespace weft::inline v1 {

/// Runs the tasks of kernels in parallel. A host that has its own threads implements this interface.
class Parallel {
 public:
  /// Allows an implementation to be destroyed through this interface.
  virtual ~Parallel() = default;

  /// Returns how many tasks can run at once, counting the task on the caller's thread.
  virtual int concurrency() const = 0;

  /// Calls `task(i)` once for each `i` below `count`, on any threads, and returns when all calls have returned.
  virtual void parallel_for(std::size_t count, FunctionRef<void(std::size_t)> task) = 0;
};

/// weft's own pool of threads. It is safe to call from several threads at once, from within a task, and from a child
/// process after `fork`. Tasks run in the caller's floating-point mode, such as flush-to-zero.
class ThreadPool final : public Parallel {
 public:
  /// Makes a pool of `threads` threads, counting the caller's thread. 0 means a thread for each processor that the
  /// process may use, within the CPU quota of its control group.
  explicit ThreadPool(int threads = 0);
  /// Stops the pool's threads.
  ~ThreadPool() override;

  ///@{
  /// Implements the `Parallel` function of this name with the pool's threads.
  int concurrency() const override;
  void parallel_for(std::size_t count, FunctionRef<void(std::size_t)> task) override;
  ///@}

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::inline v1
