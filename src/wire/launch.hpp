#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/error.hpp"
#include "base/random.hpp"

// The server's requests to the launcher: fixed records over a SOCK_SEQPACKET socket, with ids and never a path.
namespace cloche::wire {

enum class LaunchOp : std::uint8_t {
  kStart,       // With `limits` and `image`. The reply brings the agent's stream.
  kSetLimits,   // All but the disk's size.
  kForkKernel,  // kUnavailable if the kernel must start cold.
  kFreeze,
  kThaw,
  kUsage,
  kCountOomKills,
  kDestroy,           // Answered once nothing is left. An unknown id is no error.
  kAdoptNext,         // The first live sandbox whose id sorts after `id`, with its stream; else kNotFound.
  kAwaitZygote,       // Answered when the zygote is ready or has failed.
  kAttachCheckpoint,  // Passes the read-only file that comes with the request to the agent.
  kCheckMemory,       // kUnavailable if the host is short of it.
};

struct Limits {
  std::int64_t millicpus = 0;
  std::int64_t memory_mb = 0;
  std::int64_t pids = 0;
  std::int64_t disk_mb = 0;

  bool operator==(const Limits&) const = default;
};

inline constexpr Limits kLeastLimits{50, 64, 8, 16};
inline constexpr Limits kMostLimits{1'024'000, 4 << 20, 65536, 1 << 20};

struct Usage {
  std::int64_t cpu_ns = 0;
  std::int64_t memory_bytes = 0;
  std::int64_t cache_bytes = 0;
  std::int64_t disk_used_bytes = 0;
  std::int64_t disk_total_bytes = 0;
  std::int64_t oom_kills = 0;
};

template <std::size_t kSize>
class FixedText {
 public:
  FixedText() = default;
  explicit FixedText(std::string_view text) { text.copy(letters_.data(), kSize); }
  [[nodiscard]] std::string_view view() const {
    const std::string_view all(letters_.data(), kSize);
    return all.substr(0, all.find('\0'));
  }

 private:
  std::array<char, kSize> letters_{};
};

using FixedId = FixedText<kIdLength>;
inline constexpr std::size_t kLongestImageId = 128;
using FixedImageId = FixedText<kLongestImageId>;
using FixedMessage = FixedText<400>;

struct LaunchRequest {
  std::uint64_t serial = 0;
  LaunchOp op{};
  FixedId id;
  Limits limits;
  FixedImageId image;
};

struct LaunchReply {
  std::uint64_t serial = 0;
  bool failed = false;
  Code code{};
  FixedMessage message;
  FixedId id;
  Usage usage;
};

}  // namespace cloche::wire
