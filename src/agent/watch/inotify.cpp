#include "agent/watch/inotify.hpp"

#include <sys/inotify.h>
#include <sys/ioctl.h>

#include <array>
#include <thread>

#include "agent/core/threads.hpp"
#include "agent/files/temporary_name.hpp"
#include "agent/system/accounts.hpp"
#include "agent/system/guest_path.hpp"
#include "base/error.hpp"

namespace cloche::agent {
namespace {

constexpr std::uint32_t kEvents =
    IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF;
// The kernel merges the events of repeated writes while they are unread, so a busy writer costs little.
constexpr auto kRest = std::chrono::milliseconds(5);

}  // namespace

Inotify::Inotify(Loop& loop, int fd) : loop_(loop), fd_(fd) { AwaitActivity(); }

// An event can mean scanning a large tree, which the main thread must not do, and an idle sandbox keeps no thread.
void Inotify::AwaitActivity() {
  loop_.Watch(fd_, [this] {
    loop_.Unwatch(fd_);
    try {
      StartThread([this] { FollowActivity(); });
    } catch (const Error&) {
      loop_.After(std::chrono::seconds(1), [this] { AwaitActivity(); });
    }
  });
}

void Inotify::FollowActivity() {
  do {
    CatchUp();
    std::this_thread::sleep_for(kRest);
  } while (Poll(Readable(fd_), Clock::now()));
  AwaitActivity();
}

Inotify::Lock Inotify::CatchUp() {
  Lock lock(mutex_);
  // Only what is waiting now, or a busy writer would keep the caller here.
  int waiting = 0;
  if (::ioctl(fd_, FIONREAD, &waiting) != 0 || waiting == 0) return lock;
  const ActingAs agent(ActingAs::Agent());
  alignas(inotify_event) std::array<char, 8192> buffer{};
  while (waiting > 0) {
    const ssize_t size = ::read(fd_, buffer.data(), buffer.size());
    if (size <= 0) break;
    waiting -= static_cast<int>(size);
    for (ssize_t at = 0; at < size;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(&buffer[at]);
      at += static_cast<ssize_t>(sizeof event + event.len);
      Deliver({.watch = event.wd, .mask = event.mask, .name = event.len == 0 ? "" : event.name}, event.cookie);
    }
  }
  return lock;
}

void Inotify::Deliver(InotifyEvent event, std::uint32_t cookie) {
  if (event.name.starts_with(kTemporaryPrefix)) {
    if (event.name.starts_with(kReplacementPrefix) && (event.mask & IN_MOVED_FROM) != 0) replacement_cookie_ = cookie;
    return;
  }
  if ((event.mask & IN_MOVED_TO) != 0 && cookie == replacement_cookie_) event.mask = IN_MODIFY;
  for (Listener* listener : listeners_) listener->Hear(event);
}

int Inotify::Hold(int directory) {
  const int watch = ::inotify_add_watch(fd_, DescriptorPath(directory).c_str(), kEvents | IN_ONLYDIR | IN_EXCL_UNLINK);
  if (watch >= 0) ++holders_[watch];
  return watch;
}

void Inotify::Release(int watch) {
  if (--holders_[watch] > 0) return;
  holders_.erase(watch);
  ::inotify_rm_watch(fd_, watch);
}

}  // namespace cloche::agent
