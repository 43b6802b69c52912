#include "api/e2b/connect.hpp"

#include "base/text.hpp"
#include "crypto/crypto.hpp"

namespace cloche::api {
namespace {

constexpr const char* kStreamType = "application/connect+json";
constexpr std::size_t kEnvelopeSize = 5;
constexpr char kMessageFlag = 0;
constexpr char kLastFlag = 2;

std::string Envelope(char flag, std::string_view message) {
  std::string frame(1, flag);
  frame.reserve(kEnvelopeSize + message.size());
  for (int shift = 24; shift >= 0; shift -= 8) frame.push_back(static_cast<char>(message.size() >> shift));
  frame.append(message);
  return frame;
}

Code ConnectCode(Code code) {
  return code == Code::kTooLarge || code == Code::kNoSpace ? Code::kResourceExhausted : code;
}

json::object Describe(const Error& error) {
  return {{"code", NameOf(ConnectCode(error.code()))}, {"message", ValidUtf8(error.what())}};
}

std::string LastFrame(const Error& error) {
  return Envelope(kLastFlag, Serialize(json::object{{"error", Describe(error)}}));
}

std::optional<std::int64_t> HeaderNumber(const Call& call, std::string_view name) {
  const auto text = call.request.Header(name);
  if (!text) return std::nullopt;
  // Ten digits are the most that Connect allows.
  const auto number = text->size() <= 10 ? ParseNumber<std::int64_t>(*text) : std::nullopt;
  if (!number || *number < 0) throw Error(Code::kInvalidArgument, Quoted(name) + " must be a whole number");
  return *number > 0 ? number : std::nullopt;
}

}  // namespace

bool IsConnectCall(const Call& call) {
  return call.request.segments.size() == 2 && call.request.segments[0].contains('.');
}

Task<> ReplyConnectError(Call& call, const Error& error) {
  if (call.request.Header("Content-Type").value_or("").starts_with("application/connect+")) {
    return call.exchange.Reply(200, {{"Content-Type", kStreamType}}, LastFrame(error));
  }
  const bool recoded = ConnectCode(error.code()) != error.code();
  return ReplyJson(call, recoded ? 429 : StatusOf(error), Describe(error));
}

std::string ConnectUser(const Call& call) {
  constexpr std::string_view kScheme = "Basic ";
  const std::string_view header = call.request.Header("Authorization").value_or("");
  if (!header.starts_with(kScheme)) return "user";
  const auto pair = crypto::FromBase64(header.substr(kScheme.size()));
  if (!pair) throw Error(Code::kUnauthenticated, "the Authorization header is not base64");
  const std::string name = CheckedText(pair->substr(0, pair->find(':')), "user");
  return name.empty() ? "user" : name;
}

std::optional<std::chrono::milliseconds> ConnectTimeout(const Call& call) {
  const auto milliseconds = HeaderNumber(call, "Connect-Timeout-Ms");
  if (!milliseconds) return std::nullopt;
  return std::chrono::milliseconds(*milliseconds);
}

Task<bool> ConnectReader::Fill(std::size_t size) {
  while (buffered_.size() < size) {
    const std::string_view piece = co_await body_.Read();
    if (piece.empty()) co_return false;
    buffered_.append(piece);
  }
  co_return true;
}

Task<std::optional<json::object>> ConnectReader::Next() {
  bool whole = co_await Fill(kEnvelopeSize);
  if (buffered_.empty()) co_return std::nullopt;
  std::size_t size = 0;
  if (whole) {
    if (buffered_[0] != kMessageFlag) {
      throw Error(Code::kInvalidArgument, "the request is not a Connect frame of uncompressed JSON");
    }
    for (std::size_t at = 1; at < kEnvelopeSize; ++at) size = size << 8 | static_cast<unsigned char>(buffered_[at]);
    if (size > kLargestGuestMessage) throw Error(Code::kTooLarge, "the message is over the limit of 8 MiB");
    whole = co_await Fill(kEnvelopeSize + size);
  }
  if (!whole) throw Error(Code::kInvalidArgument, "the request ends in the middle of a frame");
  json::object message = ParseObject(std::string_view(buffered_).substr(kEnvelopeSize, size), "the message");
  buffered_.erase(0, kEnvelopeSize + size);
  co_return message;
}

Task<json::object> ReadOnlyMessage(Call& call) {
  ConnectReader reader(call.exchange);
  std::optional<json::object> message = co_await reader.Next();
  const std::optional<json::object> another = co_await reader.Next();
  if (!message || another) throw Error(Code::kInvalidArgument, "the request must hold exactly one message");
  co_return std::move(*message);
}

ConnectWriter::ConnectWriter(Call& call)
    : call_(call),
      keepalive_interval_(std::min<std::int64_t>(HeaderNumber(call, "Keepalive-Ping-Interval").value_or(90), 3600)) {}

Task<> ConnectWriter::Send(std::string_view message) {
  if (!call_.exchange.reply_begun()) co_await BeginStream(call_, kStreamType);
  const std::string frame = Envelope(kMessageFlag, message);
  co_await call_.exchange.Write(frame);
}

Task<sandbox::Item> ConnectWriter::Receive(sandbox::Channel& channel, std::string_view keepalive, Deadline deadline) {
  while (Clock::now() < deadline) {
    const Deadline quiet = std::min(deadline, After(keepalive_interval_));
    sandbox::Item item = co_await channel.Receive(quiet);
    if (item.kind != sandbox::Item::Kind::kLate) co_return item;
    if (quiet != deadline) co_await Send(keepalive);
  }
  throw Error(Code::kDeadlineExceeded, "the call passed its Connect-Timeout-Ms");
}

Task<> ConnectWriter::Complete(Task<> work) {
  std::string last = Envelope(kLastFlag, "{}");
  try {
    co_await std::move(work);
  } catch (const sandbox::Gone&) {
    throw;
  } catch (const Error& error) {
    if (!call_.exchange.reply_begun()) throw;
    last = LastFrame(error);
  }
  co_await call_.exchange.Finish(last);
}

}  // namespace cloche::api
