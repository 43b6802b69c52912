#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string_view>

#include "agent/core/loop.hpp"

namespace cloche::agent {

// The agent's end of a child's output, a pipe or a terminal. While nobody has claimed it, and after its owner has gone,
// what arrives is thrown away, so that a background process neither blocks nor gets SIGPIPE.
class OutputPipe {
 public:
  static constexpr std::size_t kReadSize = 64 << 10;
  // Enough reads to empty the largest pipe that a user can make.
  static constexpr int kReadsToEmpty = 16;

  // It starts claimed.
  OutputPipe(Loop& loop, Fd fd);
  OutputPipe(OutputPipe&&) = default;
  OutputPipe(const OutputPipe&) = delete;
  OutputPipe& operator=(OutputPipe&&) = delete;
  OutputPipe& operator=(const OutputPipe&) = delete;
  ~OutputPipe();

  // Drops what is waiting.
  void Claim();
  void Release() noexcept;

  // For the claimant. Read never blocks, and the descriptor is -1 once every writer has gone.
  std::string_view Read(std::span<char> buffer);
  [[nodiscard]] int fd() const { return state_->ended ? -1 : state_->fd.get(); }

 private:
  struct State {
    Fd fd;
    std::mutex mutex;
    bool claimed = true;
    bool ended = false;

    std::string_view Read(std::span<char> buffer);
    bool Discard();
  };

  Loop& loop_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// Memory that is touched only as far as it is filled.
class ReadBuffer {
 public:
  explicit ReadBuffer(std::size_t size) {
    bytes_.resize_and_overwrite(size, [size](char*, std::size_t) { return size; });
  }
  std::span<char> space() { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace cloche::agent
