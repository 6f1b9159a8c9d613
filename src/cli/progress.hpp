#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "weft/pass/observer.hpp"

namespace weft::cli {

/// Keeps one line on a terminal that says what is being done, once the work has taken long enough to wonder about.
/// Where standard error is no terminal, it prints nothing.
class Progress final : public Observer {
 public:
  Progress();
  Progress(const Progress&) = delete;
  /// Wipes the line.
  ~Progress() override;

  void begin(std::string task);

  Status before_pass(const Pass& pass, const Graph& graph) override;
  void after_edit(const Pass& /*pass*/, const Edit& /*edit*/) override { ++rewrites_; }

 private:
  void keep_drawing();

  std::mutex mutex_;
  std::condition_variable finished_;
  bool is_finished_ = false;
  std::string task_;
  std::atomic<std::size_t> rewrites_ = 0;
  std::thread drawer_;
};

}  // namespace weft::cli
