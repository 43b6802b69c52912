#include "harness.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cloche::http {

Peer::Peer(Fd socket) : socket_(std::move(socket)) {
  const timeval patience{.tv_sec = 20};
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
}

void Peer::Send(std::string_view bytes) const {
  while (!bytes.empty()) {
    bytes.remove_prefix(Sys("send", [&] { return ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); }));
  }
}

bool Peer::Fill() {
  std::array<char, 65536> space{};
  const ssize_t size = Sys("receive", [&] { return ::recv(socket_.get(), space.data(), space.size(), 0); });
  unread_.append(space.data(), size);
  return size > 0;
}

std::string Peer::ReadThrough(std::string_view end) {
  while (!unread_.contains(end)) {
    if (!Fill()) throw std::runtime_error("the connection ended after: " + unread_);
  }
  return ReadExactly(unread_.find(end) + end.size());
}

std::string Peer::ReadExactly(std::size_t count) {
  while (unread_.size() < count) {
    if (!Fill()) throw std::runtime_error("the connection ended early");
  }
  std::string bytes = unread_.substr(0, count);
  unread_.erase(0, count);
  return bytes;
}

std::string Peer::ReadToEnd() {
  for (bool open = true; open;) open = Fill();
  return std::exchange(unread_, "");
}

std::string Peer::ReadReply() {
  const std::string head = ReadHead();
  return head + ReadExactly(NumberAfter(head, "Content-Length:").value());
}

void Peer::EndWriting() const { ::shutdown(socket_.get(), SHUT_WR); }

TestServer::TestServer(Handler handler, Limits limits) {
  Listener listener = Listen("127.0.0.1:0");
  port_ = listener.port;
  Spawn(loop_.get_executor(), ServeWithin(limits, std::move(listener.socket), nullptr, std::move(handler)));
  thread_ = std::thread([this] { loop_.run(); });
}

TestServer::~TestServer() {
  loop_.stop();
  thread_.join();
}

Peer TestServer::Connect() const {
  Fd socket(Sys("socket", [] { return ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); }));
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port_), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  Sys("connect", [&] { return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address); });
  return Peer(std::move(socket));
}

Peer TestServer::Ask(std::string_view request) const {
  Peer peer = Connect();
  peer.Send(request);
  return peer;
}

std::string Get(const std::string& target, const std::string& headers) {
  return "GET " + target + " HTTP/1.1\r\nHost: test\r\n" + headers + "\r\n";
}

std::string Post(const std::string& target, const std::string& headers) {
  return "POST " + target + " HTTP/1.1\r\nHost: test\r\n" + headers + "\r\n";
}

}  // namespace cloche::http
