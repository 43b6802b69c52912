#include "async/task.hpp"

#include <spdlog/spdlog.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/this_coro.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace cloche {
namespace {

Task<> Perform(std::function<void()> job) {
  job();
  co_return;
}

}  // namespace

void Spawn(const Executor& executor, Task<> task) {
  asio::co_spawn(executor, std::move(task), [](const std::exception_ptr& failure) {
    try {
      if (failure) std::rethrow_exception(failure);
    } catch (const std::exception& error) {
      spdlog::error("{}", error.what());
    }
  });
}

Task<> Sleep(Clock::duration time) {
  asio::steady_timer timer(co_await asio::this_coro::executor, time);
  co_await timer.async_wait(asio::use_awaitable);
}

struct Signal::Waiter {
  asio::steady_timer timer;
  bool notified = false;
};

Task<bool> Signal::Wait(Deadline deadline) {
  const Executor executor = co_await asio::this_coro::executor;
  const auto waiter = std::make_shared<Waiter>(asio::steady_timer(executor, deadline));
  std::erase_if(waiters_, [](const auto& earlier) { return earlier.expired(); });
  waiters_.push_back(waiter);
  boost::system::error_code cancelled;
  co_await waiter->timer.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
  co_return waiter->notified;
}

void Signal::Notify() {
  for (const auto& weak : waiters_) {
    if (const auto waiter = weak.lock()) {
      waiter->notified = true;
      waiter->timer.cancel();
    }
  }
  waiters_.clear();
}

Task<Turnstile::Pass> Turnstile::Enter() {
  const std::size_t place = arrived_++;
  while (place >= left_ + width_) co_await moved_.Wait();
  co_return Pass(this, [](Turnstile* turnstile) {
    ++turnstile->left_;
    turnstile->moved_.Notify();
  });
}

struct Worker::Thread {
  asio::thread_pool pool{1};
};

Worker::Worker() : thread_(std::make_unique<Thread>()) {}

Worker::~Worker() { thread_->pool.join(); }

Task<> Worker::Run(std::function<void()> job) {
  return asio::co_spawn(thread_->pool, Perform(std::move(job)), asio::use_awaitable);
}

}  // namespace cloche
