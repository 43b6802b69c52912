#include "http/forward.hpp"

#include <algorithm>
#include <boost/asio/this_coro.hpp>
#include <set>

#include "base/text.hpp"
#include "http/headers.hpp"

namespace cloche::http {
namespace {

constexpr int kMostInterimReplies = 16;

// The protocol that the client asks to switch to.
std::optional<std::string> RequestedUpgrade(const RequestHead& head) {
  const Pairs& headers = head.request.headers;
  const auto protocol = FindHeader(headers, "Upgrade");
  if (!protocol || !HeaderLists(headers, "Connection", "upgrade")) return std::nullopt;
  if (head.http_1_0 || head.framing.chunked || head.framing.length.value_or(0) > 0) return std::nullopt;
  // Over HTTP/2 the client's later requests would reach the upstream with their credentials.
  if (Lower(*protocol).contains("h2")) return std::nullopt;
  return std::string(*protocol);
}

// Removes the headers that `sent` names in Connection. Those that the proxy's owner put in are not the sender's to
// name.
void RemoveConnectionOptions(Pairs& headers, const Pairs& sent) {
  std::set<std::string> options;
  for (const auto& [name, value] : sent) {
    if (!EqualsIgnoringCase(name, "Connection")) continue;
    for (const std::string_view option : Split(value, ',')) options.insert(Lower(Trim(option)));
  }
  options.erase("host");
  std::erase_if(headers, [&](const auto& header) {
    return options.contains(Lower(header.first)) && std::ranges::find(sent, header) != sent.end();
  });
}

std::string RequestText(const RequestHead& head, Pairs headers, const std::optional<std::string>& upgrade) {
  RemoveConnectionOptions(headers, head.request.headers);
  std::string text = head.request.method + " " + head.request.target + " HTTP/1.1\r\n";
  if (!FindHeader(headers, "Host")) AppendHeader(text, "Host", "localhost");
  AppendHeaders(text, headers);
  if (head.framing.chunked) AppendHeader(text, "Transfer-Encoding", "chunked");
  if (head.framing.length) AppendHeader(text, "Content-Length", std::to_string(*head.framing.length));
  if (upgrade) AppendHeader(text, "Upgrade", *upgrade);
  AppendHeader(text, "Connection", upgrade ? "Upgrade" : "close");
  return text.append("\r\n");
}

// Reports the upstream's failures as its own, so that they are not taken for the client's.
Task<std::string_view> ReadFromUpstream(Source& body) {
  try {
    co_return co_await body.Read();
  } catch (const Disconnected&) {
    throw Error(Code::kUnavailable, "the server closed the connection in the middle of its reply");
  } catch (const BadMessage& fault) {
    throw Error(Code::kUnavailable, std::string("the server's reply is not valid HTTP: ") + fault.what());
  }
}

// Runs the two directions as tasks of their own, and outlives both.
class Relay {
 public:
  Relay(Executor executor, ClientExchange& client, Upstream& upstream, std::function<void(Pairs&)> edit_reply)
      : executor_(std::move(executor)),
        client_(&client),
        upstream_(&upstream),
        edit_reply_(std::move(edit_reply)),
        upgrade_(RequestedUpgrade(client.head())),
        from_upstream_(upstream) {}

  Task<> Run(Pairs headers) {
    std::string text = RequestText(client_->head(), std::move(headers), upgrade_);
    client_->OnDisconnect([this] { Stop(std::make_exception_ptr(Disconnected())); });
    Start(SendRequest(std::move(text)));
    Start(ReturnReply());
    while (!stopped_) {
      co_await changed_.Wait(std::min(give_up_at_, After(client_->limits().stall)));
      if (Clock::now() >= give_up_at_) {
        Stop(std::make_exception_ptr(Error(Code::kUnavailable, "the server stopped responding")));
      }
    }
    while (running_ > 0) co_await changed_.Wait();
    client_->OnDisconnect(nullptr);
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void Start(Task<> direction) {
    ++running_;
    Spawn(executor_, Supervise(std::move(direction)));
  }

  Task<> Supervise(Task<> direction) {
    try {
      if (!stopped_) co_await std::move(direction);
    } catch (const std::exception&) {
      Stop(std::current_exception());
    }
    --running_;
    changed_.Notify();
  }

  // The first cause wins: the rest follow from it.
  void Stop(std::exception_ptr failure) {
    if (std::exchange(stopped_, true)) return;
    failure_ = std::move(failure);
    upstream_->Close();
    client_->InterruptRead();
    changed_.Notify();
  }

  // False if the upstream reads no more, which it may do and still reply.
  Task<bool> Send(std::string_view bytes) {
    give_up_at_ = After(client_->limits().stall);
    bool sent = true;
    try {
      co_await upstream_->Write(bytes);
    } catch (const std::exception&) {
      sent = false;
    }
    if (sent) give_up_at_ = kNever;
    co_return sent;
  }

  Task<> SendRequest(std::string text) {
    const bool chunked = client_->head().framing.chunked;
    bool open = co_await Send(text);
    for (bool more = !upgrade_; open && more;) {
      std::string_view piece = co_await client_->Read();
      more = !piece.empty();
      if (chunked) piece = text.assign(ChunkHeader(piece.size())).append(piece).append("\r\n");
      if (!piece.empty()) open = co_await Send(piece);
    }
    request_sent_ = true;
  }

  Task<ReplyHead> ReadFinalHead() {
    std::string fault = "sent only interim replies";
    try {
      for (int count = 0; count <= kMostInterimReplies; ++count) {
        ReplyHead head = co_await ReadReplyHead(from_upstream_);
        if (head.status >= 200 || (head.status == 101 && upgrade_)) co_return head;
        if (head.status == 101) throw BadMessage(400, "it switches protocols unasked");
      }
    } catch (const Disconnected&) {
      fault = "closed the connection without a reply";
    } catch (const BadMessage& error) {
      fault = std::string("sent a reply that is not valid HTTP: ") + error.what();
    } catch (const std::exception& error) {
      fault = std::string("failed before its reply: ") + error.what();
    }
    throw Error(Code::kUnavailable, "the server " + fault);
  }

  Task<> ReturnReply() {
    const ReplyHead head = co_await ReadFinalHead();
    Pairs headers = head.headers;
    RemoveConnectionOptions(headers, head.headers);
    if (edit_reply_) edit_reply_(headers);
    if (head.status == 101) {
      std::string protocol(FindHeader(head.headers, "Upgrade").value_or(upgrade_.value_or("")));
      while (!request_sent_ && !stopped_) co_await changed_.Wait();
      if (stopped_) co_return;
      co_await client_->SwitchProtocols(std::move(headers), std::move(protocol));
      Start(TunnelToUpstream());
      co_await ReturnBody(from_upstream_);
    } else {
      co_await client_->Begin(head.status, std::move(headers), head.framing.length);
      Framing framing = head.framing;
      if (!StatusAllowsBody(head.status) || client_->request().method == "HEAD") framing = {.length = 0};
      FramedBody body(from_upstream_, framing);
      co_await ReturnBody(body);
    }
    Stop(nullptr);
  }

  Task<> ReturnBody(Source& body) {
    for (;;) {
      const std::string_view piece = co_await ReadFromUpstream(body);
      if (piece.empty()) break;
      co_await client_->Write(piece);
      const Limits& limits = client_->limits();
      if (give_up_at_ != kNever) give_up_at_ = After(client_ended_ ? limits.linger : limits.stall);
    }
    if (!stopped_) co_await client_->Finish("");
  }

  Task<> TunnelToUpstream() {
    for (;;) {
      const std::string_view piece = co_await client_->Read();
      if (piece.empty()) break;
      const bool open = co_await Send(piece);
      if (!open) co_return;
    }
    // The client may be gone altogether, and only a write would show it.
    client_ended_ = true;
    give_up_at_ = After(client_->limits().linger);
    changed_.Notify();
    co_await upstream_->EndWriting();
  }

  Executor executor_;
  ClientExchange* client_;
  Upstream* upstream_;
  std::function<void(Pairs&)> edit_reply_;
  std::optional<std::string> upgrade_;
  Lookahead from_upstream_;
  Signal changed_;
  int running_ = 0;
  bool request_sent_ = false;
  bool client_ended_ = false;
  bool stopped_ = false;
  Deadline give_up_at_ = kNever;
  std::exception_ptr failure_;
};

}  // namespace

Task<> ForwardExchange(ClientExchange& client, Upstream& upstream, Pairs headers,
                       std::function<void(Pairs&)> edit_reply) {
  const Executor executor = co_await asio::this_coro::executor;
  Relay relay(executor, client, upstream, std::move(edit_reply));
  co_await relay.Run(std::move(headers));
}

}  // namespace cloche::http
