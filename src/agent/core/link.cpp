#include "agent/core/link.hpp"

#include <algorithm>
#include <array>

#include "agent/core/threads.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace cloche::agent {
namespace {

using wire::FrameType;

json::object ErrorReply(const std::exception& error) {
  const auto* known = dynamic_cast<const Error*>(&error);
  const Code code = known != nullptr ? known->code() : Code::kInternal;
  return {{"error", json::object{{"code", NameOf(code)}, {"message", ValidUtf8(error.what())}}}};
}

}  // namespace

bool Link::Read() {
  const std::span<char> space = reader_.Space();
  const ssize_t size = ::read(stream_, space.data(), space.size());
  if (size <= 0) return size < 0 && (errno == EINTR || errno == EAGAIN);
  reader_.Commit(size);
  try {
    while (auto frame = reader_.Next()) Route(std::move(*frame));
  } catch (const Error&) {
    return false;
  }
  return true;
}

void Link::Route(wire::Frame frame) {
  if (frame.type == FrameType::kAttach) {
    Attach(frame.payload);
    return;
  }
  if (frame.channel > highest_number_) {
    if (frame.type == FrameType::kMessage || frame.type == FrameType::kMessagePart) Open(std::move(frame));
    return;
  }
  const std::scoped_lock lock(mutex_);
  const auto found = channels_.find(frame.channel);
  if (found == channels_.end()) return;
  if (frame.type == FrameType::kClose) {
    found->second->MarkClosed();
    channels_.erase(found);
  } else {
    found->second->Deliver(std::move(frame));
  }
}

void Link::Attach(std::string_view nonce) {
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [number, channel] : channels_) channel->MarkClosed();
    channels_.clear();
  }
  highest_number_ = 0;
  writer_.Write(0, std::array{FrameView{FrameType::kAttached, nonce}});
}

void Link::Open(wire::Frame first) {
  const std::uint32_t number = highest_number_ = first.channel;
  std::shared_ptr<Channel> channel;
  try {
    {
      const std::scoped_lock lock(mutex_);
      if (channels_.size() >= wire::kMaxChannels) {
        std::erase_if(channels_, [](const auto& item) { return item.second->closed(); });
      }
      if (channels_.size() >= wire::kMaxChannels) {
        throw Error(Code::kResourceExhausted, "the sandbox has too many calls in progress");
      }
      channel = std::make_shared<Channel>(writer_, arrivals_, number);
      channels_.emplace(number, channel);
    }
    channel->Deliver(std::move(first));
    StartThread([this, number, channel] {
      Serve(*channel);
      Forget(number, channel);
    });
  } catch (const std::exception& error) {
    Forget(number, channel);
    const std::string refusal = Serialize(ErrorReply(error));
    writer_.Write(number, std::array{FrameView{FrameType::kMessage, refusal}, FrameView{.type = FrameType::kClose}});
  }
}

void Link::Serve(Channel& channel) {
  Reply reply;
  try {
    reply = handler_(channel);
  } catch (const std::exception& error) {
    reply = ErrorReply(error);
  }
  channel.LetLaterCallsPass();
  channel.Finish(reply);
}

void Link::Forget(std::uint32_t number, const std::shared_ptr<Channel>& channel) {
  const std::scoped_lock lock(mutex_);
  // After a new attachment the number may be another channel's.
  const auto found = channels_.find(number);
  if (found != channels_.end() && found->second == channel) channels_.erase(found);
}

}  // namespace cloche::agent
