#include "agent/core/outbox.hpp"

namespace cloche::agent {

void Outbox::Add(wire::FrameType type, std::string_view payload) {
  for (const FrameView& frame : FramesOf(type, payload)) {
    frames_.push_back({.type = frame.type, .payload = std::string(frame.payload)});
    backlog_ += wire::CostOf(frame.payload.size());
  }
}

void Outbox::SendWhatFits() {
  try {
    while (!frames_.empty()) {
      std::vector<FrameView> views;
      for (const wire::Frame& frame : frames_) {
        views.push_back({frame.type, frame.payload});
        if (views.size() == FrameWriter::kMostFrames) break;
      }
      const std::size_t sent = channel_.TrySend(views);
      for (std::size_t index = 0; index < sent; ++index) {
        backlog_ -= wire::CostOf(frames_.front().payload.size());
        frames_.pop_front();
      }
      if (sent < views.size()) return;
    }
  } catch (const ChannelClosed&) {
    frames_.clear();
    backlog_ = 0;
  }
}

void Outbox::SendAllAndClose() {
  Add(wire::FrameType::kClose, {});
  for (SendWhatFits(); !frames_.empty(); SendWhatFits()) channel_.AwaitCredit();
}

}  // namespace cloche::agent
