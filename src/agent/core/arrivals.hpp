#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <set>

namespace cloche::agent {

// The threads of calls start in any order. This lets a call join a queue in the order that it arrived.
class Arrivals {
 public:
  std::uint64_t Add() {
    const std::scoped_lock lock(mutex_);
    unplaced_.insert(++count_);
    return count_;
  }

  void AwaitEarlier(std::uint64_t number) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return unplaced_.empty() || *unplaced_.begin() >= number; });
  }

  void Place(std::uint64_t number) {
    const std::scoped_lock lock(mutex_);
    if (unplaced_.erase(number) != 0) changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<std::uint64_t> unplaced_;
  std::uint64_t count_ = 0;
};

}  // namespace cloche::agent
