#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "agent/core/wait.hpp"

namespace cloche::agent {

enum class Stream : std::uint8_t { kStdout, kStderr };
using OutputSink = std::function<void(Stream, std::string_view)>;

// Gathers what a kernel writes into pieces of valid UTF-8, in order, so that one `print` is one piece however many
// writes it took.
class Coalescer {
 public:
  static constexpr std::size_t kLargestPiece = 64 << 10;
  static constexpr auto kLineDelay = std::chrono::milliseconds(2);
  static constexpr auto kFragmentDelay = std::chrono::milliseconds(50);

  explicit Coalescer(OutputSink sink) : sink_(std::move(sink)) {}

  void Add(Stream stream, std::string_view bytes, Clock::time_point now);
  [[nodiscard]] Clock::time_point due() const { return std::min(lines_due_, all_due_); }
  void EmitWhatIsDue(Clock::time_point now);
  // All but the start of a character whose end may yet come.
  void Flush();
  void Finish();

 private:
  std::string& Pending() { return pending_[static_cast<std::size_t>(current_)]; }
  void Emit(std::size_t size);
  void EmitLines(Clock::time_point now);

  OutputSink sink_;
  // The stream that is not current holds at most the start of a character.
  std::array<std::string, 2> pending_;
  Stream current_ = Stream::kStdout;
  Clock::time_point lines_due_ = kNever;
  Clock::time_point all_due_ = kNever;
};

}  // namespace cloche::agent
