#include "cli/interrupt.hpp"

#include <sys/eventfd.h>

#include <atomic>
#include <csignal>

#include "base/error.hpp"

namespace cloche::cli {
namespace {

std::atomic<int> caught_signal = 0;
std::atomic<int> wake_fd = -1;

void Remember(int signal) {
  const int saved = errno;
  caught_signal = signal;
  ::eventfd_write(wake_fd, 1);
  errno = saved;
}

}  // namespace

void CatchInterrupts() {
  wake_fd = Sys("make an event descriptor", [] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    if (signal == SIGHUP && action.sa_handler == SIG_IGN) continue;  // Under nohup.
    action = {};
    action.sa_handler = Remember;
    ::sigaction(signal, &action, nullptr);
  }
}

int InterruptFd() { return wake_fd; }

void ThrowIfInterrupted() {
  if (const int signal = caught_signal; signal != 0) throw Interrupted(signal);
}

}  // namespace cloche::cli
