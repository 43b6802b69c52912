#include "agent/core/wait.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "base/error.hpp"

namespace cloche::agent {

Event::Event() : fd_(Sys("make an event", [] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {}

void Event::Set() const noexcept { ::eventfd_write(fd(), 1); }

void Event::Clear() const noexcept {
  eventfd_t count = 0;
  ::eventfd_read(fd(), &count);
}

bool Poll(std::span<pollfd> fds, Clock::time_point deadline) {
  return Sys("wait", [&] {
           if (deadline == kNever) return ::ppoll(fds.data(), fds.size(), nullptr, nullptr);
           const auto now = Clock::now();
           const auto left = std::max(deadline, now) - now;
           const auto seconds = std::chrono::floor<std::chrono::seconds>(left);
           const timespec limit{.tv_sec = seconds.count(), .tv_nsec = (left - seconds).count()};
           return ::ppoll(fds.data(), fds.size(), &limit, nullptr);
         }) > 0;
}

bool Poll(pollfd fd, Clock::time_point deadline) { return Poll(std::span(&fd, 1), deadline); }

void MakeNonBlocking(int fd) {
  Sys("make a descriptor non-blocking", [&] { return ::fcntl(fd, F_SETFL, O_NONBLOCK); });
}

}  // namespace cloche::agent
