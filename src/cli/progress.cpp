#include "cli/progress.hpp"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>

namespace weft::cli {

Progress::Progress() {
  if (isatty(STDERR_FILENO) != 0) drawer_ = std::jthread([this](const std::stop_token& stop) { keep_drawing(stop); });
}

void Progress::begin(std::string task) {
  const std::lock_guard lock(mutex_);
  task_ = std::move(task);
  rewrites_ = 0;
}

Status Progress::before_pass(const Pass& pass, const Graph& graph) {
  begin(fmt::format("{} on {} nodes", pass.name, graph.node_count()));
  return {};
}

void Progress::keep_drawing(const std::stop_token& stop) {
  using namespace std::chrono_literals;
  constexpr const char* wipe = "\r\x1b[K";
  const auto start = std::chrono::steady_clock::now();
  bool has_drawn = false;
  std::condition_variable_any timer;
  std::unique_lock lock(mutex_);
  while (!timer.wait_for(lock, stop, has_drawn ? 100ms : 500ms, [&] { return stop.stop_requested(); })) {
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    const std::string count = rewrites_ > 0 ? fmt::format(", {} rewrites", rewrites_.load()) : "";
    std::fputs(fmt::format("{}weft: {}{} ({:.1f} s)", wipe, task_, count, taken.count()).c_str(), stderr);
    has_drawn = true;
  }
  if (has_drawn) std::fputs(wipe, stderr);
}

}  // namespace weft::cli
