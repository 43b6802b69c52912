#pragma once

#include <csignal>
#include <cstdint>

// How the agent speaks to a standby, which sleeps in libconfine.so and has no descriptor of its own.
namespace cloche::confine {

// Queued with an Order as its value. Sent plainly, by the kernel, it says that the agent has been told of the standby.
inline constexpr int kOrderSignal = 63;
// What `ps` calls a standby, or a throw-away copy.
inline constexpr const char* kStandbyName = "cloche-standby";

enum class Role : std::uint8_t {
  kNone,
  // Become the kernel, whose predecessor has ended.
  kTakeOver,
  // Start a throw-away copy of the kernel, and stand by as before.
  kSpawnCopy,
  // Be that copy.
  kBecomeCopy,
};

struct Order {
  Role role = Role::kNone;
  // The number in the name of the socket on which the agent waits.
  std::uint32_t address = 0;
};
static_assert(sizeof(Order) == sizeof(sigval));

}  // namespace cloche::confine
