// A job is a count of tickets. Whoever takes a ticket runs one task, so the caller waits only for tasks that have
// started, never for a worker to wake up.
#include "weft/exec/thread_pool.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif

namespace weft::inline v1 {
namespace {

int usable_processors() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

void relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Where threads wait for a condition on sequentially consistent atomics: either the waiter sees the change, or
/// `notify` sees the waiter.
class Signal {
 public:
  void wait(const auto& ready) {
    if (spin(ready)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, ready);
    --sleepers_;
  }

  /// Wakes up to `threads` sleepers. Call it after making the condition true.
  void notify(std::size_t threads) {
    const std::size_t sleepers = sleepers_;
    if (sleepers == 0) return;
    // A sleeper that has counted itself holds the mutex until it can be woken.
    mutex_.lock();
    mutex_.unlock();
    if (threads >= sleepers) return wake_.notify_all();
    while (threads-- > 0) wake_.notify_one();
  }

 private:
  /// Spins for about what a sleep and a wake-up cost, which bridges the gap between the kernels of a model.
  static bool spin(const auto& ready) {
    if (ready()) return true;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
    do {
      for (int i = 0; i < 128; ++i) {
        if (ready()) return true;
        relax();
      }
      std::this_thread::yield();  // The awaited thread may need this processor.
    } while (std::chrono::steady_clock::now() < deadline);
    return false;
  }

  std::atomic<std::size_t> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace

struct ThreadPool::State {
  /// Lives on the caller's stack, so only the holder of a ticket may touch it.
  struct Job {
    FunctionRef<void(std::size_t)> task;
    std::size_t count;
    std::atomic<bool> failed = false;
    std::exception_ptr error = nullptr;
  };

  void run_tasks() {
    for (std::size_t left = tickets; left > 0;) {
      if (!tickets.compare_exchange_weak(left, left - 1)) continue;
      try {
        job->task(job->count - left);
      } catch (...) {
        if (!job->failed.exchange(true)) job->error = std::current_exception();
      }
      if (--unfinished == 0) finished.notify(1);
      left = tickets;
    }
  }

  void serve() {
    while (!stopping) {
      posted.wait([this] { return tickets > 0 || stopping; });
      run_tasks();
    }
  }

  // Idle workers poll the first cache line and the caller polls the second.
  alignas(64) std::atomic<std::size_t> tickets = 0;
  Job* job = nullptr;
  std::atomic<bool> stopping = false;
  std::vector<std::thread> workers;
  alignas(64) std::atomic<std::size_t> unfinished = 0;
  std::atomic<bool> busy = false;
  Signal finished, posted;
};

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) {
  if (threads <= 0) threads = usable_processors();
  for (int i = 1; i < threads; ++i) {
    try {
      state_->workers.emplace_back(&State::serve, state_.get());
    } catch (const std::exception&) {
      break;  // Fewer threads give the same results.
    }
  }
}

ThreadPool::~ThreadPool() {
  state_->stopping = true;
  state_->posted.notify(state_->workers.size());
  for (std::thread& worker : state_->workers) worker.join();
}

int ThreadPool::concurrency() const { return static_cast<int>(state_->workers.size()) + 1; }

void ThreadPool::parallel_for(std::size_t count, FunctionRef<void(std::size_t)> task) {
  State& state = *state_;
  if (count <= 1 || state.workers.empty() || state.busy.exchange(true)) {
    for (std::size_t i = 0; i < count; ++i) task(i);
    return;
  }
  State::Job job{task, count};
  state.job = &job;
  state.unfinished = count;
  state.tickets = count;
  state.posted.notify(count - 1);
  state.run_tasks();
  state.finished.wait([&] { return state.unfinished == 0; });
  state.busy = false;
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace weft::inline v1
