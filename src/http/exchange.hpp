#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "async/task.hpp"

namespace cloche::http {

using Pairs = std::vector<std::pair<std::string, std::string>>;

struct Request {
  std::string method;
  // Path and query as they were sent.
  std::string target;
  // The path, split at slashes and then decoded. Empty, like the query, for a target that does not parse.
  std::vector<std::string> segments;
  // Decoded, with + as a space.
  Pairs query;
  // Names as they were sent.
  Pairs headers;

  // The first of that name, whatever its case.
  [[nodiscard]] std::optional<std::string_view> Header(std::string_view name) const;
  [[nodiscard]] std::optional<std::string_view> Query(std::string_view name) const;
};

// The client has gone, or has stalled past the limit.
class Disconnected : public std::exception {
 public:
  [[nodiscard]] const char* what() const noexcept override { return "the client disconnected"; }
};

// Bytes, a piece at a time. A piece is valid until the next Read; an empty one is the end.
class Source {
 public:
  virtual ~Source() = default;
  virtual Task<std::string_view> Read() = 0;
};

// A connection to a server that a request is forwarded to. One Read and one Write may be pending together.
class Upstream : public Source {
 public:
  virtual Task<> Write(std::string_view bytes) = 0;
  virtual Task<> EndWriting() = 0;
  // Makes pending and later calls throw.
  virtual void Close() = 0;
};

// One request and its reply. As a Source it gives the request's body, and throws if that is cut short.
// Every call may throw Disconnected. One read and one write may be pending together.
class Exchange : public Source {
 public:
  [[nodiscard]] virtual const Request& request() const = 0;
  [[nodiscard]] virtual bool encrypted() const = 0;
  // Throws Error (kTooLarge) past the limit, before reading if the length was declared.
  virtual Task<std::string> ReadBody(std::size_t limit) = 0;

  virtual Task<> Reply(int status, Pairs headers, std::string body) = 0;
  // A streamed reply: chunked unless its length is given. The headers are sent at once.
  virtual Task<> Begin(int status, Pairs headers, std::optional<std::uint64_t> length) = 0;
  virtual Task<> Write(std::string_view bytes) = 0;
  // Writes the last bytes. If the handler returns without this, the connection is dropped mid-reply.
  virtual Task<> Finish(std::string_view bytes) = 0;
  [[nodiscard]] virtual bool reply_begun() const = 0;

  // Called at most once, if the client goes away between the end of the request's body and the handler's return.
  // It replaces an earlier callback.
  virtual void OnDisconnect(std::function<void()> callback) = 0;

  // Acts as a reverse proxy for this request, sending `headers` in place of its own, less the hop-by-hop ones.
  // Both bodies stream, and an upgrade such as WebSocket becomes a tunnel. `edit_reply` may change the reply's headers.
  // An upstream that fails before its reply has begun is an Error (kUnavailable).
  virtual Task<> Forward(Upstream& upstream, Pairs headers, std::function<void(Pairs&)> edit_reply) = 0;
};

}  // namespace cloche::http
