#include "cli/fatal_handlers.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <string_view>

#include "cli/commands.hpp"

namespace weft::cli {
namespace {

// The handlers must not allocate, so everything that they need is prepared in advance.
std::array<char, 64> name_of_tool{};
std::terminate_handler outer_terminate = nullptr;
struct sigaction outer_action{};

// `run_tool` may run on several threads at once. The first `FatalHandlers` installs the handlers, and the last to be
// destroyed removes them.
std::mutex install_mutex;
int instance_count = 0;

[[noreturn]] void exit_with_message(std::string_view message) {
  static std::atomic_flag is_exiting;
  while (is_exiting.test_and_set()) pause();  // Another thread is about to end the process.
  for (const std::string_view part : {std::string_view(name_of_tool.data()), message}) {
    if (write(STDERR_FILENO, part.data(), part.size()) < 0) break;
  }
  _exit(bad_model);
}

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_code == BUS_ADRERR)
    exit_with_message(": a model or its weights were truncated, or became unreadable, while in use\n");
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void on_terminate() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::bad_alloc&) {
    exit_with_message(": out of memory\n");
  } catch (...) {  // NOLINT(bugprone-empty-catch): the outer handler reports any other exception
  }
  outer_terminate();
}

}  // namespace

FatalHandlers::FatalHandlers(const std::string& tool_name) {
  const std::lock_guard lock(install_mutex);
  if (instance_count++ > 0) return;
  name_of_tool = {};
  tool_name.copy(name_of_tool.data(), name_of_tool.size() - 1);
  outer_terminate = std::set_terminate(on_terminate);
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &outer_action);
}

FatalHandlers::~FatalHandlers() {
  const std::lock_guard lock(install_mutex);
  if (--instance_count > 0) return;
  sigaction(SIGBUS, &outer_action, nullptr);
  std::set_terminate(outer_terminate);
}

}  // namespace weft::cli
