#include "cli/progress.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <stop_token>
#include <system_error>
#include <utility>

namespace kiln::cli {
namespace {

void show_seconds(const std::stop_token& stop, const std::string& activity) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  int seconds = 0;
  while (!stopped.wait_for(lock, stop, std::chrono::seconds(1),
                           [&] { return stop.stop_requested(); })) {
    std::fprintf(stderr, "\r%s: %d s", activity.c_str(), ++seconds);
  }
  if (seconds > 0) std::fputs("\r\x1b[K", stderr);
}

}  // namespace

Progress::Progress(std::string activity) {
  if (isatty(STDERR_FILENO) == 0) return;
  try {
    ticker_ = std::jthread(show_seconds, std::move(activity));
  } catch (const std::system_error&) {
    return;  // the work goes on unseen
  }
}

}  // namespace kiln::cli
