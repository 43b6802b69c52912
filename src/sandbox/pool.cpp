#include "sandbox/pool.hpp"

#include <spdlog/spdlog.h>

namespace cloche::sandbox {
namespace {

// The client that took a sandbox is about to run its first cell, and should have the CPUs for it.
constexpr std::chrono::milliseconds kCourtesyPause{20};
constexpr std::chrono::seconds kPauseAfterFailure{1};

}  // namespace

Task<> Pool::AddOne() {
  const Guest guest = co_await host_.Start(limits(), host_.image());
  std::exception_ptr failure;
  try {
    co_await host_.PrepareKernel(guest, options_.warm_start);
    guest.link->OnSevered([this] { changed_.Notify(); });
    ready_.push_back(guest);
    co_return;
  } catch (const Error&) {
    failure = std::current_exception();
  }
  co_await host_.Destroy(guest);
  std::rethrow_exception(failure);
}

void Pool::DropDead() {
  std::erase_if(ready_, [&](const Guest& guest) {
    if (!guest.link->alive()) Spawn(host_.executor(), host_.Destroy(guest));
    return !guest.link->alive();
  });
}

Task<> Pool::KeepFull() {
  std::string last_failure;
  for (bool zygote_awaited = false;;) {
    bool failed = false;
    try {
      if (!zygote_awaited) co_await host_.launcher().Ask(wire::LaunchOp::kAwaitZygote);
      zygote_awaited = true;
      for (DropDead(); ready_.size() < size_; DropDead()) co_await AddOne();
      obstacle_.clear();
      last_failure.clear();
    } catch (const Error& error) {
      failed = true;
      if (std::exchange(last_failure, error.what()) != error.what()) {
        spdlog::warn("the pool cannot fill: {}", last_failure);
      }
      const bool host_is_full = error.code() == Code::kUnavailable || error.code() == Code::kResourceExhausted;
      if (!obstacle_.empty()) obstacle_ = host_is_full && zygote_awaited ? "" : last_failure;
    }
    if (failed) {
      co_await Sleep(kPauseAfterFailure);
      continue;
    }
    co_await changed_.Wait();
    const Deadline resume = After(kCourtesyPause);
    while (ready_.size() * 2 >= size_ && Clock::now() < resume) co_await changed_.Wait(resume);
  }
}

std::optional<Guest> Pool::Take(const policy::Options& wanted) {
  DropDead();
  if (ready_.empty() || wanted.disk_mb != options_.disk_mb || wanted.warm_start != options_.warm_start) {
    return std::nullopt;
  }
  Guest guest = std::move(ready_.front());
  ready_.pop_front();
  guest.link->OnSevered(nullptr);
  changed_.Notify();
  return guest;
}

}  // namespace cloche::sandbox
