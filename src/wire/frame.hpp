#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// The frames between the server and an agent; docs/protocols.md has the calls that they carry.
// A frame is a mark, its type, its channel and its payload's size (both little-endian), the payload and a trailer.
namespace cloche::wire {

enum class FrameType : std::uint8_t {
  kAttach = 1,   // On channel 0; the payload is a nonce.
  kAttached,     // On channel 0; the same nonce.
  kMessage,      // A JSON object, or the last part of one.
  kMessagePart,  // An earlier part of one.
  kData,
  kErrorData,
  kEnd,     // No more data in this direction.
  kCredit,  // The payload is EncodeCredit of the cost that the reader has consumed.
  kClose,
};

inline constexpr std::size_t kMaxPayload = 256 << 10;
inline constexpr std::size_t kMaxMessage = 17 << 20;
inline constexpr std::size_t kMaxChannels = 512;
inline constexpr std::size_t kNonceSize = 16;
inline constexpr std::size_t kHeaderSize = 10;
inline constexpr char kTrailer = '\x1C';
// This many zero bytes complete any frame that was cut short.
inline constexpr std::size_t kResyncPadding = kHeaderSize + kMaxPayload + 1;

// Each direction of a channel starts with kWindow of credit. Frames from kMessage to kEnd cost credit, and a sender
// waits until it has enough. The reader gives it back once it has consumed kCreditStep or more.
inline constexpr std::size_t kWindow = 1 << 20;
inline constexpr std::size_t kCreditStep = kWindow / 4;
constexpr std::size_t CostOf(std::size_t payload_size) { return payload_size + 64; }

struct Frame {
  FrameType type{};
  std::uint32_t channel = 0;
  std::string payload;

  bool operator==(const Frame&) const = default;
};

// For a gathered write: this, the payload, then kTrailer.
std::array<char, kHeaderSize> EncodeHeader(FrameType type, std::uint32_t channel, std::size_t payload_size);
std::string Encode(FrameType type, std::uint32_t channel, std::string_view payload = {});
std::string EncodeCredit(std::size_t cost);
std::size_t DecodeCredit(std::string_view payload);

// Turns bytes into frames. Call Next until it gives nothing, read into Space, then Commit what was read.
// Large payloads are read straight into their frame.
class FrameReader {
 public:
  std::span<char> Space();
  void Commit(std::size_t size);
  // Throws Error for bytes that are no frame. Zero bytes between frames, and a frame that they completed, are skipped.
  std::optional<Frame> Next();
  // Discards everything before the Attached frame with this nonce.
  void SkipToAttached(std::string_view nonce);

 private:
  [[nodiscard]] std::string_view Buffered() const { return {buffer_.data() + begin_, end_ - begin_}; }
  bool FindAwaited();
  bool StartFrame();

  std::array<char, 4096> buffer_{};
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::string awaited_;
  // The frame being read, whose payload has room for the trailer.
  bool in_frame_ = false;
  Frame frame_;
  std::size_t filled_ = 0;
};

}  // namespace cloche::wire
