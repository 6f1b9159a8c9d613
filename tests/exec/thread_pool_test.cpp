#include "weft/exec/thread_pool.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "exec/cpu/processors.hpp"
#include "support/support.hpp"

namespace weft {
namespace {

/// Longer than an idle thread spins before it sleeps.
constexpr std::chrono::milliseconds nap(5);

/// Expects each task to run once. The counters are not atomic, so that the thread sanitizer checks the pool's ordering.
void expect_each_once(ThreadPool& pool, std::size_t count) {
  std::vector<int> calls(count);
  pool.parallel_for(count, [&](std::size_t i) { ++calls[i]; });
  EXPECT_EQ(calls, std::vector<int>(count, 1));
}

/// Hangs unless `count` tasks run at once.
void meet(ThreadPool& pool, int count) {
  std::latch all(count);
  pool.parallel_for(count, [&](std::size_t) { all.arrive_and_wait(); });
}

TEST(ThreadPoolTest, CallsEachIndexOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    EXPECT_EQ(pool.concurrency(), threads);
    for (std::size_t round = 0; round < 1000; ++round) expect_each_once(pool, round % 20);
    expect_each_once(pool, 10'000);
  }
}

#ifdef __linux__
TEST(ThreadPoolTest, DefaultFollowsTheAffinityMask) {
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(ThreadPool().concurrency(), 1);
  }).join();
}
#endif

TEST(ThreadPoolTest, WakesSleepingWorkers) {
  ThreadPool pool(4);
  for (const int count : {4, 2, 3, 4}) {
    std::this_thread::sleep_for(nap);
    meet(pool, count);
  }
}

TEST(ThreadPoolTest, WaitsForASlowWorker) {
  ThreadPool pool(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::latch both(2);
  bool finished = false;
  pool.parallel_for(2, [&](std::size_t) {
    both.arrive_and_wait();
    if (std::this_thread::get_id() == caller) return;
    std::this_thread::sleep_for(nap);
    finished = true;
  });
  EXPECT_TRUE(finished);
}

TEST(ThreadPoolTest, NestedCallsRunInline) {
  ThreadPool pool(3);
  std::atomic<int> inline_calls = 0;
  pool.parallel_for(8, [&](std::size_t) {
    const std::thread::id outer = std::this_thread::get_id();
    pool.parallel_for(4, [&](std::size_t) { inline_calls += std::this_thread::get_id() == outer; });
  });
  EXPECT_EQ(inline_calls, 32);
}

TEST(ThreadPoolTest, ServesSeveralCallers) {
  ThreadPool pool(3);
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int round = 0; round < 500; ++round) expect_each_once(pool, 9);
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(ThreadPoolTest, RethrowsOnTheCallerAndCarriesOn) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.parallel_for(50, [](std::size_t) { throw std::runtime_error("task"); }), std::runtime_error);
  meet(pool, 3);
}

TEST(ThreadPoolTest, WorksAndStopsInAForkedChild) {
  auto pool = std::make_unique<ThreadPool>(3);
  meet(*pool, 3);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    std::atomic<int> calls = 0;
    pool->parallel_for(50, [&](std::size_t) { ++calls; });
    pool.reset();
    _exit(calls);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == 50) << status;
  meet(*pool, 3);
}

/// What `read` gives on each of three threads.
std::vector<int> on_each_thread(ThreadPool& pool, int (*read)()) {
  std::vector<int> seen(3);
  std::latch all(3);
  pool.parallel_for(3, [&](std::size_t i) {
    all.arrive_and_wait();
    seen[i] = read();
  });
  return seen;
}

TEST(ThreadPoolTest, WorkersTakeOnTheCallersFloatingPointMode) {
  ThreadPool pool(3);
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    EXPECT_EQ(on_each_thread(pool, [] { return std::fegetround(); }), std::vector(3, mode));
  }
#ifdef __SSE__
  for (const unsigned mode : {_MM_FLUSH_ZERO_ON, _MM_FLUSH_ZERO_OFF}) {
    _MM_SET_FLUSH_ZERO_MODE(mode);
    EXPECT_EQ(on_each_thread(pool, [] { return static_cast<int>(_MM_GET_FLUSH_ZERO_MODE()); }),
              std::vector(3, static_cast<int>(mode)));
  }
#endif
}

TEST(Processors, AreLimitedByTheLeastQuotaOfACgroupAndItsAncestors) {
  const auto with = [](const std::string& memberships, std::map<std::string, std::string> files) {
    const test::TempDir root;
    files["../../../proc/self/cgroup"] = memberships;
    for (const auto& [name, content] : files) {
      const std::filesystem::path path = (root / "sys/fs/cgroup" / name).lexically_normal();
      std::filesystem::create_directories(path.parent_path());
      test::write_file(path, content);
    }
    return detail::cgroup_processors(root.path());
  };
  EXPECT_EQ(with("0::/\n", {{"cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(with("0::/\n", {{"cpu.max", "150000 100000\n"}}), 2);
  EXPECT_EQ(with("0::/pod/app\n", {{"pod/cpu.max", "300000 100000\n"}, {"pod/app/cpu.max", "800000 100000\n"}}), 3);
  const std::string first_version = "5:cpuset:/other\n4:cpu,cpuacct:/docker/id\n";
  EXPECT_EQ(
      with(first_version, {{"cpu,cpuacct/cpu.cfs_quota_us", "5000\n"}, {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
      1);
  EXPECT_EQ(
      with(first_version, {{"cpu,cpuacct/cpu.cfs_quota_us", "-1\n"}, {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
      std::nullopt);
}

TEST(Processors, AThreadCanLeaveOneAndKeepsItsAffinity) {
  cpu_set_t before, after;
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  if (CPU_COUNT(&before) < 2) GTEST_SKIP() << "there is only one processor";
  // The scheduler may move the thread back at any time, so most tries must succeed but not all.
  int moves = 0;
  for (int i = 0; i < 20; ++i) {
    const int start = sched_getcpu();
    detail::leave_processor(start, 2);
    moves += sched_getcpu() != start ? 1 : 0;
  }
  EXPECT_GT(moves, 10);
  ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

TEST(ThreadPoolTest, StopsWithoutHavingWorked) {
  for (int round = 0; round < 50; ++round) EXPECT_GE(ThreadPool(round % 4).concurrency(), 1);
}

}  // namespace
}  // namespace weft
