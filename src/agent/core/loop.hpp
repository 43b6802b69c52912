#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "agent/core/wait.hpp"

namespace cloche::agent {

// The main thread's event loop. Any thread may call it; callbacks run on the main thread and must not block.
class Loop {
 public:
  using Callback = std::function<void()>;
  using Timer = std::pair<Clock::time_point, std::uint64_t>;

  Loop();

  // A callback may run once more after Unwatch, and when there is nothing to read.
  void Watch(int fd, Callback on_readable);
  void Unwatch(int fd);
  Timer After(Clock::duration delay, Callback callback);
  void Cancel(const Timer& timer);

  void Run();
  void Stop();

 private:
  void Dispatch(int fd);
  void FireTimers();
  void ArmAlarm();

  Fd epoll_;
  Fd alarm_;
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::map<int, std::shared_ptr<Callback>> watched_;
  std::map<Timer, Callback> timers_;
  std::uint64_t timers_made_ = 0;
};

}  // namespace cloche::agent
