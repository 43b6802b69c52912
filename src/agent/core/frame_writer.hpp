#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "agent/core/page_pipe.hpp"
#include "wire/frame.hpp"

namespace cloche::agent {

struct FrameView {
  wire::FrameType type{};
  std::string_view payload;
};

// The frames that carry a payload of any size. A message's earlier frames are its parts.
std::vector<FrameView> FramesOf(wire::FrameType type, std::string_view payload);

// The writing half of the stream, shared by all threads.
class FrameWriter {
 public:
  static constexpr std::size_t kMostFrames = 64;

  explicit FrameWriter(int stream) : stream_(stream) {}

  // Writes up to kMostFrames at once, unless `closed` is set; a Close frame sets it. The flag is read under the
  // stream's lock, so whoever sets it and then writes knows that no frame of that channel follows.
  bool Write(std::uint32_t channel, std::span<const FrameView> frames, std::atomic<bool>& closed);
  void Write(std::uint32_t channel, std::span<const FrameView> frames);
  // One Data frame.
  bool Write(std::uint32_t channel, const PagePipe& pages, const std::atomic<bool>& closed);

 private:
  int stream_;
  std::mutex mutex_;
};

}  // namespace cloche::agent
