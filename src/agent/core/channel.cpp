#include "agent/core/channel.hpp"

#include <array>

#include "base/error.hpp"

namespace cloche::agent {

using wire::FrameType;

Channel::Channel(FrameWriter& writer, Arrivals& arrivals, std::uint32_t number)
    : writer_(writer), arrivals_(arrivals), number_(number), arrival_(arrivals.Add()) {}

void Channel::Deliver(wire::Frame frame) {
  {
    const std::scoped_lock lock(mutex_);
    if (frame.type == FrameType::kCredit) {
      credit_ += wire::DecodeCredit(frame.payload);
      credit_event_.Set();
      return;
    }
    inbox_.push_back(std::move(frame));
  }
  delivered_.notify_one();
}

void Channel::MarkClosed() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  closed_event_.Set();
  delivered_.notify_one();
}

wire::Frame Channel::Receive() {
  std::unique_lock lock(mutex_);
  delivered_.wait(lock, [this] { return closed_ || !inbox_.empty(); });
  if (inbox_.empty()) throw ChannelClosed();
  wire::Frame frame = std::move(inbox_.front());
  inbox_.pop_front();
  lock.unlock();
  consumed_ += wire::CostOf(frame.payload.size());
  if (consumed_ >= wire::kCreditStep) {
    const std::string credit = wire::EncodeCredit(std::exchange(consumed_, 0));
    writer_.Write(number_, std::array{FrameView{FrameType::kCredit, credit}}, closed_);
  }
  return frame;
}

json::object Channel::ReceiveMessage() {
  std::string text;
  for (;;) {
    const wire::Frame frame = Receive();
    if (frame.type != FrameType::kMessage && frame.type != FrameType::kMessagePart) {
      throw Error(Code::kInvalidArgument, "the agent expected a message, and got data");
    }
    text += frame.payload;
    if (text.size() > wire::kMaxMessage) throw Error(Code::kTooLarge, "the message to the agent is too large");
    if (frame.type == FrameType::kMessage) return ParseObject(text, "the message to the agent");
    // The rest may be slow to come.
    LetLaterCallsPass();
  }
}

std::optional<std::string> Channel::ReceiveData() {
  wire::Frame frame = Receive();
  if (frame.type == FrameType::kEnd) return std::nullopt;
  if (frame.type != FrameType::kData) throw Error(Code::kInvalidArgument, "the agent expected data, and got a message");
  return std::move(frame.payload);
}

bool Channel::TakeCredit(std::size_t payload_size) {
  const std::scoped_lock lock(mutex_);
  if (wire::CostOf(payload_size) > credit_) {
    credit_event_.Clear();
    return false;
  }
  credit_ -= wire::CostOf(payload_size);
  return true;
}

std::size_t Channel::TrySend(std::span<const FrameView> frames) {
  ThrowIfClosed();
  std::size_t count = 0;
  while (count < std::min(frames.size(), FrameWriter::kMostFrames) &&
         (frames[count].type == FrameType::kClose || TakeCredit(frames[count].payload.size()))) {
    ++count;
  }
  if (count > 0 && !writer_.Write(number_, frames.first(count), closed_)) throw ChannelClosed();
  return count;
}

void Channel::AwaitCredit() { Await(Readable(credit_fd())); }

void Channel::SendAll(std::span<const FrameView> frames) {
  while (!frames.empty()) {
    const std::size_t sent = TrySend(frames);
    if (sent == 0) AwaitCredit();
    frames = frames.subspan(sent);
  }
}

void Channel::Send(FrameType type, std::string_view payload) { SendAll(FramesOf(type, payload)); }

void Channel::Send(const PagePipe& data) {
  while (!TakeCredit(data.size())) AwaitCredit();
  if (!writer_.Write(number_, data, closed_)) throw ChannelClosed();
}

void Channel::Send(const json::object& message) { Send(FrameType::kMessage, Serialize(message)); }

void Channel::Finish(const Reply& reply) {
  if (!closed()) {
    const std::string text = reply ? Serialize(*reply) : "";
    auto frames = reply ? FramesOf(FrameType::kMessage, text) : std::vector<FrameView>();
    frames.push_back({.type = FrameType::kClose});
    try {
      SendAll(frames);
    } catch (const ChannelClosed&) {
      // The server closed it first.
    }
  }
  MarkClosed();
}

bool Channel::Await(pollfd fd, Clock::time_point deadline) const {
  std::array fds{fd, Readable(closed_fd())};
  const bool woken = Poll(fds, deadline);
  ThrowIfClosed();
  return woken;
}

void Channel::ThrowIfClosed() const {
  if (closed()) throw ChannelClosed();
}

}  // namespace cloche::agent
