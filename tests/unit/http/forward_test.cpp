#include <gmock/gmock.h>
#include <sys/socket.h>

#include <boost/asio/this_coro.hpp>

#include "base/error.hpp"
#include "harness.hpp"
#include "http/transport.hpp"

namespace cloche::http {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

const std::string kUpgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

class SocketUpstream final : public Upstream {
 public:
  SocketUpstream(const Executor& executor, Fd socket)
      : transport_(std::make_shared<Transport>(executor, std::move(socket), nullptr, std::chrono::minutes(1))) {}

  Task<std::string_view> Read() override { return transport_->Read(); }
  Task<> Write(std::string_view bytes) override { return transport_->Write(bytes); }
  Task<> EndWriting() override {
    transport_->EndWriting();
    co_return;
  }
  void Close() override { transport_->Close(); }

 private:
  std::shared_ptr<Transport> transport_;
};

void MarkReply(Pairs& headers) { headers.emplace_back("X-Edited", "yes"); }

// Forwards the first request, and answers later ones itself.
Task<> Proxy(Exchange& exchange, Fd* socket) {
  std::string failure = "no upstream";
  if (*socket) {
    const Executor executor = co_await asio::this_coro::executor;
    SocketUpstream upstream(executor, std::move(*socket));
    Pairs headers = exchange.request().headers;
    headers.emplace_back("X-Added", "yes");
    try {
      co_await exchange.Forward(upstream, headers, MarkReply);
    } catch (const Error& error) {
      failure = std::string(NameOf(error.code())) + ": " + error.what();
    }
  }
  if (!exchange.reply_begun()) co_await exchange.Reply(502, Pairs(), failure);
}

struct Forwarded {
  explicit Forwarded(const std::string& request) {
    ::fcntl(ends.first.get(), F_SETFL, O_NONBLOCK);
    client.Send(request);
    request_head = guest.ReadHead();
  }

  std::pair<Fd, Fd> ends = MakeSocketPair(SOCK_STREAM);
  Peer guest{std::move(ends.second)};
  TestServer server{[this](Exchange& exchange) { return Proxy(exchange, &ends.first); }};
  Peer client = server.Connect();
  std::string request_head;
};

TEST(Forward, PassesAllButTheHopByHopHeaders) {
  Forwarded call(
      Post("/a?b=%20", "Connection: X-Hop, X-Added, Host\r\nX-Hop: 1\r\nTE: trailers\r\nContent-Length: 2\r\n") + "hi");
  EXPECT_EQ(call.request_head,
            "POST /a?b=%20 HTTP/1.1\r\nHost: test\r\nX-Added: yes\r\nContent-Length: 2\r\nConnection: close\r\n\r\n");
  EXPECT_EQ(call.guest.ReadExactly(2), "hi");
  call.guest.Send(
      "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 201 Made\r\nConnection: close\r\nA: 1\r\nContent-Length: 2\r\n\r\nok");
  EXPECT_THAT(call.client.ReadReply(), AllOf(StartsWith("HTTP/1.1 201"), HasSubstr("A: 1\r\nX-Edited: yes"),
                                             Not(HasSubstr("Connection")), EndsWith("ok")));
  EXPECT_EQ(call.guest.ReadToEnd(), "");
}

TEST(Forward, BytesAfterTheReplyNeverAnswerTheNextRequest) {
  Forwarded call(Get("/"));
  call.guest.Send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
  EXPECT_THAT(call.client.ReadReply(), EndsWith("ok"));
  call.client.Send(Get("/"));
  EXPECT_THAT(call.client.ReadReply(), EndsWith("no upstream"));
}

TEST(Forward, StreamsBothWaysAtOnce) {
  Forwarded call(Post("/", "Transfer-Encoding: chunked\r\n"));
  call.guest.Send("HTTP/1.0 200 OK\r\n\r\nevent");
  EXPECT_THAT(call.client.ReadThrough("event\r\n"), EndsWith("chunked\r\n\r\n5\r\nevent\r\n"));
  call.client.Send("2;note=1\r\nhi\r\n0\r\nTrailer: 1\r\n\r\n");
  EXPECT_EQ(call.guest.ReadHead(), "2\r\nhi\r\n0\r\n\r\n");
  call.guest.Close();
  EXPECT_EQ(call.client.ReadHead(), "0\r\n\r\n");
}

TEST(Forward, AReplyCanEndBeforeTheRequest) {
  Forwarded call(Post("/", "Content-Length: 1000000\r\n") + "start");
  call.guest.Send("HTTP/1.1 413 No\r\nContent-Length: 2\r\n\r\nno");
  EXPECT_THAT(call.client.ReadToEnd(), AllOf(StartsWith("HTTP/1.1 413"), EndsWith("no")));
}

TEST(Forward, KeepsTheLengthOfAReplyToHead) {
  Forwarded call("HEAD / HTTP/1.1\r\nHost: test\r\n\r\n");
  call.guest.Send("HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n");
  EXPECT_THAT(call.client.ReadHead(), HasSubstr("Content-Length: 7"));
  call.client.Send(Get("/"));
  EXPECT_THAT(call.client.ReadReply(), EndsWith("no upstream"));
}

TEST(Forward, ABadReplyIsUnavailable) {
  for (const std::string& reply : {
           std::string(),
           std::string("SSH-2.0-server\r\n\r\n"),
           "HTTP/1.1 200 OK\r\nA: " + std::string(kMaxHeadSize, 'a'),
           std::string("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"),
           "HTTP/1.1 101 Switching\r\n" + kUpgrade + "\r\n",
       }) {
    Forwarded call(Get("/"));
    call.guest.Send(reply);
    call.guest.Close();
    EXPECT_THAT(call.client.ReadReply(), HasSubstr("unavailable: the server")) << reply.substr(0, 80);
  }
}

TEST(Forward, AReplyThatIsCutShortLooksSo) {
  Forwarded call(Get("/"));
  call.guest.Send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n");
  call.guest.Close();
  EXPECT_THAT(call.client.ReadToEnd(), EndsWith("2\r\nhi\r\n"));
}

TEST(Forward, ClosesTheUpstreamWhenTheClientLeaves) {
  for (const std::string& request : {Get("/"), Get("/", kUpgrade), Post("/", "Content-Length: 5\r\n")}) {
    Forwarded call(request);
    call.client.Close();
    EXPECT_EQ(call.guest.ReadToEnd(), "") << request;
  }
}

TEST(Forward, AnUpgradeBecomesATunnel) {
  Forwarded call(Get("/", kUpgrade) + "early ");
  EXPECT_THAT(call.request_head, EndsWith("Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n"));
  call.guest.Send("HTTP/1.1 101 Switching\r\n" + kUpgrade + "\r\nhello");
  EXPECT_THAT(call.client.ReadThrough("hello"), AllOf(StartsWith("HTTP/1.1 101"), EndsWith(kUpgrade + "\r\nhello")));
  call.client.Send("late");
  call.client.EndWriting();
  EXPECT_EQ(call.guest.ReadToEnd(), "early late");
  call.guest.Send("bye");
  call.guest.Close();
  EXPECT_EQ(call.client.ReadToEnd(), "bye");
}

TEST(Forward, DoesNotOfferHttpTwo) {
  const Forwarded call(Get("/", "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"));
  EXPECT_THAT(call.request_head, AllOf(Not(HasSubstr("Upgrade")), Not(HasSubstr("HTTP2"))));
}

}  // namespace
}  // namespace cloche::http
