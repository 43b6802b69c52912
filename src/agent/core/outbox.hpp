#pragma once

#include <deque>

#include "agent/core/channel.hpp"

namespace cloche::agent {

// Frames that wait for credit, for a handler that has deadlines to keep and so cannot wait itself.
// They are dropped once the channel has closed.
class Outbox {
 public:
  explicit Outbox(Channel& channel) : channel_(channel) {}

  void Add(wire::FrameType type, std::string_view payload);
  void Add(const json::object& message) { Add(wire::FrameType::kMessage, Serialize(message)); }
  void SendWhatFits();
  // Waits for credit, and ends the call.
  void SendAllAndClose();

  // The credit that the waiting frames need.
  [[nodiscard]] std::size_t backlog() const { return backlog_; }

 private:
  Channel& channel_;
  std::deque<wire::Frame> frames_;
  std::size_t backlog_ = 0;
};

}  // namespace cloche::agent
