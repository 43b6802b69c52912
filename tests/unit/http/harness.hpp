#pragma once

#include <boost/asio/io_context.hpp>
#include <string>
#include <string_view>
#include <thread>

#include "http/limited_server.hpp"

namespace cloche::http {

// One end of a connection, with blocking calls that throw rather than hang.
class Peer {
 public:
  explicit Peer(Fd socket);

  void Send(std::string_view bytes) const;
  // Up to and including `end`.
  std::string ReadThrough(std::string_view end);
  std::string ReadExactly(std::size_t count);
  std::string ReadToEnd();
  std::string ReadHead() { return ReadThrough("\r\n\r\n"); }
  // The head and the body of a reply with Content-Length.
  std::string ReadReply();
  void EndWriting() const;
  void Close() { socket_ = Fd(); }

 private:
  bool Fill();

  Fd socket_;
  std::string unread_;
};

// A server on a loopback port, in a thread.
class TestServer {
 public:
  explicit TestServer(Handler handler, Limits limits = {.connections = 100});
  TestServer(const TestServer&) = delete;
  TestServer& operator=(const TestServer&) = delete;
  ~TestServer();

  [[nodiscard]] Peer Connect() const;
  // Connects and sends.
  [[nodiscard]] Peer Ask(std::string_view request) const;

 private:
  asio::io_context loop_;
  int port_ = 0;
  std::thread thread_;
};

// `headers` are whole lines.
std::string Get(const std::string& target, const std::string& headers = "");
std::string Post(const std::string& target, const std::string& headers);

}  // namespace cloche::http
