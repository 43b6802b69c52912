#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <string>

#include "agent/core/arrivals.hpp"
#include "agent/core/frame_writer.hpp"
#include "agent/core/wait.hpp"
#include "wire/json.hpp"

namespace cloche::agent {

struct ChannelClosed : std::exception {
  [[nodiscard]] const char* what() const noexcept override { return "the channel is closed"; }
};

// A call's last message, if it has one. It travels with the Close frame.
using Reply = std::optional<json::object>;

// One call, as its handler sees it. Whatever blocks here throws ChannelClosed once the channel has closed.
// One thread at a time may receive, and one may send.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  Channel(FrameWriter& writer, Arrivals& arrivals, std::uint32_t number);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  Channel(Channel&&) = delete;
  Channel& operator=(Channel&&) = delete;
  ~Channel() { LetLaterCallsPass(); }

  json::object ReceiveMessage();
  // Nothing at the End frame.
  std::optional<std::string> ReceiveData();

  void Send(const json::object& message);
  void Send(wire::FrameType type, std::string_view payload = {});
  void Send(const PagePipe& data);
  // Sends as many of the frames as there is credit for, and returns their number.
  std::size_t TrySend(std::span<const FrameView> frames);
  void AwaitCredit();
  // Sends the reply if the channel is still open, and closes it.
  void Finish(const Reply& reply);

  // Waits for another descriptor. False if the deadline came first.
  bool Await(pollfd fd, Clock::time_point deadline = kNever) const;
  void ThrowIfClosed() const;
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] int closed_fd() const { return closed_event_.fd(); }
  // Readable when credit has come since TrySend last fell short.
  [[nodiscard]] int credit_fd() const { return credit_event_.fd(); }

  void AwaitEarlierCalls() { arrivals_.AwaitEarlier(arrival_); }
  void LetLaterCallsPass() { arrivals_.Place(arrival_); }

  // For the thread that reads the stream; these never block.
  void Deliver(wire::Frame frame);
  void MarkClosed();

 private:
  wire::Frame Receive();
  bool TakeCredit(std::size_t payload_size);
  void SendAll(std::span<const FrameView> frames);

  FrameWriter& writer_;
  Arrivals& arrivals_;
  std::uint32_t number_;
  Event closed_event_;
  Event credit_event_;
  std::uint64_t arrival_;
  std::atomic<bool> closed_ = false;
  std::size_t consumed_ = 0;

  std::mutex mutex_;
  std::condition_variable delivered_;
  std::deque<wire::Frame> inbox_;
  std::size_t credit_ = wire::kWindow;
};

}  // namespace cloche::agent
