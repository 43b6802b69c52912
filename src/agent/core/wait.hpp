#pragma once

#include <poll.h>

#include <chrono>
#include <span>

#include "base/fd.hpp"

namespace cloche::agent {

using Clock = std::chrono::steady_clock;
inline constexpr Clock::time_point kNever = Clock::time_point::max();

// A flag that a thread can wait for together with descriptors.
class Event {
 public:
  Event();
  void Set() const noexcept;
  void Clear() const noexcept;
  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  Fd fd_;
};

inline pollfd Readable(int fd) { return {.fd = fd, .events = POLLIN}; }
inline pollfd Writable(int fd) { return {.fd = fd, .events = POLLOUT}; }

// False if the deadline came first. A descriptor of -1 is left out.
bool Poll(std::span<pollfd> fds, Clock::time_point deadline = kNever);
bool Poll(pollfd fd, Clock::time_point deadline = kNever);

void MakeNonBlocking(int fd);

}  // namespace cloche::agent
