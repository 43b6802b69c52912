#include "agent/core/loop.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <cstdio>

#include "base/error.hpp"

namespace cloche::agent {
namespace {

// The sandbox dies with this thread, so a shortage of descriptors or memory in one callback must not end it.
void CallSafely(const Loop::Callback& callback) {
  try {
    callback();
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "agent: %s\n", error.what());
  }
}

}  // namespace

Loop::Loop()
    : epoll_(Sys("make the event loop", [] { return ::epoll_create1(EPOLL_CLOEXEC); })),
      alarm_(Sys("make a timer", [] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); })) {
  Watch(alarm_.get(), [this] { FireTimers(); });
}

void Loop::Watch(int fd, Callback on_readable) {
  const std::scoped_lock lock(mutex_);
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  Sys("watch a descriptor", [&] { return ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event); });
  watched_[fd] = std::make_shared<Callback>(std::move(on_readable));
}

void Loop::Unwatch(int fd) {
  const std::scoped_lock lock(mutex_);
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  watched_.erase(fd);
}

Loop::Timer Loop::After(Clock::duration delay, Callback callback) {
  const std::scoped_lock lock(mutex_);
  const Timer timer{Clock::now() + delay, ++timers_made_};
  timers_.emplace(timer, std::move(callback));
  ArmAlarm();
  return timer;
}

void Loop::Cancel(const Timer& timer) {
  const std::scoped_lock lock(mutex_);
  if (timers_.erase(timer) != 0) ArmAlarm();
}

void Loop::ArmAlarm() {
  itimerspec setting{};
  if (!timers_.empty()) {
    const auto due = timers_.begin()->first.first.time_since_epoch();
    const auto seconds = std::chrono::floor<std::chrono::seconds>(due);
    setting.it_value = {.tv_sec = seconds.count(), .tv_nsec = (due - seconds).count()};
  }
  ::timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Loop::FireTimers() {
  std::unique_lock lock(mutex_);
  while (!timers_.empty() && timers_.begin()->first.first <= Clock::now()) {
    const auto due = timers_.extract(timers_.begin());
    lock.unlock();
    CallSafely(due.mapped());
    lock.lock();
  }
  ArmAlarm();
}

void Loop::Dispatch(int fd) {
  std::shared_ptr<Callback> callback;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = watched_.find(fd);
    if (found == watched_.end()) return;
    callback = found->second;
  }
  CallSafely(*callback);
}

void Loop::Run() {
  std::array<epoll_event, 16> events{};
  while (!stopped_) {
    const int count =
        Sys("wait for events", [&] { return ::epoll_wait(epoll_.get(), events.data(), events.size(), -1); });
    for (const epoll_event& event : std::span(events).first(count)) Dispatch(event.data.fd);
  }
}

void Loop::Stop() {
  After({}, [this] { stopped_ = true; });
}

}  // namespace cloche::agent
