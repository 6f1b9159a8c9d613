#pragma once

#include <cstddef>
#include <memory>

#include "weft/support/function_ref.hpp"

namespace weft::inline v1 {

/// Where kernels run their tasks. A host with its own threads implements this.
class Parallel {
 public:
  virtual ~Parallel() = default;

  /// How many tasks can run at once, the caller's thread included.
  virtual int concurrency() const = 0;

  /// Calls `task(i)` once for each i below `count`, on any threads, and returns when all calls have returned.
  virtual void parallel_for(std::size_t count, FunctionRef<void(std::size_t)> task) = 0;
};

/// weft's own threads. Calls from several threads, from within a task, and from a child after `fork` are safe. Tasks
/// run in the caller's floating-point mode, such as flush-to-zero.
class ThreadPool final : public Parallel {
 public:
  /// `threads` counts the caller; 0 means one for each processor that the process may use, within the CPU quota
  /// of its control group.
  explicit ThreadPool(int threads = 0);
  ~ThreadPool() override;

  int concurrency() const override;
  void parallel_for(std::size_t count, FunctionRef<void(std::size_t)> task) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::inline v1
