#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/awaitable.hpp>
#include <chrono>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

// The server's coroutines. They all run on one thread; only Worker runs anything elsewhere.
namespace cloche {

namespace asio = boost::asio;
using Executor = asio::any_io_executor;
using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

template <typename T = void>
using Task = asio::awaitable<T>;

inline constexpr Deadline kNever = Deadline::max();
inline Deadline After(Clock::duration wait) { return Clock::now() + wait; }

// Runs a task that nobody waits for. A failure is logged.
void Spawn(const Executor& executor, Task<> task);
Task<> Sleep(Clock::duration time);

// A condition variable for coroutines: check the condition again after each wait.
class Signal {
 public:
  // False if the deadline came first.
  Task<bool> Wait(Deadline deadline = kNever);
  void Notify();

 private:
  struct Waiter;
  std::vector<std::weak_ptr<Waiter>> waiters_;
};

// Lets a number of coroutines through at a time, in the order that they came.
class Turnstile {
 public:
  using Pass = std::unique_ptr<Turnstile, void (*)(Turnstile*)>;

  explicit Turnstile(std::size_t width) : width_(width) {}
  // The next one goes through when the pass is dropped.
  Task<Pass> Enter();
  // Those inside and those waiting.
  [[nodiscard]] std::size_t crowd() const { return arrived_ - left_; }

 private:
  std::size_t width_;
  std::size_t arrived_ = 0;
  std::size_t left_ = 0;
  Signal moved_;
};

// One thread for blocking work, done in the order given.
class Worker {
 public:
  Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Throws what the job threw.
  Task<> Run(std::function<void()> job);

 private:
  struct Thread;
  std::unique_ptr<Thread> thread_;
};

}  // namespace cloche
