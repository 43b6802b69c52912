#include "agent/core/threads.hpp"

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.hpp"

namespace cloche::agent {
namespace {

using Work = std::function<void()>;

// Making a thread costs as much as the rest of a small call, so one that has finished waits briefly for the next.
class Spare {
 public:
  bool TryGive(Work& work) {
    {
      const std::scoped_lock lock(mutex_);
      if (!waiting_ || work_) return false;
      work_ = std::move(work);
    }
    given_.notify_one();
    return true;
  }

  // Empty if none came, or another thread is the spare.
  Work Await() {
    std::unique_lock lock(mutex_);
    if (std::exchange(waiting_, true)) return {};
    given_.wait_for(lock, std::chrono::milliseconds(500), [this] { return static_cast<bool>(work_); });
    waiting_ = false;
    return std::exchange(work_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable given_;
  bool waiting_ = false;
  Work work_;
};

// Never destroyed, since a thread may be waiting in it at exit.
Spare& TheSpare() {
  static auto* const kSpare = new Spare();
  return *kSpare;
}

void WorkWhileThereIsAny(Work work) {
  for (; work; work = TheSpare().Await()) {
    try {
      // What the work has captured is released before the wait.
      std::exchange(work, {})();
    } catch (const std::exception& error) {
      (void)std::fprintf(stderr, "agent: %s\n", error.what());
    }
  }
}

}  // namespace

void StartThread(Work work) {
  if (TheSpare().TryGive(work)) return;
  try {
    std::thread(WorkWhileThereIsAny, std::move(work)).detach();
  } catch (const std::system_error& error) {
    ThrowErrno("start a thread", error.code().value());
  }
}

}  // namespace cloche::agent
