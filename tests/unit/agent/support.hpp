#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <thread>

#include "agent/core/channel.hpp"
#include "base/error.hpp"

namespace cloche::agent {

// The code of the Error that `action` throws, or nothing.
std::optional<Code> CodeOf(const std::function<void()>& action);

// A directory that is removed with this object.
class Scratch {
 public:
  explicit Scratch(const std::string& parent = std::filesystem::temp_directory_path());
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  // Makes its parents too.
  void Write(const std::string& name, std::string_view content = "") const;
  [[nodiscard]] std::vector<std::string> Names() const;

 private:
  std::string path_;
};

// The server's end of a stream.
class Peer {
 public:
  Peer();

  [[nodiscard]] int agent_end() const { return ends_.second.get(); }
  void Send(wire::FrameType type, std::uint32_t channel, std::string_view payload = {}) const;
  void SendBytes(std::string_view bytes) const;
  wire::Frame Receive();
  json::object ReceiveMessage();

 private:
  std::pair<Fd, Fd> ends_;
  wire::FrameReader reader_;
};

// A channel that is fed by hand.
struct LoneChannel {
  Peer peer;
  FrameWriter writer{peer.agent_end()};
  Arrivals arrivals;
  Channel channel{writer, arrivals, 1};
};

}  // namespace cloche::agent
