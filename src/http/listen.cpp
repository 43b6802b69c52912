#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstdint>

#include "base/error.hpp"
#include "base/text.hpp"
#include "http/server.hpp"

namespace cloche::http {
namespace {

void Enable(const Fd& socket, int level, int option, int value = 1) {
  Sys("set a socket option", [&] { return ::setsockopt(socket.get(), level, option, &value, sizeof value); });
}

Fd Bind(const addrinfo& place, const std::string& doing) {
  constexpr int kProbeAfterS = 120;
  Fd socket(Sys(doing, [&] { return ::socket(place.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }));
  Enable(socket, SOL_SOCKET, SO_REUSEADDR);
  // Accepted sockets inherit these. The probes find a client that vanished from a silent stream or tunnel.
  Enable(socket, IPPROTO_TCP, TCP_NODELAY);
  Enable(socket, SOL_SOCKET, SO_KEEPALIVE);
  Enable(socket, IPPROTO_TCP, TCP_KEEPIDLE, kProbeAfterS);
  Sys(doing, [&] { return ::bind(socket.get(), place.ai_addr, place.ai_addrlen); });
  Sys(doing, [&] { return ::listen(socket.get(), SOMAXCONN); });
  return socket;
}

int PortOf(const Fd& socket) {
  // The port is at the same offset in an IPv4 address.
  sockaddr_in6 address{};
  socklen_t size = sizeof address;
  Sys("find the bound port", [&] { return ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size); });
  return ntohs(address.sin6_port);
}

}  // namespace

Listener Listen(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  const std::string host = address.substr(0, colon);
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (host.empty() || (host.contains(':') && !bracketed) || !ParseNumber<std::uint16_t>(port)) {
    throw Error(Code::kInvalidArgument,
                "listen: " + Quoted(address) + " is not HOST:PORT, such as 127.0.0.1:7700 or [::1]:7700");
  }
  const std::string doing = "listen on " + address;
  const std::string name = bracketed ? host.substr(1, host.size() - 2) : host;
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int fault = ::getaddrinfo(name.c_str(), port.c_str(), &hints, &first); fault != 0) {
    throw Error(Code::kInvalidArgument, doing + ": " + ::gai_strerror(fault));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> places(first, ::freeaddrinfo);
  // Of a name's addresses, IPv4 is the one that every client tries and every host has.
  const addrinfo* chosen = first;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  Fd socket = Bind(chosen != nullptr ? *chosen : *places, doing);
  const int bound = PortOf(socket);
  return {.socket = std::move(socket), .host = host, .port = bound};
}

}  // namespace cloche::http
