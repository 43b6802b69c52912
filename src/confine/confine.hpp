#pragma once

#include <sys/types.h>

#include <span>
#include <string_view>

// The one routine by which a process in a sandbox gives up its privileges: the agent, each command and each kernel.
namespace cloche::confine {

inline constexpr uid_t kUserId = 1000;

struct Plan {
  uid_t uid = kUserId;
  gid_t gid = kUserId;
  std::span<const gid_t> groups;
  // Descriptors of the cgroups to join, open for writing.
  std::span<const int> cgroups;
  // The compiled seccomp filter. Empty only in a process that inherits it.
  std::string_view filter;
};

// Confines the calling process, which must have one thread and be the sandbox's root or more. Afterwards it has no
// capabilities, or for uid 0 only those that manage the sandbox's own files and processes.
// Returns null, or the step that failed with errno set; the caller must then exit. Allocates nothing.
[[nodiscard]] const char* Enter(const Plan& plan) noexcept;

[[nodiscard]] bool JoinCgroups(std::span<const int> cgroups) noexcept;
// Makes every permitted capability effective again after a change of user.
[[nodiscard]] bool RaiseCapabilities() noexcept;
// Default handlers and nothing blocked.
void ResetSignals() noexcept;

}  // namespace cloche::confine
