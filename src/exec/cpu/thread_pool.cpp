// A job has one ticket for each task, kept as an atomic count. A thread that takes a ticket runs one task. The caller
// takes tickets too, so it waits only for tasks that have started, and never for a worker to wake up.
#include "weft/exec/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "exec/cpu/processors.hpp"

namespace weft::inline v1 {
namespace {

/// The number of forks between the process that created the first pool and this process.
unsigned fork_count() {
  static std::atomic<unsigned> count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count;
}

void relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Lets threads wait for a condition on atomics. The atomics must be sequentially consistent, so that either the waiter
/// sees the change or `notify` sees the waiter.
class Signal {
 public:
  void wait(const auto& ready) {
    if (spin(ready)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, ready);
    --sleepers_;
  }

  /// Wakes up to `threads` sleepers. The condition must have been made true before this call.
  void notify(std::size_t threads) {
    const std::size_t sleepers = sleepers_;
    if (sleepers == 0) return;
    // A sleeper holds the mutex from when it counts itself until it starts to wait, so taking the mutex here ensures
    // that the sleeper does not miss the notification.
    mutex_.lock();
    mutex_.unlock();
    if (threads >= sleepers) return wake_.notify_all();
    while (threads-- > 0) wake_.notify_one();
  }

 private:
  /// Spins for about as long as sleeping and waking would take, which is enough to cover the gap between two kernels of
  /// a model. Returns whether the condition became true.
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

/// The worker threads of one process.
struct Workers {
  /// A job lives on the caller's stack, so a worker may access the job only while holding a ticket.
  struct Job {
    FunctionRef<void(std::size_t)> task;
    std::size_t count;
    /// The caller's rounding mode and flush-to-zero setting. A result must not depend on which thread ran the task.
    femode_t float_mode{};
    std::atomic<bool> failed = false;
    std::exception_ptr error = nullptr;
  };

  explicit Workers(int count) {
    for (int i = 0; i < count; ++i) {
      try {
        threads.emplace_back(&Workers::serve, this, count + 1);
      } catch (const std::exception&) {
        break;  // Fewer threads give the same results.
      }
    }
  }
  Workers(const Workers&) = delete;

  ~Workers() {
    stopping = true;
    posted.notify(threads.size());
    for (std::thread& thread : threads) thread.join();
  }

  void run_tasks(bool is_caller) {
    for (std::size_t left = tickets; left > 0;) {
      if (!tickets.compare_exchange_weak(left, left - 1)) continue;
      if (!is_caller) fesetmode(&job->float_mode);
      try {
        job->task(job->count - left);
      } catch (...) {
        if (!job->failed.exchange(true)) job->error = std::current_exception();
      }
      if (--unfinished == 0) finished.notify(1);
      left = tickets;
    }
  }

  /// A worker that wakes too late for a job spins again, and so is in time for the next one.
  void serve(int thread_count) {
    for (std::size_t seen = 0; !stopping;) {
      posted.wait([&] { return jobs != seen || stopping; });
      seen = jobs;
      // Linux often wakes a thread on the waker's processor, above all in a virtual machine, and can take a second to
      // move it to an idle one. Until then the two threads would only take turns.
      detail::leave_processor(callers_processor.load(std::memory_order_relaxed), thread_count);
      run_tasks(false);
    }
  }

  // Idle workers poll the first cache line and the caller polls the second.
  alignas(64) std::atomic<std::size_t> tickets = 0;
  std::atomic<std::size_t> jobs = 0;
  std::atomic<int> callers_processor = -1;
  Job* job = nullptr;
  std::atomic<bool> stopping = false;
  unsigned forks = fork_count();
  alignas(64) std::atomic<std::size_t> unfinished = 0;
  std::atomic<bool> busy = false;
  Signal finished, posted;
  std::vector<std::thread> threads;
};

}  // namespace

struct ThreadPool::State {
  /// Returns the workers of this process. `fork` copies no threads, so a child starts its own workers. The child leaves
  /// the parent's `Workers` untouched, since its locks may be held and its threads cannot be joined.
  Workers& own_workers() {
    Workers* found = workers;
    if (found->forks == fork_count()) return *found;
    auto started = std::make_unique<Workers>(count);
    return workers.compare_exchange_strong(found, started.get()) ? *started.release() : *found;
  }

  std::atomic<Workers*> workers = nullptr;
  int count = 0;
};

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) {
  state_->workers = new Workers((threads > 0 ? threads : detail::usable_processors()) - 1);
  state_->count = static_cast<int>(state_->workers.load()->threads.size());
}

ThreadPool::~ThreadPool() {
  if (const Workers* workers = state_->workers; workers->forks == fork_count()) delete workers;
}

int ThreadPool::concurrency() const { return state_->count + 1; }

void ThreadPool::parallel_for(std::size_t count, FunctionRef<void(std::size_t)> task) {
  Workers& workers = state_->own_workers();
  if (count <= 1 || workers.threads.empty() || workers.busy.exchange(true)) {
    for (std::size_t i = 0; i < count; ++i) task(i);
    return;
  }
  Workers::Job job{task, count};
  fegetmode(&job.float_mode);
  workers.job = &job;
  workers.unfinished = count;
  workers.callers_processor.store(sched_getcpu(), std::memory_order_relaxed);
  workers.tickets = count;
  ++workers.jobs;
  workers.posted.notify(count - 1);
  workers.run_tasks(true);
  workers.finished.wait([&] { return workers.unfinished == 0; });
  workers.busy = false;
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace weft::inline v1
