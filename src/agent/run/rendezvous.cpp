#include "agent/run/rendezvous.hpp"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

#include "agent/run/process_stat.hpp"
#include "base/error.hpp"
#include "base/packet.hpp"

namespace cloche::agent {
namespace {

constexpr auto kPatience = std::chrono::seconds(5);

}  // namespace

Rendezvous::Rendezvous()
    : listener_(Sys("make a socket", [] { return ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); })) {
  while (address_ == 0) Sys("draw a name", [&] { return ::getrandom(&address_, sizeof address_, 0); });
  const std::string name = '\0' + ("cloche-" + std::to_string(address_));
  sockaddr_un where{.sun_family = AF_UNIX};
  std::ranges::copy(name, std::begin(where.sun_path));
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  Sys("name a socket", [&] { return ::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&where), size); });
  Sys("listen for a kernel", [&] { return ::listen(listener_.get(), 1); });
}

std::optional<Visitor> Rendezvous::Await(const Child& sender) const {
  const auto deadline = Clock::now() + kPatience;
  std::array fds{Readable(listener_.get()), Readable(sender.ended_fd())};
  Poll(fds, deadline);
  Visitor visitor{.socket = Fd(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC))};
  if (!visitor.socket || !Poll(Readable(visitor.socket.get()), deadline)) return std::nullopt;
  Packet greeting = ReceivePacket(visitor.socket.get(), WritableBytesOf(visitor.pid), MSG_DONTWAIT);
  if (greeting.size != sizeof visitor.pid) return std::nullopt;
  for (Fd& gift : std::span(greeting.fds).first(greeting.fd_count)) visitor.gifts.push_back(std::move(gift));
  return visitor;
}

std::shared_ptr<Child> AdoptClone(Reaper& reaper, pid_t pid, pid_t parent) {
  const auto process = ReadProcessStat(pid);
  return process && (process->parent == 1 || process->parent == parent) ? reaper.Adopt(pid) : nullptr;
}

}  // namespace cloche::agent
