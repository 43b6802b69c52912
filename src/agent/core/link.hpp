#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "agent/core/channel.hpp"

namespace cloche::agent {

// The stream to the server: routes its frames to channels, and serves each channel on a thread of its own.
class Link {
 public:
  // An exception becomes the call's error reply.
  using Handler = std::function<Reply(Channel&)>;

  Link(int stream, Handler handler) : stream_(stream), writer_(stream), handler_(std::move(handler)) {}

  // Reads once. False when the stream has ended or holds something other than frames.
  bool Read();

 private:
  void Route(wire::Frame frame);
  void Attach(std::string_view nonce);
  void Open(wire::Frame first);
  void Serve(Channel& channel);
  void Forget(std::uint32_t number, const std::shared_ptr<Channel>& channel);

  int stream_;
  wire::FrameReader reader_;
  FrameWriter writer_;
  Arrivals arrivals_;
  Handler handler_;
  std::uint32_t highest_number_ = 0;

  std::mutex mutex_;
  std::map<std::uint32_t, std::shared_ptr<Channel>> channels_;
};

}  // namespace cloche::agent
