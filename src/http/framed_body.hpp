#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "http/head.hpp"
#include "http/lookahead.hpp"

namespace cloche::http {

// A message's body without its framing. Throws BadMessage for a bad chunk, and Disconnected if it is cut short.
class FramedBody final : public Source {
 public:
  // With no framing, the body lasts until the input ends.
  FramedBody(Lookahead& input, const Framing& framing);

  Task<std::string_view> Read() override;
  [[nodiscard]] bool ended() const { return state_ == State::kEnded; }
  // Known if the length was declared.
  [[nodiscard]] std::optional<std::uint64_t> bytes_left() const;

 private:
  enum class State : std::uint8_t { kUntilEnd, kSized, kChunkSize, kChunk, kChunkEnd, kTrailers, kEnded };

  [[nodiscard]] bool AtData() const;
  std::string_view TakeData();
  std::string_view TakeAvailable();
  bool TakeFramingLine();
  void StartChunk(std::string_view line);

  Lookahead* input_;
  State state_ = State::kUntilEnd;
  std::uint64_t left_ = 0;
  std::size_t trailer_bytes_ = 0;
  std::string joined_;
};

// The line that comes before a chunk of that size.
std::string ChunkHeader(std::size_t size);
inline constexpr std::string_view kLastChunk = "0\r\n\r\n";

}  // namespace cloche::http
